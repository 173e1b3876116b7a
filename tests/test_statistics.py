"""The weighted metrics, against scikit-learn and brute force on resamples that are written out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from circuits.statistics import (
    Ranking,
    Resamples,
    auroc,
    calibration_error,
    calibration_errors,
    estimate,
    first_error_f1,
    holm,
)

quick = settings(max_examples=40, derandomize=True, deadline=None)
RISKS = st.one_of(st.sampled_from([0.0, 0.1, 0.5, 1.0]), st.floats(0, 1))
STEPS = st.lists(st.tuples(RISKS, st.booleans(), st.integers(0, 6)), min_size=1, max_size=50)


def written_out(resamples):
    for weights in resamples.weights.T:
        yield np.repeat(np.arange(len(resamples.units)), weights[resamples.units].astype(int))


def once(count):
    return Resamples.draw(range(count), [""] * count, 0)


@quick
@given(STEPS)
def test_every_resample_matches_scikit_learn_with_ties(steps):
    risks, wrong, units = map(np.array, zip(*steps, strict=True))
    resamples = Resamples.draw(units, [""] * len(units), 3)
    ranking, ece = Ranking.of(risks, wrong, resamples), calibration_errors(risks, wrong, resamples)
    for n, rows in enumerate(written_out(resamples)):
        x, y = risks[rows], wrong[rows]
        assert ece[n] == pytest.approx(calibration_error(x, y))
        assert resamples.mean(risks)[n] == pytest.approx(x.mean())
        if y.all() or not y.any():
            assert np.isnan([ranking.auroc()[n], ranking.false_positives_at(95)[n]]).all()
            continue
        alarms, recall, _ = roc_curve(y, x, drop_intermediate=False)
        assert ranking.auroc()[n] == pytest.approx(roc_auc_score(y, x))
        assert ranking.average_precision()[n] == pytest.approx(average_precision_score(y, x))
        assert ranking.false_positives_at(95)[n] == pytest.approx(alarms[recall >= 0.95].min())


def test_exactly_95_percent_recall_is_enough():
    risks = np.array([0.9] * 19 + [0.1] + [0.95, 0.5, 0.5, 0.5])
    ranking = Ranking.of(risks, np.arange(24) < 20, once(24))
    assert ranking.false_positives_at(95)[0] == 0.25
    assert ranking.false_positives_at(96)[0] == 1


@quick
@given(
    st.lists(
        st.tuples(st.lists(st.booleans(), min_size=1, max_size=3), st.booleans()),
        min_size=1,
        max_size=15,
    )
)
def test_first_error_f1_is_that_of_processbench(chains):
    """A chain is its flags, and whether its last step is wrong. Two chains share each unit."""
    steps = [
        (flag, flawed and n == len(flags) - 1, number)
        for number, (flags, flawed) in enumerate(chains)
        for n, flag in enumerate(flags)
    ]
    flagged, wrong, solutions = map(np.array, zip(*steps, strict=True))
    resamples = Resamples.draw(solutions // 2, [""] * len(steps), 3)
    found = first_error_f1(flagged, wrong, solutions, resamples)
    for n, weights in enumerate(resamples.weights.T):
        matches = {True: [], False: []}
        for number, (flags, flawed) in enumerate(chains):
            predicted = flags.index(True) if True in flags else -1
            label = len(flags) - 1 if flawed else -1
            matches[flawed] += [predicted == label] * int(weights[number // 2])
        if not all(matches.values()):
            assert np.isnan(found[n])
            continue
        a, b = map(np.mean, matches.values())
        assert found[n] == pytest.approx(2 * a * b / (a + b) if a + b else 0)


def test_units_are_drawn_within_their_task_even_if_names_repeat():
    resamples = Resamples.draw([0, 0, 1, 0, 1, 2], list("aaabbb"))
    assert resamples.units.tolist() == [0, 0, 1, 2, 3, 4]
    assert set(resamples.weights[:2].sum(0)) == {2}
    assert set(resamples.weights[2:].sum(0)) == {3}
    assert set(resamples.weights[0]) == {0, 1, 2}


def test_the_interval_is_that_of_the_plain_bootstrap_and_copies_do_not_narrow_it():
    rng = np.random.default_rng(1)
    wrong = rng.random(150) < 0.3
    risks = rng.normal(wrong)
    plain = auroc(risks, wrong, range(150))
    resamples = Resamples.draw(np.tile(np.arange(150), 9), [""] * 1350)
    ours = estimate(Ranking.of(np.tile(risks, 9), np.tile(wrong, 9), resamples).auroc(), 1350)
    assert ours.value == pytest.approx(plain.value)
    assert (ours.low, ours.high) == pytest.approx((plain.low, plain.high), abs=0.015)


def test_holms_correction_is_in_order_and_never_above_one():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert holm([0.6, 0.7]) == [1, 1] and holm([]) == []
