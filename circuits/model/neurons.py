"""An MLP's own neurons as its features, which needs no training.

At each token the `k` neurons that write the most are active, and the rest are the residue. An
activation is the signed length of what the neuron writes.

A neuron is not linear in its input, so for edges its slope is frozen, as attention patterns are:
`act(z)` counts as `z` times the constant `act(z) / z`. A gated neuron is a product, and half of it
is credited to each factor. The inputs of a neuron then sum to its value exactly.
"""

import hashlib
import re

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.network import LayerState, Network
from circuits.model.parts import Affine, Block
from transcoders import Code, FeatureBank
from transcoders.codes import to_dense

_USUAL_K, _FEW, _GROUP = 128, 64, 8
_NAME = re.compile(r"neurons(?::(.*))?")


def names_neurons(source: object) -> bool:
    return isinstance(source, str) and _NAME.fullmatch(source) is not None


def neurons_of(network: Network, name: str) -> "NeuronBank":
    """`name` is `neurons`, `neurons:K` or `neurons:all`."""
    width, k = len(network.blocks[0].up.weight), name.partition(":")[2] or str(_USUAL_K)
    if k != "all" and not (k.isdecimal() and int(k) > 0):
        raise CircuitsError(f"in {name!r}, the number of active neurons must be from 1, or all")
    return NeuronBank(network, width if k == "all" else min(int(k), width))


class NeuronBank(FeatureBank):
    needs_inputs, has_encoders = True, False
    k: int

    def __init__(self, network: Network, k: int) -> None:
        self.network, self.k, self.device = network, k, network.device
        self.d_sae, self.d_model = network.blocks[0].up.weight.shape
        self._gains = [b.after_mlp.gain if b.after_mlp else 1.0 for b in network.blocks]
        self._lengths = [
            (block.down.weight.T.float() * gain).norm(dim=-1).clamp(min=1e-12)
            for block, gain in zip(network.blocks, self._gains, strict=True)
        ]

    def __len__(self) -> int:
        return self.network.n_layers

    @property
    def fingerprint(self) -> str:
        name = f"neurons:{self.k} {self.network.checkpoint.fingerprint}"
        return hashlib.sha256(name.encode()).hexdigest()

    def code(self, layer: int, x: Float[Tensor, "... d_model"]) -> Code:
        return self.strongest(layer, self.network.blocks[layer].mlp(x)[0])

    def strongest(self, layer: int, neurons: Float[Tensor, "... d_mlp"]) -> Code:
        activations = neurons * self._lengths[layer]
        indices = largest(activations.abs(), self.k)
        return Code(activations.gather(-1, indices), indices)

    def encoders(
        self, layer: int, indices: Int[Tensor, " n"], inputs: Float[Tensor, "n d_model"]
    ) -> tuple[Tensor, Tensor]:
        block = self.network.blocks[layer]
        values = (
            block.mlp(inputs)[0].gather(1, indices[:, None])[:, 0] * self._lengths[layer][indices]
        )
        factors = [factor for factor in (block.gate, block.up) if factor]
        rows, biases = zip(
            *(_share(factor, indices, inputs, values / len(factors)) for factor in factors),
            strict=True,
        )
        return torch.stack(rows).sum(0), torch.stack(biases).sum(0)

    def decoders(self, layer: int, indices: Tensor, to: int) -> Tensor:
        rows = self.network.blocks[layer].down.weight.T[indices].float()
        return rows * self._gains[layer] / self._lengths[layer][indices, None]

    def write(self, layer: int, code: Code, to: int) -> Tensor:
        """For all but a few neurons, the model's own product is faster than gathering columns."""
        dense = to_dense(code, self.d_sae)
        if not dense.requires_grad:
            used = code.indices[code.activations != 0].unique()
            if len(used) <= _FEW:
                return dense[..., used] @ self.decoders(layer, used, to)
        neurons = dense / self._lengths[layer]
        return self.network.blocks[layer].down.linear(neurons) * self._gains[layer]

    def bias(self, layer: int) -> Tensor:
        bias = self.network.blocks[layer].down.bias
        return self._lengths[layer].new_zeros(self.d_model) if bias is None else bias

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "NeuronBank":
        """They are where the model is."""
        return self


def largest(sizes: Float[Tensor, "... n"], k: int) -> Int[Tensor, "... k"]:
    """As `topk`'s indices, in half its time on a CPU: they lie in the `k` groups of the highest
    peaks, and a group's peak is cheap to find."""
    groups, rest = divmod(sizes.shape[-1], _GROUP)
    if rest or groups < 4 * k or sizes.device.type != "cpu":
        return sizes.topk(k, sorted=False).indices
    best = sizes.unflatten(-1, (_GROUP, groups)).amax(-2).topk(k, sorted=False).indices
    among = (best[..., None, :] + groups * torch.arange(_GROUP)[:, None]).flatten(-2)
    return among.gather(-1, sizes.gather(-1, among).topk(k, sorted=False).indices)


def _share(
    factor: Affine, indices: Tensor, inputs: Tensor, values: Tensor
) -> tuple[Tensor, Tensor]:
    """The factor's rows and biases, scaled so that at `inputs` they give `values`."""
    rows = factor.weight[indices].float()
    biases = torch.zeros_like(values) if factor.bias is None else factor.bias[indices]
    slopes = (values / (torch.linalg.vecdot(rows, inputs) + biases)).nan_to_num(0, 0, 0)
    return rows * slopes[:, None], biases * slopes


def mlp_back(
    block: Block, inputs: Float[Tensor, "n d_model"], directions: Float[Tensor, "n d_model"]
) -> tuple[Float[Tensor, "n d_model"], Float[Tensor, " n"]]:
    """By the same rule, read-outs of a whole MLP's output as read-outs of its input, and biases."""
    neurons, output = block.mlp(inputs)
    through = directions * block.after_mlp.gain if block.after_mlp else directions
    factors = [factor for factor in (block.gate, block.up) if factor]
    values = block.down.back(through) * neurons / len(factors)
    rows = torch.stack([f.back((values / f(inputs)).nan_to_num(0, 0, 0)) for f in factors]).sum(0)
    return rows, torch.linalg.vecdot(directions, output) - torch.linalg.vecdot(rows, inputs)


def read_code(bank: FeatureBank, layer: int, state: LayerState) -> Code:
    """The features that are active in a layer's state."""
    if isinstance(bank, NeuronBank):
        return bank.strongest(layer, state.neurons)
    return bank.code(layer, state.at(bank.site))
