"""One problem from its first token to its answer. No reference answer comes near this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from circuits.kit.contents import TaskKit
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.scorers.graph import NO_DETECTOR
from circuits.steering.attempts import Attempt, Attempts, Watcher
from circuits.steering.options import RepairOptions
from circuits.steering.repair import RepairLoop
from circuits.steering.scored import ScoredAttempts, Scoring
from circuits.trace import Edit, Feature, Trace, Verdict

OnStep = Callable[[Trace], Iterable[Edit] | Edit | None]
"""Is given the trace after each step. The edits that it returns act from then on."""


@dataclass(frozen=True)
class Solving:
    """Programs for the engine. All but `go_on` take a trace that has no steps yet."""

    watcher: Watcher
    fitted: TaskKit
    options: RepairOptions = RepairOptions()
    edits: tuple[Edit, ...] = ()
    on_step: OnStep | None = None
    memory: dict[object, Attempt] | None = None
    scoring: Scoring | None = None
    """Another scorer, in place of the kit's live detector."""

    def program(self, blank: Trace, row: Row) -> Program[Trace]:
        checked = yield from self.check(blank, row)
        return (yield from self.write(checked, row))

    def check(self, blank: Trace, row: Row) -> Program[Trace]:
        """Reads the problem, with no edits, and notes if it is unfamiliar."""
        self.watcher.writer.begin(row, blank.problem_tokens)
        text = self.watcher.writer.model.decode(blank.problem_tokens)
        objection = yield from self.fitted.familiarity.objection(text, self.watcher.bank, row)
        return replace(blank, note=objection)

    def write(self, checked: Trace, row: Row) -> Program[Trace]:
        self.watcher.writer.begin(row, checked.problem_tokens, self.options.seed)
        by_hand = row.add_edits(replace(edit, start=edit.start or 0) for edit in self.edits)
        return (yield from self.go_on(replace(checked, edits=by_hand), row))

    def go_on(self, trace: Trace, row: Row) -> Program[Trace]:
        """From a row that holds the trace's tokens and edits."""
        writer, length = self.watcher.writer, len(trace.problem_tokens)
        detector = self.fitted.detector
        if detector and self.options.threshold is not None:
            detector = replace(detector, threshold=self.options.threshold)
        attempts = Attempts(replace(self.watcher, detector=detector), row, length, self.memory)
        if self.scoring:
            attempts = ScoredAttempts(self.watcher, row, length, scoring=self.scoring, trace=trace)
        loop = RepairLoop(attempts, self.options, self.fitted.temperature, self.fitted.retry_rule)
        while not writer.is_over(trace.steps, length):
            if isinstance(attempts, ScoredAttempts):
                attempts.trace = trace
            if trace.note and not self.scoring:
                draft = yield from writer.write(row, length)
                step = replace(draft.step, verdict=Verdict(None, note=trace.note))
            else:
                before = trace.steps[-1].tokens if trace.steps else trace.problem_tokens
                step = yield from loop.next_step(
                    writer.model.decode(before), _in_force(trace.edits, len(row.tokens) - 1)
                )
            trace = replace(trace, steps=(*trace.steps, replace(step, hand_edits=len(trace.edits))))
            if self.on_step:
                new = self.on_step(trace) or ()
                placed = row.add_edits([new] if isinstance(new, Edit) else new)
                trace = replace(trace, edits=trace.edits + placed)
        scored = any(step.risk is not None for step in trace.steps)
        note = trace.note or NO_DETECTOR * (not detector and not self.scoring)
        return replace(trace, answer=writer.answer(trace.steps), note="" if scored else note)


def _in_force(edits: Iterable[Edit], position: int) -> set[Feature]:
    """The features that the edits change at `position` or later."""
    return {e.feature for e in edits if e.scale != 1 and (e.stop is None or e.stop > position)}
