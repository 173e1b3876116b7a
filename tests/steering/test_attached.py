"""The user's own model, run by the user's own code."""

from contextlib import suppress
from dataclasses import replace

import pytest
import torch
from peft import IA3Config, LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import circuits
from circuits import CircuitsError, Edit, Feature, RepairOptions

PROBLEMS = ["(3 - 8) * 6", "2 + 2", "1 + (2 * (3 - 44))"]
EDITS = (Edit(Feature(0, 5), value=9.0), Edit(Feature(1, 7), 6.0), Edit(Feature(2, 3), 0, 4, 30))
OFF, GREEDY = RepairOptions("off"), {"max_new_tokens": 60, "do_sample": False}


@pytest.fixture
def theirs(model):
    return AutoModelForCausalLM.from_pretrained(model.checkpoint.name)


@pytest.fixture
def inputs(reasoner):
    def make(texts, side="left"):
        options = {"padding": True, "padding_side": side, "add_special_tokens": False}
        return reasoner.model.tokenizer(texts, return_tensors="pt", **options)

    return make


@pytest.fixture
def batch(reasoner, inputs):
    return inputs([reasoner.prompt(problem) for problem in PROBLEMS])


def assert_alike(ours, solved):
    """The last step may have been cut off."""
    assert len(ours.steps) > 1 and ours.problem_tokens == solved.problem_tokens
    assert ours.tokens == solved.tokens[: len(ours.tokens)]
    for attached, own in zip(ours.steps[:-1], solved.steps, strict=False):
        assert attached.tokens == own.tokens and attached.verdict.flagged == own.verdict.flagged
        assert (attached.risk, attached.logprob) == pytest.approx((own.risk, own.logprob), abs=2e-3)


@pytest.mark.parametrize("which", ["reasoner", "older_reasoner"])
@pytest.mark.parametrize(("edits", "cache"), [((), True), (EDITS, True), (EDITS, False)])
def test_a_padded_batch_gives_the_engines_tokens_and_risks(
    which, request, theirs, batch, edits, cache
):
    reasoner = request.getfixturevalue(which)
    with reasoner.attach(theirs, *edits) as watch:
        theirs.generate(**batch, **GREEDY, use_cache=cache)
    with reasoner.editing(*edits):
        solved = list(reasoner.solve_many(PROBLEMS, OFF))
    for ours, own in zip(watch.traces, solved, strict=True):
        assert_alike(ours, own)
    assert (solved[0].tokens != reasoner.solve(PROBLEMS[0], OFF).tokens) == bool(edits)


def test_a_callback_is_told_of_each_step_as_it_ends_and_edits_from_the_next(
    reasoner, theirs, batch
):
    passes, told = [], []
    theirs.register_forward_hook(lambda *_: passes.append(1))

    def on_step(trace):
        told.append((len(passes), trace.generated_tokens))
        return EDITS[0] if len(trace.steps) == 1 and trace.problem == "2 + 2" else None

    with reasoner.attach(theirs, on_step=on_step, suspects=True) as watch:
        theirs.generate(**batch, **GREEDY)
    assert all(made == tokens for made, tokens in told)
    solved = list(reasoner.solve_many(PROBLEMS, OFF, on_step=on_step))
    for ours, own in zip(watch.traces, solved, strict=True):
        assert_alike(ours, own)
        assert ours.edits == own.edits
        assert ours.steps[0].verdict.suspects == own.steps[0].verdict.suspects
    assert any(step.verdict.suspects for trace in watch.traces for step in trace.steps)


def test_sampled_steps_get_the_verdicts_of_check_and_the_draws_are_not_disturbed(
    reasoner, theirs, batch
):
    def sample():
        torch.manual_seed(0)
        return theirs.generate(**batch, max_new_tokens=30, do_sample=True, num_return_sequences=2)

    with reasoner.attach(theirs) as watch:
        watched = sample()
    assert watched.equal(sample()) and len(watch.traces) == 6
    for trace, checked in zip(
        watch.traces, circuits.check(watch.traces, "graph", reasoner), strict=True
    ):
        risks = [verdict.risk for verdict in checked.verdicts]
        assert [step.risk for step in trace.steps] == pytest.approx(risks, abs=1e-3)


