from dataclasses import replace
from itertools import accumulate, chain, repeat

import pytest
import torch

import circuits
from circuits import CircuitsError, Edit, Feature, RepairOptions, Step, Verdict
from circuits.model.engine import Follow
from circuits.model.loading import Model
from circuits.model.requests import Gradient
from circuits.scorers.graph import Detector
from circuits.steering.alternatives import _blame
from circuits.steering.options import CONTROLS, RetryRule
from circuits.steering.repair import RepairLoop, looks_better
from circuits.steering.retries import policy_for
from circuits.steering.solving import Memory

LOOPS = ["repair", *CONTROLS]
OFF, PROBLEM = RepairOptions("off"), "(3 - 8) * 6"


@pytest.fixture(scope="module")
def some(problems):
    return problems[:5]


@pytest.fixture(scope="module")
def traces(reasoner, older_reasoner, some):
    made = {loop: list(reasoner.solve_many(some, RepairOptions(loop))) for loop in ["off", *LOOPS]}
    return made | {"older": list(older_reasoner.solve_many(some, RepairOptions(threshold=0.2)))}


def steps_of(traces):
    return [step for trace in traces for step in trace.steps]


def attempts_at(step):
    return sorted((step, *step.rejected), key=lambda attempt: attempt.attempt)


def paths_in(traces):
    """Each trace as it stood at the end of each attempt."""
    return [
        replace(trace, steps=(*trace.steps[:number], made))
        for trace in traces
        for number, step in enumerate(trace.steps)
        for made in attempts_at(step)
    ]


def last_turn(path):
    """With the position that predicts its token."""
    turn = path.steps[-1].turns[-1]
    return turn, len(path.tokens) - len(path.steps[-1].tokens) + turn.token - 1


def ask(reasoner, questions):
    """Each has tokens, edits and a request, for a row that has read nothing yet."""

    def program(tokens, edits, request):
        def run(row):
            row.rewind(tokens, tuple(edits))
            return (yield request)

        return run

    engine = reasoner._setup("arithmetic").writer.engine
    return [result for _, result in sorted(engine.run([program(*own) for own in questions]))]


def reread(reasoner, paths):
    return ask(reasoner, [(p.tokens, p.all_edits, Follow(len(p.steps[-1].tokens))) for p in paths])


def is_greedy(read):
    return all(own > rival for own, rival in zip(read.logprobs, read.rival_logprobs, strict=True))


def test_with_steering_off_every_step_is_scored_and_is_the_models_own(traces, reference, model):
    for trace in traces["off"]:
        ids = torch.tensor([model.encode("<s>Problem:", markup=True) + list(trace.tokens)])
        written = len(trace.tokens) - len(trace.problem_tokens)
        assert torch.equal(
            reference(ids).logits.argmax(-1)[0, -written - 1 : -1], ids[0, -written:]
        )
        assert all(0 <= step.risk <= 1 and not step.rejected for step in trace.steps)


def test_with_steering_off_a_flagged_step_names_what_a_repair_would_try_first(traces):
    firsts = [
        (plain.steps[0], attempts_at(steered.steps[0]))
        for plain, steered in zip(traces["off"], traces["repair"], strict=True)
    ]
    assert any(len(made) > 1 for _, made in firsts)
    for step, (_, *retries) in firsts:
        assert step.verdict.suspects == (retries[0].suppressed if retries else ())


@pytest.mark.parametrize("loop", LOOPS)
def test_only_flagged_steps_are_retried_and_only_lower_risks_are_kept(traces, loop):
    steps = steps_of(traces[loop])
    assert any(step.attempt for step in steps)
    for trace in traces[loop]:
        for number, step in enumerate(trace.steps):
            first, *retries = attempts_at(step)
            assert [made.attempt for made in retries] == list(range(1, len(retries) + 1))
            assert not retries or first.risk > 0.4
            old = {made.text.strip("= \n") for made in (first, *trace.steps[:number][-2:])}
            new = [made for made in retries if made.text.strip("= \n") not in {"", *old}]
            assert step.risk == min(made.risk for made in (first, *new))


