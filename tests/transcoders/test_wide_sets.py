"""What a published set reads and keeps, and how it is named."""

import json
from dataclasses import replace

import pytest
import torch
import yaml
from safetensors.torch import save_file

import circuits
import transcoders
from circuits import CircuitsError, Edit, Feature, RepairOptions
from circuits.model.engine import Engine, Write
from circuits.scorers.kernels import Centred
from circuits.scorers.scorer import Unscored
from circuits.steering.kit import features
from circuits.steering.strengths import Example, solution_losses
from transcoders import TranscoderError, published
from transcoders.lazy import Lazy

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:the encoders take")]
LAYERS, WIDTH, FEATURES = 3, 32, 200
HOOKS = {"residual": "hook_resid_mid", "normalised": "ln2.hook_normalized", "mlp_in": "mlp.hook_in"}


def write_set(folder, site="mlp_in", k=None, **config):
    folder.mkdir(exist_ok=True)
    hooks = {"feature_input_hook": HOOKS[site], "feature_output_hook": "hook_mlp_out"}
    (folder / "config.yaml").write_text(
        yaml.dump(hooks | {"model_kind": "transcoder_set"} | config)
    )
    shapes = {"W_enc": (FEATURES, WIDTH), "W_dec": (FEATURES, WIDTH), "W_skip": (WIDTH, WIDTH)}
    shapes |= {"b_enc": (FEATURES,), "b_dec": (WIDTH,)}
    for layer in range(LAYERS):
        random = torch.Generator().manual_seed(layer)
        tensors = {n: (torch.randn(s, generator=random) / 8).bfloat16() for n, s in shapes.items()}
        count = {"k": torch.tensor(k)} if k else {}
        save_file(tensors | count, folder / f"layer_{layer}.safetensors")
    return folder


