"""What one rule of a policy file can demand of a call: order, limits and conditions.

A prerequisite must have succeeded. A call that failed may still have had an effect, so it counts
towards limits and prohibitions.
"""

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import partial
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from circuits.monitors.calls import Call
from circuits.monitors.conditions import Expression, Tied, arguments_of, equal, every, exact, some
from circuits.monitors.rules import Situation, Undecided

_DOUBTS: dict[str | None, str] = {
    None: "has no recorded result",
    "unclear": "has a result that may mean that it failed",
}


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _condition(value: object) -> Expression:
    if not isinstance(value, str | bool):
        raise ValueError("expected a condition, such as args.amount <= 100")
    return Expression(str(value))


def _bound(value: object) -> Expression:
    if type(value) not in (int, float, str):
        raise ValueError("expected a number, or a path such as state.budget")
    return Expression(str(value))


Names = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_listed)]
Conditions = Annotated[
    list[Annotated[Expression, PlainValidator(_condition)]], BeforeValidator(_listed)
]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


def _argument(call: Call | None, name: str) -> Any:
    if name not in (arguments := arguments_of(call)):
        raise Undecided(f"a call has no argument {name}")
    return arguments[name]


def _agree(names: list[str], ours: Call | None, theirs: Call | None) -> bool:
    def on(name: str) -> bool:
        return equal(_argument(ours, name), _argument(theirs, name))

    return every(partial(on, name) for name in names)


class Other(Strict):
    """Another call."""

    tool: Names = Field(min_length=1)
    same: Names = Field(default_factory=list)
    """The arguments that it has in common with the call that is checked."""

    @model_validator(mode="before")
    @classmethod
    def _from_names(cls, given: object) -> object:
        return given if isinstance(given, dict) else {"tool": given}

    def came_before(self, situation: Situation, *, succeeded: bool) -> bool:
        def matches(call: Call, doubt: str) -> bool:
            if call.tool not in self.tool or (succeeded and call.outcome == "failed"):
                return False
            if (agrees := _agree(self.same, situation.call, call)) and doubt:
                raise Undecided(f"{call.tool} {doubt}")
            return agrees

        parallel = "was called in parallel, in no known order"
        calls = [(c, _DOUBTS.get(c.outcome, "") * succeeded) for c in situation.earlier]
        calls += [(call, parallel) for call in situation.alongside]
        return some(partial(matches, call, doubt) for call, doubt in calls)

    def __str__(self) -> str:
        same = f" with the same {' and '.join(self.same)}" if self.same else ""
        return " or ".join(self.tool) + same


class Limit(Strict):
    at_most: Annotated[Expression, PlainValidator(_bound)]
    sum: str = ""
    """The argument that is added up. With none, calls are counted."""
    per: Names = Field(default_factory=list)

    def holds(self, situation: Situation, tools: list[str]) -> bool:
        total, doubt, most = Fraction(0), None, self.at_most.number(situation)
        for call in (*situation.earlier, *situation.alongside, situation.call):
            try:
                if call and (not tools or call.tool in tools):
                    total += self._amount(call) if _agree(self.per, situation.call, call) else 0
            except Undecided as reason:
                doubt = reason
        if doubt and total <= most:
            raise doubt
        return total <= most

    def _amount(self, call: Call) -> Fraction:
        """A negative one would make room for more."""
        amount = exact(_argument(call, self.sum), self.sum) if self.sum else Fraction(1)
        if amount < 0:
            raise Undecided(f"{self.sum} is negative")
        return amount

    def __str__(self) -> str:
        what = f"the total {self.sum}" if self.sum else "the number of calls"
        each = f" for each {' and '.join(self.per)}" if self.per else ""
        return f"{what}{each} to be at most {self.at_most.text}"


class Clause(Strict):
    name: str = ""
    feedback: str = ""
    tool: Names = Field(default_factory=list, min_length=1)
    when: Conditions = Field(default_factory=list, min_length=1)
    after: Other | None = None
    not_after: Other | None = None
    limit: Limit | None = None
    require: Conditions = Field(default_factory=list, min_length=1)

    @model_validator(mode="after")
    def _demands_something(self) -> Self:
        if empty := sorted(key for key in self.model_fields_set if getattr(self, key) is None):
            raise ValueError(f"{empty[0]} is empty")
        if not self._demands():
            raise ValueError("a rule needs after, not_after, limit or require")
        return self

    def _demands(self) -> list[tuple[str, Callable[[Situation], bool]]]:
        """Each in words, with its test."""
        demands: list[tuple[str, Callable[[Situation], bool]]] = []
        if first := self.after:
            demands.append((f"an earlier {first}", partial(first.came_before, succeeded=True)))
        if bar := self.not_after:
            demands.append((f"no earlier {bar}", lambda s: not bar.came_before(s, succeeded=False)))
        if limit := self.limit:
            demands.append((str(limit), partial(limit.holds, tools=self.tool)))
        return demands + [(condition.text, condition.holds) for condition in self.require]

    def holds(self, situation: Situation, ties: Mapping[str, set[str]]) -> bool:
        per = frozenset(self.limit.per if self.limit else ())
        situation = Tied(**vars(situation), same=ties, per=per)

        def exempt() -> bool:
            return not every(partial(condition.holds, situation) for condition in self.when)

        def met() -> bool:
            return every(partial(test, situation) for _, test in self._demands())

        return some([exempt, met])

    def tools_named(self) -> list[str]:
        others = [other for other in (self.after, self.not_after) if other]
        return list(dict.fromkeys([*self.tool, *(t for other in others for t in other.tool)]))

    def __str__(self) -> str:
        return f"This call needs {', and '.join(words for words, _ in self._demands())}."


def ties_of(clauses: Iterable[Clause]) -> dict[str, set[str]]:
    """By tool, the arguments that a policy's `after` says that its calls have in common."""
    ties: dict[str, set[str]] = {}
    for first in filter(None, (clause.after for clause in clauses)):
        for tool in first.tool:
            ties.setdefault(tool, set()).update(first.same)
    return ties
