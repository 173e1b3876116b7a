"""What a data set may say of a solution, from its answer, its own labels and its verdicts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from circuits.data.answers.conclusions import solution_answer
from circuits.data.answers.declared import same_answer
from circuits.solution import Solution
from circuits.trace import Verdict

_DECLARATION = 4
"""The most words beside the answer in a solution that only declares it."""


class KnownErrors:
    """The steps that the file labels wrong. They are as wrong in a copy that has no labels."""

    def __init__(self, solutions: Iterable[Solution]) -> None:
        self._paths: dict[str, dict[tuple[str, ...], str]] = {}
        for solution in (own for own in solutions if True in own.labels):
            path = _path(solution)[: solution.labels.index(True) + 1]
            self._paths.setdefault(solution.problem, {})[path] = solution.labelled_by

    def first_in(self, solution: Solution) -> tuple[int, str] | None:
        """The step, and who labelled it."""
        steps, known = _path(solution), self._paths.get(solution.problem, {})
        found = ((len(path) - 1, by) for path, by in known.items() if steps[: len(path)] == path)
        return min(found, default=None)


def _path(solution: Solution) -> tuple[str, ...]:
    return tuple(step.strip() for step in solution.steps)


def answer_fault(solution: Solution) -> str:
    """Why its answer cannot be taken for right, if anything says so."""
    answer, reference = solution.answer, solution.reference
    if answer is None:
        vouched = solution.correct and reference is None and solution.steps
        return "" if vouched else "it gives no answer"
    right = solution.correct if reference is None else same_answer(answer, str(reference))
    if solution.correct not in (None, right):
        return "its `correct` contradicts its reference"
    if right is False:
        return "its answer is wrong"
    written = solution_answer(solution.steps, solution.problem)
    if written not in (None, answer) and not same_answer(str(written), answer):
        return "its steps end in another answer than the one that it records"
    return ""


def own_fault(solution: Solution, errors: KnownErrors) -> str:
    """Why it is not for fine-tuning, whatever a scorer says."""
    if fault := answer_fault(solution):
        return fault
    return "the file labels a step wrong" if errors.first_in(solution) else ""


def step_fault(solution: Solution, verdicts: Sequence[Verdict]) -> str:
    """A right answer vouches for steps with no verdict. Nothing else does."""
    if any(verdict.flagged for verdict in verdicts):
        return "the scorer flags a step"
    if any(verdict.failed for verdict in verdicts):
        return "the scorer failed on a step"
    steps, answer = solution.steps, solution.answer or ""
    if len(steps) == 1 and _only_declares(steps[0], answer):
        return "it shows no working"
    unscored = [step for step, verdict in enumerate(verdicts) if verdict.risk is None]
    if solution.correct or not unscored:
        return ""
    restates = len(steps) > 1 and same_answer(steps[-2].rpartition("=")[2], answer)
    if unscored == [len(steps) - 1] and restates and _only_declares(steps[-1], answer):
        return ""
    return "it has no reference answer, and a step has no verdict"


def _only_declares(step: str, answer: str) -> bool:
    rest = step.replace(answer, "", 1)
    return len(rest.split()) <= _DECLARATION + 1 and not any(map(str.isdigit, rest))


def with_labels(
    solution: Solution, verdicts: Sequence[Verdict], labeller: str, errors: KnownErrors
) -> Solution:
    """The file's wrong step stands. A step that people passed and the scorer flags has no label."""
    labels = [None if verdict.risk is None else verdict.flagged for verdict in verdicts]
    for step, wrong in solution.labelled_steps() if solution.labelled_by == "people" else ():
        if labels[step] and not wrong:
            labels[step] = None
    if known := errors.first_in(solution):
        step, by = known
        if not any(labels[: step + 1]) and by != labeller:
            labeller = f"{labeller}+{by or 'file'}"
        labels[step] = True
    return replace(solution, labels=tuple(labels), labelled_by=labeller)
