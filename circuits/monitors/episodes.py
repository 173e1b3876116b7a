"""What an agent is given, and what it did. Plain data."""

import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import comb
from typing import Any, Literal

from circuits.errors import CircuitsError
from circuits.monitors.calls import Call
from circuits.monitors.rules import Finding, Kind
from circuits.text import as_typed


def pass_hat_k(successes: Sequence[bool], k: int) -> float:
    """The unbiased estimate, from one task's runs, of the chance that `k` runs all succeed."""
    if not 1 <= k <= len(successes):
        raise CircuitsError(f"pass^{k} cannot be estimated from {len(successes)} runs")
    return comb(sum(successes), k) / comb(len(successes), k)


Ending = Literal[
    "replied", "stopped", "blocked", "out of calls", "out of steps", "out of room", "line too long"
]
MARKS: dict[Kind, str] = {"step": "", "call": "Call: ", "reply": "Reply: "}


@dataclass(frozen=True)
class Assignment:
    """A request, and the environment to carry it out in."""

    request: str
    tools: Mapping[str, Callable[..., object]]
    """Each is called with arguments by name, in the thread that runs the agent."""
    state: Callable[[], object] | None = None
    """Gives the environment's present state as JSON data. The model never sees it."""
    id: str | int = ""
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.request, str) and self.request.strip()):
            raise CircuitsError("an assignment needs a request, as text")
        if not isinstance(self.tools, Mapping):
            raise CircuitsError("an assignment's tools are functions by name")
        for name, tool in self.tools.items():
            if not callable(tool) or inspect.iscoroutinefunction(tool):
                raise CircuitsError(f"the tool {name} must be a function, and not an async one")
        if not (self.state is None or callable(self.state)):
            raise CircuitsError("an assignment's state is a function that gives the present state")


@dataclass(frozen=True)
class AgentOptions:
    temperature: float = 0.0
    max_calls: int = 8
    """A malformed call counts, and a blocked one does not."""
    max_steps: int = 24
    """The lines that are kept: reasoning steps, calls and the reply."""
    line_tokens: int = 96

    def __post_init__(self) -> None:
        if not (self.temperature == 0 or 0.001 <= self.temperature < math.inf):
            raise CircuitsError(f"the temperature is {self.temperature}: use 0, or 0.001 or more")
        if self.max_calls < 0 or min(self.max_steps, self.line_tokens) < 1:
            raise CircuitsError("max_steps and line_tokens start at 1, and max_calls at 0")


@dataclass(frozen=True)
class Turn:
    """A line that the agent wrote."""

    kind: Kind
    text: str
    """Without `Call:` or `Reply:`."""
    tokens: int
    call: Call | None = None
    """With its result, once it has run."""
    blocked: Finding | None = None
    """Why it was taken back."""
    unchecked: tuple[Finding, ...] = ()
    """The scorers that had no verdict on it, where the monitor allows that."""
    state: Any = field(default=None, repr=False)
    """The environment's, when the line was written or last checked."""

    def lines(self) -> list[str]:
        """As the model reads it, and what answers it."""
        if self.blocked:
            return [f"Blocked: {self.text} -- {self._feedback(self.blocked)}"]
        lines = [MARKS[self.kind] + self.text]
        if self.call and self.call.outcome:
            lines.append(f"Result: {one_line(result_text(self.call.result))}")
        return lines

    @staticmethod
    def _feedback(finding: Finding) -> str:
        doubt = "" if finding.status == "violated" else "This could not be checked."
        return one_line(f"{doubt} {finding.feedback}")


def one_line(text: str) -> str:
    """So that no text from outside can pass for a line of the agent's, or of the monitor's."""
    return " ".join(text.encode(errors="replace").decode().split())


def result_text(result: object) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)


@dataclass(frozen=True)
class Episode:
    id: str | int
    request: str
    turns: tuple[Turn, ...]
    """In order, with the blocked ones. Lines written past a blocked one are not kept."""
    ending: Ending
    generated_tokens: int
    """All of them: kept, discarded, and those that a scorer had the model generate."""
    discarded_tokens: int
    """Of blocked lines, of those written past them, and of a last line that went unused."""
    tools: tuple[str, ...] = ()
    """The names of those that the agent had."""
    idle_scorers: tuple[str, ...] = field(default=(), compare=False)
    """Those of the monitor that gave no verdict on any line, and so vouch for nothing."""

    @property
    def calls(self) -> tuple[Call, ...]:
        """Those that were let through, with their results."""
        return tuple(turn.call for turn in self.turns if turn.call and not turn.blocked)

    @property
    def reply(self) -> str | None:
        return self.turns[-1].text if self.ending == "replied" else None

    def to_record(self) -> dict[str, Any]:
        """What took effect, as a transcript in the OpenAI messages format that `audit` reads."""
        messages: list[dict[str, Any]] = [{"role": "user", "content": self.request}]
        states: dict[str, Any] = {}
        for turn in self.turns:
            if not turn.blocked:
                states |= {} if turn.state is None else {str(len(messages)): turn.state}
                messages += _messages(turn, f"call_{len(messages)}")
        tools = [{"type": "function", "function": {"name": name}} for name in self.tools]
        known = {"id": self.id, "messages": messages, "states": states, "tools": tools}
        return {"format_version": 1, **known}

    def __str__(self) -> str:
        lines = [f"Request: {self.request}"]
        for turn in self.turns:
            notes = [*turn.unchecked, *([turn.blocked] if turn.blocked else [])]
            lines += [*turn.lines(), *(f"  [{note}]" for note in notes if note.detail)]
        lines += [f"[{name} gave no verdict on any line]" for name in self.idle_scorers]
        return "\n".join(map(as_typed, [*lines, f"[{self.ending}]"]))


def _messages(turn: Turn, number: str) -> list[dict[str, Any]]:
    if turn.kind == "step":
        return [{"role": "assistant", "content": "", "reasoning_content": turn.text}]
    if turn.call is None:
        return [{"role": "assistant", "content": turn.text}]
    written = turn.text if turn.call.arguments is None else json.dumps(turn.call.arguments)
    function = {"name": turn.call.tool, "arguments": written}
    calls = [{"id": number, "type": "function", "function": function}]
    result = {"role": "tool", "tool_call_id": number, "content": result_text(turn.call.result)}
    mark = {"is_error": True} if turn.call.outcome == "failed" else {}
    return [{"role": "assistant", "content": None, "tool_calls": calls}, {**result, **mark}]