def test_a_forward_call_is_edited_and_its_written_steps_are_judged(reasoner, theirs):
    with reasoner.editing(*EDITS):
        solved = list(reasoner.solve_many(PROBLEMS, OFF))
    with reasoner.attach(theirs, *EDITS) as watch:
        ids = {
            "input_ids": [
                [*reasoner.model.encode_opening("<s>Problem:"), *t.tokens] for t in solved
            ]
        }
        theirs(**reasoner.model.tokenizer.pad(ids, padding_side="right", return_tensors="pt"))
    for ours, own in zip(watch.traces, solved, strict=True):
        assert_alike(ours, own)


def test_a_loop_of_ones_own_is_followed_by_its_cache(reasoner, theirs, inputs):
    ids, cache = inputs([reasoner.prompt(PROBLEMS[0])])["input_ids"], None
    with reasoner.attach(theirs, *EDITS) as watch, torch.inference_mode():
        for _ in range(60):
            output = theirs(ids, past_key_values=cache)
            ids, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
        cache.crop(-2)
        with pytest.raises(CircuitsError, match="cannot go on from a cache"):
            theirs(ids, past_key_values=cache)
    with reasoner.editing(*EDITS):
        assert_alike(*watch.traces, reasoner.solve(PROBLEMS[0], OFF))


def test_under_another_prompt_edits_act_on_all_of_it_and_the_kit_reads_the_problem(
    reasoner, theirs, inputs
):
    prompt = "Q: 1 + 1\nA: 2\n\nQ: (3 - 8) * 6\nA:"
    with reasoner.attach(theirs, *EDITS) as watch:
        theirs.generate(**inputs([prompt]), **GREEDY)
    (trace,) = watch.traces
    with reasoner.editing(*EDITS):
        assert "".join(step.text for step in trace.steps) == reasoner.complete(prompt, 60)
    (checked,) = circuits.check([trace], "graph", reasoner)
    assert (trace.task, trace.problem) == ("plain", "(3 - 8) * 6")
    assert trace.steps[0].risk == pytest.approx(checked.verdicts[0].risk, abs=1e-3)
    assert "".join(reasoner.graph(trace, 0, nodes=4).tokens).startswith(prompt)
    assert circuits.explore(trace) is not None


def test_a_row_that_was_stopped_ends_there(reasoner, theirs, batch):
    def first_row(ids, _):
        return torch.arange(len(ids)).eq(0) & (ids.shape[1] >= batch["input_ids"].shape[1] + 2)

    with reasoner.attach(theirs) as watch:
        theirs.generate(**batch, max_new_tokens=6, do_sample=False, stopping_criteria=[first_row])
    assert [trace.generated_tokens for trace in watch.traces] == [2, 6, 6]


@pytest.mark.slow
def test_a_bridge_is_attached_as_the_model_is(reasoner):
    bridge, texts = reasoner.model.bridge, [reasoner.prompt(problem) for problem in PROBLEMS]
    with reasoner.attach(bridge, *EDITS) as watch:
        bridge.generate(texts, **GREEDY, prepend_bos=False, verbose=False)
    with reasoner.editing(*EDITS):
        for ours, own in zip(watch.traces, reasoner.solve_many(PROBLEMS, OFF), strict=True):
            assert_alike(ours, own)
    assert "generate" not in vars(bridge)


def test_after_an_error_the_model_is_as_it_was(reasoner, theirs, batch):
    def state():
        hooks = [(*m._forward_hooks, *m._forward_pre_hooks) for m in theirs.modules()]
        return hooks, set(vars(theirs)), theirs(**batch).logits.tolist()

    def interrupt(_):
        raise KeyboardInterrupt

    before = state()
    with suppress(KeyboardInterrupt), reasoner.attach(theirs, *EDITS, on_step=interrupt) as watch:
        theirs.generate(**batch, **GREEDY)
    assert state() == before and any(trace.steps for trace in watch.traces)


