"""Estimates with 95% intervals. Problems are the units that are resampled, never steps."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from circuits.errors import CircuitsError

_RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    n: int

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def proportion(outcomes: Sequence[bool]) -> Estimate | None:
    """With Wilson's interval. `None` if there are no outcomes."""
    if not outcomes:
        return None
    low, high = stats.binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    return Estimate(sum(outcomes) / len(outcomes), float(low), float(high), len(outcomes))


def bootstrap(
    statistic: Callable[[NDArray[Any]], float], problems: Sequence[Hashable], seed: int = 0
) -> Estimate:
    """`statistic` takes the indices of some rows; `problems` names each row's problem."""
    rows: dict[Hashable, list[int]] = {}
    for row, problem in enumerate(problems):
        rows.setdefault(problem, []).append(row)
    groups, rng = [np.array(members) for members in rows.values()], np.random.default_rng(seed)
    draws = rng.integers(len(groups), size=(_RESAMPLES, len(groups)))
    resampled = [statistic(np.concatenate([groups[g] for g in draw])) for draw in draws]
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    whole = statistic(np.arange(len(problems)))
    return Estimate(float(whole), float(low), float(high), len(problems))


def mean(values: Sequence[float], problems: Sequence[Hashable] | None = None) -> Estimate:
    array = np.array(values, dtype=float)
    return bootstrap(lambda rows: array[rows].mean(), problems or range(len(values)))


def _auroc(scores: NDArray[Any], labels: NDArray[Any]) -> float:
    positives, negatives = int(labels.sum()), int((~labels).sum())
    if not positives or not negatives:
        return np.nan
    ranks = stats.rankdata(scores)[labels].sum()
    return float((ranks - positives * (positives + 1) / 2) / (positives * negatives))


def auroc(
    scores: Sequence[float],
    wrong: Sequence[bool],
    problems: Sequence[Hashable],
    minus: Sequence[float] | None = None,
) -> Estimate:
    """The AUROC of `scores` or, paired, its lead over that of `minus`."""
    ours, labels = np.array(scores, dtype=float), np.array(wrong, dtype=bool)
    if labels.all() or not labels.any():
        raise CircuitsError("AUROC needs both right and wrong cases, and these are of one class")
    if np.isnan(ours).any():
        raise CircuitsError("a score is not a number")
    if minus is None:
        return bootstrap(lambda rows: _auroc(ours[rows], labels[rows]), problems)
    theirs = np.array(minus, dtype=float)
    return bootstrap(
        lambda rows: _auroc(ours[rows], labels[rows]) - _auroc(theirs[rows], labels[rows]), problems
    )


def calibration_error(risks: Sequence[float], wrong: Sequence[bool], bins: int = 10) -> float:
    """The expected calibration error, over bins of equal width."""
    which = np.minimum((np.array(risks) * bins).astype(int), bins - 1)
    gaps = np.bincount(which, np.array(risks) - np.array(wrong, dtype=float))
    return float(np.abs(gaps).sum() / len(risks))


@dataclass(frozen=True)
class Paired:
    """One method against another on the same cases."""

    gain: Estimate
    fixed: int
    broken: int
    p: float
    """McNemar's exact test, two-sided."""


def paired(
    ours: Sequence[bool], theirs: Sequence[bool], units: Sequence[Hashable] | None = None
) -> Paired:
    """`units` groups cases for the gain's interval. The test takes them as independent."""
    changes = [int(a) - int(b) for a, b in zip(ours, theirs, strict=True)]
    fixed, broken = changes.count(1), changes.count(-1)
    p = stats.binomtest(fixed, fixed + broken).pvalue if fixed + broken else 1.0
    return Paired(mean(changes, units), fixed, broken, float(p))
