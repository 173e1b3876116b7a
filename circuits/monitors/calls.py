"""A tool call as plain data, and the two ways that one is written: as a line, and as JSON."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

_DEEPEST = 32
_CALL = re.compile(r"([\w.-]+)\s*\((.*)\)", re.DOTALL)
_NAME = re.compile(r"(\w+)\s*=\s*")
_COMMA = re.compile(r"\s*(?:,\s*|$)")

Outcome = Literal["done", "failed", "unclear"]


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict[str, Any] | None
    """By name. `None` if they could not be read."""
    outcome: Outcome | None = None
    """`None` before it has run, or if no result was recorded. Only `done` is a success."""
    result: Any = None


class RepeatedKey(ValueError):
    """Readers disagree on which value counts, so a check and a tool could see different ones."""


def unique_keys(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise RepeatedKey(f"{key!r} is given twice")
        found[key] = value
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


_STRICT = json.JSONDecoder(
    object_pairs_hook=unique_keys, parse_float=_finite, parse_constant=_finite
)


def _value_at(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _STRICT.raw_decode(text, start)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    level = [value]
    for _ in range(_DEEPEST):
        nests = [v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)]
        if not (level := [inner for nest in nests for inner in nest]):
            return value, end
    raise ValueError("it is nested too deeply")


def strict_json(text: str) -> Any:
    """Raises `ValueError` for a repeated key, NaN, an infinity or deep nesting too."""
    text = text.rstrip()
    value, end = _value_at(text, len(text) - len(text.lstrip()))
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def parse_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """`tool(1, name="a")`, with JSON values: the tool, the unnamed and the named arguments."""
    if not (whole := _CALL.fullmatch(text.strip())):
        raise ValueError("write a call as tool(value, name=value)")
    inside, position = whole[2].strip(), 0
    unnamed, named = list[Any](), list[tuple[str, Any]]()
    while position < len(inside):
        name = _NAME.match(inside, position)
        try:
            value, position = _value_at(inside, name.end() if name else position)
        except json.JSONDecodeError:
            raise ValueError("each argument must be a JSON value") from None
        if not (comma := _COMMA.match(inside, position)):
            raise ValueError("each argument must be one JSON value, with commas between")
        if name:
            named.append((name[1], value))
        elif named:
            raise ValueError("an argument with no name follows a named one")
        else:
            unnamed.append(value)
        position = comma.end()
    return whole[1], unnamed, unique_keys(named)
