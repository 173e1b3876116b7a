from dataclasses import replace
from itertools import starmap

import pytest
import torch
from detection_figures import at_threshold, compare, labelled_cases, predicting_answers
from fidelity_figures import computed_spans, fidelity_figures
from hypothesis import given, settings
from hypothesis import strategies as st
from repair import PerfectJudge
from repair_figures import against, first_wrong_steps, repair_sizes
from runs import Run, run_condition, unwatched
from sklearn.metrics import roc_auc_score

from circuits import CircuitsError, Edit, Feature, Problem, RepairOptions, Step, Trace, Verdict
from circuits.scorers.scorer import Evidence
from circuits.statistics import auroc, mean, paired, proportion
from circuits.steering.kit.scorers import GraphScorer
from circuits.store import Store

pytestmark = pytest.mark.slow


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), max_size=20))
def test_auroc_equals_scikit_learns_with_ties(rows):
    scores, wrong = zip(*rows, (2, True), (2, False), strict=True)
    assert auroc(scores, wrong, range(len(wrong))).value == pytest.approx(
        roc_auc_score(wrong, scores)
    )


def test_one_class_or_a_missing_score_is_a_message_not_a_metric():
    with pytest.raises(CircuitsError, match="one class"):
        auroc([0.1, 0.2], [True, True], "ab")
    with pytest.raises(CircuitsError, match="not a number"):
        auroc([0.1, float("nan")], [True, False], "ab")


def test_intervals_count_problems_not_steps():
    values = [n % 2 for n in range(100)]
    once, repeated = mean(values), mean(values * 20, list(range(100)) * 20)
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))
    assert once.high - once.low == pytest.approx(2 * 1.96 * 0.05, abs=0.02)


def test_wilsons_interval_and_mcnemars_test_have_their_closed_forms():
    assert proportion([False] * 10).high == pytest.approx(1.96**2 / (10 + 1.96**2), abs=1e-4)
    result = paired([True] * 5 + [False] * 5, [False] * 10)
    assert (result.fixed, result.broken, result.p, result.gain.value) == (5, 0, 2 / 32, 0.5)


def step(text, risk=None, **more):
    return Step(text, (1,), 0, 0, Verdict(risk), **more)


def run(number, correct, *steps, seconds=1.0, note=""):
    trace = Trace(number, "1 + 2", "arithmetic", (1,), steps, correct=correct, note=note)
    return Run(Problem("1 + 2", number), trace, seconds)


def test_broken_answers_are_a_share_of_the_right_ones_and_rejected_attempts_are_paid_for():
    retried = step("= 3", rejected=(step("= 4"), step("= 5")), gradients=2, trials=7)
    before = [run(n, n < 4, step("= 4")) for n in range(10)]
    after = [run(n, 0 < n < 7, retried, seconds=5.0) for n in range(10)]
    figures = against(after, before)
    assert (figures["fixed"], figures["broken"], figures["broken_share"]["value"]) == (3, 1, 0.25)
    assert (figures["token_ratio"]["value"], figures["time_ratio"]["value"]) == (3, 5)
    assert (figures["tokens"], figures["gradients"], figures["trials"]) == (3, 2, 7)
    with pytest.raises(ValueError, match="same problems"):
        against(after[::-1], before)


@pytest.mark.parametrize(
    ("steps", "risk"),
    [(["= 3"], 0), (["= 4"], 1), (["= 3", "Answer: 4"], 1), (["= 4", "Answer: 4"], 0)],
)
def test_the_perfect_judge_gives_no_guesses_at_the_answer_after_a_wrong_step(
    steps, risk, kit, monkeypatch
):
    monkeypatch.setattr(GraphScorer, "_score", lambda *_: Verdict(0.5))
    judge = PerfectJudge(kit, Problem("1 + 2", answer="3"))
    assert judge.score([Evidence("1 + 2", tuple(steps), "arithmetic")])[0].risk == risk


def test_only_retries_that_were_kept_count_in_the_size_of_a_repair():
    def retry(size):
        return step("= 3", edits=tuple(Edit(Feature(0, n)) for n in range(size)), attempt=1)

    runs = [run(n, True, retry(size)) for n, size in enumerate((1, 4, 5, 16, 17))]
    runs.append(run(9, True, step("= 3", rejected=(retry(1),))))
    sizes = repair_sizes(runs)
    assert (sizes["repairs"], sizes["median"]) == (5, 5)
    assert (sizes["at_most_4"]["value"], sizes["at_most_16"]["value"]) == (0.4, 0.8)
    assert repair_sizes(runs[-1:]) is None


