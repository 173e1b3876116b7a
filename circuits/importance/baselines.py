"""Scores from where a step stands and how long it is. They are in every table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from circuits.importance.critics import FOLDS, out_of_fold
from circuits.importance.findings import Case
from circuits.importance.kinds import FINAL_ANSWER
from circuits.statistics import Floats, numbered

BASELINES = POSITION, POSITION_AND_LENGTH = ("position", "position-and-length")


def with_baselines(cases: Sequence[Case]) -> list[Case]:
    """`position` ranks earlier steps first. `position-and-length` learns which steps are
    consequential from other units, if there are enough of them.
    """
    scores = {POSITION: np.array([1 / (1 + case.number) for case in cases])}
    if len(set(units := [case.unit for case in cases])) >= FOLDS:
        labels = np.array([case.step.consequential for case in cases], dtype=float)
        scores[POSITION_AND_LENGTH] = out_of_fold(_kernel(cases), labels, units)
    return [
        replace(case, scores={**case.scores, **{name: float(s[n]) for name, s in scores.items()}})
        for n, case in enumerate(cases)
    ]


def _kernel(cases: Sequence[Case]) -> Floats:
    """Steps of different tasks are half as alike."""
    facts = [[c.number, len(c.step.text), c.step.kind == FINAL_ANSWER] for c in cases]
    tasks = numbered(case.task for case in cases)
    return rbf_kernel(scale(np.log1p(facts))) * (1 + (tasks[:, None] == tasks)) / 2
