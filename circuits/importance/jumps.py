"""How sure it is that the value jumps at a boundary, from the segments on its two sides."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from scipy.integrate import fixed_quad
from scipy.special import betaincinv
from scipy.stats import beta

from circuits.importance.penalty import penalty
from circuits.importance.segments import boundaries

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
