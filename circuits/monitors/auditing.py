"""Check a recorded transcript against verifiers, as a monitor would have while it was written."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from circuits.errors import CircuitsError
from circuits.monitors.calls import Call, outcome_of, strict_json
from circuits.monitors.episodes import MARKS, one_line
from circuits.monitors.monitor import Monitor, needs_of, watch, wind_down
from circuits.monitors.rules import Finding, Kind, Rule, Situation
from circuits.monitors.transcripts import Message, Requested, messages_of, states_of
from circuits.scorers.scorer import Signal, StepScorer
from circuits.solution import Solution
from circuits.viewing.text import as_typed

if TYPE_CHECKING:
    from circuits.reasoner import Reasoner
    from circuits.signals.reading import Reader

_READERS: "WeakKeyDictionary[Reasoner, Reader]" = WeakKeyDictionary()
"""Kept, so that a prompt is not computed again for each transcript."""


@dataclass(frozen=True)
class Entry:
    message: int
    """Its position, from 0."""
    text: str
    """The call, step or reply."""
    finding: Finding


@dataclass(frozen=True)
class Audit:
    id: Any
    calls: int
    entries: tuple[Entry, ...]
    """One for each time that a verifier did not pass."""
    applied: tuple[str, ...]
    """The verifiers that had something to check."""
    unscored: int = 0
    """How often a scorer had no verdict, where the monitor allows that."""

    @property
    def status(self) -> Literal["passed", "violated", "undecided"]:
        if any(entry.finding.status == "violated" for entry in self.entries):
            return "violated"
        return "undecided" if self.entries else "passed"

    def to_record(self) -> dict[str, Any]:
        """The record of `circuits audit --json`."""
        found = [{"message": e.message, "text": e.text, **asdict(e.finding)} for e in self.entries]
        known = {"id": self.id, "status": self.status, "calls": self.calls}
        return {"format_version": 1, **known, "unscored": self.unscored, "findings": found}

    def __str__(self) -> str:
        lines, shown = [f"{self.id}: {self.status}"], None
        for entry in self.entries:
            if shown != (shown := (entry.message, entry.text)):
                lines.append(f"  message {entry.message}: {entry.text[:200]}")
            lines.append(f"    {entry.finding}")
        return "\n".join(map(as_typed, lines))


class _Line(NamedTuple):
    """Something that the agent wrote."""

    message: int
    kind: Kind
    situation: Situation
    place: int
    """Among the lines that scorers read."""
    fault: str = ""
    """Why a call's arguments could not be read."""


@dataclass
class _Replay:
    """What the agent had been told by each message."""

    states: Mapping[int, Any]
    requests: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    unanswered: dict[int, tuple[int, str]] = field(default_factory=dict)
    """By position in `calls`, the call's message and its id."""
    problem: str = ""
    lines: list[str] = field(default_factory=list)
    """For scorers: what the user said before the agent began, and all that followed."""

    def take(self, number: int, message: Message) -> Iterator[_Line]:
        if message.role == "user":
            self.requests.append(message.text)
            if self.lines:
                self.lines.append(one_line(f"Request: {message.text}"))
            else:
                self.problem = one_line("\n".join(self.requests))
        elif message.role in ("tool", "function"):
            self._answer(message)
            self.lines.append(one_line(f"Result: {message.text}"))
        elif message.role == "assistant":
            thoughts = f"{message.reasoning}\n{message.text if message.calls else ''}"
            for line in filter(None, map(str.strip, thoughts.splitlines())):
                yield self._line(number, "step", self._situation(number, line))
                self.steps.append(line)
            if message.text.strip() and not message.calls:
                yield self._line(number, "reply", self._situation(number, message.text.strip()))
            for own in message.calls:
                others = tuple(other.call for other in message.calls if other is not own)
                seen = replace(self._situation(number, own.text), call=own.call, alongside=others)
                yield self._line(number, "call", seen, own.fault)
            self._record(number, message.calls)

    def _line(self, number: int, kind: Kind, situation: Situation, fault: str = "") -> _Line:
        self.lines.append(one_line(MARKS[kind] + situation.text))
        return _Line(number, kind, situation, len(self.lines) - 1, fault)

    def _situation(self, number: int, text: str) -> Situation:
        request, state = "\n".join(self.requests), self.states.get(number)
        return Situation(request, text, None, tuple(self.steps), tuple(self.calls), (), state)

    def _record(self, number: int, requested: Sequence[Requested]) -> None:
        for own in requested:
            self.unanswered[len(self.calls)] = (number, own.id)
            self.calls.append(own.call)

    def _answer(self, message: Message) -> None:
        """Some servers use an id again, so the latest message that fits is the one answered."""
        fitting = [
            (-number, place)
            for place, (number, own) in self.unanswered.items()
            if (own == message.answers if message.answers else self._could_be(place, message))
        ]
        if not fitting:
            return
        place, result = min(fitting)[1], message.text
        with suppress(ValueError):
            result = strict_json(message.text)
        outcome = "failed" if message.failed else outcome_of(result)
        self.calls[place] = replace(self.calls[place], outcome=outcome, result=result)
        del self.unanswered[place]

    def _could_be(self, place: int, result: Message) -> bool:
        return result.tool in ("", self.calls[place].tool)


def audit(
    transcript: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    verifiers: Monitor | Iterable[Rule | StepScorer],
    reasoner: "Reasoner | None" = None,
) -> Audit:
    """`transcript` is a list of messages, or has one under `messages`. No tool is run.

    For a scorer that reads the model, `reasoner` reads the transcript.
    """
    monitor = verifiers if isinstance(verifiers, Monitor) else Monitor(verifiers)
    messages, replay = messages_of(transcript), _Replay(states_of(transcript))
    written = [line for n, message in enumerate(messages) for line in replay.take(n, message)]
    scored = [line.place for line in written if line.kind in monitor.scored]
    signals = _signals(replay, max(scored, default=-1) + 1, monitor, reasoner)
    entries, applied, unscored = list[Entry](), dict[str, None](), 0
    for line in written:
        lines = tuple(replay.lines[: line.place + 1])
        watched = watch(monitor, line.kind, line.situation, lines, signals.get(line.place, {}))
        found, allowed = watched.findings()
        if line.fault:
            cause = f"The arguments cannot be read: {line.fault}."
            found.insert(0, Finding("well-formed", "violated", cause))
        entries += [Entry(line.message, line.situation.text, finding) for finding in found]
        applied |= dict.fromkeys(check.name for check, _ in watched.checks)
        unscored += len(allowed)
    wind_down(monitor)
    name = transcript.get("id", "") if isinstance(transcript, Mapping) else ""
    return Audit(name, len(replay.calls), tuple(entries), tuple(applied), unscored)


def _signals(
    replay: _Replay, count: int, monitor: Monitor, reasoner: "Reasoner | None"
) -> dict[int, Mapping[str, Signal]]:
    """Of the first `count` lines, or of those that fit in the model's context."""
    if not (count and (needs := needs_of(monitor))):
        return {}
    if reasoner is None:
        raise CircuitsError("a scorer reads the model: give audit what circuits.load() gives")
    from circuits.signals.reading import Reader

    reader = _READERS.setdefault(reasoner, Reader(reasoner.model, reasoner.kit))
    solution = Solution(replay.problem, tuple(replay.lines[:count]), task=monitor.task or None)
    ((_, reading),) = reader.read([solution], needs)
    return {place: evidence.signals for place, evidence in enumerate(reading.evidence)}
