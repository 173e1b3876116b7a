"""Find where a series of binomial counts jumps, and how sure that is.

It is cut into level segments by PELT (Killick and others, 2012). A boundary's penalty is set on
simulated flat series. A flat series' level is not known, and false boundaries are likeliest at a
level that depends on the number of rollouts, so the penalty is the least that holds at many levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import fixed_quad
from scipy.special import betaincinv, xlogy
from scipy.stats import beta, binom

TIE = 1e-9
"""Costs that are closer than this are equal, and then no further boundary is drawn."""


def cost(wins: Any, trials: Any) -> Any:
    """A segment's negative log-likelihood at its best level, in nats. It takes arrays too.

    The binomial coefficients are left out, since they are the same for every segmentation.
    """
    return xlogy(trials, trials) - xlogy(wins, wins) - xlogy(trials - wins, trials - wins)


def boundaries(wins: Sequence[int], trials: int, penalty: float) -> list[int]:
    """Where each segment but the first begins, so that the costs and a penalty for each boundary
    have the least sum. Each count is out of `trials`.
    """
    sums, least, last_start = [0, *accumulate(wins)], [-penalty], [0]
    candidates = [0]
    for end in range(1, len(sums)):
        totals = {
            start: least[start] + cost(sums[end] - sums[start], (end - start) * trials)
            for start in candidates
        }
        best = min(totals.values())
        last_start.append(next(start for start in candidates if totals[start] <= best + TIE))
        least.append(best + penalty)
        # Splitting never raises a cost, so a start that is a penalty behind stays behind.
        candidates = [start for start in candidates if totals[start] <= least[end] + TIE] + [end]
    found = [len(wins)]
    while start := last_start[found[-1]]:
        found.append(start)
    return found[:0:-1]


SERIES, FALSE_SHARE = 1000, 0.02
_LEVELS = 16
_ALLOWED = int(binom.ppf(0.05, SERIES, FALSE_SHARE)) - 1
"""So many of the series may show a boundary. Were it the whole 2%, fresh series would exceed that
half of the time."""
_MARGIN = 1e-6

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]


@cache
def penalty(length: int, trials: int) -> float:
    """In nats, for series of `length` counts that are each out of `trials`."""
    rng, found = np.random.default_rng([length, trials]), _MARGIN
    # A level and its complement behave alike.
    for level in np.geomspace(0.5, 0.25 / trials, _LEVELS):
        series = rng.binomial(trials, level, (SERIES, length))
        needed = np.sort(_flattening_penalties(series, trials, found))[-1 - _ALLOWED]
        found = float(needed) + _MARGIN if needed > found else found
    return found


def _flattening_penalties(series: Counts, trials: int, least: float) -> Floats:
    """For each series the lowest penalty, from `least` up, at which it shows no boundary.

    The penalty is raised to the best segmentation's gain for each boundary, until there is none.
    """
    penalties, rows = np.full(len(series), least), np.arange(len(series))
    while len(rows):
        gains, counts = _best_segmentations(series[rows], trials, penalties[rows])
        split = gains > TIE
        rows = rows[split]
        penalties[rows] += gains[split] / counts[split]
    return penalties


def _best_segmentations(series: Counts, trials: int, penalties: Floats) -> tuple[Floats, Counts]:
    """Each one's penalised gain over a single segment, and its number of boundaries.

    This is PELT with no pruning, so that all the series go through it at once.
    """
    sums, rows = np.pad(series.cumsum(1), ((0, 0), (1, 0))), np.arange(len(series))
    least, counts = np.zeros(sums.shape), np.full(sums.shape, -1)
    for end in range(1, sums.shape[1]):
        costs = cost(sums[:, end, None] - sums[:, :end], np.arange(end, 0, -1) * trials)
        starts = (totals := least[:, :end] + costs).argmin(1)
        least[:, end], counts[:, end] = totals[rows, starts] + penalties, counts[rows, starts] + 1
    return cost(sums[:, -1], series.shape[1] * trials) + penalties - least[:, -1], counts[:, -1]


LEAST_JUMP, LEAST_CHANCE = 0.1, 0.95
_NODES, _TAIL = 96, 1e-12


@dataclass(frozen=True)
class Segment:
    """The prefixes from `start` up to `stop`, with their rollouts pooled."""

    start: int
    stop: int
    wins: int
    losses: int

    @property
    def level(self) -> float:
        return self.wins / (self.wins + self.losses)


def segment(wins: Sequence[int], trials: int) -> list[Segment]:
    """Of a series that is not empty, at the penalty for its length and its number of trials."""
    edges = [0, *boundaries(wins, trials, penalty(len(wins), trials)), len(wins)]
    return [
        Segment(start, stop, won := sum(wins[start:stop]), (stop - start) * trials - won)
        for start, stop in pairwise(edges)
    ]


def jump_chances(segments: Sequence[Segment]) -> dict[int, float]:
    """By the number of each step at a boundary. Step 0 leads from prefix 0 to prefix 1."""
    return {before.stop - 1: jump_chance(before, after) for before, after in pairwise(segments)}


def jump_chance(before: Segment, after: Segment) -> float:
    """That the two levels differ by more than `LEAST_JUMP`, each with a uniform prior."""
    first, second = ((side.wins + 1, side.losses + 1) for side in (before, after))
    return min(_rise_chance(first, second) + _rise_chance(second, first), 1.0)


def _rise_chance(low: tuple[int, int], high: tuple[int, int]) -> float:
    """For two Beta variables. The integral is over the narrower, where the other is smooth."""
    if _variance(*low) > _variance(*high):
        low, high = high[::-1], low[::-1]
    start, stop = betaincinv(*low, [_TAIL, 1 - _TAIL])
    if (stop := min(stop, 1 - LEAST_JUMP)) <= start:
        return 0.0
    chance, _ = fixed_quad(
        lambda x: beta.pdf(x, *low) * beta.sf(x + LEAST_JUMP, *high), start, stop, n=_NODES
    )
    return float(chance)


def _variance(a: int, b: int) -> float:
    return a * b / ((a + b) ** 2 * (a + b + 1))
