"""Reading tokens again, and gradients: each against plain writing under real edits."""

import pytest
import torch

from circuits import CircuitsError, Edit, Feature
from circuits.model.editing import Setting
from circuits.model.engine import Engine, Follow, Write
from circuits.model.neurons import neurons_of
from circuits.model.requests import Gradient
from transcoders import CrossLayerOptions, train_cross_layer

PROMPT, LAST = [5, 17, 1, 40, 23], 4
EDITS = [Edit(Feature(n % 3, n), 0.5, 2) for n in range(64)]


def never(_tokens):
    return False


def asking(tokens, request, edits=()):
    def program(row):
        row.tokens = list(tokens)
        row.add_edits(edits)
        return (yield request)

    return program


def dense(activations, indices):
    return torch.zeros(*indices.shape[:-1], 64).scatter_add(-1, indices.long(), activations)


@pytest.mark.parametrize("edits", [(), EDITS], ids=["plain", "edited"])
@pytest.mark.parametrize("prompt", [PROMPT, PROMPT * 51], ids=["short", "two chunks"])
def test_following_tokens_gives_what_writing_them_gave(engine, write, record, prompt, edits):
    keeps = {"record": True, "hidden": True, "code": True}
    written = write(prompt, 6, edits, temperature=1.0, **keeps)
    whole = [*prompt, *written.tokens]
    read = engine.run_one(asking(whole, Follow(6, **keeps), edits))
    assert (read.tokens, read.rivals) == (written.tokens, written.rivals)
    for name in ("logprobs", "entropies", "rival_logprobs"):
        assert getattr(read, name) == pytest.approx(getattr(written, name), abs=1e-4)
    assert len(read.recording) == len(written.recording) == 6
    states = (own.recording.activity.hidden for own in (read, written))
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-4)
    activity = record([*whole, 0], edits).activity
    expected = dense(activity.edited, activity.indices)[:, -7:]
    for own in (read, written):
        torch.testing.assert_close(dense(*own.code), expected, atol=1e-4, rtol=1e-4)


def test_scales_act_on_one_reading_and_leave_no_mark(engine, bank, write):
    plain, scales = write(PROMPT, 7), Setting({e.feature: e.scale for e in EDITS})

    def program(row):
        row.tokens = [*PROMPT, *plain.tokens[:4]]
        return (yield Follow(4, scales=scales)), (yield Write(never, 3))

    scaled, rest = engine.run_one(program)
    edits = [Edit(edit.feature, edit.scale, LAST) for edit in EDITS]
    edited = engine.run_one(asking([*PROMPT, *plain.tokens[:4]], Follow(4), edits))
    assert scaled.logprobs == pytest.approx(edited.logprobs, abs=1e-4)
    assert scaled.logprobs != pytest.approx(plain.logprobs[:4], abs=1e-2)
    assert rest.logprobs == pytest.approx(plain.logprobs[4:], abs=1e-4)


@pytest.mark.parametrize("edits", [[], EDITS], ids=["plain", "edited"])
@pytest.mark.parametrize("features", ["transcoders", "cross-layer", "neurons:6"])
def test_a_gradient_is_the_slope_of_real_edits(model, bank, features, edits):
    own = neurons_of(model.network, features) if features == "neurons:6" else bank
    if features == "cross-layer":
        x = torch.randn(2, 3, 50, 32, generator=torch.Generator().manual_seed(0))
        own = train_cross_layer(bank, *x, CrossLayerOptions(5, learning_rate=0.02))
    engine, edits = Engine(model.network, own, [0]), [e for e in edits if e.feature[1] < own.d_sae]
    slopes = engine.run_one(asking(PROMPT, Gradient(7, 30), edits))
    active = [Feature(layer, n) for layer, row in enumerate(slopes.indices.tolist()) for n in row]
    scales = {edit.feature: edit.scale for edit in edits}

    def lead(change):
        nudged = [[*edits, Edit(f, scales.get(f, 1) * (1 + change), LAST)] for f in active]
        programs = [asking([*PROMPT, t], Follow(1), each) for each in nudged for t in (7, 30)]
        logprobs = torch.tensor([read.logprobs[0] for _, read in sorted(engine.run(programs))])
        return logprobs[::2] - logprobs[1::2]

    measured = (lead(0.002) - lead(-0.002)) / 0.004
    assert measured.abs().max() > 0.1
    torch.testing.assert_close(slopes.effects.flatten(), measured, atol=3e-3, rtol=0.02)


def test_gradients_among_other_requests_change_nothing_for_any_row(engine):
    def program(number):
        def run(row):
            row.tokens = PROMPT[: 1 + number % 5]
            first = yield Write(never, 1 + number % 3, code=number % 2 == 0)
            slopes = (yield Gradient(number + 2, 40)) if number % 4 else None
            rest = yield Write(never, 2)
            effects = dense(slopes.effects, slopes.indices).flatten().tolist() if slopes else []
            return [*first.logprobs, *effects, *rest.logprobs, *(yield Follow(3)).logprobs]

        return run

    for number, together in engine.run([program(number) for number in range(10)], 7):
        assert together == pytest.approx(engine.run_one(program(number)), abs=1e-4)


def test_a_gradient_works_in_inference_mode_and_needs_features(model, engine):
    with torch.inference_mode():
        assert engine.run_one(asking(PROMPT, Gradient(7, 30))).effects.any()
    with pytest.raises(CircuitsError, match="needs transcoders"):
        Engine(model.network, None, [0]).run_one(asking(PROMPT, Gradient(7, 30)))
