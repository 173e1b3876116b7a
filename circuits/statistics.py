"""Estimates with 95% intervals: the one bootstrap, and the metrics that are computed on it.

Problems are the units that are resampled, never steps. A resample is a weight for each unit: the
number of times that it was drawn. A metric is then made of weighted sums, which one sparse product
gives for all resamples. Its array starts with the steps as they are, and has NaN where the metric
is not defined.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from circuits.errors import CircuitsError

_RESAMPLES, _BLOCK = 1000, 100
_Z = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    n: int

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

BINS = 10


def numbered(keys: Iterable[Hashable]) -> Indices:
    """Equal keys get one number, counting from 0 in order of appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.intp)


@dataclass(frozen=True)
class Resamples:
    units: Indices
    """Of each step."""
    weights: Floats
    """By unit and resample. The first resample holds every unit once."""

    @classmethod
    def draw(
        cls, units: Sequence[Hashable], tasks: Sequence[str] = (), count: int | None = None
    ) -> Self:
        """Units are drawn within their task, since the mix of tasks was chosen and not sampled."""
        tasks, count = tasks or [""] * len(units), _RESAMPLES if count is None else count
        numbers, rng = numbered(zip(tasks, units, strict=True)), np.random.default_rng(0)
        strata, weights = numbered(tasks), np.ones((numbers.max() + 1, count + 1))
        for stratum in range(strata.max() + 1):
            members = np.unique(numbers[strata == stratum])
            size = len(members)
            weights[members, 1:] = rng.multinomial(size, np.full(size, 1 / size), count).T
        return cls(numbers, weights)

    def sums(self, values: NDArray[Any], groups: Indices) -> Floats:
        """Of the steps' values, by group and resample."""
        shape = (groups.max() + 1, len(self.weights))
        return sparse.csr_array((values.astype(float), (groups, self.units)), shape) @ self.weights

    def total(self, values: NDArray[Any]) -> Floats:
        return np.bincount(self.units, values, len(self.weights)) @ self.weights

    def mean(self, values: NDArray[Any]) -> Floats:
        return _ratio(self.total(values), self.total(np.ones(len(values))))


def _ratio(above: Floats, below: Floats, otherwise: float = np.nan) -> Floats:
    return np.divide(above, below, out=np.full_like(above, otherwise), where=below > 0)


def estimate(resampled: Floats, n: int) -> Estimate:
    """With the percentile interval of the resamples on which the metric is defined."""
    low, high = np.nanpercentile(resampled[1:], [2.5, 97.5])
    return Estimate(float(resampled[0]), float(low), float(high), n)


@dataclass(frozen=True)
class Ranking:
    """The steps flagged as a threshold falls, by threshold and resample. Ties fall together."""

    hits: Floats
    """Wrong steps. The first threshold flags no step, and the last flags all."""
    alarms: Floats
    """Right steps."""

    @classmethod
    def of(cls, risks: Floats, wrong: Flags, resamples: Resamples) -> Self:
        levels = np.unique(-risks, return_inverse=True)[1]
        # A run of levels with no wrong step is one straight piece of every curve, so it is merged.
        has_wrong = np.bincount(levels, wrong) > 0
        thresholds = np.cumsum(has_wrong | np.append(True, has_wrong[:-1]))[levels]
        hits, alarms = (resamples.sums(kind, thresholds).cumsum(0) for kind in (wrong, ~wrong))
        return cls(hits, alarms)

    def recall(self) -> Floats:
        return _ratio(self.hits, self.hits[-1])

    def false_positive_rate(self) -> Floats:
        return _ratio(self.alarms, self.alarms[-1])

    def precision(self) -> Floats:
        return _ratio(self.hits, self.hits + self.alarms, otherwise=0)

    def auroc(self) -> Floats:
        """A tie between a wrong step and a right one counts a half."""
        area = (np.diff(self.alarms, axis=0) * (self.hits[1:] + self.hits[:-1])).sum(0) / 2
        return _ratio(area, self.hits[-1] * self.alarms[-1])

    def average_precision(self) -> Floats:
        """Without interpolation, so a constant risk gets the base rate."""
        return _ratio((np.diff(self.hits, axis=0) * self.precision()[1:]).sum(0), self.hits[-1])

    def false_positives_at(self, percent: int) -> Floats:
        """The rate at the highest threshold that flags at least `percent` of the wrong steps."""
        first = (100 * self.hits >= percent * self.hits[-1]).argmax(0)
        alarms = self.alarms[first, np.arange(len(first))]
        return np.where(self.hits[-1] > 0, _ratio(alarms, self.alarms[-1]), np.nan)


def risk_bins(risks: Floats) -> Indices:
    return np.minimum((risks * BINS).astype(np.intp), BINS - 1)


def calibration_errors(risks: Floats, wrong: Flags, resamples: Resamples) -> Floats:
    """The expected calibration error, over bins of equal width."""
    gaps = np.abs(resamples.sums(risks - wrong, risk_bins(risks))).sum(0)
    return gaps / resamples.total(np.ones(len(risks)))


