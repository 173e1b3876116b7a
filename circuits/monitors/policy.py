"""Compile a policy file into rules."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, ValidationError

from circuits.data.readers.text_files import read_text
from circuits.errors import CircuitsError
from circuits.monitors.clauses import Clause, Strict, ties_of
from circuits.monitors.conditions import arguments_of
from circuits.monitors.documents import load_document
from circuits.monitors.rules import Rule, Situation
from circuits.monitors.schemas import Schema

HEADER = {"format": "policy", "format_version": 1}
MARK = "needs_review"
_MESSAGES = {
    "extra_forbidden": "this key is unknown",
    "missing": "this key is missing",
    "model_type": "expected keys with values",
    "too_short": "this is empty",
}


@dataclass(frozen=True, kw_only=True)
class _Compiled(Rule):
    """Its predicate is ours and changes nothing, so it needs no copy of a long history."""

    named: tuple[str, ...] = ()
    listed: tuple[str, ...] = ()

    @property
    def tools_named(self) -> tuple[str, ...]:
        return self.named

    @property
    def tools_listed(self) -> tuple[str, ...]:
        return self.listed

    def _ask(self, situation: Situation) -> bool | str | None:
        return self.holds(situation)


def _schema(value: object) -> Schema:
    if not isinstance(value, dict):
        raise ValueError("expected a JSON Schema, or {} for any arguments")
    return Schema(value)


class _Policy(Strict):
    needs_review: bool = False
    tools: dict[str, Annotated[Schema, PlainValidator(_schema)]] = Field(
        default_factory=dict, min_length=1
    )
    rules: list[Clause] = Field(default_factory=list)


def read_policy(path: str | Path) -> tuple[Rule, ...]:
    """The rules of a YAML or JSON file. A draft that still needs review is refused."""
    try:
        return compile_policy(load_document(read_text(Path(path))))
    except ValueError as error:
        raise CircuitsError(f"{path}: {error}") from None


def compile_policy(document: Any) -> tuple[Rule, ...]:
    """Raises `ValueError`, naming the place."""
    policy = _validated(document)
    if policy.needs_review:
        raise ValueError(
            f"a language model drafted this policy: check it, and then delete its line `{MARK}`"
        )
    listed, ties = tuple(policy.tools), ties_of(policy.rules)
    rules = [_Compiled("tools", partial(_fits, policy.tools), listed=listed)] if listed else []
    for number, clause in enumerate(policy.rules):
        place = f"rules[{number}]"
        if policy.tools and (absent := [t for t in clause.tools_named() if t not in policy.tools]):
            raise ValueError(f"{place}: {absent[0]!r} is not under `tools`")
        if (name := clause.name or place) in (rule.name for rule in rules):
            raise ValueError(f"{place}: the name {name!r} is taken")
        feedback = clause.feedback or str(clause)
        holds, named = partial(clause.holds, ties=ties), tuple(clause.tools_named())
        rules.append(_Compiled(name, holds, feedback, tools=tuple(clause.tool), named=named))
    if not rules:
        raise ValueError("the policy has neither `tools` nor `rules`, and would pass everything")
    return tuple(rules)


def _validated(document: Any) -> _Policy:
    if not isinstance(document, dict) or document.get("format") != "policy":
        raise ValueError("a policy begins with `format: policy` and `format_version: 1`")
    if type(version := document.get("format_version")) is not int or version != 1:
        raise ValueError(f"its format_version is {version!r}, and this release reads version 1")
    try:
        return _Policy.model_validate({k: v for k, v in document.items() if k not in HEADER})
    except ValidationError as errors:
        error = min(errors.errors(), key=lambda one: one["type"] != "extra_forbidden")
        place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in error["loc"])
        cause = _MESSAGES.get(error["type"], error["msg"].removeprefix("Value error, "))
        raise ValueError(f"{place.lstrip('.')}: {cause}") from None


def _fits(schemas: dict[str, Schema], situation: Situation) -> bool | str:
    tool = situation.call.tool if situation.call else ""
    if tool not in schemas:
        return f"The tool {tool} is not allowed."
    objection = schemas[tool].objection(arguments_of(situation.call))
    return f"Wrong arguments: {objection}." if objection else True
