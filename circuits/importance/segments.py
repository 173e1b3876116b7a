"""Cut a series of binomial counts into level segments, by PELT (Killick and others, 2012)."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from scipy.special import xlogy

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
