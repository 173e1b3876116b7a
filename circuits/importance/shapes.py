"""Name the course that a solution's value takes."""

from collections.abc import Sequence
from itertools import combinations, pairwise

SHAPES = (
    *("high throughout", "never high", "sudden climb", "gradual climb", "sudden drop"),
    *("gradual drop", "fall and rise", "rise and fall", "unknown"),
)
HIGH = 0.8
_WIDE = 0.5
"""A value that is never high, and yet moves this far, is named for its movement."""
_SWING = 0.2
_SUDDEN = 2 / 3
"""Of the whole movement, in one step."""


def shape_of(values: Sequence[float], levels: Sequence[float]) -> str:
    """From the prefixes' values, and the levels of their segments."""
    if len(values) < 2:
        return "unknown"
    if min(levels) >= HIGH:
        return "high throughout"
    if max(levels) < HIGH and max(levels) - min(levels) < _WIDE:
        return "never high"
    moves = [(levels[b] - levels[a], a) for a, b in combinations(range(len(levels)), 2)]
    (rise, rise_from), (fall, fall_from) = max(moves), min(moves)
    if min(rise, -fall) > _SWING:
        return "fall and rise" if fall_from < rise_from else "rise and fall"
    sign = 1 if rise > -fall else -1
    # A slope may be cut into only two segments, so suddenness is read from the values.
    steepest = max(sign * (after - before) for before, after in pairwise(values))
    whole = max(rise, -fall, sign * (values[-1] - values[0]))
    pace = "sudden" if steepest >= _SUDDEN * whole else "gradual"
    return f"{pace} {'climb' if sign > 0 else 'drop'}"
