"""Test features causally: edit them, and then edit matched random features in their place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from circuits.errors import CircuitsError
from circuits.model.engine import Program, Read
from circuits.model.recording import Recording
from circuits.model.row import Row
from circuits.statistics import Estimate, mean
from circuits.steering.attempts import TaskSetup
from circuits.steering.strengths import Example
from circuits.steering.suspects import sizes_of, stand_ins
from circuits.trace import Edit


@dataclass(frozen=True, repr=False)
class CausalTest:
    """Gains in the log-probability of right solutions, in nats a problem, with 95% intervals."""

    effect: Estimate
    control: Estimate
    """Of the same scales on other features: of the same layers, and as active in the problem."""
    lead: Estimate
    """The effect less the control, problem by problem."""
    active: int
    """In how many of the problems an edited feature was active."""

    def __repr__(self) -> str:
        return (
            f"edits {self.effect:+.2f}; matched random features {self.control:+.2f}; difference "
            f"{self.lead:+.2f} (nats a right solution; active in {self.active} of {self.lead.n})"
        )


def causal_test(
    setup: TaskSetup,
    edits: Sequence[Edit],
    examples: Sequence[Example],
    seed: int,
    on_problem: Callable[[int], object] | None = None,
) -> CausalTest:
    """The edits act on each solution's positions. Stand-ins are drawn afresh for each problem."""
    if len(examples) < 2 or not edits:
        raise CircuitsError("a causal test needs an edit, and at least two problems")
    if any(edit.start is not None or edit.stop is not None for edit in edits):
        raise CircuitsError("a causal test edits whole solutions: leave out `start` and `stop`")
    edits = list({edit.feature: edit for edit in edits}.values())  # the last wins, as in any run
    programs = [partial(_measure, setup, edits, example, seed) for example in examples]
    rows = {}
    for number, row in setup.writer.engine.run(programs, batch=4):
        rows[number] = row
        if on_problem:
            on_problem(len(rows))
    effects, controls, active = zip(*(rows[number] for number in sorted(rows)), strict=True)
    leads = [effect - control for effect, control in zip(effects, controls, strict=True)]
    return CausalTest(mean(effects), mean(controls), mean(leads), sum(active))


def _measure(
    setup: TaskSetup, edits: Sequence[Edit], example: Example, seed: int, row: Row
) -> Program[tuple[float, float, bool]]:
    network, start = setup.writer.model.network, len(example.problem) - 1
    setup.writer.begin(row, example.problem, seed)
    yield Read()

    def read(own: Sequence[Edit]) -> Program[tuple[float, Recording]]:
        row.rewind(example.problem, ())
        row.tokens += example.solution
        row.add_edits(replace(edit, start=start) for edit in own)
        recording: Recording = yield Read(record=True)
        logprobs = network.logits(recording.final).log_softmax(-1)
        return float(logprobs[range(len(recording)), example.solution].sum()), recording

    plain, recording = yield from read([])
    totals = sizes_of(recording.activity.indices, recording.activity.activations, setup.bank.d_sae)
    at_work = [edit for edit in edits if totals[edit.feature] > 0 or edit.value]
    if not at_work:
        return 0.0, 0.0, False
    edited, _ = yield from read(edits)
    control, _ = yield from read(
        stand_ins(at_work, totals, [e.feature for e in edits], row.generator)
    )
    return edited - plain, control - plain, True
