"""One problem from its first token to its answer. No reference answer comes near this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from circuits.kit.contents import TaskKit
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.steering.attempts import Attempt, Attempts, Watcher
from circuits.steering.options import RepairOptions
from circuits.steering.repair import RepairLoop
from circuits.trace import Edit, Trace, Verdict

OnStep = Callable[[Trace], Iterable[Edit] | None]
"""Is given the trace after each step. The edits that it returns act from then on."""


@dataclass(frozen=True)
class Solving:
    """Programs for the engine. Each takes a trace that has no steps yet."""

    watcher: Watcher
    fitted: TaskKit
    options: RepairOptions = RepairOptions()
    edits: tuple[Edit, ...] = ()
    on_step: OnStep | None = None
    memory: dict[object, Attempt] | None = None

    def program(self, blank: Trace, row: Row) -> Program[Trace]:
        checked = yield from self.check(blank, row)
        return (yield from self.write(checked, row))

    def check(self, blank: Trace, row: Row) -> Program[Trace]:
        """Reads the problem, with no edits, and notes if it is unfamiliar."""
        self.watcher.writer.begin(row, blank.problem_tokens)
        objection = yield from self.fitted.familiarity.objection(self.watcher.bank, row)
        return replace(blank, note=objection)

    def write(self, checked: Trace, row: Row) -> Program[Trace]:
        writer, length = self.watcher.writer, len(checked.problem_tokens)
        writer.begin(row, checked.problem_tokens, self.options.seed)
        by_hand = row.add_edits(replace(edit, start=edit.start or 0) for edit in self.edits)
        trace = replace(checked, edits=by_hand)
        attempts = Attempts(self.watcher, row, length, self.memory)
        threshold, temperature = self.fitted.detector.threshold, self.fitted.temperature
        loop = RepairLoop(attempts, self.options, threshold, temperature)
        while not writer.is_over(trace.steps, length):
            if trace.note:
                draft = yield from writer.write(row, length)
                step = replace(draft.step, verdict=Verdict(None, note=trace.note))
            else:
                step = yield from loop.next_step({edit.feature for edit in trace.edits})
            trace = replace(trace, steps=(*trace.steps, step))
            if self.on_step:
                trace = replace(trace, edits=trace.edits + row.add_edits(self.on_step(trace) or ()))
        return replace(trace, answer=writer.answer(trace.steps))
