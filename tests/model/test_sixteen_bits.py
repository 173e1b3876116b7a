"""A checkpoint's 16 bits are kept, and compute what their float32 copy does."""

import json
import shutil
import sys

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

import circuits
from circuits.model import hardware, loading
from circuits.model.loading import load_model
from transcoders import linear, pages
from transcoders.linear import Linear

pytestmark = pytest.mark.slow


@pytest.fixture(params=["llama", "gpt2", "gemma2"])
def folders(request, save_model, tmp_path):
    """The same weights in 16 bits and in 32. Both configs say bfloat16."""
    save_model(narrow := tmp_path / "narrow", 0, request.param, num_key_value_heads=4)
    module = AutoModelForCausalLM.from_pretrained(narrow).bfloat16()
    module.save_pretrained(narrow)
    config = json.loads((narrow / "config.json").read_text())
    module.float().save_pretrained(wide := shutil.copytree(narrow, tmp_path / "wide"))
    (wide / "config.json").write_text(json.dumps(config))
    return narrow, wide


@pytest.mark.parametrize("large", [1, linear.LARGE])
def test_graphs_and_fingerprints_are_those_of_float32(folders, large, monkeypatch):
    for module in (linear, loading):
        monkeypatch.setattr(module, "LARGE", large)
    for name in ("_PACKED", "_WIDENED"):
        monkeypatch.setattr(linear, name, 500)
    narrow, wide = (circuits.load(model=own, transcoders="neurons:8") for own in folders)
    types = [own.model.network.blocks[0].up.weight.dtype for own in (narrow, wide)]
    assert types == [torch.bfloat16, torch.float32]
    assert narrow.model.checkpoint.identity == wide.model.checkpoint.identity
    ours, exact = (own.graph("12 + 7 =", nodes=6) for own in (narrow, wide))
    for name in ("edges", "gradients", "logprobs"):
        torch.testing.assert_close(getattr(ours, name), getattr(exact, name), atol=1e-4, rtol=1e-3)
    ids = torch.tensor([[5, 6, 7]])
    torch.testing.assert_close(narrow.model.module(ids).logits, wide.model.module(ids).logits)
    torch.testing.assert_close(narrow.model.bridge(ids), wide.model.bridge(ids))
    assert narrow.complete("12 + 7 =", 4) == wide.complete("12 + 7 =", 4)


@pytest.mark.skipif(sys.platform != "linux", reason="pages are released on Linux")
def test_only_what_is_mapped_from_its_file_is_released(tmp_path):
    from safetensors.torch import load_file, save_file

    held = torch.randn(1024, 1024).bfloat16()
    save_file({"w": held}, path := tmp_path / "w.safetensors")
    mapped = load_file(path)["w"]
    pages.note_mapped([held, mapped], [path])
    assert [pages.is_mapped(own) for own in (held, mapped.T)] == [False, True]

    def resident():
        return sum(own.rss for own in psutil.Process().memory_maps() if own.path == str(path))

    assert mapped.equal(held) and resident() >= held.nbytes
    pages.release(held)
    pages.release(mapped)
    assert resident() < held.nbytes / 10 and mapped.equal(held)


def test_a_release_without_the_private_operators_falls_back(monkeypatch):
    weight, x = torch.randn(40, 24), torch.randn(16, 24)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    for rows in (x, x[:3]):
        torch.testing.assert_close(Linear(weight)(rows), rows @ weight.T)


@pytest.mark.parametrize(("fallback", "expected"), [("1", "mps"), ("0", "cpu")])
def test_apples_gpu_is_chosen_if_what_it_lacks_can_fall_back(fallback, expected, monkeypatch):
    asked, zeros = [], torch.zeros
    monkeypatch.delenv("CIRCUITS_DEVICE")
    monkeypatch.setenv(hardware.MPS_FALLBACK, fallback)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", lambda n, device: asked.append(device) or zeros(n))
    hardware.choose_device()
    assert asked == [expected]


def test_a_gated_model_says_to_log_in(monkeypatch):
    from huggingface_hub.errors import GatedRepoError

    def refuse(*_, **__):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    for load in (load_model, lambda name: circuits.load(transcoders=name)):
        with pytest.raises(circuits.CircuitsError, match=r"owner/name is gated: .* log in"):
            load("owner/name")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_edit_of_the_module_is_refused_and_stays(folders, dtype, monkeypatch):
    for module in (linear, loading):
        monkeypatch.setattr(module, "LARGE", 1)
    reasoner = circuits.load(model=folders[0], transcoders="neurons:8", dtype=dtype)
    weight = reasoner.model.module.get_input_embeddings().weight
    weight.data[3:100] = 0.5
    with pytest.raises(circuits.CircuitsError, match="has changed"):
        reasoner.complete("1 + 2", 1)
    circuits.load(model=reasoner.model.module, transcoders="neurons:8").graph("1 + 2", nodes=2)
    assert (weight[3:100] == 0.5).all()
