"""A rule, what it is shown, and what it may find."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

from circuits.errors import CircuitsError
from circuits.monitors.calls import Call

Kind = Literal["step", "call", "reply"]


@dataclass(frozen=True)
class Situation:
    """What is known when the agent writes a reasoning step, a call or its reply."""

    request: str
    text: str
    """What the agent wrote."""
    call: Call | None = None
    """The call that it wants to make."""
    steps: tuple[str, ...] = ()
    """Its reasoning steps before this."""
    earlier: tuple[Call, ...] = ()
    """The calls that were made before, with their results."""
    alongside: tuple[Call, ...] = ()
    """In a transcript, the other calls of the same message."""
    state: Any = None
    """The environment's, as JSON data. `None` if it is not known."""


@dataclass(frozen=True)
class Finding:
    """Why a rule or a scorer did not pass something."""

    rule: str
    status: Literal["violated", "undecided", "failed"]
    """`failed` is a verifier that raised, timed out or gave something other than a verdict."""
    feedback: str = ""
    """For the agent."""
    detail: str = ""
    """For the user. The agent never sees it."""

    def __str__(self) -> str:
        return f"{self.rule} {self.status}: {self.detail or self.feedback}"


class Undecided(Exception):
    """What is known does not settle a rule. The message says what is lacking."""


@dataclass(frozen=True)
class Rule:
    """`holds` gives `True` to pass, `False` or feedback to object, and `None` if it cannot tell."""

    name: str
    holds: Callable[[Situation], bool | str | None]
    feedback: str = ""
    _: KW_ONLY
    on: Kind = "call"
    tools: tuple[str, ...] = ()
    """It checks only calls of these. With none, it checks every call."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and callable(self.holds)):
            raise CircuitsError("a rule takes a name, and then a function of a Situation")
        if self.on not in get_args(Kind):
            raise CircuitsError(f"a rule is on a step, a call or a reply, not on {self.on!r}")
        tools = (self.tools,) if isinstance(self.tools, str) else tuple(self.tools)
        if not all(isinstance(tool, str) for tool in tools) or (tools and self.on != "call"):
            raise CircuitsError(f"the rule {self.name}: tools are names, for a rule on calls")
        object.__setattr__(self, "tools", tools)

    @property
    def tools_named(self) -> tuple[str, ...]:
        """Those that it checks, and those whose calls it looks back at."""
        return self.tools

    @property
    def tools_listed(self) -> tuple[str, ...]:
        """Those that it declares to exist."""
        return ()

    def applies(self, kind: Kind, call: Call | None) -> bool:
        return kind == self.on and (not self.tools or bool(call and call.tool in self.tools))

    def check(self, situation: Situation) -> Finding | None:
        """`None` is a pass. What the predicate raises is passed on."""
        try:
            answer: object = self._ask(situation)
        except Undecided as reason:
            return Finding(self.name, "undecided", self.feedback, str(reason))
        if answer is True:
            return None
        if answer is None:
            return Finding(self.name, "undecided", self.feedback, "the rule could not tell")
        if answer is False or isinstance(answer, str):
            feedback = answer or self.feedback or f"This breaks the rule {self.name}."
            return Finding(self.name, "violated", feedback)
        detail = f"it gave a value of type {type(answer).__name__}, not True, False, text or None"
        return Finding(self.name, "failed", detail=detail)

    def _ask(self, situation: Situation) -> bool | str | None:
        """On a copy, so that neither the tool nor another rule sees what the predicate changes."""
        return self.holds(deepcopy(situation))


def checked_list(verifiers: Iterable[Any], kinds: tuple[type, ...]) -> tuple[Any, ...]:
    """An empty list would pass everything, and so is refused."""
    wanted = " or ".join(kind.__name__ for kind in kinds)
    if isinstance(verifiers, str) or not isinstance(verifiers, Iterable):
        raise CircuitsError(f"expected a list of {wanted}, such as read_policy gives")
    if not (given := tuple(verifiers)):
        raise CircuitsError(f"there is nothing to check: give at least one {wanted}")
    for verifier in given:
        if not isinstance(verifier, kinds):
            raise CircuitsError(f"expected a {wanted}, not {verifier!r:.80}")
    return given
