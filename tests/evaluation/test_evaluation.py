from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from circuits import CircuitsError, Edit, Problem, RepairOptions, Step, Trace, Verdict
from circuits.evaluation.detection import compare, labelled_cases
from circuits.evaluation.fidelity import computed_spans, fidelity_figures
from circuits.evaluation.repair import against_baseline, repair_figures
from circuits.evaluation.runs import (
    GENEROUS_RESAMPLING,
    LOOPS,
    Run,
    match_resampling,
    run_conditions,
)
from circuits.evaluation.statistics import auroc, mean, paired, proportion
from circuits.fitting.workshop import Workshop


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


def trace(name, correct, *steps):
    made = tuple(Step(text, (1,), 0, 0, Verdict(risk)) for text, risk in steps)
    return Trace(name, "1 + 2", "arithmetic", (1,), made, correct=correct)


def test_broken_answers_are_a_share_of_the_right_ones_and_joins_go_by_id():
    before = [Run(Problem("", n), {"off": trace(str(n), n < 4)}, []) for n in range(10)]
    after = [trace(str(n), 0 < n < 7) for n in range(10)]
    figures = against_baseline(after, before)
    assert (figures["fixed"], figures["broken"], figures["broken_share"]["value"]) == (3, 1, 0.25)
    with pytest.raises(ValueError, match="same problems"):
        against_baseline(after[::-1], before)


def test_steps_after_the_first_error_are_left_out_and_coverage_is_reported():
    chains = [[("= 3", 0.1), ("= 4", 0.9), ("= 3", 1.0)], [("= 3", 0.2)], [("= 5", None)]]
    runs = [
        Run(Problem("1 + 2", str(n)), {"off": trace(str(n), False, *chain)}, [])
        for n, chain in enumerate(chains)
    ]
    figures = compare(labelled_cases(runs), {"ours": lambda c: c.risk}, {"flat": [lambda c: 0.0]})
    assert (figures["steps"], figures["wrong"], figures["coverage"]) == (3, 1, 0.75)
    assert figures["lead"]["ours"]["value"] == 0.5


def test_the_benchmarks_conditions_are_what_a_user_gets(reasoner, kit, model, problems, tmp_path):
    fitted, watcher = kit.tasks["arithmetic"], kit.watcher(model, "arithmetic")
    runs = run_conditions(Workshop(tmp_path), "set", watcher, fitted, problems[:5])
    for run in runs:
        for loop in LOOPS:
            alone = reasoner.solve(run.problem, RepairOptions(loop))
            assert run.traces[loop].tokens == alone.tokens
            assert run.traces[loop].generated_tokens == alone.generated_tokens
        start = len(alone.problem_tokens) - 1
        with reasoner.editing(*(Edit(f, 1 - s, start) for f, s in fitted.strengths.items())):
            assert (
                run.traces["always"].tokens
                == reasoner.solve(run.problem, RepairOptions("off")).tokens
            )
        logprobs = [float(graph.logprobs.sum()) for graph in run.graphs]
        assert logprobs == pytest.approx([step.logprob for step in run.traces["off"].steps])
    resumed = run_conditions(Workshop(tmp_path), "set", watcher, replace(fitted), problems[4::-1])
    assert [run.traces for run in resumed] == [run.traces for run in runs[::-1]]
    assert repair_figures(runs)["conditions"]["off"]["accuracy"]["n"] == 5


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
    writer, traces = kit.watcher(model, "word").writer, list(reasoner.solve_many(problems[:3]))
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


def test_resampling_is_given_as_many_tokens_as_repair(reasoner, kit, model, problems, tmp_path):
    fitted, watcher = kit.tasks["arithmetic"], kit.watcher(model, "arithmetic")
    setting = (Workshop(tmp_path), "set", watcher, fitted)
    runs = run_conditions(*setting, problems[:5])
    spent = sum(run.traces["resample"].generated_tokens for run in runs)
    for run, tokens in zip(runs, (int(1.1 * spent), 0, 0, 0, 0), strict=True):
        run.traces["repair"] = replace(run.traces["off"], steps=(Step("", (1,) * tokens, 0, 0),))
    matched, _ = match_resampling(*setting, runs)
    assert sum(run.traces["resample"].generated_tokens for run in matched) > spent
    for run in matched:
        assert (
            run.traces["resample"].tokens == reasoner.solve(run.problem, GENEROUS_RESAMPLING).tokens
        )