@pytest.mark.parametrize("loop", [*LOOPS, "older"])
def test_every_attempt_is_written_as_if_the_row_had_never_been_rewound(reasoner, traces, loop):
    paths = paths_in(traces[loop])
    expected = [sum(read.logprobs) for read in reread(reasoner, paths)]
    assert [path.steps[-1].logprob for path in paths] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("loop", ["repair", "random", "older"])
def test_no_token_is_forced(reasoner, traces, loop):
    paths = paths_in(traces[loop])
    assert any(path.steps[-1].edits for path in paths)
    assert all(map(is_greedy, reread(reasoner, paths)))


def test_a_traces_edits_write_it_again_with_no_loop(reasoner, traces):
    assert any(sum(bool(step.edits) for step in trace.steps) > 1 for trace in traces["repair"])
    for trace in traces["repair"]:
        with reasoner.editing(*trace.all_edits):
            assert reasoner.solve(trace.problem, OFF).tokens == trace.tokens


@pytest.mark.parametrize("loop", ["repair", "older"])
def test_suspects_change_their_token_and_none_of_them_can_be_spared(reasoner, model, traces, loop):
    paths, trials = [path for path in paths_in(traces[loop]) if path.steps[-1].turns], []
    for path in paths:
        (turn, at), step = last_turn(path), path.steps[-1]
        own = tuple(Edit(feature, 0.0, at, at + 1) for feature in turn.features)
        assert step.edits[-len(own) :] == own
        assert turn.old != turn.new == model.decode([step.tokens[turn.token]])
        fewer = ([edit for edit in path.all_edits if edit != spared] for spared in own)
        trials += [(path.tokens[: at + 2], edits, Follow(1)) for edits in fewer]
    assert len(trials) > len(paths) > 5
    assert all(read.logprobs[0] < read.rival_logprobs[0] + 0.003 for read in ask(reasoner, trials))


def test_a_repaired_steps_first_attempt_names_the_features_that_mended_it(traces):
    steps = [step for step in steps_of(traces["repair"]) if step.attempt]
    assert all(step.rejected[0].verdict.suspects == step.turns[0].features for step in steps)
    assert all(step.trials >= len(step.rejected) <= step.gradients for step in steps)


@pytest.mark.parametrize("loop", ["repair", "token", "older"])
def test_attempts_are_judged_as_the_unedited_model_reads_them(
    reasoner, older_reasoner, traces, loop
):
    paths, judge = paths_in(traces[loop]), older_reasoner if loop == "older" else reasoner
    checked = circuits.check(map(circuits.Solution.of_trace, paths), "graph", judge, anyway=True)
    for path, result in zip(paths, checked, strict=True):
        ours, theirs = path.steps[-1].verdict, result.verdicts[-1]
        assert ours.risk == pytest.approx(theirs.risk, abs=2e-3)
        assert ours.token_risks == pytest.approx(theirs.token_risks, abs=2e-3)


def test_a_retry_mostly_turns_at_the_token_that_is_blamed_or_just_before(traces):
    retried = [made for step in steps_of(traces["token"]) if len(made := attempts_at(step)) > 1]
    long = [(first, retry) for first, retry, *_ in retried if len(first.tokens) > 4]
    near = [first.verdict.token - retry.turns[0].token in (0, 1) for first, retry in long]
    assert sum(near) > len(near) / 2


def test_resampling_and_the_token_control_edit_nothing_and_leave_the_greedy_way(reasoner, traces):
    for loop in ("resample", "token"):
        paths = [path for path in paths_in(traces[loop]) if path.steps[-1].attempt]
        assert not any(path.all_edits for path in paths)
        assert {step.status for step in steps_of(traces[loop])} & {"rewritten", "repaired"} == {
            "rewritten"
        }
        reads = reread(reasoner, paths)
        assert not all(map(is_greedy, reads))
    for path, read in zip(paths, reads, strict=True):
        forced = [
            n for n, choice in enumerate(read.choices) if choice.rival_logprob > choice.logprob
        ]
        assert forced == [turn.token for turn in path.steps[-1].turns]


