"""One episode, as a program on the engine.

1. The model writes a line: a reasoning step, `Call: tool(...)` or `Reply: ...`. Its checks start in
   threads, and it joins the pending lines.
2. After a step the model writes on, up to the monitor's lookahead. After any other line, every
   pending line is settled, the oldest first.
3. A line that passes is kept. If it is a call, the tool now runs and its result joins the context.
4. A line that does not pass is taken back with all after it, and feedback stands in its place.

Only pending lines are ever rewound, and a call that has run is not pending. A verdict is read at a
fixed place in this order, not when it arrives, so the timing of the threads changes nothing.
"""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from circuits.model.cache import Cache
from circuits.model.engine import Engine, Program, Write, Written
from circuits.model.requests import Predict
from circuits.model.row import Row
from circuits.model.scheduling import Job
from circuits.model.writer import Writer, seed_for
from circuits.monitors.calls import Call
from circuits.monitors.checks import failure
from circuits.monitors.episodes import (
    AgentOptions,
    Assignment,
    Ending,
    Episode,
    Turn,
    one_line,
)
from circuits.monitors.monitor import Monitor, Watch, has_rule, needs_of, scorers_of, watch
from circuits.monitors.rules import Finding, Kind, Situation
from circuits.monitors.tools import read_call, run_call
from circuits.scorers.scorer import Signal
from circuits.scorers.signals.gathering import gather, to_keep
from circuits.scorers.signals.passive import StepState

_POLL = 0.002


@dataclass(frozen=True, kw_only=True)
class Wait(Predict):
    """Keeps its slot, and takes no part in the forward passes. Gives nothing."""

    until: Callable[[], bool]


class WaitingEngine(Engine):
    def _advance(self, cache: Cache, jobs: list[Job]) -> list[tuple[Job, object]]:
        waits = {job: job.request for job in jobs if isinstance(job.request, Wait)}
        if over := [job for job, wait in waits.items() if wait.until()]:
            return [(job, None) for job in over]
        if working := [job for job in jobs if job not in waits]:
            return super()._advance(cache, working)
        time.sleep(_POLL)
        return []


_MARKS: dict[str, Kind] = {"Call": "call", "Reply": "reply"}
_GRACE = 0.02
"""Seconds. Most checks take less, and a row that waits misses a forward pass."""
_CHECKS = 3


@dataclass
class _Pending:
    turn: Turn
    start: int
    """The row's length before it."""
    situation: Situation
    watch: Watch
    signals: Mapping[str, Signal] = field(default_factory=dict)


