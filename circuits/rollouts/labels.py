"""Label steps by where their completions end, so that only final answers are needed."""

from dataclasses import replace

from circuits.errors import CircuitsError
from circuits.rollouts.values import Rollouts
from circuits.solution import Solution

COMPLETIONS = 32
GOOD, BAD = 0.8, 0.1


def label_rollouts(rollouts: Rollouts, *, good: float = GOOD, bad: float = BAD) -> Solution:
    """A step is right if the value after it is above `good`, and wrong if it is below `bad`.

    The rest, and every step after the first wrong one, have no label.
    """
    if not 0 <= bad <= good <= 1:
        raise CircuitsError(f"rollout labels need 0 <= bad <= good <= 1, not {bad} and {good}")
    solution = rollouts.solution
    labels: list[bool | None] = [None] * len(solution.steps)
    for step, value in enumerate(rollouts.values("correct")[1:]):
        labels[step] = False if value > good else True if value < bad else None
        if labels[step]:
            break
    return replace(solution, labels=tuple(labels), labelled_by="model:rollouts")