def test_the_causal_test_counts_first_retries_kept_or_not_and_no_copy_of_the_problem():
    def loop(*retries):
        rejected = [tuple(step(t, attempt=n) for n, t in enumerate(own, 1)) for own in retries]
        return [run(n, False, step("= 4", rejected=own)) for n, own in enumerate(rejected)]

    loops = {
        "ours": loop(["= 3"], ["= 5", "= 3"], ["= 3"]),
        "control": loop(["= 1 + 2"], ["= 6"], []),
    }
    shares = first_wrong_steps(loop([], [], []), loops)
    assert [(own["value"], own["n"]) for own in shares.values()] == [(0.5, 2), (0, 2)]
    loops["control"][2] = run(2, False, Step("= 4\n", (1,), 0, 0, Verdict(0.9, flagged=True)))
    shares = first_wrong_steps(loop([], [], []), loops)
    assert [(own["value"], own["n"]) for own in shares.values()] == [(2 / 3, 3), (0, 3)]


def test_steps_after_the_first_error_are_left_out_and_coverage_is_reported():
    chains = [[("= 3", 0.1), ("= 4", 0.9), ("= 3", 1.0)], [("= 3", 0.2)], [("= 5", None)]]
    runs = [run(n, False, *starmap(step, chain)) for n, chain in enumerate(chains)]
    cases = labelled_cases(runs, [[{}] * len(chain) for chain in chains])
    figures = compare(cases, {"ours": lambda c: c.risk}, {"flat": [lambda c: 0.0]})
    assert (figures["steps"], figures["wrong"], figures["coverage"]) == (3, 1, 0.75)
    assert figures["lead"]["ours"]["value"] == 0.5
    flagged = at_threshold(cases, 0.15)
    assert (flagged["recall"]["value"], flagged["false_alarms"]["value"]) == (1, 0.5)


def test_a_wrong_answer_is_predicted_by_the_highest_risk_and_by_the_better_log_probability():
    risks = [(0.1, 0.2), (0.5, 0.1), (0.1, 0.4), (None, 0.1)]
    runs = [run(n, n < 2, *(step("= 3", risk) for risk in own)) for n, own in enumerate(risks)]
    runs.append(run(4, True, step("= 3"), note="unfamiliar"))
    logprobs = [[-1, -1, -1], [-1, -1, -1], [-2], [-2], [-9]]
    figures = predicting_answers(runs, [[{"logprobs": own}] for own in logprobs])
    values = [figures[name]["value"] for name in ("highest_risk", "lowest_logprob", "lead")]
    assert (values, figures["coverage"]) == ([0.75, 1, -0.25], 0.8)


def test_the_benchmarks_conditions_are_what_a_user_gets(reasoner, problems, tmp_path):
    solving = reasoner._solving("arithmetic", None, RepairOptions())
    setup, store, some = solving.setup, Store(tmp_path), problems[:3]
    runs = run_condition(store, "a", setup, lambda _, *rest: solving.program(*rest), some)
    for ours, theirs in zip(runs, reasoner.solve_many(some), strict=True):
        for name in ("tokens", "all_edits", "generated_tokens", "correct"):
            assert getattr(ours.trace, name) == getattr(theirs, name)
    assert run_condition(store, "a", setup, None, some[::-1]) == runs[::-1]
    edits = [Edit(feature, 1 - strength) for feature, strength in setup.strengths.items()]
    (held,) = run_condition(store, "b", setup, unwatched(setup.writer, edits), some[:1])
    plain = reasoner.solve(some[0], RepairOptions("off"))
    with reasoner.editing(*(replace(e, start=len(plain.problem_tokens) - 1) for e in edits)):
        edited = reasoner.solve(some[0], RepairOptions("off"))
    assert held.trace.tokens == edited.tokens != plain.tokens


@pytest.mark.parametrize(
    ("before", "step", "task", "expected"),
    [
        ("7 + (8 * (6 + 2))", "= 7 + (8 * 8)\n", "arithmetic", ["8"]),
        ("= (3 - 15) * 2\n", "= -12 * 2\n", "arithmetic", ["-12"]),
        ("= 71\n", "Answer: 71\n", "arithmetic", []),
        ("(not True) or True", "= False or True\n", "boolean", ["False"]),
        ("", "Pens left: 24 - 5 = 19\n", "word", ["19"]),
    ],
)
def test_computed_values_are_told_from_copied_ones(before, step, task, expected):
    assert [step[a:b] for a, b in computed_spans(before, step, task)] == expected


def test_fidelity_is_over_the_tokens_after_the_shared_prompt(reasoner, kit, model, bank, problems):
    writer, traces = kit.setup(model, "word").writer, list(reasoner.solve_many(problems[:3]))
    figures = fidelity_figures(writer, bank, traces, torch.zeros(3, 64, dtype=torch.bool))
    shared = writer.engine.prefix.tokens
    caches = [
        model.bridge.run_with_cache(torch.tensor([shared + t.tokens[:-1]]))[1] for t in traces
    ]
    x, y = (
        torch.cat([cache[f"blocks.1.{site}"][0, len(shared) :] for cache in caches])
        for site in ("mlp.hook_in", "hook_mlp_out")
    )
    expected = (y - bank[1](x)).square().sum() / (y - y.mean(0)).square().sum()
    assert figures["by_layer"][1] == pytest.approx(float(expected), rel=1e-3)
    assert figures["all"]["kl"]["value"] > 0