def test_random_features_match_the_suspects_in_number_layer_and_activation(reasoner, traces):
    pairs = [
        [replace(trace, steps=(attempts_at(trace.steps[0])[1],)) for trace in pair]
        for pair in zip(traces["repair"], traces["random"], strict=True)
        if pair[0].steps[0].rejected
    ]
    asked = [(real.tokens[: last_turn(real)[1] + 1], (), Gradient(2, 3)) for real, _ in pairs]
    assert pairs
    for pair, slopes in zip(pairs, ask(reasoner, asked), strict=True):
        (real, at), (control, control_at) = map(last_turn, pair)
        assert at == control_at and not set(real.features) & set(control.features)
        assert [f.layer for f in real.features] == [f.layer for f in control.features]
        (layer, suspect), (_, stand_in) = real.features[0], control.features[0]
        sizes = dict(zip(slopes.indices[layer].tolist(), slopes.activations[layer], strict=True))
        others = [n for n in sizes if (layer, n) not in real.features]
        assert stand_in in sorted(others, key=lambda n: (sizes[n] / sizes[suspect]).log().abs())[:3]


def test_only_the_random_controls_depend_on_the_seed(reasoner, some, traces):
    for loop in LOOPS:
        again = list(reasoner.solve_many(some[:2], RepairOptions(loop, seed=1)))
        same = essence(again) == essence(traces[loop][:2])
        assert same == (loop in ("repair", "token"))


def essence(traces):
    return [(p.tokens, p.all_edits, p.steps[-1].status) for p in paths_in(traces)]


@pytest.mark.parametrize("loop", LOOPS)
def test_a_problem_is_repaired_alike_in_any_batch_and_with_no_reference_answer(
    reasoner, some, traces, loop
):
    alone, together = reasoner.solve(some[2].text, RepairOptions(loop)), traces[loop][2]
    assert essence([alone]) == essence([together])
    assert (alone.correct, together.correct) == (None, False)
    risks = [step.risk for step in together.steps]
    assert [step.risk for step in alone.steps] == pytest.approx(risks, abs=2e-3)


@pytest.mark.parametrize("loop", LOOPS)
def test_runs_that_share_their_attempts_give_what_each_gives_alone(reasoner, some, loop):
    solving = reasoner._solving("arithmetic", None, OFF)
    rules = [RetryRule(0.3, 0.5, 0.6), RetryRule(0.0, 1.0, 0.3), RetryRule(0.2, 0.5, 0.3)]
    policy, blank = policy_for(loop, 0.8), reasoner._blank(some[0])

    def program(rules, memory=None):
        def run(row):
            checked, traces = (yield from solving.check(blank, row)), []
            for rule in rules:
                own = replace(solving, loop=RepairLoop(policy, rule), memory=memory)
                traces.append((yield from own.write(checked, row)))
            return traces

        return run

    programs = [program(rules, memory := Memory()), *(program([rule]) for rule in rules)]
    shared, *apart = (traces for _, traces in sorted(solving.setup.writer.engine.run(programs)))
    assert len(memory.firsts) < len(steps_of(shared))
    assert essence(shared[:1]) != essence(shared[1:2])
    assert essence(shared) == essence(chain(*apart))
    costs = [[(s.gradients, s.trials) for s in steps_of(own)] for own in (shared, chain(*apart))]
    assert costs[0] == costs[1]


class Scripted(circuits.StepScorer):
    """Gives these risks in turn, and then the last for ever. It passes as the kit's detector."""

    name = "graph"

    def __init__(self, *risks):
        self.risks = chain(risks, repeat(risks[-1]))

    def score(self, steps):
        return [self.verdict(next(self.risks), "scripted") for _ in steps]


