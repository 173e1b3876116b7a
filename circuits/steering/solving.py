"""One problem from its first token to its answer. No reference answer comes near this."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from circuits.model.editing import check_edits, without_idle
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.steering.attempts import Aside, Attempt, Attempts, Scoring, TaskSetup
from circuits.steering.kit.contents import TaskKit
from circuits.steering.options import RepairOptions, RetryRule
from circuits.steering.repair import RepairLoop, Retries
from circuits.steering.retries import policy_for
from circuits.trace import Edit, Step, Trace
from transcoders import FeatureBank

OnStep = Callable[[Trace], Iterable[Edit] | Edit | None]
"""Is given the trace after each step. The edits that it returns act from then on."""


def placed(
    edits: Iterable[Edit] | Edit, bank: FeatureBank, earlier: Sequence[Edit], position: int
) -> tuple[Edit, ...]:
    """Checked. Those with no `start` act from `position`."""
    checked = check_edits([edits] if isinstance(edits, Edit) else edits, bank)
    return tuple(
        replace(edit, start=min(position, position if edit.stop is None else edit.stop))
        if edit.start is None
        else edit
        for edit in without_idle(checked, earlier)
    )


def loop_for(fitted: TaskKit, scoring: Scoring, options: RepairOptions) -> RepairLoop:
    """With the kit's rule for that way of retrying, if the scorer is the kit's detector."""
    steering, rule = options.steering, RetryRule()
    if steering == "auto":
        steering = "repair" if fitted.repairs or not scoring.by_the_kit else "off"
    if scoring.by_the_kit:
        untuned = rule if steering == "resample" else fitted.retry_rule
        rule = fitted.controls.get(steering, untuned)
    if steering == "off" or "threshold" in vars(scoring.scorer):  # then the scorer's own holds
        rule = replace(rule, threshold=None)
    return RepairLoop(policy_for(steering, fitted.temperature), rule, options)


@dataclass(frozen=True)
class Memory:
    """Lets runs of one problem, in one row and with one scorer, share the attempts they repeat."""

    firsts: dict[object, Attempt] = field(default_factory=dict)
    retries: dict[object, Retries] = field(default_factory=dict)
    aside: Aside = field(default_factory=Aside)
    """One for all the runs, since their retries keep it alive, and it is large."""


@dataclass(frozen=True)
class Solving:
    """Programs for the engine. `check` and `write` take a trace that has no steps yet."""

    setup: TaskSetup
    fitted: TaskKit
    scoring: Scoring
    loop: RepairLoop
    edits: tuple[Edit, ...] = ()
    on_step: OnStep | None = None
    memory: Memory | None = None

    def program(self, begun: Trace, row: Row) -> Program[Trace]:
        """Any steps that it has are judged and kept as they are, and the model writes on."""
        trace = yield from self.check(replace(begun, steps=()), row)
        trace, aside = self._with_edits(trace), Aside()
        for given in begun.steps:
            attempts = Attempts(self.setup, self.scoring, trace, row, aside)
            judged = yield from attempts.judge(
                (yield from attempts.follow(given.tokens, given.edits))
            )
            step = replace(given, logprob=judged.step.logprob, entropy=judged.step.entropy)
            step = replace(step, verdict=judged.step.verdict, hand_edits=len(trace.edits))
            trace = replace(trace, steps=(*trace.steps, self.loop.flag(step)))
        return (yield from self.go_on(trace, row))

    def check(self, blank: Trace, row: Row) -> Program[Trace]:
        """Reads the problem, with no edits, and notes if it is unfamiliar."""
        self.setup.writer.begin(row, blank.problem_tokens)
        text = self.setup.writer.model.decode(blank.problem_tokens)
        objection = yield from self.fitted.familiarity.objection(text, self.setup.bank, row)
        return replace(blank, note=objection)

    def write(self, checked: Trace, row: Row) -> Program[Trace]:
        return self.go_on(self._with_edits(checked), row)

    def _with_edits(self, trace: Trace) -> Trace:
        own = placed(self.edits, self.setup.bank, trace.edits, 0)
        return replace(trace, edits=trace.edits + own)

    def go_on(self, trace: Trace, row: Row) -> Program[Trace]:
        writer, aside = self.setup.writer, self.memory.aside if self.memory else Aside()
        while not writer.is_over(trace.steps, len(trace.problem_tokens)):
            step = yield from self._step(Attempts(self.setup, self.scoring, trace, row, aside))
            trace = replace(trace, steps=(*trace.steps, replace(step, hand_edits=len(trace.edits))))
            if self.on_step:
                new, position = self.on_step(trace) or (), len(trace.tokens) - 1
                own = placed(new, self.setup.bank, trace.edits, position)
                trace = replace(trace, edits=trace.edits + own)
        note = ""
        if all(step.risk is None for step in trace.steps):
            reasons = (step.verdict.note for step in trace.steps if not step.verdict.failed)
            note = trace.note or next(reasons, "") * self.scoring.by_the_kit
        return replace(trace, answer=writer.answer(trace.steps), note=note)

    def _step(self, attempts: Attempts) -> Program[Step]:
        if (memory := self.memory) is None:
            return (yield from self.loop.improve(attempts, (yield from attempts.write())))
        place, policy = (attempts.context, attempts.trace.all_edits), self.loop.policy
        if place not in memory.firsts:
            memory.firsts[place] = yield from attempts.write()
        first = memory.firsts[place]
        if policy and (place, policy) not in memory.retries:
            memory.retries[place, policy] = Retries(policy(attempts, first))
        return (yield from self.loop.improve(attempts, first, memory.retries.get((place, policy))))
