"""The penalty for a boundary, set on simulated flat series.

A flat series' level is not known, and false boundaries are likeliest at a level that depends on the
number of rollouts. So series are simulated at many levels, and the penalty is the least that holds
at them all.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from circuits.importance.segments import TIE, cost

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
