import gc
import math

import pytest
import torch

from circuits import CircuitsError, Edit, Feature
from circuits.model.cache import Cache, Chunk, Prefix
from circuits.model.engine import Engine, Write
from circuits.model.layerwise import Passage, harvest

PROMPT = [5, 17, 1, 40, 23]  # 1 is the pad token and the end token


def never(_tokens):
    return False


def active_features(recording, position):
    indices = recording.activity.indices[:, position]
    return [Feature(layer, int(index)) for layer, row in enumerate(indices) for index in row]


def uncached_logprobs(model, bank, engine, tokens, edits=()):
    """One pass of the bridge over the whole sequence, with the edits as dense hooks."""
    shared, inputs = len(engine.prefix), {}

    def hooks(layer):
        def read(x, hook):
            inputs[layer] = x

        def edit(y, hook):
            activations = bank[layer].encode(inputs[layer])
            scales = torch.ones_like(activations)
            for e in (e for e in edits if e.feature.layer == layer):
                stop = None if e.stop is None else shared + e.stop
                scales[0, shared + (e.start or 0) : stop, e.feature.index] = e.scale
            return y + ((scales - 1) * activations) @ bank[layer].W_dec

        return [(f"blocks.{layer}.mlp.hook_in", read), (f"blocks.{layer}.hook_mlp_out", edit)]

    ids = torch.tensor([[*engine.prefix.tokens, *tokens]])
    with torch.no_grad():
        logits = model.bridge.run_with_hooks(
            ids, fwd_hooks=[hook for layer in range(len(bank)) for hook in hooks(layer)]
        )
    return logits[0, shared:-1].log_softmax(-1).gather(1, ids[0, shared + 1 :, None])[:, 0]


def test_greedy_generation_equals_transformers(engine, write, reference):
    ids = torch.tensor([[*engine.prefix.tokens, *PROMPT]])
    expected = reference.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=40, eos_token_id=None
    )
    assert list(write(PROMPT, 40).tokens) == expected[0, -40:].tolist()


@pytest.mark.parametrize("span", [(None, None), (2, 7), (4, 5), (6, None)])
def test_cached_generation_with_edits_equals_one_uncached_pass(model, bank, engine, write, span):
    edits = [Edit(Feature(n % 3, n), 3.0 * (n % 2), *span) for n in range(64)]
    written = write(PROMPT, 8, edits)
    expected = uncached_logprobs(model, bank, engine, [*PROMPT, *written.tokens], edits)
    assert written.logprobs == pytest.approx(expected[-8:].tolist(), abs=1e-4)
    assert written.logprobs != pytest.approx(write(PROMPT, 8).logprobs, abs=1e-3)


def test_a_prompt_longer_than_one_chunk_is_read_whole(model, bank, engine, write):
    prompt = [2 + (7 * n) % 90 for n in range(600)]
    written = write(prompt, 3, record=True)
    expected = uncached_logprobs(model, bank, engine, [*prompt, *written.tokens])
    assert written.logprobs == pytest.approx(expected[-3:].tolist(), abs=1e-4)
    assert (written.recording.start, len(written.recording)) == (599, 3)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
@pytest.mark.parametrize("batch", [3, 12])
@pytest.mark.parametrize("call", [0, math.inf], ids=["attending apart", "in a grid"])
def test_a_batch_gives_the_results_of_its_rows_run_singly(
    engine, monkeypatch, temperature, batch, call
):
    monkeypatch.setattr("circuits.model.cache._CALL", call)

    def program(number):
        def run(row):
            row.tokens = [1 + (number * n) % 50 for n in range(1 + number % 5 * 3)]
            row.generator.manual_seed(number)
            row.add_edits(Edit(Feature(1, n), 0.0) for n in range(number % 3 * 20))
            return (yield Write(never, 2 + 5 * number % 11, temperature, record=number % 2 == 0))

        return run

    together = dict(engine.run([program(number) for number in range(12)], batch))
    for number in range(12):
        alone = engine.run_one(program(number))
        assert together[number].tokens == alone.tokens
        assert together[number].logprobs == pytest.approx(alone.logprobs, abs=1e-4)


def test_rewinding_and_restoring_equal_a_fresh_run(engine, write):
    edits = [Edit(Feature(0, n), 4.0, start=len(PROMPT) - 1) for n in range(64)]

    def program(row):
        row.tokens = list(PROMPT)
        first = yield Write(never, 6)
        saved = row.snapshot(len(PROMPT) - 1)
        row.rewind(PROMPT, ())
        row.add_edits(edits)
        edited = yield Write(never, 9)
        row.restore(saved)
        return first, edited, row.cached, (yield Write(never, 4))

    first, edited, cached, rest = engine.run_one(program)
    assert edited.tokens != first.tokens[:6]
    assert edited.logprobs == pytest.approx(write(PROMPT, 9, edits).logprobs, abs=1e-4)
    assert first.logprobs + rest.logprobs == pytest.approx(write(PROMPT, 10).logprobs, abs=1e-4)
    assert cached == len(PROMPT) + 5


