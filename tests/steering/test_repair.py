from collections import Counter
from dataclasses import replace

import pytest
import torch

import circuits
from circuits import CircuitsError, RepairOptions, Step, Verdict
from circuits.scorers.graph import Detector
from circuits.steering.attempts import Attempts
from circuits.steering.options import RetryRule
from circuits.steering.repair import looks_better
from circuits.steering.retries import matched_random, suppression

LOOPS = ["repair", "random", "resample"]


@pytest.fixture(scope="module")
def traces(reasoner, problems):
    return {
        loop: list(reasoner.solve_many(problems, RepairOptions(loop))) for loop in ["off", *LOOPS]
    }


def steps_of(traces):
    return [step for trace in traces for step in trace.steps]


def attempts_at(step):
    return sorted((step, *step.rejected), key=lambda attempt: attempt.attempt)


def test_with_steering_off_every_step_is_scored_and_is_the_models_own(traces, reference, model):
    for trace in traces["off"]:
        ids = torch.tensor([model.encode("<s>Problem:", markup=True) + list(trace.tokens)])
        written = len(trace.tokens) - len(trace.problem_tokens)
        assert torch.equal(
            reference(ids).logits.argmax(-1)[0, -written - 1 : -1], ids[0, -written:]
        )
        assert all(0 <= step.risk <= 1 and not step.rejected for step in trace.steps)


@pytest.mark.parametrize("loop", LOOPS)
def test_only_flagged_steps_are_retried_and_only_lower_risks_are_kept(traces, loop):
    steps = steps_of(traces[loop])
    assert any(step.attempt for step in steps)
    assert any(step.rejected and not step.attempt for step in steps)
    for trace in traces[loop]:
        for before, step in zip(
            [trace.problem, *(s.text for s in trace.steps)], trace.steps, strict=False
        ):
            first, *retries = attempts_at(step)
            assert [made.attempt for made in retries] == list(range(1, len(retries) + 1))
            assert not retries or first.risk > 0.4
            old = {first.text.strip("= \n"), before.strip("= \n")}
            new = [made for made in retries if made.text.strip("= \n") not in old]
            assert step.risk == min(made.risk for made in (first, *new))


@pytest.mark.parametrize("loop", LOOPS)
def test_the_chain_goes_on_from_the_kept_attempt_as_if_never_rewound(reasoner, traces, loop):
    for trace in traces[loop][:6]:
        for number, step in enumerate(trace.steps):
            for made in attempts_at(step):
                graph = reasoner.graph(trace, number, attempt=made.attempt, nodes=0)
                assert float(graph.logprobs.sum()) == pytest.approx(made.logprob, abs=1e-3)


def test_a_repair_suppresses_the_suspects_on_that_step_alone(traces, kit):
    strengths, checked = kit.tasks["word"].strengths, 0
    for trace in traces["repair"]:
        start = len(trace.problem_tokens) - 1
        for step in trace.steps:
            first, *retries = attempts_at(step)
            for retry in retries[:1]:
                assert retry.suppressed == first.verdict.suspects
                for edit in retry.edits:
                    assert edit.scale == pytest.approx(1 - strengths[edit.feature])
                    assert (edit.start, edit.stop) == (start, start + len(retry.tokens))
                checked += 1
            start += len(step.tokens)
    assert checked > 5


def test_resampling_edits_nothing(traces):
    assert not any(
        made.edits for step in steps_of(traces["resample"]) for made in attempts_at(step)
    )


def test_random_features_match_the_suspects_in_number_layer_scale_and_activation(kit, model):
    watcher = kit.watcher(model, "word")

    def program(row):
        watcher.writer.begin(row, watcher.writer.encode("Twelve apples and 5 pears"))
        attempts = Attempts(watcher, row, len(row.tokens))
        return max([(yield from attempts.make()), (yield from attempts.make())], key=length)

    def length(attempt):
        return len(attempt.step.tokens)

    attempt = watcher.writer.engine.run_one(program)
    real = suppression([attempt], watcher.strengths)
    control = matched_random([attempt], watcher.strengths, 64, torch.Generator().manual_seed(0))
    assert Counter((e.feature.layer, e.scale) for e in real) == Counter(
        (e.feature.layer, e.scale) for e in control
    )
    assert len({edit.feature for edit in control} - set(watcher.strengths)) == len(real) > 3
    totals = attempt.graph.by_feature(attempt.graph.activations, 64, "sum")
    ratios = [totals[a.feature] / totals[b.feature] for a, b in zip(control, real, strict=True)]
    assert 0.8 < torch.stack(ratios).median() < 1.25