@pytest.fixture(scope="module")
def brief(reasoner_with, kit):
    """Reasoners whose solutions have few steps."""

    def make(steps=1, **settings):
        prompt = replace(kit.tasks["word"].prompt, max_steps=steps)
        return reasoner_with(prompt=prompt, **settings)

    return make


@pytest.mark.parametrize(
    ("risks", "kept", "retries", "status"),
    [
        ((0.4,), 0, 0, ""),
        ((0.9, 0.1), 1, 1, "repaired"),
        ((0.9, 0.7, 0.2), 2, 2, "repaired"),
        ((0.6, 0.4), 0, 3, "flagged"),
        ((0.9, 0.55, 0.52, 0.8), 2, 3, "still flagged"),
        ((0.9, None), 0, 3, "flagged"),
    ],
)
def test_a_retry_is_kept_only_by_the_margin(brief, risks, kept, retries, status):
    reasoner = brief(retry_rule=RetryRule(margin=0.3, budget=99))
    (step,) = reasoner.solve(PROBLEM, RepairOptions(retries=3), scorer=Scripted(*risks)).steps
    assert (step.attempt, len(step.rejected), step.status) == (kept, retries, status)


@pytest.mark.parametrize(
    ("risks", "kept"), [((0.9, 0.7), 0), ((0.9, 0.55), 1), ((0.55, 0.45), 1), ((0.9, 0.7, 0.5), 2)]
)
def test_a_retry_that_is_still_flagged_needs_a_margin_of_its_own(brief, risks, kept):
    reasoner = brief(retry_rule=RetryRule(budget=99, flagged_margin=0.3))
    (step,) = reasoner.solve(PROBLEM, RepairOptions(retries=3), scorer=Scripted(*risks)).steps
    assert (step.attempt, step.risk, bool(step.edits)) == (kept, risks[kept], bool(kept))


def test_a_rules_threshold_is_for_retries_and_yields_to_one_set_on_the_scorer(brief):
    reasoner, scorer = brief(retry_rule=RetryRule(threshold=0.1)), Scripted(0.3)
    once = RepairOptions("repair", retries=1)
    assert reasoner.solve(PROBLEM, once, scorer=scorer).steps[0].verdict.flagged
    assert not reasoner.solve(PROBLEM, OFF, scorer=scorer).steps[0].verdict.flagged
    scorer.threshold = 0.35
    assert not reasoner.solve(PROBLEM, once, scorer=scorer).steps[0].verdict.flagged


@pytest.mark.parametrize("control", CONTROLS)
def test_each_control_has_its_own_rule(brief, control):
    rules = dict.fromkeys(CONTROLS, RetryRule(threshold=1)) | {control: RetryRule(threshold=0.1)}
    reasoner = brief(controls=rules)
    steps = [
        reasoner.solve(PROBLEM, RepairOptions(s, 1), scorer=Scripted(0.3)).steps for s in LOOPS
    ]
    assert [bool(step.rejected) for (step,) in steps] == [loop == control for loop in LOOPS]


@pytest.mark.parametrize(("given", "budget"), [(None, 2.0), (3.0, 3.0), (0.0, 0.0)])
def test_retries_end_with_the_budget_which_shrinks_after_a_risky_step(brief, given, budget):
    reasoner, options = brief(2, controls={"token": RetryRule(budget=2)}), RepairOptions("token")
    trace = reasoner.solve(PROBLEM, replace(options, budget=given), scorer=Scripted(0.6))
    for step, share in zip(trace.steps, (1, 0.4), strict=True):
        allowed = budget * share * max(len(step.tokens), 8)
        written = (len(retry.tokens) - retry.turns[-1].token for retry in step.rejected)
        *before, spent = accumulate(written, initial=0)
        assert (
            max(before, default=-1) < allowed <= spent == step.generated_tokens - len(step.tokens)
        )


