"""Reward functions that TRL's `GRPOTrainer` takes as they are."""

import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from circuits.checking.catalogue import catalogue_for
from circuits.checking.checker import Checked
from circuits.errors import CircuitsError
from circuits.scorers.scorer import StepScorer
from circuits.solutions.splitting import check_split
from circuits.training.completions import Text, as_solutions, check_references
from circuits.training.credit import labels_of, step_credit
from circuits.training.judging import Judging

if TYPE_CHECKING:
    from circuits.reasoner import Reasoner


class OutcomeReward:
    """1 for the right answer, 0 for a wrong one or none, and `None` with no reference."""

    def __init__(self) -> None:
        self.__name__ = "outcome"

    def __call__(
        self, prompts: Sequence[Text], completions: Sequence[Text], **columns: Any
    ) -> list[float | None]:
        check_references(columns)
        solutions = as_solutions(prompts, completions, columns, "line")
        return [None if s.correct is None else float(s.correct) for s in solutions]


class StepReward:
    """`outcome` for the right answer, plus `steps` times the credit of the steps.

    The credit is 1 / (1 + faults), and 0 with no answer or no sound working. A row with no
    reference gets `None`, unless `outcome` is 0. What the scorer raises stops the training.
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
    ) -> None:
        """`reasoner` and `anyway` are as for `circuits.check`, `split` as for `read_solutions`."""
        if not (0 <= outcome < math.inf and 0 < steps < math.inf):
            raise CircuitsError(
                f"the weights are outcome={outcome} and steps={steps}: both must be finite, "
                "outcome at least 0, and steps above 0"
            )
        check_split(split)
        self._outcome, self._steps, self._split = outcome, steps, split
        self._judging = Judging(scorer, catalogue_for(reasoner), anyway)
        self._warned = False
        self.__name__ = f"steps_{self._judging.scorer.name}"

    def __call__(
        self, prompts: Sequence[Text], completions: Sequence[Text], **columns: Any
    ) -> list[float | None]:
        if self._outcome:
            check_references(columns)
        solutions = as_solutions(prompts, completions, columns, self._split)
        # The completions of a group are often alike, and a scorer may be dear.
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
        credit = step_credit(checked.solution, labels_of(checked.verdicts))
        return self._outcome * bool(checked.solution.correct) + self._steps * credit

    def close(self) -> None:
        """Close the scorer, if it was given by name."""
        self._judging.close()
