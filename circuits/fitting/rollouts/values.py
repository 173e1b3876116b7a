"""What the completions of a solution's prefixes came to. Plain data."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

from circuits.data.answers.declared import same_answer
from circuits.data.answers.options import reference_for
from circuits.errors import CircuitsError
from circuits.solution import Solution

Reward = Literal["correct", "self"]
"""The answer is the reference answer; or it is the solution's own."""


@dataclass(frozen=True)
class RolloutOptions:
    count: int = 50
    """Completions from each prefix. With the same seed, more of them begin with the same ones."""
    temperature: float | None = None
    """`None` is the kit's, for the task."""
    seed: int = 0
    batch: int = 64
    """Sequences in one forward pass."""

    def __post_init__(self) -> None:
        if self.count < 1 or self.batch < 1:
            raise CircuitsError("the number of rollouts and the batch must be at least 1")
        if self.temperature is not None and not 0 < self.temperature < math.inf:
            raise CircuitsError(f"the temperature must be above 0, not {self.temperature}")


@dataclass(frozen=True)
class Rollouts:
    solution: Solution
    answers: tuple[tuple[str | None, ...], ...]
    """Of each completion: first from the problem alone, and then from the end of each step.
    `None` is no answer. Prefixes that the model could not read are left off the end."""
    temperature: float
    generated_tokens: int = 0
    """Summed over the completions."""
    computed_tokens: int = 0
    """What the model ran, since completions that begin alike are computed once."""
    note: str = ""
    """Why prefixes are left off, if any are."""

    def rewards(self, reward: Reward) -> tuple[tuple[bool, ...], ...]:
        """In the shape of `answers`. No answer is never right, but it matches a solution's own
        lack of one."""
        if reward not in ("correct", "self"):
            raise CircuitsError(f"there is no reward {reward!r}: choose correct or self")
        target = self.solution.reference if reward == "correct" else self.solution.answer
        if target is None and reward == "correct":
            raise CircuitsError(
                f"the solution {self.solution.id!r} has no reference answer: use the reward `self`"
            )

        @cache
        def earns(answer: str | None) -> bool:
            if answer is None or target is None:
                return answer is target
            return same_answer(answer, reference_for(answer, target, self.solution.problem))

        return tuple(tuple(map(earns, answers)) for answers in self.answers)

    def values(self, reward: Reward) -> tuple[float, ...]:
        """Each prefix's share of rewarded completions."""
        return tuple(sum(rewards) / len(rewards) for rewards in self.rewards(reward))
