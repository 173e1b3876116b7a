"""Number types and devices. CUDA's tests skip without a GPU; a simulated device always runs."""

from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

import circuits
from circuits import CircuitsError, Edit, Feature, RepairOptions
from circuits.model.hardware import choose_device, choose_dtype
from circuits.model.loading import Model, load_model
from circuits.model.network import Network
from circuits.steering.strengths import Example, solution_losses
from transcoders import Bank, TrainingOptions, linear, train
from transcoders.linear import Linear

pytestmark = pytest.mark.slow
CPU, FAR = torch.device("cpu"), torch.device("cuda", 7)
MAY_MIX = ("to", "copy_", "__get__", "__set__", "_has_compatible_shallow_copy_type")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"avx2": True}, torch.float32),
        ({"avx512_f": True, "avx512_bf16": False}, torch.float32),
        ({"avx512_bf16": True}, torch.bfloat16),
        ({"amx_bf16": True}, torch.bfloat16),
    ],
)
def test_the_number_type_follows_the_processor_unless_it_is_given(monkeypatch, flags, expected):
    monkeypatch.delenv("CIRCUITS_DTYPE")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert choose_dtype("auto", CPU) == expected
    monkeypatch.setenv("CIRCUITS_DTYPE", "float32")
    assert choose_dtype("auto", CPU) == torch.float32
    assert choose_dtype("bfloat16", CPU) == choose_dtype(torch.bfloat16, CPU) == torch.bfloat16
    with pytest.raises(CircuitsError, match="'float8': choose"):
        choose_dtype("float8", CPU)


def test_a_gpu_is_taken_if_there_is_one(monkeypatch):
    monkeypatch.delenv("CIRCUITS_DEVICE")
    assert choose_device().type == ("cuda" if torch.cuda.is_available() else "cpu")
    with pytest.raises(CircuitsError, match="cannot use the device 'meta'"):
        choose_device("meta")


@pytest.mark.parametrize("rows", [1, 5, 32])
def test_bfloat16_is_the_same_with_and_without_instructions_for_it(monkeypatch, rows):
    generator, results = torch.Generator().manual_seed(rows), []
    weight, x = torch.randn(40, 24, generator=generator), torch.randn(rows, 24, generator=generator)
    for native in (True, False):
        monkeypatch.setattr(linear, "has_fast_bfloat16", lambda _, native=native: native)
        results.append(Linear(weight, torch.bfloat16)(x))
    torch.testing.assert_close(*results, rtol=2**-7, atol=1e-5)
    assert 1e-4 < (results[0] - x @ weight.T).abs().max() < 0.2


def work(reasoner):
    """Every path that touches the model's device. Gives numbers to compare."""
    network, bank = reasoner.model.network, reasoner.kit.bank

    def solve(steering):
        with reasoner.editing(Edit(Feature(1, 3), 2.0)):
            options = RepairOptions(steering, trace_retries=1, threshold=0.0)
            return list(reasoner.solve_many(["(2 + 3) * 4", "7 - 1"], options))

    # The graph comes before any gradient, inside which `FarDevice` cannot mark what is cached.
    graph = reasoner.graph((traces := solve("resample"))[0], 0, nodes=12)
    traces += solve("random")
    strengths = torch.full((1, len(bank), bank.d_sae), 0.3, device=network.device)
    prefix = reasoner.kit.setup(reasoner.model, "arithmetic").writer.engine.prefix
    losses = solution_losses(network, bank, prefix, [Example((5, 6, 7), (8, 9))], strengths)
    x = network.embedding
    trained = train(x, x.sin(), 0, TrainingOptions(16, 2, updates=6, batch=8, revive_every=2))
    return {
        "tokens": [trace.tokens for trace in traces],
        "risks": [step.risk for trace in traces for step in trace.steps],
        "edges": graph.edges,
        "loss": losses.cpu(),
        "trained": bool(trained.W_dec.isfinite().all()),
    }


class FarDevice(TorchFunctionMode):
    """CUDA's rule, kept on the CPU: but for scalars and indices, tensors must share a device."""

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        name, leaves = function.__name__, tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        far = any(map(is_far, tensors))
        if function == torch.Tensor.device.__get__:
            return FAR if far else CPU
        if name == "_parse_to":
            return function(*args, **kwargs or {})
        if function == torch.Tensor.data.__set__ and far:
            mark(args[0])
        moved = any(isinstance(leaf, torch.device) and leaf == FAR for leaf in leaves)
        if name in ("__getitem__", "__setitem__") and is_far(args[0]):
            tensors = [leaf for leaf in args[2:] if isinstance(leaf, torch.Tensor)]
        near = [tensor for tensor in tensors if not is_far(tensor) and tensor.dim()]
        if far and (near or name == "numpy") and name not in MAY_MIX:
            raise RuntimeError(f"{name} mixes devices")
        on_cpu = tree_map(lambda x: CPU if isinstance(x, torch.device) else x, (args, kwargs or {}))
        result = function(*on_cpu[0], **on_cpu[1])
        if name == "cpu" or (name == "to" and moved):
            result = result.clone()
        elif name == "__get__" or (name.endswith("_") and not name.endswith("__")):
            return mark(result) if is_far(args[0]) else result
        return mark(result) if (far or moved) and name != "cpu" else result


def is_far(tensor):
    return getattr(tensor, "far", False)


def mark(value):
    for leaf in tree_leaves(value):
        if isinstance(leaf, torch.Tensor):
            leaf.far = True
    return value


def test_no_tensor_is_tied_to_the_cpu(model, kit, bank_folder, reasoner):
    expected, bridge = work(reasoner), load_model(model.checkpoint.name).bridge
    bank = Bank.load(bank_folder)
    for module in (bridge.original_model, *bank):
        for parameter in module.parameters():
            mark(parameter)
    with FarDevice():
        far = Model(bridge, model.checkpoint.name)
        assert far.network.device == FAR
        with pytest.raises(RuntimeError, match="mixes devices"):
            far.network.final_norm.gain + torch.ones(32)
        found = work(circuits.Reasoner(far, replace(kit, bank=bank)))
    assert found.pop("tokens") == expected.pop("tokens")
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@needs_cuda
def test_cuda_gives_what_the_cpu_gives(kit_folder, reasoner):
    found, expected = work(circuits.load(kit_folder, device="cuda")), work(reasoner)
    assert found.pop("tokens") == expected.pop("tokens")
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_bfloat16_gives_nearly_the_same_logits_and_sound_graphs(kit_folder, reasoner, device):
    rounded = circuits.load(kit_folder, device=device, dtype="bfloat16")
    trace = reasoner.solve("(2 + 3) * 4", RepairOptions("off"))
    exact, graph = (one.graph(trace, 0, nodes=8) for one in (reasoner, rounded))
    assert 0 < (graph.logprobs - exact.logprobs).abs().max() < 0.3
    sums = graph.edges.sum(1) + graph.omitted + graph.biases
    torch.testing.assert_close(sums, graph.values, atol=0.1, rtol=0.03)
    assert all(0 <= step.risk <= 1 for step in rounded.solve("(2 + 3) * 4").steps)


def test_in_bfloat16_the_top_logits_are_not_rounded(model):
    final = torch.randn(20, 32, generator=torch.Generator().manual_seed(0))
    rounded = Network(model.bridge.original_model, torch.bfloat16).logits(final)
    exact = model.network.logits(final)
    torch.testing.assert_close(rounded.topk(2).values, exact.topk(2).values)
    assert (rounded - exact).abs().max() > 1e-3