def test_retries_are_capped_for_a_step_and_for_a_trace(brief):
    options = RepairOptions("resample", retries=3, trace_retries=4, budget=999)
    trace = brief(3).solve(PROBLEM, options, scorer=Scripted(0.9))
    assert [len(step.rejected) for step in trace.steps] == [3, 1, 0]


def test_a_task_that_repair_does_not_help_is_only_flagged_unless_the_user_asks(
    reasoner_with, some, traces
):
    reasoner = reasoner_with(repairs=False)
    assert essence(reasoner.solve_many(some[:2])) == essence(traces["off"][:2])
    asked = reasoner.solve_many(some[:2], RepairOptions("repair"))
    assert essence(asked) == essence(traces["repair"][:2]) != essence(traces["off"][:2])


def test_where_a_scorer_names_no_token_the_closest_call_is_tried_first(brief, model, some):
    reasoner = brief(error_features=())
    traces = list(reasoner.solve_many(some, RepairOptions("token", 1), scorer=Scripted(0.9)))
    assert max(len(trace.steps[0].tokens) for trace in traces) > 4
    for trace, read in zip(traces, reread(reasoner, traces), strict=True):
        (turn,) = trace.steps[0].rejected[0].turns
        own, rival = torch.tensor([read.logprobs, read.rival_logprobs]).exp()
        assert turn.token == (rival / (1 - own).sqrt()).argmax()
        assert turn.new == model.decode([read.rivals[turn.token]])


@pytest.mark.parametrize("common", [False, True])
def test_error_features_are_preferred_unless_active_in_every_step(reasoner_with, kit, common):
    features = tuple(replace(entry, common=common) for entry in kit.tasks["word"].error_features)
    preferred = reasoner_with(error_features=features)._setup("word").preferred
    assert preferred == (set() if common else kit.tasks["word"].strengths.keys())


def test_a_repair_leaves_features_that_were_edited_by_hand_alone(reasoner, some):
    with reasoner.editing(*(Edit(Feature(0, n), 1.5) for n in range(64))):
        paths = paths_in(reasoner.solve_many(some[:2]))
    assert {feature.layer for path in paths for feature in path.steps[-1].suppressed} == {1, 2}
    assert all(map(is_greedy, reread(reasoner, paths)))


@pytest.mark.parametrize("loop", ["repair", "random"])
def test_the_loop_runs_in_bfloat16(model, kit, loop):
    rounded = circuits.Reasoner(
        Model(model.bridge, model.checkpoint.name, dtype=torch.bfloat16), kit
    )
    trace = rounded.solve(PROBLEM, RepairOptions(loop, trace_retries=3, threshold=0))
    assert any(path.steps[-1].edits for path in paths_in([trace]))
    with rounded.editing(*trace.all_edits):
        assert rounded.solve(PROBLEM, OFF).tokens == trace.tokens


def test_a_failed_score_is_no_verdict(reasoner_with, locator, detector):
    nan = torch.tensor([torch.nan])
    broken = replace(locator, stored=locator.stored | {"judge.out.bias": nan})
    for own in (broken, Detector(replace(detector.classifier, bias=nan[0]), 0.4)):
        trace = reasoner_with(detector=own).solve("Tom has 3 pens.")
        assert all(step.verdict.failed and not step.rejected for step in trace.steps)


@pytest.mark.parametrize(
    "bad", [{"steering": "on"}, {"retries": -1}, {"threshold": 25}, {"budget": float("nan")}]
)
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


def test_in_a_chat_a_fault_in_a_result_is_blamed_on_the_words_before_it_too():
    terse, chat = (_blame([0.0, 0.0, 0.0, 0.9, 0.0], share) for share in (0.3, 1))
    assert terse[0] < terse[3] / 10 and chat[0] == chat[3] > 10 * chat[4]
