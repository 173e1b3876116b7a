from itertools import combinations, pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from circuits.importance.jumps import (
    Segment,
    boundaries,
    jump_chance,
    jump_chances,
    penalty,
    segment,
)

pytestmark = pytest.mark.slow


def penalised_cost(wins, trials, cuts, price):
    levels = [np.mean(wins[a:b]) / trials for a, b in pairwise([0, *cuts, len(wins)])]
    chances = np.repeat(levels, np.diff([0, *cuts, len(wins)]))
    return price * len(cuts) - stats.binom.logpmf(wins, trials, chances).sum()


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.data(), st.sampled_from([1, 3, 50]), st.floats(0, 12))
def test_pelt_finds_the_segmentation_that_brute_force_does(data, trials, price):
    wins = data.draw(st.lists(st.integers(0, trials), min_size=1, max_size=8))
    places = range(1, len(wins))
    every = [cuts for count in range(len(wins)) for cuts in combinations(places, count)]
    least = min(penalised_cost(wins, trials, cuts, price) for cuts in every)
    found = boundaries(wins, trials, price)
    assert penalised_cost(wins, trials, found, price) == pytest.approx(least)


@pytest.mark.parametrize(("length", "trials"), [(3, 8), (6, 50), (12, 25)])
def test_few_fresh_flat_series_show_a_boundary_at_any_level(length, trials):
    rng, shares = np.random.default_rng(1), []
    for level in (0.02, 0.07, 0.5, 0.85):
        series = rng.binomial(trials, level, (1000, length)).tolist()
        shares.append(np.mean([len(segment(wins, trials)) > 1 for wins in series]))
    assert 0.002 <= max(shares) <= 0.02


@pytest.mark.parametrize("trials", [1, 4, 50])
def test_the_exact_chance_of_a_false_boundary_is_within_two_percent_at_every_level(trials):
    split = np.array([len(segment(w, trials)) > 1 for w in product(range(trials + 1), repeat=2)])
    chances = stats.binom.pmf(np.arange(trials + 1), trials, np.linspace(0, 1, 401)[:, None])
    assert np.einsum("la,ab,lb->l", chances, split.reshape(trials + 1, -1), chances).max() <= 0.02


def test_a_longer_series_has_a_higher_penalty():
    assert penalty(2, 50) < penalty(6, 50) < penalty(30, 50)


@pytest.mark.parametrize(("after", "least", "most"), [(0.8, 0.95, 1), (0.35, 0, 0.05)])
def test_a_large_jump_is_found_at_its_step_and_a_small_one_is_not(after, least, most):
    series = np.random.default_rng(2).binomial(50, [0.3] * 3 + [after] * 3, (200, 6)).tolist()
    chances = [jump_chances(segment(wins, 50)).get(2, 0) for wins in series]
    assert least <= np.mean(np.array(chances) >= 0.95) <= most


@pytest.mark.parametrize(
    "counts",
    [(30, 20, 40, 10), (50, 0, 42, 8), (0, 3, 2, 1), (5, 45, 2000, 8000), (0, 5000, 8, 42)],
)
def test_a_jumps_chance_is_that_of_adaptive_integration(counts):
    before, after = Segment(0, 1, *counts[:2]), Segment(1, 2, *counts[2:])
    first, second = (stats.beta(side.wins + 1, side.losses + 1) for side in (before, after))
    near, _ = integrate.quad(
        lambda share: np.diff(second.cdf(first.ppf(share) + np.array([-0.1, 0.1])))[0],
        *(0, 1),
        epsabs=1e-6,
    )
    assert jump_chance(before, after) == pytest.approx(1 - near, abs=1e-5)
    assert jump_chance(after, before) == pytest.approx(1 - near, abs=1e-5)


def test_two_uniform_levels_differ_as_the_closed_form_says():
    assert jump_chance(Segment(0, 1, 0, 0), Segment(1, 2, 0, 0)) == pytest.approx(0.9**2)
