"""Reward functions that TRL's `GRPOTrainer` takes as they are."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from circuits.data.splitting import check_split
from circuits.errors import CircuitsError, expect
from circuits.scorers.formal.checker import FormalScorer
from circuits.scorers.scorer import Scorer
from circuits.solution import Solution
from circuits.steering.checking.catalogue import catalogue_for
from circuits.steering.checking.checker import Checked
from circuits.training.completions import Text, as_solutions, check_references
from circuits.training.credit import JOINS, Rewards, joined_credit, step_rewards
from circuits.training.judging import Judging
from circuits.training.working import working_credit

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner


@dataclass(frozen=True)
class RewardedSteps:
    steps: tuple[str, ...]
    """They join back to the completion."""
    rewards: Rewards
    """For each, 1 - risk. It is `None` for prose or a repeat, and 0 for a claim with no verdict."""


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

    The credit is from 0 to 1. It is the steps' rewards, joined by `min`, `mean` or `product`: see
    `credit.py`. With no `join` it is their minimum, or for a formal scorer as in `working.py`.
    A row with no reference gets `None`, unless `outcome` is 0. What the scorer raises stops the
    training.
    """

    def __init__(
        self,
        scorer: Scorer,
        reasoner: "Reasoner | None" = None,
        *,
        outcome: float = 1.0,
        steps: float = 0.5,
        join: str | None = None,
        split: str = "line",
        anyway: bool = False,
        thinking: bool | None = None,
    ) -> None:
        """`reasoner` and `anyway` are as for `circuits.check`, `split` as for `read_solutions`,
        and `thinking` as for `OutcomeReward`.
        """
        expect(outcome, Real, "outcome")
        expect(steps, Real, "steps")
        if not (0 <= outcome < math.inf and 0 < steps < math.inf):
            raise CircuitsError(
                f"the weights are outcome={outcome} and steps={steps}: both must be finite, "
                "outcome at least 0, and steps above 0"
            )
        if join not in (None, *JOINS):
            raise CircuitsError(f"cannot join by {join!r}: choose from {', '.join(JOINS)}")
        check_split(split)
        self._outcome, self._steps, self._split = outcome, steps, split
        self._catalogue = catalogue_for(reasoner)
        self._judging = Judging(scorer, self._catalogue, anyway)
        self._join, self._thinking, self._warned = join, thinking, False
        self.__name__ = f"steps_{self._judging.scorer.name}"

    def __call__(
        self, prompts: Sequence[Text], completions: Sequence[Text], **columns: Any
    ) -> list[float | None]:
        if self._outcome:
            check_references(columns)
        solutions = as_solutions(prompts, completions, columns, self._split, self._thinking)
        checked = self._check([s for s in solutions if s.correct is not None or not self._outcome])
        verdicts = [v for s in solutions if id(s) in checked for v in checked[id(s)].verdicts]
        if log := columns.get("log_metric"):
            count = max(len(verdicts), 1)
            log(f"{self.__name__}/coverage", sum(v.risk is not None for v in verdicts) / count)
            log(f"{self.__name__}/flagged", sum(v.flagged for v in verdicts) / count)
        return [self._reward(checked[id(s)]) if id(s) in checked else None for s in solutions]

    def per_step(
        self, prompts: Sequence[Text], completions: Sequence[Text], **columns: Any
    ) -> list[RewardedSteps]:
        """For each completion. They hold neither the outcome nor the weight `steps`."""
        checked = self._check_each(prompts, completions, columns)
        return [RewardedSteps(one.solution.steps, self._step_rewards(one)) for one in checked]

    def per_token(
        self,
        prompts: Sequence[Text],
        completion_ids: Iterable[Sequence[int]],
        tokenizer: Any,
        **columns: Any,
    ) -> list[Rewards]:
        """For each id, 1 - its own risk where the scorer has one, and otherwise its step's reward.

        A special token, such as padding, gets `None`.
        """
        from circuits.training.tokens import decoded, token_rewards

        completions = [decoded(ids, tokenizer) for ids in completion_ids]
        columns.pop("completions", None)  # only the ids' own text lines up with them
        checked = self._check_each(prompts, [one.text for one in completions], columns)
        reader = self._catalogue.reasoner().model if self._judging.scorer.needs else None
        return [
            token_rewards(completion, one, self._step_rewards(one), reader)
            for completion, one in zip(completions, checked, strict=True)
        ]

    def _check_each(
        self, prompts: Sequence[Text], completions: Sequence[Text], columns: dict[str, Any]
    ) -> list[Checked]:
        solutions = as_solutions(prompts, completions, columns, self._split, self._thinking)
        checked = self._check(solutions)
        return [checked[id(solution)] for solution in solutions]

    def _check(self, solutions: Sequence[Solution]) -> dict[int, Checked]:
        """By `id`. The completions of a group are often alike, and a scorer may be costly."""
        keys = {id(solution): (solution, repr(solution.fields)) for solution in solutions}
        distinct = list(dict.fromkeys(keys.values()))
        checked = self._judging.check([solution for solution, _ in distinct])
        verdicts = [verdict for one in checked for verdict in one.verdicts]
        if verdicts and not self._warned and all(verdict.risk is None for verdict in verdicts):
            name, note, self._warned = self._judging.scorer.name, verdicts[0].note, True
            message = f"{name} gave no verdict in a whole batch, so no step earned credit: {note}"
            warnings.warn(message, stacklevel=3)
        found = dict(zip(distinct, checked, strict=True))
        return {own: found[key] for own, key in keys.items()}

    def _step_rewards(self, checked: Checked) -> Rewards:
        formal = isinstance(self._judging.scorer, FormalScorer)
        return step_rewards(checked.solution, checked.verdicts, formal=formal)

    def _reward(self, checked: Checked) -> float:
        if self._join is None and isinstance(scorer := self._judging.scorer, FormalScorer):
            credit = working_credit(checked.solution, scorer)
        else:
            rewards = self._step_rewards(checked)
            credit = joined_credit(checked.solution, rewards, self._join or "min")
        return self._outcome * bool(checked.solution.correct) + self._steps * credit

    def close(self) -> None:
        """Close the scorer, if it was given by name."""
        self._judging.close()
