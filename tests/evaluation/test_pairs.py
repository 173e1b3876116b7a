"""The share of same-prefix pairs in the right order, against brute force."""

import json
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits.evaluation.comparison import summarise
from circuits.evaluation.pairs import measure_pairs
from circuits.evaluation.samples import Part
from circuits.evaluation.scores import Column, ScoredStep, Scores
from circuits.solution import Solution


def attempt(problem, steps, wrong, subset=True):
    labels = (*[None] * (len(steps) - 1), wrong)
    solution = Solution(problem, tuple(steps), labels=labels, task="own")
    return ScoredStep(solution, len(steps) - 1, wrong, problem.replace(" ", ""), subset)


def column(name, risks, **options):
    return Column(name, "own", risks, *([0] * len(risks) for _ in range(3)), **options)


def scores_of(steps, risks):
    return Scores(steps, [column("it", risks)], {"own": 0.3})


RISKS = st.sampled_from([None, 0.1, 0.5, 0.9])


@given(st.lists(st.tuples(*map(st.sampled_from, ("ab", "xy")), st.booleans(), RISKS), min_size=1))
def test_the_share_is_that_of_every_right_and_wrong_attempt_at_one_prefix(rows):
    rows = [*rows, *((p, "x", wrong, 0.5) for p in "ab" for wrong in (False, True))]
    steps = [attempt(p, [before, str(n)], wrong) for n, (p, before, wrong, _) in enumerate(rows)]
    pairs = [(a[3], b[3]) for a, b in product(rows, rows) if a[:2] == b[:2] and a[2] < b[2]]
    credit = [0.5 if None in (a, b) or a == b else float(a < b) for a, b in pairs]
    found = measure_pairs(scores_of(steps, [row[3] for row in rows]), Part())
    result = found.results["it"]
    assert found.pairs == result.share.n == len(pairs)
    assert result.share.value == pytest.approx(sum(credit) / len(pairs))
    assert result.coverage == pytest.approx(sum(None not in pair for pair in pairs) / len(pairs))


def test_knowing_which_problems_are_hard_gives_a_high_auroc_and_half_of_the_pairs():
    rows = [(p, n, (n == 0) == (p % 2 == 0)) for p in range(20) for n in range(6)]
    steps = [attempt(f"{p} + 1", [f"= {n}"], wrong) for p, n, wrong in rows]
    found = summarise(scores_of(steps, [p % 2 for p, _, _ in rows]))
    assert found.slice().results["it"].auroc.value > 0.8
    assert f"{found.pairs[0].results['it'].share:.2f}" == "0.50 [0.50, 0.50]"
    assert "50.0% [50.0%, 50.0%]" in found.table() and "n=100" in found.table()


def test_the_interval_resamples_problems_and_not_pairs():
    rows = [(p, n, n % 2 == 1) for p in range(4) for n in range(20)]
    steps = [attempt(f"{p} + 1", [str(n)], wrong) for p, n, wrong in rows]
    risks = [float(wrong == (p < 2)) for p, _, wrong in rows]
    share = measure_pairs(scores_of(steps, risks), Part()).results["it"].share
    assert (share.low, share.value, share.high, share.n) == (0, 0.5, 1, 400)


def test_spellings_share_a_prefix_and_copies_and_contested_steps_add_no_pair():
    steps = [
        *(attempt("1+2", ["= 3"], False), attempt("1 + 2", ["= 3\n"], False)),
        *(attempt("1 + 2", ["= 4"], True), attempt("1 + 2", ["So", "= 5"], True)),
        *(attempt("2 + 2", ["= 4"], False), attempt("2 + 2", ["= 5"], True)),
        *(attempt("2 + 2", ["four"], False), attempt("2 + 2", ["four"], True)),
    ]
    assert measure_pairs(scores_of(steps, [0.5] * 8), Part()).pairs == 2


def test_with_no_pairs_there_is_a_message_and_no_number():
    steps = [attempt(f"{n} + 1", ["= 2"], n != 1) for n in range(4)]
    found = summarise(scores_of(steps, [0.1, 0.2, 0.3, 0.4]))
    assert "No share of pairs for all steps: no right step" in found.table()
    record = json.loads(json.dumps(found.to_record(), allow_nan=False))["pairs"][0]
    assert (record["pairs"], record["results"]) == (0, {}) and record["message"]


def test_alternatives_count_only_in_pairs_and_a_costly_scorer_only_on_the_subset():
    steps = [attempt(f"{n} + 1", ["own"], n % 2 == 1, n < 4) for n in range(8)]
    others = [attempt(f"{n} + 1", ["other"], n % 2 == 0, n < 4) for n in range(8)]
    columns = [
        column("confidence", [0.1] * 8, alternative_risks=[0.9] * 8),
        column("silent", [None] * 8, alternative_risks=[None] * 8),
        column("costly", [0, 1, 0, 1, *[None] * 4], alternative_risks=[1, 0] * 4, costly=True),
    ]
    found = summarise(Scores(steps, columns, {"own": 0.3}, alternatives=others))
    every, subset = (one.results for one in found.pairs if one.part.task is None)
    assert found.slice().steps == 8 and "costly" not in every
    confidence = every["confidence"]
    assert (confidence.share.value, confidence.where_the_model_erred.value) == (0.5, 0)
    assert (subset["costly"].share.value, subset["costly"].share.n) == (1, 4)
    assert (every["silent"].share, every["silent"].coverage) == (None, 0)
