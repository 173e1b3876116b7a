"""`circuits demo`: seeded problems, shown as they come, failures too."""

from typing import TYPE_CHECKING

from circuits.data.problem import Problem
from circuits.data.tasks.catalogue import TASKS, generate_problems, label_steps
from circuits.steering.options import RepairOptions
from circuits.text import outcome, tally
from circuits.trace import Step, Trace
from circuits.viz.terminal import Display

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner

_PLAIN = RepairOptions("off", threshold=1)
"""Nothing is flagged, so no time goes on naming suspects."""


def _remark(problem: Problem, trace: Trace, step: int, attempt: Step) -> str:
    texts = [*(earlier.text for earlier in trace.steps[:step]), attempt.text]
    return "   [wrong]" if label_steps(problem, texts)[-1] else ""


def run(reasoner: "Reasoner", task: str, count: int, seed: int) -> None:
    generator = next(iter(TASKS[task].further), task)
    problems = {problem.id: problem for problem in generate_problems(generator, count, seed)}
    number_type = str(reasoner.model.network.dtype).removeprefix("torch.")
    display = Display()
    display.remark = lambda trace, step, attempt: _remark(problems[trace.id], trace, step, attempt)
    display.line(
        f"{reasoner.kit.checkpoint.name} in {number_type}, on {count} unseen problems "
        f"({generator}, seed {seed}).\n"
        "The number is a step's risk, and ^ marks the token that the detector blames. A repair\n"
        "suppresses a few features at one token, and the model writes on. [wrong] marks where a\n"
        "chain first goes wrong, by an exact check that the detector and the repair never see.\n\n"
        "First, quietly, the same problems with no repair...\n"
    )
    before = list(reasoner.solve_many(problems.values(), _PLAIN))
    if not reasoner.kit.tasks[before[0].task].repairs:
        display.line(
            "On this task repair showed no clear gain on the kit's validation problems, so\n"
            "`circuits solve` only flags steps unless it is given --repair.\n"
        )
    pairs, statuses = list[tuple[bool, bool]](), list[str]()

    def stream(trace: Trace) -> None:
        if trace.id == before[len(pairs)].id:  # the steps of a batch must not interleave
            display.update(trace)

    traces = reasoner.solve_many(problems.values(), RepairOptions("repair"), on_step=stream)
    for plain, trace in zip(before, traces, strict=True):
        # With no retry kept, two runs can differ only by rounding, which is no repair's doing.
        changed = any(step.attempt for step in trace.steps)
        display.finish(trace, f". Without repair: {outcome(plain)}." * changed)
        pairs.append((bool((plain if changed else trace).correct), bool(trace.correct)))
        statuses += [step.status for step in trace.steps]
    right_before, right_after = map(sum, zip(*pairs, strict=True))
    display.line(
        f"{tally(statuses)}.\n"
        f"Right: {right_before} of {count} without repair, {right_after} with it "
        f"({pairs.count((False, True))} fixed, {pairs.count((True, False))} broken, "
        f"net {right_after - right_before:+}), in {number_type}.\n"
        "So few problems prove nothing: docs/results.md has the measurements. "
        "For other problems, change the seed."
    )