def test_retries_are_capped_for_a_step_and_for_a_trace(reasoner, problems):
    options = RepairOptions("resample", retries=3, trace_retries=4, threshold=0)
    counts = [[len(s.rejected) for s in t.steps] for t in reasoner.solve_many(problems, options)]
    assert max(map(max, counts)) == 3
    assert max(map(sum, counts)) == 4


@pytest.mark.parametrize("loop", LOOPS)
def test_a_batch_repairs_as_its_problems_do_singly(reasoner, problems, traces, loop):
    for problem, together in zip(problems, traces[loop], strict=True):
        alone = reasoner.solve(problem, RepairOptions(loop))
        assert (alone.id, alone.tokens) == (together.id, together.tokens)
        risks = [step.risk for step in together.steps]
        assert [step.risk for step in alone.steps] == pytest.approx(risks, abs=0.02)


def test_the_reference_answer_plays_no_part_in_solving(reasoner, problems, traces):
    for problem, known in zip(problems[:4], traces["repair"], strict=False):
        blind = reasoner.solve(problem.text)
        assert (blind.tokens, blind.correct, known.correct) == (known.tokens, None, False)


def test_a_failed_score_is_no_verdict_and_never_wins(model, kit):
    fitted = kit.tasks["word"]
    broken = replace(fitted.detector.classifier, bias=torch.tensor(torch.nan))
    tasks = {"word": replace(fitted, detector=Detector(broken, 0.4))}
    trace = circuits.Reasoner(model, replace(kit, tasks=tasks)).solve("Tom has 3 pens.")
    assert all(step.risk is None and "not a number" in step.verdict.note for step in trace.steps)
    first = Step("a", (1,), 0, 0, Verdict(0.9))
    assert not looks_better(Step("b", (2,), 0, 0, Verdict(None)), first, [])


@pytest.mark.parametrize("bad", [{"steering": "on"}, {"retries": -1}, {"threshold": 25}])
def test_bad_options_are_refused(bad):
    with pytest.raises(CircuitsError):
        RepairOptions(**bad)


def test_a_copy_of_the_line_before_is_never_kept_as_a_repair():
    first, stall = (
        Step("= 9\n", (1,), 0, 0, Verdict(0.9)),
        Step("= 2 + 3\n", (2,), 0, 0, Verdict(0.1)),
    )
    assert not looks_better(stall, first, [first.text, " 2 + 3\n"])
    assert looks_better(stall, first, [first.text, " 2 + (1 + 2)\n"])


@pytest.mark.parametrize("loop", ["repair", "random"])
def test_the_kits_rule_sets_the_margin_and_the_second_retrys_strength(model, kit, problems, loop):
    fitted = replace(kit.tasks["word"], retry_rule=RetryRule(margin=0.3, second=0.5))
    reasoner = circuits.Reasoner(model, replace(kit, tasks=dict.fromkeys(kit.tasks, fitted)))
    steps = steps_of(reasoner.solve_many(problems, RepairOptions(loop)))
    retried = [(step, attempts_at(step)) for step in steps if step.rejected]
    drops = [made[0].risk - step.risk for step, made in retried if step.attempt]
    assert min(drops) > 0.3
    assert any(made[1].risk < made[0].risk for step, made in retried if not step.attempt)
    _, first, second = next(made for _, made in retried if len(made) == 3)
    assert 1 - second.edits[0].scale == pytest.approx((1 - first.edits[0].scale) / 2)


def test_the_margin_does_not_hold_resampling_back(model, kit, problems, traces):
    fitted = replace(kit.tasks["word"], retry_rule=RetryRule(margin=0.9))
    reasoner = circuits.Reasoner(model, replace(kit, tasks=dict.fromkeys(kit.tasks, fitted)))
    assert list(reasoner.solve_many(problems, RepairOptions("resample"))) == traces["resample"]