def test_what_cannot_be_followed_is_refused(reasoner, theirs, other_model, batch):
    with reasoner.attach(theirs):
        with pytest.raises(CircuitsError, match="cannot follow num_beams"):
            theirs.generate(**batch, **GREEDY, num_beams=2)
        with pytest.raises(CircuitsError, match="attached already"), reasoner.attach(theirs):
            pass
    tuned = get_peft_model(theirs, LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    for other in (other_model.module, tuned):
        with pytest.raises(CircuitsError, match="fit --from"), reasoner.attach(other):
            pass
    with tuned.disable_adapter(), reasoner.attach(tuned) as watch:
        tuned.generate(**batch, **GREEDY)
    assert_alike(watch.traces[0], reasoner.solve(PROBLEMS[0], OFF))


def test_an_adapter_of_another_kind_is_not_taken_for_the_kits_model(reasoner, theirs):
    tuned = get_peft_model(theirs, IA3Config(init_ia3_weights=False))
    with pytest.raises(CircuitsError, match="ia3"), reasoner.attach(tuned):
        pass


def test_calls_are_told_apart_and_beams_are_noticed(reasoner, theirs, inputs):
    generate = theirs.generate
    with reasoner.attach(theirs) as watch:
        before = theirs(**inputs(["2 + 2"])).logits
        with reasoner.editing(*EDITS):
            assert not theirs(**inputs(["2 + 2 * 3"])).logits[:, :5].allclose(before, atol=1e-3)
        assert [trace.problem for trace in watch.traces] == ["2 + 2", "2 + 2 * 3"]
        with pytest.raises(CircuitsError, match="beams"):
            generate(**inputs(["1"]), **GREEDY, num_beams=2)


def test_the_repair_loop_is_a_decoding_loop_for_generate(reasoner, theirs, batch, inputs):
    loop, width = reasoner.decoding_loop(), batch["input_ids"].shape[1]
    whole = theirs.generate(**batch, max_new_tokens=400, custom_generate=loop)
    solved = list(reasoner.solve_many(PROBLEMS))
    assert [t.steps for t in loop.traces] == [t.steps for t in solved]
    assert any(trace.all_edits for trace in solved)
    for row, trace in zip(whole[:, width:].tolist(), solved, strict=True):
        written = list(trace.tokens[len(trace.problem_tokens) :])
        assert row == written + [1] * (len(row) - len(written))
    assert theirs.generate(**batch, max_new_tokens=3, custom_generate=loop).equal(
        whole[:, : width + 3]
    )
    with pytest.raises(CircuitsError, match="greedily"):
        theirs.generate(**batch, max_new_tokens=3, do_sample=True, custom_generate=loop)
    with pytest.raises(CircuitsError, match=r"reasoner\.prompt"):
        theirs.generate(**inputs(["2 + 2"]), max_new_tokens=3, custom_generate=loop)


def test_solve_goes_on_from_steps_that_are_written(reasoner, repaired):
    trace, number = repaired
    again = reasoner.solve(replace(trace, steps=trace.steps[: number + 1]))
    assert (again.tokens, again.all_edits) == (trace.tokens, trace.all_edits)
    assert [s.risk for s in again.steps] == pytest.approx([s.risk for s in trace.steps], abs=1e-3)
    given = circuits.Solution("2 * (3 + 4)", ["= 2 * 8"])
    solved = reasoner.solve(given)
    (checked,) = circuits.check([given], "graph", reasoner)
    assert solved.steps[0].text == "= 2 * 8\n" and len(solved.steps) > 1
    assert solved.steps[0].risk == pytest.approx(checked.verdicts[0].risk, abs=1e-3)
