"""`circuits demo`: seeded problems, shown as they come, failures too."""

from typing import TYPE_CHECKING

from circuits.cli.display import Display, outcome
from circuits.steering.options import RepairOptions
from circuits.tasks.catalogue import generate_problems, label_step

if TYPE_CHECKING:
    from circuits.reasoner import Reasoner


def run(reasoner: "Reasoner", task: str, count: int, seed: int) -> None:
    problems = {problem.id: problem for problem in generate_problems(task, count, seed)}
    display = Display()
    display.remark = lambda trace, attempt: (
        "   [wrong]" if label_step(problems[trace.id], attempt.text) else ""
    )
    display.line(
        f"{reasoner.kit.checkpoint.name} on {count} unseen problems ({task}, seed {seed}).\n"
        "The number is a step's risk, read from its attribution graph. [wrong] comes from an\n"
        "exact check that the detector and the repair never see.\n\n"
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
