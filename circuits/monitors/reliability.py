"""How often an agent succeeds every time."""

from collections.abc import Sequence
from math import comb

from circuits.errors import CircuitsError


def pass_hat_k(successes: Sequence[bool], k: int) -> float:
    """The unbiased estimate, from one task's runs, of the chance that `k` runs all succeed."""
    if not 1 <= k <= len(successes):
        raise CircuitsError(f"pass^{k} cannot be estimated from {len(successes)} runs")
    return comb(sum(successes), k) / comb(len(successes), k)