def first_error_f1(
    flagged: Flags, wrong: Flags, solutions: Indices, resamples: Resamples
) -> Floats:
    """ProcessBench's: the harmonic mean of the accuracies on flawed and on flawless solutions.

    No step follows a wrong one, so a solution's first flag is right just when all its flags are.
    """
    first = np.zeros(len(wrong), dtype=bool)
    first[np.unique(solutions, return_index=True)[1]] = True
    flawed = (np.bincount(solutions, wrong) > 0)[solutions]
    exact = (np.bincount(solutions, flagged != wrong) == 0)[solutions]
    found, cleared = (
        _ratio(resamples.total(first & kind & exact), resamples.total(first & kind))
        for kind in (flawed, ~flawed)
    )
    both = found + cleared
    return np.where(np.isnan(both), np.nan, _ratio(2 * found * cleared, both, otherwise=0))


def first_error_threshold(risks: Sequence[float | None], labels: Sequence[Sequence[bool]]) -> float:
    """The middle one of the thresholds with the best first-error F1.

    `labels` are each solution's, up to its first wrong step, and `risks` those of all in turn.
    Where the solutions are all flawed or all flawless, that accuracy alone counts.
    """
    values = np.array([-1.0 if risk is None else risk for risk in risks])
    ends = np.cumsum(list(map(len, labels)))
    known = np.unique([0.0, *values[values >= 0], 1.0])
    thresholds = (known[:-1] + known[1:]) / 2
    hits: dict[bool, list[Flags]] = {}
    for (*_, flawed), own in zip(labels, np.split(values, ends[:-1]), strict=True):
        quiet = own[: len(own) - flawed].max(initial=-1) <= thresholds
        hits.setdefault(flawed, []).append(quiet & (own[-1] > thresholds) if flawed else quiet)
    f1 = 1 / sum(1 / np.mean(rows, 0).clip(min=1e-9) for rows in hits.values())
    best = np.flatnonzero(f1 >= np.max(f1) * (1 - 1e-9))
    return float(thresholds[best[len(best) // 2]])


def bootstrap(statistic: Callable[[Indices], float], problems: Sequence[Hashable]) -> Estimate:
    """Of any statistic, which takes the indices of some rows. `problems` names each row's."""
    resamples, rows = Resamples.draw(problems), np.arange(len(problems))
    drawn = (rows.repeat(own[resamples.units].astype(np.intp)) for own in resamples.weights.T)
    return estimate(np.array([statistic(own) for own in drawn], dtype=float), len(problems))


def mean(values: Sequence[float], problems: Sequence[Hashable] | None = None) -> Estimate:
    resamples = Resamples.draw(problems or range(len(values)))
    return estimate(resamples.mean(np.array(values, dtype=float)), len(values))


def wilson(count: int, n: int) -> Estimate | None:
    """A share, with Wilson's interval. `None` if it is of nothing."""
    if not n:
        return None
    middle, half = count + _Z**2 / 2, _Z * (count * (n - count) / n + _Z**2 / 4) ** 0.5
    low, high = ((middle + sign * half) / (n + _Z**2) for sign in (-1, 1))
    return Estimate(count / n, low if count else 0.0, high if count < n else 1.0, n)


def proportion(outcomes: Sequence[bool]) -> Estimate | None:
    return wilson(int(sum(outcomes)), len(outcomes))


def _aurocs(scores: ArrayLike, wrong: ArrayLike, resamples: Resamples) -> Floats:
    risks, labels = np.array(scores, dtype=float), np.array(wrong, dtype=bool)
    if labels.all() or not labels.any():
        raise CircuitsError("AUROC needs both right and wrong cases, and these are of one class")
    if np.isnan(risks).any():
        raise CircuitsError("a score is not a number")
    weights = resamples.weights  # in blocks, since a ranking has a row for each threshold
    blocks = (weights[:, at : at + _BLOCK] for at in range(0, weights.shape[1], _BLOCK))
    rankings = (Ranking.of(risks, labels, Resamples(resamples.units, own)) for own in blocks)
    return np.concatenate([ranking.auroc() for ranking in rankings])


def auroc(
    scores: Sequence[float],
    wrong: Sequence[bool],
    problems: Sequence[Hashable],
    minus: Sequence[float] | None = None,
) -> Estimate:
    """The AUROC of `scores` or, paired, its lead over that of `minus`."""
    resamples = Resamples.draw(problems)
    theirs = 0 if minus is None else _aurocs(minus, wrong, resamples)
    return estimate(_aurocs(scores, wrong, resamples) - theirs, len(problems))


def auroc_value(scores: ArrayLike, wrong: ArrayLike) -> float:
    """With no interval: for choosing among settings."""
    return float(_aurocs(scores, wrong, _as_they_are(np.size(wrong)))[0])


def calibration_error(risks: Sequence[float], wrong: Sequence[bool]) -> float:
    """With no interval."""
    arrays = np.array(risks, dtype=float), np.array(wrong, dtype=bool)
    return float(calibration_errors(*arrays, _as_they_are(len(risks)))[0])


def _as_they_are(steps: int) -> Resamples:
    return Resamples(np.zeros(steps, dtype=np.intp), np.ones((1, 1)))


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
    from scipy import stats

    changes = [int(a) - int(b) for a, b in zip(ours, theirs, strict=True)]
    fixed, broken = changes.count(1), changes.count(-1)
    p = stats.binomtest(fixed, fixed + broken).pvalue if fixed + broken else 1.0
    return Paired(mean(changes, units), fixed, broken, float(p))


def holm(ps: Sequence[float]) -> list[float]:
    """P-values that allow for their number, by Holm's method."""
    order, adjusted = np.argsort(ps), np.empty(len(ps))
    adjusted[order] = np.maximum.accumulate(np.sort(ps) * np.arange(len(ps), 0, -1)).clip(max=1)
    return adjusted.tolist()
