"""From the line that an agent wrote to a call of a Python function, and back to plain data."""

import inspect
import json
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from circuits.monitors.calls import Call, parse_call
from circuits.monitors.outcomes import outcome_of, outcome_of_whole, worst

Tools = Mapping[str, Callable[..., object]]


def read_call(text: str, tools: Tools) -> Call:
    """One that cannot be made has no arguments, and has failed already."""
    tool = text.partition("(")[0].strip()
    try:
        tool, unnamed, named = parse_call(text)
        if tool not in tools:
            raise ValueError(f"there is no tool {tool}")
        return Call(tool, _by_name(inspect.signature(tools[tool]), unnamed, named))
    except (ValueError, TypeError) as error:
        return Call(tool, None, "failed", {"error": str(error)})


def _by_name(
    signature: inspect.Signature, unnamed: list[Any], named: dict[str, Any]
) -> dict[str, Any]:
    signature.bind(*unnamed, **named)
    names = [p.name for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    if len(unnamed) > len(names):
        raise TypeError("too many arguments with no name")
    return dict(zip(names, unnamed, strict=False)) | named


def run_call(call: Call, tools: Tools) -> Call:
    """The tool gets a copy of the arguments, and what it returns is copied as JSON data."""
    try:
        returned = tools[call.tool](**deepcopy(call.arguments or {}))
        if isinstance(returned, Exception):
            raise returned
    except Exception as error:
        return replace(call, outcome="failed", result={"error": str(error) or type(error).__name__})
    try:
        result = json.loads(json.dumps(returned, default=str))
    except Exception:  # the tool has run, and the agent must not be told otherwise
        return replace(call, outcome="unclear", result="it ran, and its result cannot be shown")
    # An object's own fields, as of a response, are lost when it is shown as text.
    fields = getattr(returned, "__dict__", None)
    outcome = worst([outcome_of_whole(result), outcome_of(fields)])
    return replace(call, outcome=outcome, result=result)
