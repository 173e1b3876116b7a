"""What a solution's steps are worth, given a learned scorer's verdict on each.

A sum or a share of right steps would pay for padding: true steps are easy to write, and a scorer
does not know which are of use. So one sound step of working earns the whole credit, and every
fault takes some away.
"""

import re
from collections.abc import Sequence

from circuits.solution import Solution
from circuits.data.answers.declared import answer_value, read_answer
from circuits.trace import Verdict

Wrong = bool | None
"""As in `Solution.labels`: `True` is wrong, and `None` is no verdict."""


def labels_of(verdicts: Sequence[Verdict]) -> tuple[Wrong, ...]:
    return tuple(None if verdict.risk is None else verdict.flagged for verdict in verdicts)


def closing_step(steps: Sequence[str]) -> int:
    """The last step that declares an answer, or else the last of all."""
    declaring = [number for number, step in enumerate(steps) if read_answer(step) is not None]
    return declaring[-1] if declaring else len(steps) - 1


def step_credit(solution: Solution, labels: Sequence[Wrong]) -> float:
    """1 / (1 + faults), or 0 if there is no answer or no sound working before a wrong step.

    A fault is a step that is wrong, has no verdict, or repeats the problem or an earlier step.
    A closing step that only restates the result of the step before it needs no verdict.
    A wrong answer with no wrong step has a fault all the same, which the scorer missed.
    """
    if solution.answer is None:
        return 0.0
    closing, seen = closing_step(solution.steps), {_gist(solution.problem), ""}
    reached = answer_value(_result(solution.steps[closing - 1])) if closing else None
    restates = reached is not None and reached == answer_value(solution.answer)
    faults, worked, astray = int(solution.correct is False and True not in labels), False, False
    for number, (step, wrong) in enumerate(zip(solution.steps, labels, strict=True)):
        astray |= bool(wrong)
        unchecked = wrong is None and not (number == closing and restates)
        if wrong or unchecked or _gist(step) in seen:
            faults += 1
        elif number < closing and not astray and read_answer(step) is None:
            worked = True
        seen.add(_gist(step))
    return worked / (1 + faults)


def _result(step: str) -> str:
    return step.rpartition("=")[2].rpartition(">>")[2]


def _gist(step: str) -> str:
    return re.sub(r"[\s()]", "", step).casefold().strip("=.?")
