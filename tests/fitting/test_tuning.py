from dataclasses import replace

import pytest

from circuits import CircuitsError, Problem, RepairOptions
from circuits.fitting.tuning import Tuned, TuningOptions, tune, with_rules
from circuits.steering.options import RetryRule
from circuits.steering.retries import policy_for
from circuits.store import Store

RULES = [RetryRule(0.3, 0.5, 0.6), RetryRule(0.0, 1.0, 0.3)]


@pytest.fixture(scope="module")
def solving(reasoner):
    return reasoner._solving("arithmetic", None, RepairOptions("off"))


def test_a_rule_is_measured_as_solve_would_run_it(reasoner_with, solving, problems, tmp_path):
    rule, some = RULES[1], problems[:2]
    policies = {name: policy_for(name, 1) for name in ("resample", "repair")}
    tuned = tune(Store(tmp_path), "", solving, some, policies, [rule])["repair"]
    traces = list(reasoner_with(retry_rule=rule).solve_many(some))
    plain = reasoner_with().solve_many(some, RepairOptions("off"))
    ours, theirs = (sum(trace.generated_tokens for trace in side) for side in (traces, plain))
    assert tuned.figures["token_ratio"] == ours / theirs > 1


def outcomes(fixed, broken, tokens):
    """Of 20 problems, whose first 10 are right with no repair."""
    return [(broken <= n < 10 + fixed, tokens) for n in range(20)]


@pytest.mark.parametrize(
    ("first", "second", "best"),
    [
        ((2, 0, 20), (3, 0, 30), 1),
        ((2, 0, 20), (9, 0, 31), 0),
        ((2, 0, 20), (4, 2, 20), 0),
        ((2, 0, 20), (2, 0, 15), 1),
        ((2, 0, 20), (2, 0, 20), 0),
        ((9, 0, 50), (0, 0, 40), 1),
        ((0, 0, 10), (1, 1, 20), 1),
        ((0, 0, 10), (1, 2, 20), 0),
    ],
    ids=["gain", "too costly", "breaks", "cheaper", "tie", "both too costly", "idle", "harmful"],
)
def test_the_rule_with_most_gain_within_thrice_the_tokens_wins(
    solving, first, second, best, monkeypatch
):
    rows = zip(outcomes(0, 0, 10), outcomes(*first), outcomes(*second), strict=True)
    done = [({}, {"outcomes": {"a": row}}) for row in rows]
    monkeypatch.setattr("circuits.fitting.tuning.run_saved", lambda *_: done)
    tuned = tune(None, "", solving, [Problem("", n) for n in range(20)], {"a": None}, RULES)["a"]
    assert tuned.rule == RULES[best]
    assert (tuned.figures["fixed"], tuned.figures["broken"]) == (first, second)[best][:2]


@pytest.mark.parametrize(
    ("fixed", "broken", "repairs"),
    [(0, 0, False), (1, 0, False), (14, 12, False), (20, 14, False), (9, 2, True)],
)
def test_a_kit_repairs_only_after_a_clear_gain_and_controls_keep_their_rules(
    kit, fixed, broken, repairs
):
    figures = {"fixed": fixed, "broken": broken}
    tuned = {
        "repair": Tuned(RULES[0], 0.0, figures),
        "resample-0.7": Tuned(RULES[0], 0.1, {}),
        "resample-1.3": Tuned(RULES[1], 0.2, {}),
        "token": Tuned(RetryRule(0.1, 8.0, 0.2), 0.0, {}),
    }
    fitted, _ = with_rules(kit.tasks["word"], tuned, TuningOptions(temperatures=(0.7, 1.3)))
    assert (fitted.repairs, fitted.temperature) == (repairs, 1.3)
    assert replace(fitted.retry_rule, threshold=fitted.detector.threshold) == RULES[0]
    rules = {"random": RULES[0], "resample": RULES[1], "token": tuned["token"].rule}
    assert fitted.controls == rules


def test_a_solution_that_runs_to_its_limit_is_in_no_figure(solving, monkeypatch):
    rows = [*zip(outcomes(0, 0, 10), outcomes(4, 1, 20), strict=True)]
    done = [({}, {"outcomes": None})] * 5 + [({}, {"outcomes": {"a": row}}) for row in rows]
    monkeypatch.setattr("circuits.fitting.tuning.run_saved", lambda *_: done)
    tuned = tune(None, "", solving, [Problem("", n) for n in range(25)], {"a": None}, RULES[:1])
    figures = tuned["a"].figures
    assert (figures["runaways"], figures["gain"]["n"], figures["token_ratio"]) == (5, 20, 2)
    assert figures["gain"]["value"] == pytest.approx(3 / 20)


def test_no_rule_is_chosen_if_every_solution_runs_away(solving, problems, tmp_path, monkeypatch):
    writer, policies = solving.setup.writer, {"resample": policy_for("resample", 1)}
    monkeypatch.setattr(writer, "prompt", replace(writer.prompt, max_tokens=1))
    with pytest.raises(CircuitsError, match="limit of 1 tokens on every validation problem"):
        tune(Store(tmp_path), "", solving, problems[:2], policies, RULES)
