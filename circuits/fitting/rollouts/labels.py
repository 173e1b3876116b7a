"""Label steps by where their completions end, so that only final answers are needed."""

import math
from dataclasses import replace
from itertools import pairwise

from circuits.errors import CircuitsError
from circuits.fitting.rollouts.values import Rollouts
from circuits.scorers.scorer import text_evidence
from circuits.solution import Solution

COMPLETIONS = 32
GOOD, BAD = 0.8, 0.1
_BEYOND_CHANCE = 1.645
"""Standard errors: a one-sided test at 5%."""


def label_rollouts(rollouts: Rollouts, *, good: float = GOOD, bad: float = BAD) -> Solution:
    """A step is right if the value after it is above `good`, and wrong if it falls below `bad`.

    A low value is the step's fault only if the model could finish before it, and the solution does
    not itself go on to the right answer. A high one does not make a false sum right. The rest, and
    every step after a fall or a false sum, have no label.
    """
    if not 0 <= bad <= good <= 1:
        raise CircuitsError(f"rollout labels need 0 <= bad <= good <= 1, not {bad} and {good}")
    solution, values = rollouts.solution, rollouts.values("correct")
    labels: list[bool | None] = [None] * len(solution.steps)
    (recovers,) = replace(rollouts, answers=((solution.answer,),)).values("correct")
    false_sum = _first_false_sum(solution)
    for step, (before, after) in enumerate(pairwise(values)):
        if after < bad <= before and _falls(before, after, len(rollouts.answers[step])):
            labels[step] = None if recovers else True
            break
        if step == false_sum:
            break
        labels[step] = False if after > good else None
    return replace(solution, labels=tuple(labels), labelled_by="model:rollouts")


def _falls(before: float, after: float, completions: int) -> bool:
    """By more than two samples of one share would differ."""
    pooled = (before + after) / 2
    return before - after > _BEYOND_CHANCE * math.sqrt(2 * pooled * (1 - pooled) / completions)


def _first_false_sum(solution: Solution) -> int | None:
    from circuits.scorers.formal.z3_checker import Z3Scorer

    with Z3Scorer() as scorer:
        verdicts = scorer.score(text_evidence(solution))
    return next((step for step, verdict in enumerate(verdicts) if verdict.flagged), None)
