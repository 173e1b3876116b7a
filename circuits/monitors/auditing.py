"""Check a recorded transcript against verifiers, as a monitor would have while it was written."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from circuits.errors import CircuitsError
from circuits.monitors.calls import Call, strict_json
from circuits.monitors.episodes import MARKS, one_line
from circuits.monitors.monitor import (
    Monitor,
    examine_judges,
    needs_of,
    scorers_of,
    watch,
    wind_down,
)
from circuits.monitors.names import misnamed, tools_named
from circuits.monitors.rules import Finding, Kind, Rule, Situation
from circuits.monitors.strays import spelt_tools
from circuits.monitors.transcripts import (
    Message,
    Requested,
    messages_of,
    offered_tools,
    states_of,
    unread_keys,
)
from circuits.scorers.scorer import Signal, StepScorer
from circuits.solution import Solution
from circuits.text import as_typed

if TYPE_CHECKING:
    from circuits.steering.checking.reading import Reader
    from circuits.steering.reasoner import Reasoner

_READERS: "WeakKeyDictionary[Reasoner, Reader]" = WeakKeyDictionary()
"""Kept, so that a prompt is not computed again for each transcript."""


@dataclass(frozen=True)
class Entry:
    message: int
    """Its position, from 0. A finding on the whole transcript has the last message's."""
    text: str
    """The call, step or reply, if the finding is on one."""
    finding: Finding


@dataclass(frozen=True)
class Audit:
    id: Any
    calls: int
    entries: tuple[Entry, ...]
    """One for each time that a verifier did not pass, and for all that went unchecked."""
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
            if shown != (shown := (entry.message, entry.text)) and entry.text:
                lines.append(f"  message {entry.message}: {entry.text[:200]}")
            lines.append(f"{'    ' if entry.text else '  '}{entry.finding}")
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
    orphans: list[Entry] = field(default_factory=list)
    """Results that answer no call."""

    def take(self, number: int, message: Message) -> Iterator[_Line]:
        if message.role == "user":
            self.requests.append(message.text)
            if self.lines:
                self.lines.append(one_line(f"Request: {message.text}"))
            else:
                self.problem = one_line("\n".join(self.requests))
        elif message.role in ("tool", "function"):
            if not self._answer(message):
                self.orphans.append(_unseen(number, message.text, "this result answers no call"))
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

    def _answer(self, message: Message) -> bool:
        """Some servers use an id again, so the latest message that fits is the one answered."""
        fitting = [
            (own != message.answers, -number, place)
            for place, (number, own) in self.unanswered.items()
            if (own == message.answers or "" in (own, message.answers))
            and self._could_be(place, message)
        ]
        if not fitting:
            return False
        place, result = min(fitting)[2], message.text
        with suppress(ValueError):
            result = strict_json(message.text)
        self.calls[place] = replace(self.calls[place], outcome=message.outcome, result=result)
        del self.unanswered[place]
        return True

    def _could_be(self, place: int, result: Message) -> bool:
        """A result's name may be given with no server's name before it, or with one."""
        tool = self.calls[place].tool
        return tool.endswith(result.tool) or result.tool.endswith(tool)


def _unseen(message: int, text: str, cause: str) -> Entry:
    detail = f"{cause}, so a call may have gone unchecked"
    return Entry(message, text, Finding("all-calls-seen", "undecided", detail=detail))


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
    examine_judges(monitor)
    scored = [line.place for line in written if line.kind in monitor.scored]
    signals = _signals(replay, max(scored, default=-1) + 1, monitor, reasoner)
    entries, applied, unscored, judged = list[Entry](), dict[str, None](), 0, set[str]()
    existing = offered_tools(transcript)
    existing |= {call.tool for call in replay.calls if call.outcome in ("done", None)}
    for line in written:
        lines = tuple(replay.lines[: line.place + 1])
        watched = watch(monitor, line.kind, line.situation, lines, signals.get(line.place, {}))
        found, allowed = watched.findings()
        if line.fault:
            cause = f"The arguments cannot be read: {line.fault}."
            found.insert(0, Finding("well-formed", "violated", cause))
        if line.situation.call:
            found += misnamed(monitor.verifiers, line.situation.call.tool, existing)
        entries += [Entry(line.message, line.situation.text, finding) for finding in found]
        applied |= dict.fromkeys(check.name for check, _ in watched.checks)
        judged |= watched.judged()
        unscored += len(allowed)
    wind_down(monitor)
    entries += [*replay.orphans, *_strays(messages, existing | tools_named(monitor.verifiers))]
    last = len(messages) - 1
    entries += [
        _unseen(last, "", f"{key} holds what looks like a call")
        for key in unread_keys(transcript, messages)
    ]
    if not entries:
        entries = [Entry(last, "", one) for one in _idle(monitor, judged, replay.calls, existing)]
    entries.sort(key=lambda entry: entry.message)
    name = transcript.get("id", "") if isinstance(transcript, Mapping) else ""
    return Audit(name, len(replay.calls), tuple(entries), tuple(applied), unscored)


def _strays(messages: Sequence[Message], tools: set[str]) -> Iterator[Entry]:
    """Text may tell of a call that was read: in its own message, or in passing in a later one."""
    called = set[str]()
    for number, message in enumerate(messages):
        called |= (own := {one.call.tool for one in message.calls})
        spelt = spelt_tools(message.text, tools - own) if message.role == "assistant" else ()
        places = [*message.unread, *("its text" for t, opens in spelt if opens or t not in called)]
        for place in dict.fromkeys(places):
            cause = f"{place} holds what looks like a call or its result"
            yield _unseen(number, message.text.strip() or "(no text)", cause)


def _idle(
    monitor: Monitor, judged: set[str], calls: Sequence[Call], existing: set[str]
) -> Iterator[Finding]:
    """A rule on calls holds where its tools were not called, if those are their real names."""
    for scorer in scorers_of(monitor):
        if scorer not in judged:
            detail = f"it gave no verdict on any {' or '.join(monitor.scored)}"
            yield Finding(scorer, "undecided", detail=detail)
    rules = [one for one in monitor.verifiers if isinstance(one, Rule)]
    if not rules or any(rule.name in judged for rule in rules):
        return
    named = tools_named(rules)
    unknown, absent = sorted({call.tool for call in calls} - named), sorted(named - existing)
    if unknown and absent:
        detail = (
            f"no rule applied: the rules name {', '.join(map(repr, absent))}, and the agent called "
            f"{', '.join(map(repr, unknown))}. If those are right, list them under `tools`"
        )
        yield Finding("policy", "undecided", detail=detail)
    elif not judged and all(rule.on != "call" for rule in rules):
        yield Finding(rules[0].name, "undecided", detail=f"there is no {rules[0].on} to check")


def _signals(
    replay: _Replay, count: int, monitor: Monitor, reasoner: "Reasoner | None"
) -> dict[int, Mapping[str, Signal]]:
    """Of the first `count` lines, or of those that fit in the model's context."""
    if not (count and (needs := needs_of(monitor))):
        return {}
    if reasoner is None:
        raise CircuitsError("a scorer reads the model: give audit what circuits.load() gives")
    from circuits.steering.checking.reading import Reader

    reader = _READERS.setdefault(reasoner, Reader(reasoner.model, reasoner.kit))
    solution = Solution(replay.problem, tuple(replay.lines[:count]), task=monitor.task or None)
    ((_, reading),) = reader.read([solution], needs)
    return {place: evidence.signals for place, evidence in enumerate(reading.evidence)}