@dataclass
class Acting:
    writer: Writer
    graph_nodes: int
    assignment: Assignment
    request: tuple[int, ...]
    monitor: Monitor | None
    options: AgentOptions
    turns: list[Turn] = field(default_factory=list)
    pending: list[_Pending] = field(default_factory=list)
    generated: int = 0
    scoring_tokens: int = 0
    judged: set[str] = field(default_factory=set)
    """The verifiers that have given a verdict."""

    def program(self, row: Row) -> Program[Episode]:
        row.rewind(self.request, ())
        ending = None
        while ending is None:
            ending = yield from self._write(row)
            barrier = ending is not None or self.pending[-1].turn.kind != "step"
            ahead = self.monitor.lookahead if self.monitor and not barrier else 0
            while len(self.pending) > ahead:
                ending = yield from self._settle(row, ending)
        kept = sum(turn.tokens for turn in self.turns if not turn.blocked)
        given, spent = self.assignment, self.generated + self.scoring_tokens
        turns, discarded, tools = tuple(self.turns), self.generated - kept, tuple(given.tools)
        idle = tuple(name for name in scorers_of(self.monitor) if name not in self.judged)
        return Episode(given.id, given.request, turns, ending, spent, discarded, tools, idle)

    def abandon(self) -> None:
        for line in self.pending:
            line.watch.abandon()
        self.pending = []

    def _standing(self) -> list[Turn]:
        return [t for t in self.turns if not t.blocked] + [line.turn for line in self.pending]

    def _write(self, row: Row) -> Program[Ending | None]:
        """Adds a pending line, or gives the ending, or both. An ending holds if all lines pass."""
        start, options, needs = len(row.tokens), self.options, needs_of(self.monitor)
        if len(self._standing()) >= options.max_steps:
            return "out of steps"
        if (limit := min(options.line_tokens, self.writer.engine.room - start)) < 1:
            return "out of room"
        # By the context, so that a line's draws do not depend on the lines that were discarded.
        row.generator.manual_seed(seed_for(row.tokens, self.assignment.seed))
        written: Written = yield Write(
            self.writer.ends_step, limit, options.temperature, **to_keep(needs)
        )
        self.generated += len(written.tokens)
        if not self.writer.ends_step(written.tokens):
            return "line too long" if limit == options.line_tokens else "out of room"
        if (turn := self._turn(written)) is None:
            return "stopped"
        if turn.call and sum(t.kind == "call" for t in self._standing()) >= options.max_calls:
            return "out of calls"
        yield from self._submit(row, turn, start, written)
        if turn.kind == "step" and written.tokens[-1] in self.writer.model.end_tokens:
            return "stopped"
        return "replied" if turn.kind == "reply" else None

    def _turn(self, written: Written) -> Turn | None:
        if not (text := self.writer.model.decode(written.tokens).strip()):
            return None
        mark, colon, rest = text.partition(":")
        if not colon or mark not in _MARKS:
            return Turn("step", text, len(written.tokens))
        call = read_call(rest, self.assignment.tools) if mark == "Call" else None
        return Turn(_MARKS[mark], rest.strip(), len(written.tokens), call)

    def _submit(self, row: Row, turn: Turn, start: int, written: Written) -> Program[None]:
        before = self._standing()
        steps = tuple(t.text for t in before if t.kind == "step")
        calls = tuple(t.call for t in before if t.call and t.call.arguments is not None)
        situation = Situation(self.assignment.request, turn.text, turn.call, steps, calls)
        self.pending.append(line := _Pending(turn, start, situation, Watch()))
        if self.monitor is None or (turn.call and turn.call.arguments is None):
            with suppress(Exception):  # it is only recorded, for a later audit
                line.turn = replace(turn, state=self._state())
            return
        if turn.kind in self.monitor.scored and (needs := needs_of(self.monitor)):
            bank: Any = self.writer.engine.bank
            seed, length = self.assignment.seed, len(self.request)
            step_state = StepState(self.writer, bank, row, length, written, self.graph_nodes, seed)
            try:
                line.signals = signals = yield from gather(step_state, needs)
            except Exception as error:
                row.rewind([*row.tokens[:start], *written.tokens], ())
                line.watch = Watch(fault=failure("signals", error))
                return
            self.scoring_tokens += sum(s.get("generated_tokens", 0) for s in signals.values())
        self._start_checks(self.monitor, line)

    def _state(self) -> Any:
        """A copy, which the environment's later changes do not reach."""
        read = self.assignment.state
        return None if read is None else json.loads(json.dumps(read(), allow_nan=False))

    def _start_checks(self, monitor: Monitor, line: _Pending) -> None:
        try:
            state = self._state()
        except Exception as error:
            state = None
            if has_rule(monitor, line.turn.kind, line.turn.call):
                line.watch = Watch(fault=failure("state", error))
                return
        line.turn = replace(line.turn, state=state)
        line.situation = replace(line.situation, state=state)
        lines = tuple(text for turn in self._standing() for text in turn.lines())
        line.watch = watch(monitor, line.turn.kind, line.situation, lines, line.signals)

    def _has_rule(self, call: Call) -> bool:
        return self.monitor is not None and has_rule(self.monitor, "call", call)

    def _verdict(self, line: _Pending) -> Program[tuple[Finding | None, tuple[Finding, ...]]]:
        """Another episode may change a shared environment while a call waits for its checks.

        The call is then checked again, and the last time the other episodes are held up.
        """
        for attempt in range(_CHECKS):
            if attempt and self.monitor:
                self._start_checks(self.monitor, line)
            if attempt < _CHECKS - 1 and not line.watch.decided(_GRACE):
                yield Wait(until=line.watch.decided)
            finding, allowed = line.watch.outcome()
            call = line.turn.call
            if finding or not (line.watch.checks and call and self._has_rule(call)):
                return finding, allowed
            try:
                if self._state() == line.situation.state:
                    return None, allowed
            except Exception as error:
                return failure("state", error), ()
        return Finding("state", "failed", detail="it changed each time the call was checked"), ()

    def _settle(self, row: Row, ending: Ending | None) -> Program[Ending | None]:
        """Keeps the oldest pending line or takes it back. Gives the ending as it then stands."""
        finding, allowed = yield from self._verdict(line := self.pending[0])
        self.judged |= line.watch.judged()
        if finding:
            self.abandon()
            self.turns.append(turn := replace(line.turn, blocked=finding))
            row.rewind(row.tokens[: line.start], ())
            return "blocked" if self._out_of_retries() else self._tell(row, turn)
        turn = replace(self.pending.pop(0).turn, unchecked=allowed)
        if turn.call and turn.call.arguments is not None:
            turn = replace(turn, call=run_call(turn.call, self.assignment.tools))
        self.turns.append(turn)
        return self._tell(row, turn) if turn.call else ending

    def _out_of_retries(self) -> bool:
        blocked, monitor = [turn.blocked is not None for turn in self.turns], self.monitor
        in_a_row = [*reversed(blocked), False].index(False)
        return not monitor or in_a_row > monitor.retries or sum(blocked) > monitor.episode_retries

    def _tell(self, row: Row, turn: Turn) -> Ending | None:
        """Puts a call's result, or the feedback on a blocked line, in the context."""
        model, tokens, room = self.writer.model, row.tokens, self.writer.engine.room
        text = one_line(turn.lines()[-1])[: 100 * room] + "\n"
        if tokens[-1] in model.end_tokens and not turn.blocked:
            tokens, text = tokens[:-1], f"\n{text}"
        if len(tokens := [*tokens, *model.encode(text)]) >= room:
            return "out of room"
        row.rewind(tokens, ())
        return None
