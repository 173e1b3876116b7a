"""`circuits demo`: seeded problems, shown as they come, failures too."""

from typing import TYPE_CHECKING

from circuits.steering.options import RepairOptions
from circuits.tasks.catalogue import generate_problems, label_steps
from circuits.tasks.problem import Problem
from circuits.trace import Step, Trace
from circuits.viewing.terminal import Display
from circuits.viewing.text import outcome

if TYPE_CHECKING:
    from circuits.reasoner import Reasoner


def _remark(problem: Problem, trace: Trace, step: int, attempt: Step) -> str:
    texts = [*(earlier.text for earlier in trace.steps[:step]), attempt.text]
    return "   [wrong]" if label_steps(problem, texts)[-1] else ""


def run(reasoner: "Reasoner", task: str, count: int, seed: int) -> None:
    problems = {problem.id: problem for problem in generate_problems(task, count, seed)}
    display = Display()
    display.remark = lambda trace, step, attempt: _remark(problems[trace.id], trace, step, attempt)
    display.line(
        f"{reasoner.kit.checkpoint.name} on {count} unseen problems ({task}, seed {seed}).\n"
        "The number is a step's risk, from its attribution graph. [wrong] marks where a chain\n"
        "first goes wrong, by an exact check that the detector and the repair never see.\n\n"
        "First, quietly, the same problems with no repair...\n"
    )
    before = list(reasoner.solve_many(problems.values(), RepairOptions("off")))
    pairs = []
    for problem, plain in zip(problems.values(), before, strict=True):
        trace = reasoner.solve(problem, on_step=display.update)
        display.finish(trace, f". Without repair: {outcome(plain).lower()}.")
        pairs.append((bool(plain.correct), bool(trace.correct)))
    right_before, right_after = map(sum, zip(*pairs, strict=True))
    display.line(
        f"Right: {right_before} of {count} without repair, {right_after} with it "
        f"({pairs.count((False, True))} fixed, {pairs.count((True, False))} broken).\n"
        "So few problems prove nothing: docs/results.md has the measurements. "
        "For other problems, change the seed."
    )
