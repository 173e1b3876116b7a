"""Reward functions that TRL's `GRPOTrainer` takes as they are.

With a learned scorer, a sum or a share of right steps would pay for padding: true steps are easy to
write, and a scorer does not know which are of use. So one sound step of working earns the whole
credit, and every fault takes some away.
"""

import math
import re
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from circuits.data.answers.declared import answer_value, read_answer
from circuits.data.splitting import check_split
from circuits.errors import CircuitsError
from circuits.scorers.formal.checker import FormalScorer
from circuits.scorers.scorer import StepScorer
from circuits.solution import Solution
from circuits.steering.checking.catalogue import catalogue_for
from circuits.steering.checking.checker import Checked
from circuits.trace import Verdict
from circuits.training.completions import Text, as_solutions, check_references
from circuits.training.judging import Judging
from circuits.training.working import working_credit

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner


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


class OutcomeReward:
    """1 for the right answer, 0 for a wrong one or none, and `None` with no reference."""

    def __init__(self, *, thinking: bool | None = None) -> None:
        """`thinking` says whether a chat template opens `<think>`. With `None` it is inferred."""
        self._thinking = thinking
        self.__name__ = "outcome"

    def __call__(
        self, prompts: Sequence[Text], completions: Sequence[Text], **columns: Any
    ) -> list[float | None]:
        check_references(columns)
        solutions = as_solutions(prompts, completions, columns, "line", self._thinking)
        return [None if s.correct is None else float(s.correct) for s in solutions]


class StepReward:
    """`outcome` for the right answer, plus `steps` times the credit of the steps.

    The credit is from 0 to 1: see `working.py` for a formal scorer, and `credit.py` for others.
    A row with no reference gets `None`, unless `outcome` is 0. What the scorer raises stops the
    training.
    """

    def __init__(
        self,
        scorer: StepScorer | str,
        reasoner: "Reasoner | None" = None,
        *,
        outcome: float = 1.0,
        steps: float = 0.5,
        split: str = "line",
        anyway: bool = False,
        thinking: bool | None = None,
    ) -> None:
        """`reasoner` and `anyway` are as for `circuits.check`, `split` as for `read_solutions`,
        and `thinking` as for `OutcomeReward`.
        """
        if not (0 <= outcome < math.inf and 0 < steps < math.inf):
            raise CircuitsError(
                f"the weights are outcome={outcome} and steps={steps}: both must be finite, "
                "outcome at least 0, and steps above 0"
            )
        check_split(split)
        self._outcome, self._steps, self._split = outcome, steps, split
        self._judging = Judging(scorer, catalogue_for(reasoner), anyway)
        self._thinking, self._warned = thinking, False
        self.__name__ = f"steps_{self._judging.scorer.name}"

    def __call__(
        self, prompts: Sequence[Text], completions: Sequence[Text], **columns: Any
    ) -> list[float | None]:
        if self._outcome:
            check_references(columns)
        solutions = as_solutions(prompts, completions, columns, self._split, self._thinking)
        # The completions of a group are often alike, and a scorer may be costly.
        wanted = [s for s in dict.fromkeys(solutions) if s.correct is not None or not self._outcome]
        checked = dict(zip(wanted, self._judging.check(wanted), strict=True))
        verdicts = [v for s in solutions if s in checked for v in checked[s].verdicts]
        if verdicts and all(verdict.risk is None for verdict in verdicts):
            self._warn(verdicts[0].note)
        if log := columns.get("log_metric"):
            count = max(len(verdicts), 1)
            log(f"{self.__name__}/coverage", sum(v.risk is not None for v in verdicts) / count)
            log(f"{self.__name__}/flagged", sum(v.flagged for v in verdicts) / count)
        return [self._reward(checked[s]) if s in checked else None for s in solutions]

    def _warn(self, note: str) -> None:
        if not self._warned:
            name, self._warned = self._judging.scorer.name, True
            message = f"{name} gave no verdict in a whole batch, so no step earned credit: {note}"
            warnings.warn(message, stacklevel=3)

    def _reward(self, checked: Checked) -> float:
        if isinstance(scorer := self._judging.scorer, FormalScorer):
            credit = working_credit(checked.solution, scorer)
        else:
            credit = step_credit(checked.solution, labels_of(checked.verdicts))
        return self._outcome * bool(checked.solution.correct) + self._steps * credit

    def close(self) -> None:
        """Close the scorer, if it was given by name."""
        self._judging.close()
