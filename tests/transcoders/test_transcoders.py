import json
from dataclasses import replace

import pytest
import torch
from fidelity_figures import replacing
from hypothesis import given
from hypothesis import strategies as st
from sae_lens import SAE
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from circuits.model.cache import Cache, Chunk
from transcoders import Bank, TrainingOptions, TranscoderError, splice, train
from transcoders.linear import Linear
from transcoders.storage import load_transcoder, save_transcoder
from transcoders.training import Weights

OPTIONS = TrainingOptions(d_sae=64, k=8, updates=400, batch=128, learning_rate=1e-2)


def seeded(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def unexplained(transcoder, x, y):
    return float((y - transcoder(x)).square().sum() / (y - y.mean(0)).square().sum())


@pytest.fixture(scope="module")
def mlp():
    """Inputs with an offset and one huge dimension, as real ones have, and their outputs."""
    x = seeded(0, 3000, 16)
    y = 40 * (x @ seeded(1, 16, 24) - 2).relu() @ seeded(2, 24, 16) + 300
    x[:, 0] *= 10
    return x + 5, y


@pytest.fixture(scope="module")
def trained(mlp):
    with torch.no_grad():
        return train(mlp[0][:2500], mlp[1][:2500], 0, OPTIONS)


def test_training_beats_a_linear_map_on_unseen_tokens(mlp, trained):
    x, y = mlp
    affine = torch.cat([x, torch.ones(len(x), 1)], 1)
    linear = torch.linalg.lstsq(affine[:2500], y[:2500]).solution
    baseline = unexplained(lambda _: affine[2500:] @ linear, x[2500:], y[2500:])
    assert unexplained(trained, x[2500:], y[2500:]) < baseline / 2


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_the_hand_written_gradients_equal_autograd(seed, k):
    shapes = ((12, 5), (12,), (12, 5), (5,))
    weights = Weights(*(seeded(seed + n, *shape) for n, shape in enumerate(shapes)))
    x, y = seeded(seed + 4, 2, 7, 5)
    weights.set_gradients(x, y, k)
    leaves = [tensor.clone().requires_grad_() for tensor in vars(weights).values()]
    pre = x @ leaves[0].T + leaves[1]
    dense = pre.relu() * (pre >= pre.topk(k).values[:, -1:])
    ((dense @ leaves[2] + leaves[3] - y).square().sum(1).mean() / 2).backward()
    for ours, leaf in zip(vars(weights).values(), leaves, strict=True):
        torch.testing.assert_close(ours.grad, leaf.grad, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("revive_every", "alive"), [(20, range(58, 65)), (10_000, range(25))])
def test_dead_features_are_revived(mlp, monkeypatch, revive_every, alive):
    start_from = Weights.start_from

    def start_mostly_dead(self, features, *rest):
        start_from(self, features, *rest)
        if len(features) == OPTIONS.d_sae:
            self.b_enc[24:] = -100

    monkeypatch.setattr(Weights, "start_from", start_mostly_dead)
    transcoder = train(*mlp, 0, replace(OPTIONS, updates=200, revive_every=revive_every))
    assert int((transcoder.encode(mlp[0]).sum(0) > 0).sum()) in alive


def test_it_is_a_saelens_object_and_round_trips_through_saelens(mlp, trained, tmp_path):
    trained.save_model(tmp_path)
    loaded = SAE.load_from_disk(tmp_path)
    assert loaded.cfg.metadata.hook_name == "blocks.0.mlp.hook_in"
    assert torch.equal(loaded.encode(mlp[0]), trained.encode(mlp[0]))
    assert loaded.encode(mlp[0]).count_nonzero(-1).max() == OPTIONS.k
    sparse = trained.output(trained.code(mlp[0]))
    torch.testing.assert_close(sparse, loaded(mlp[0]), atol=1e-2, rtol=1e-4)


def test_saved_and_loaded_it_gives_the_same_codes(mlp, trained, tmp_path):
    save_transcoder(trained, tmp_path / "exact")
    assert torch.equal(load_transcoder(tmp_path / "exact").encode(mlp[0]), trained.encode(mlp[0]))
    save_transcoder(trained, tmp_path / "small", int8=True)
    rounded = unexplained(load_transcoder(tmp_path / "small"), *mlp)
    assert rounded == pytest.approx(unexplained(trained, *mlp), rel=0.05)


@pytest.mark.parametrize("extra", ["field", "tensor", "version"])
def test_what_would_be_dropped_on_load_is_an_error(trained, tmp_path, extra):
    save_transcoder(trained, tmp_path / "file")
    with safe_open(tmp_path / "file", "pt") as file:
        header = json.loads(file.metadata()["transcoder"])
    tensors = load_file(tmp_path / "file")
    if extra == "field":
        header["config"]["input_scale"] = 2
    elif extra == "tensor":
        tensors["W_skip"] = torch.eye(16)
    else:
        header["format_version"] = 2
    save_file(tensors, tmp_path / "other", {"transcoder": json.dumps(header)})
    with pytest.raises(TranscoderError, match=r"input_scale|W_skip|version 2"):
        load_transcoder(tmp_path / "other")


def test_a_transcoder_in_the_wrong_layer_is_refused(bank):
    with pytest.raises(TranscoderError, match="layer 0 needs the sites"):
        Bank([bank[1], bank[0]])


@pytest.mark.parametrize("layers", [None, [1], [0, 2]])
def test_splicing_replaces_the_chosen_mlps_and_then_lets_go(model, bank, engine, layers):
    tokens, shared = [5, 17, 40, 23], len(engine.prefix)
    ids = torch.tensor([[*engine.prefix.tokens, *tokens]])
    before = model.bridge(ids)
    with pytest.raises(KeyboardInterrupt), splice(model.bridge, bank, layers, start=shared):
        spliced = model.bridge(ids)
        raise KeyboardInterrupt

    def tap(layer, state):
        return replacing(bank)(layer, state) if layers is None or layer in layers else state.mlp_out

    final = Cache(model.network, engine.prefix, 1).forward([Chunk(0, 0, tokens)], tap)
    torch.testing.assert_close(
        spliced[0, shared:], model.network.logits(final), atol=1e-4, rtol=1e-4
    )
    assert (spliced - before).abs().max() > 0.1
    assert torch.equal(model.bridge(ids), before)


@given(st.integers(0, 150), st.integers(1, 40), st.integers(1, 40))
def test_the_fast_product_and_its_gradient_equal_the_plain_ones(rows, d_in, d_out):
    weight, x = seeded(0, d_out, d_in), seeded(1, rows, d_in).requires_grad_()
    fast, plain = Linear(weight)(x), x @ weight.T
    torch.testing.assert_close(fast, plain)
    gradients = [torch.autograd.grad(y, x, seeded(2, rows, d_out)) for y in (fast, plain)]
    torch.testing.assert_close(*gradients)


def test_a_spliced_layers_features_can_be_read_and_edited_at_a_hook(model, bank):
    bridge, ids, name = model.bridge, torch.tensor([[2, 5, 9, 11]]), "blocks.1.mlp.hook_features"
    with splice(bridge, bank, [1]):
        logits, cache = bridge.run_with_cache(ids)
        silent = bridge.run_with_hooks(ids, fwd_hooks=[(name, lambda x, hook: 0 * x)])
    torch.testing.assert_close(cache[name], bank[1].encode(cache["blocks.1.mlp.hook_in"]))
    assert (silent - logits).abs().max() > 0.01 and name not in bridge.hook_dict
    with pytest.raises(TranscoderError, match="TransformerBridge"), splice(model.module, bank):
        pass