@pytest.fixture
def reads(monkeypatch):
    """The rows of each reading from a file, with no memory for encoders."""
    rows, stored = [], Lazy.stored

    def counted(self, *key):
        rows.append((part := stored(self, *key)).numel() // WIDTH)
        return part

    monkeypatch.setattr(Lazy, "stored", counted)
    monkeypatch.setattr(published, "free_memory", lambda _: 0)
    return rows


def reasoner_on(model, folder):
    return circuits.Reasoner(model, features.bare_kit(model, transcoders.load(folder)))


def test_encoders_are_held_in_16_bits_as_far_as_they_fit(tmp_path, monkeypatch):
    size = 2 * FEATURES * WIDTH
    monkeypatch.setattr(published, "free_memory", lambda _: 2.5 * size / published.ENCODER_SHARE)
    bank = transcoders.load(write_set(tmp_path))
    with pytest.warns(UserWarning, match="those of 1 layers are read from disk"):
        assert (bank.held, bank.encoder_bytes, bank.streams) == (2, size, True)


def test_files_are_read_once_a_step_and_only_for_a_scorer(model, tmp_path, reads):
    reasoner, problems = reasoner_on(model, write_set(tmp_path, k=4)), ["2 + 3", "(1 - 7) * 2"]
    reads.clear()
    traces = list(reasoner.solve_many(problems, RepairOptions("off")))
    assert not reads
    list(reasoner.solve_many(problems, RepairOptions("off"), scorer=Unscored("positions")))
    assert reads == [FEATURES] * LAYERS * max(len(trace.steps) for trace in traces)


def test_an_edit_of_a_relu_feature_reads_that_feature_alone(model, tmp_path, reads):
    bank, edit = transcoders.load(write_set(tmp_path)), Edit(Feature(1, 7), value=9.0)

    def logprobs(code):
        def program(row):
            row.tokens = [5, 6, 7]
            row.add_edits([edit])
            return (yield Write(lambda _: False, 4, code=code)).logprobs

        reads.clear()
        return Engine(model.network, bank, [3]).run_one(program)

    assert logprobs(True) == pytest.approx(logprobs(False), abs=1e-4)
    assert max(reads) <= 2


def test_gradients_are_exact_and_keep_no_rows(model, engine, tmp_path, reads, monkeypatch):
    bank, saved = transcoders.load(write_set(tmp_path, k=4)), []

    def gradient():
        strengths = torch.full((1, LAYERS, FEATURES), 0.3, requires_grad=True)
        setting = (model.network, bank, engine.prefix, [Example((5, 6), (7, 8, 9))], strengths)
        return torch.autograd.grad(solution_losses(*setting).sum(), strengths)[0]

    x = torch.randn(5, WIDTH, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        bank.write(0, bank.code(0, x), 0)
    assert max(own.numel() for own in saved) == x.numel()
    ours, own = gradient(), bank.layers

    def plain(layer, x):
        return own[layer].activate(x @ own[layer].encoder.read().T + own[layer].b_enc)

    monkeypatch.setattr(bank, "code", plain)
    monkeypatch.setattr(published, "_unsaved", lambda function, x: function(x))
    torch.testing.assert_close(ours, gradient(), atol=1e-5, rtol=1e-3)
    assert ours.count_nonzero() > 10


def test_k_comes_from_the_files_or_the_config_and_never_from_a_folders_name(tmp_path):
    assert transcoders.load(write_set(tmp_path, k=5)).k == 5
    with pytest.raises(TranscoderError, match=r"its k is 5, and config\.yaml says 6"):
        (tmp_path / "config.yaml").write_text((tmp_path / "config.yaml").read_text() + "k: 6\n")
        transcoders.load(tmp_path)
    with pytest.raises(TranscoderError, match="set k there"):
        transcoders.load(write_set(tmp_path / "crv-8b-instruct-transcoders", activation="topk"))


@pytest.mark.parametrize("site", HOOKS)
def test_splicing_runs_the_layers_that_the_bank_gives(model, tmp_path, site):
    bank, ids = transcoders.load(write_set(tmp_path, site)), torch.tensor([[5, 6, 7, 8]])
    with transcoders.splice(model.bridge, bank, [1]):
        _, cache = model.bridge.run_with_cache(ids)
    x, norm = cache["blocks.1.hook_resid_mid"].detach(), model.network.blocks[1].mlp_norm
    x = {"residual": x, "normalised": x * norm.scale(x), "mlp_in": norm(x)}[site]
    own = bank[1]
    active = (x @ own.W_enc + own.b_enc).relu()
    output = active @ own.W_dec + own.b_dec + bank.skip(1)(x)
    written = cache["blocks.1.hook_resid_post"] - cache["blocks.1.hook_resid_mid"]
    found = (cache["blocks.1.mlp.hook_features"], own.encode(x), own(x), written[:, 1:])
    expected = (active, active, output, output[:, 1:])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert len(list(bank)) == LAYERS


def test_a_set_chooses_or_checks_the_model_and_takes_a_site(model, tmp_path, monkeypatch):
    folder = write_set(tmp_path / "set", model_name=model.checkpoint.name)
    monkeypatch.setattr(features, "check_fidelity", lambda *_: None)
    reasoner = circuits.load(transcoders=folder, site="residual")
    assert (reasoner.model.checkpoint, reasoner.kit.bank.site) == (model.checkpoint, "residual")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    with pytest.raises(CircuitsError, match="has another depth or width"):
        circuits.load(model=tmp_path, transcoders=folder)
    assert features.model_for(write_set(folder, model_name="gpt2-small"), None).endswith("gpt2")


def test_neuronpedia_gets_its_own_names(reasoner, tmp_path):
    def names(graph, **options):
        graph.export(path := tmp_path / "graph.json", **options)
        found = json.loads(path.read_text())["metadata"]
        return found["scan"], found.get("feature_details", {}).get("neuronpedia_source_set")

    graph = reasoner.graph("2 + 3", nodes=2)
    assert names(replace(graph, model="openai-community/gpt2")) == ("gpt2-small", None)
    qwen = replace(graph, model="Qwen/Qwen3-4B", published="mwhanna/qwen3-4b-transcoders")
    assert names(qwen) == ("qwen3-4b", "transcoder-hp")
    assert names(qwen, model_id="a", source_set="b") == ("a", "b")
    with pytest.raises(CircuitsError, match="no name on Neuronpedia"):
        names(graph, model_id="Qwen/Qwen3-4B")


def test_sparse_rows_give_the_kernel_of_dense_ones(monkeypatch):
    monkeypatch.setattr("circuits.scorers.kernels._BLOCK", 7)
    rows = torch.randn(9, 60, generator=torch.Generator().manual_seed(0)).sub(1.2).relu()
    scaled = (rows - rows.mean(0)) * (rows.var(0) + rows.var(0).mean()) ** -0.25
    gram, duals = scaled @ scaled.T / scaled.var(0).sum(), torch.arange(9.0)
    for table in (Centred(rows.unbind()), Centred(rows.to_sparse().unbind())):
        weights, bias = table.weights(duals)
        found = (table.gram(), rows @ weights + bias)
        torch.testing.assert_close(found, (gram, gram @ duals), atol=1e-4, rtol=1e-4)


def test_a_dense_gradient_reads_the_decoder_once_each_way(tmp_path, reads, monkeypatch):
    monkeypatch.setattr(published, "_GATHERED", 50)
    layer = transcoders.load(write_set(tmp_path))[0]
    dense, decoder = torch.zeros(9, FEATURES, requires_grad=True), layer.W_dec
    reads.clear()
    layer.decode(dense).sum().backward()
    assert reads == [FEATURES] * 2
    torch.testing.assert_close(dense.grad, decoder.sum(1).expand(9, -1))