def test_an_edit_of_positions_already_read_has_them_read_again(engine, write):
    edits = [Edit(Feature(0, n), 0.0, start=1, stop=3) for n in range(64)]

    def program(row):
        row.tokens = list(PROMPT)
        first = yield Write(never, 2)
        row.add_edits(edits)
        return first, (yield Write(never, 3))

    first, second = engine.run_one(program)
    expected = write([*PROMPT, *first.tokens], 3, edits)
    assert second.logprobs == pytest.approx(expected.logprobs, abs=1e-4)


def test_an_ablation_of_the_prompts_last_position_changes_the_first_token(write):
    plain = write(PROMPT, 1, record=True)
    last = len(PROMPT) - 1
    edits = [Edit(f, 0.0, last, last + 1) for f in active_features(plain.recording, 0)]
    assert abs(write(PROMPT, 1, edits).logprobs[0] - plain.logprobs[0]) > 1e-2


def test_a_scale_of_one_and_an_inactive_feature_change_nothing_at_all(write, record):
    plain = write(PROMPT)
    recording = record([*PROMPT, *plain.tokens])
    active = {f for position in range(len(recording)) for f in active_features(recording, position)}
    idle = [Edit(Feature(1, n), 0.0) for n in range(64) if (1, n) not in active]
    assert idle
    assert write(PROMPT, edits=idle) == plain
    assert write(PROMPT, edits=[Edit(feature, 1.0) for feature in active]) == plain


def test_a_repeated_edit_is_applied_once(write):
    edits = [Edit(Feature(1, n), 0.5) for n in range(64)]
    assert write(PROMPT, edits=edits * 2) == write(PROMPT, edits=edits) != write(PROMPT)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (Edit(Feature(3, 0)), "layers run from 0 to 2"),
        (Edit(Feature(0, 64)), "indices from 0 to 63"),
        (Edit(Feature(0, -1)), "no feature"),
        (Edit(Feature(0, 1.5)), "no feature"),
        (Edit(Feature(0, 1), math.nan), "not a number"),
        (Edit(Feature(0, 1), 0, start=-1), "whole numbers from 0"),
        (Edit(Feature(0, 1), 0, start=4, stop=2), "in order"),
        (Feature(0, 1), "expected Edit"),
    ],
)
def test_a_bad_edit_is_refused_with_its_cause(write, edit, message):
    with pytest.raises(CircuitsError, match=message):
        write(PROMPT, edits=[edit])


def test_sampling_leaves_the_global_generator_alone(write):
    state = torch.get_rng_state()
    write(PROMPT, temperature=1.0)
    assert torch.equal(state, torch.get_rng_state())


def test_memory_is_flat_over_a_thousand_problems(engine):
    def held():
        gc.collect()
        tensors = (o for o in gc.get_objects() if type(o) is torch.Tensor)
        return sum(tensor.numel() for tensor in tensors)

    def program(row):
        row.tokens = list(PROMPT)
        row.add_edits([Edit(Feature(0, 1))])
        return (yield Write(never, 2, record=True)).tokens

    sizes = [held() for n, _ in engine.run([program] * 1000, 20) if n in (100, 900)]
    assert sizes[1] <= sizes[0]


def test_harvesting_by_layer_gives_the_bridges_mlp_sites(model, engine):
    bare = Engine(model.network, None, [0])
    passages = [Passage(engine.prefix, [3 + n] * (1 + n % 4)) for n in range(10)]
    passages.append(Passage(bare.prefix, PROMPT))
    ids = [torch.tensor([[*p.prefix.tokens, *p.tokens]]) for p in passages]
    caches = [model.bridge.run_with_cache(tokens)[1] for tokens in ids]
    for layer, pair in enumerate(harvest(model.network, passages)):
        for ours, site in zip(pair, ("mlp.hook_in", "hook_mlp_out"), strict=True):
            name = f"blocks.{layer}.{site}"
            theirs = [c[name][0, len(p.prefix) :] for c, p in zip(caches, passages, strict=True)]
            torch.testing.assert_close(ours, torch.cat(theirs), atol=1e-4, rtol=1e-4)


def test_a_cache_that_grows_keeps_what_each_slot_has_read(model):
    def last(chunks):
        cache = Cache(model.network, Prefix.compute(model.network, PROMPT), 3)
        return [cache.forward([chunk]) for chunk in chunks][-1][-1]

    long = Chunk(0, 0, [7] * 200)
    grown = last([Chunk(2, 0, PROMPT), long, Chunk(2, len(PROMPT), [9])])
    torch.testing.assert_close(grown, last([Chunk(0, 0, [*PROMPT, 9])]), atol=1e-4, rtol=1e-4)
