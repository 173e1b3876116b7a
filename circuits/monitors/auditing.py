"""Check a recorded transcript against rules, as a monitor would have while it was written."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Literal

from circuits.monitors.calls import Call, outcome_of, strict_json
from circuits.monitors.checks import TIMEOUT, Check, check_timeout
from circuits.monitors.rules import Finding, Kind, Rule, Situation, checked_list
from circuits.monitors.transcripts import Message, Requested, messages_of, states_of
from circuits.viewing.text import as_typed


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
    """One for each time that a rule did not pass."""
    applied: tuple[str, ...]
    """The rules that had something to check."""

    @property
    def status(self) -> Literal["passed", "violated", "undecided"]:
        if any(entry.finding.status == "violated" for entry in self.entries):
            return "violated"
        return "undecided" if self.entries else "passed"

    def to_record(self) -> dict[str, Any]:
        """The record of `circuits audit --json`."""
        found = [{"message": e.message, "text": e.text, **asdict(e.finding)} for e in self.entries]
        known = {"id": self.id, "status": self.status, "calls": self.calls, "findings": found}
        return {"format_version": 1, **known}

    def __str__(self) -> str:
        lines, shown = [f"{self.id}: {self.status}"], None
        for entry in self.entries:
            if shown != (shown := (entry.message, entry.text)):
                lines.append(f"  message {entry.message}: {entry.text[:200]}")
            lines.append(f"    {entry.finding}")
        return "\n".join(map(as_typed, lines))


@dataclass
class _Replay:
    """What the agent had been told by each message."""

    states: Mapping[int, Any]
    requests: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    unanswered: dict[int, tuple[int, str]] = field(default_factory=dict)
    """By position in `calls`, the call's message and its id."""

    def take(self, number: int, message: Message) -> Iterator[tuple[Kind, Situation, str]]:
        """Each thing to check, with any fault in its arguments."""
        if message.role == "user":
            self.requests.append(message.text)
        elif message.role in ("tool", "function"):
            self._answer(message)
        elif message.role == "assistant":
            thoughts = f"{message.reasoning}\n{message.text if message.calls else ''}"
            for line in filter(None, map(str.strip, thoughts.splitlines())):
                yield "step", self._situation(number, line), ""
                self.steps.append(line)
            if message.text.strip() and not message.calls:
                yield "reply", self._situation(number, message.text.strip()), ""
            for own in message.calls:
                others = tuple(other.call for other in message.calls if other is not own)
                seen = replace(self._situation(number, own.text), call=own.call, alongside=others)
                yield "call", seen, own.fault
            self._record(number, message.calls)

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
    rules: Iterable[Rule],
    *,
    timeout: float = TIMEOUT,
) -> Audit:
    """`transcript` is a list of messages, or has one under `messages`. No tool is run."""
    check_timeout(timeout)
    messages, given = messages_of(transcript), checked_list(rules, (Rule,))
    record = transcript if isinstance(transcript, Mapping) else {}
    replay = _Replay(states_of(transcript))
    entries, applied = list[Entry](), dict[str, None]()
    for number, message in enumerate(messages):
        for kind, situation, fault in replay.take(number, message):
            due = [rule for rule in given if rule.applies(kind, situation.call)]
            found = [Check(r.name, partial(r.check, situation), timeout).finding() for r in due]
            if fault:
                cause = f"The arguments cannot be read: {fault}."
                found.insert(0, Finding("well-formed", "violated", cause))
            entries += [Entry(number, situation.text, finding) for finding in found if finding]
            applied |= dict.fromkeys(rule.name for rule in due)
    return Audit(record.get("id", ""), len(replay.calls), tuple(entries), tuple(applied))
