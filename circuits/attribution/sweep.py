"""The sweep: one backward pass that gives every source's direct effect on a target.

With attention patterns, norm scales and MLP outputs frozen, we have the local replacement model.
Its residual stream is linear in the embeddings and the MLP outputs, so no autograd is needed:

1. A target is a direction that is read from the residual stream at a layer and some positions.
   It joins the pass at that layer.
2. At each layer, the gradient's product with what a feature wrote is the feature's effect.
   A transcoder's skip path stays live, and carries the gradient on to the MLP's input.
3. The gradient then goes back through the layer's output projection, its pattern and its value
   projection. Heads that share a value projection are summed before it.
4. What attention read from positions outside the recording is summed, not followed further.

Patterns are recomputed from the queries and keys, one layer at a time. All batches of targets go
through a layer before any goes on, so that this is done once for them all.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.attribution.attention import BLOCK, Attention, Passed
from circuits.model.network import Network
from circuits.model.recording import Recording
from transcoders import FeatureBank


@dataclass(frozen=True)
class Targets:
    """Linear read-outs of the residual stream."""

    directions: Float[Tensor, "target position d_model"]
    """May stop short of the recording's end: later positions have no effect."""
    layers: Int[Tensor, " target"]
    """The layer whose MLP reads it, or the number of layers for the final stream."""


@dataclass(frozen=True)
class Effects:
    """Direct effects. Together they sum to what each target reads."""

    features: Float[Tensor, "target layer position k"]
    """In the order of the recording's `indices`."""
    residues: Float[Tensor, "target layer position"]
    tokens: Float[Tensor, "target position"]
    prompt: Float[Tensor, "target layer"]
    """Of the shared prompt, by the layer whose attention read it."""
    context: Float[Tensor, "target layer"]
    """Of the positions between the shared prompt and the recording."""
    bias: Float[Tensor, " target"]
    """Of the transcoders' decoder biases, and of any in the attention and the norms."""
    skipped: Float[Tensor, " target"]
    """Of the faint paths that were not followed."""


def feature_readouts(
    network: Network, bank: FeatureBank, recording: Recording, features: Int[Tensor, "target 3"]
) -> tuple[Float[Tensor, "target d_model"], Float[Tensor, " target"]]:
    """For each (layer, position, index), what it reads of the residual stream, and its bias."""
    activity = recording.activity
    directions = activity.mlp_out.new_zeros(len(features), network.d_model)
    biases = directions.new_zeros(len(features))
    for layer in features[:, 0].unique().tolist():
        own = features[:, 0] == layer
        _, positions, indices = features[own].T
        rows, b_enc = bank.encoders(layer, indices, activity.inputs[layer, positions])
        scales = activity.mlp_scale[layer, positions]
        directions[own], offsets = network.site_back(layer, bank.site, rows, scales)
        biases[own] = b_enc + offsets
    return directions, biases


def single_targets(
    directions: Float[Tensor, "target d_model"], layers: Tensor, positions: Tensor
) -> Targets:
    """Targets that each read one position."""
    spread = directions.new_zeros(len(directions), int(positions.max()) + 1, directions.shape[1])
    spread[torch.arange(len(directions), device=positions.device), positions] = directions
    return Targets(spread, layers)


def sweep(network: Network, bank: FeatureBank, recording: Recording, targets: Targets) -> Effects:
    """Effects on `targets`, for the positions that their directions cover."""
    return sweep_batches(network, bank, recording, [targets])[0]


@torch.no_grad()
def sweep_batches(
    network: Network,
    bank: FeatureBank,
    recording: Recording,
    batches: Iterable[Targets],
    tolerance: float = 0.0,
) -> list[Effects]:
    """A target's floor is `tolerance` times the largest of its edges that is known so far."""
    k = recording.activity.indices.shape[2]
    passes = [_Pass(targets, network.n_layers, k, tolerance) for targets in batches]
    for layer in reversed(range(network.n_layers)):
        if reached := [one for one in passes if one.at_or_above(layer)]:
            length = max(one.length for one in reached)
            # This layer's MLP writes after its own targets have read; its attention writes before.
            for start in range(0, length, BLOCK):
                _read_mlp(bank, recording, layer, slice(start, start + BLOCK), reached)
            skip = partial(_skip, network, bank, recording, layer) if bank.skip(layer) else None
            attention = Attention(network, recording, layer, length, skips=tolerance > 0)
            for one in reached:
                one.go_through(attention, skip, parallel=network.parallel)
            del attention  # or two layers' patterns would be held at once
    tokens = torch.tensor(recording.tokens, device=network.device)
    first = len(recording.prefix) + recording.start
    embedded = network.embed(tokens, torch.arange(len(tokens), device=network.device) + first)
    return [passes.pop(0).effects(embedded) for _ in range(len(passes))]


def _read_mlp(
    bank: FeatureBank, recording: Recording, layer: int, block: slice, passes: Sequence["_Pass"]
) -> None:
    """What one MLP wrote at a block of positions: each feature's part, and then the rest."""
    activity, skip = recording.activity[block], bank.skip(layer)
    bias = bank.bias(layer).expand(activity.mlp_out.shape[1], -1)
    residue = activity.mlp_out[layer] - bias
    for source in bank.sources(layer):
        decoders = bank.decoders(source, activity.indices[source], layer)
        residue = residue - (activity.edited[source][:, None] @ decoders)[:, 0]
        for one in passes:
            one.read_features(layer, block, source, decoders, activity.edited[source])
    rest = torch.stack([residue - skip(activity.inputs[layer]) if skip else residue, bias], 1)
    for one in passes:
        one.read_rest(layer, block, rest)


def _skip(
    network: Network,
    bank: FeatureBank,
    recording: Recording,
    layer: int,
    gradient: Float[Tensor, "target position d_model"],
) -> tuple[Float[Tensor, "target position d_model"], Float[Tensor, "target position"]]:
    """Back along a transcoder's skip path: the gradient at the MLP's input, and the bias."""
    path, scales = bank.skip(layer), recording.activity.mlp_scale[layer, : gradient.shape[1]]
    assert path is not None
    return network.site_back(layer, bank.site, path.transposed(gradient), scales)


class _Pass:
    """A batch of targets on its way down. They are sorted, so that those under way come first."""

    def __init__(self, targets: Targets, n_layers: int, k: int, tolerance: float) -> None:
        layers, self._order = targets.layers.sort(descending=True, stable=True)
        self._layers: list[int] = layers.tolist()
        self._gradient = targets.directions[self._order.to(targets.directions.device)]
        count, self.length, _ = self._gradient.shape
        self._features = self._gradient.new_zeros(count, n_layers, self.length, k)
        self._rest = self._gradient.new_zeros(count, n_layers, self.length, 2)
        self._outside = self._gradient.new_zeros(count, n_layers, 2)
        self._biases, self._skipped, self._largest = self._gradient.new_zeros(3, count)
        self._tolerance = tolerance

    def at_or_above(self, layer: int) -> int:
        return sum(own >= layer for own in self._layers)

    def _products(self, layer: int, block: slice, rows: Float[Tensor, "position n d"]) -> Tensor:
        """`[target, position, n]`, for the targets above the layer."""
        flowing = self._gradient[: self.at_or_above(layer + 1), block].transpose(0, 1)
        return (flowing @ rows[: len(flowing)].mT).transpose(0, 1)

    def read_features(
        self, layer: int, block: slice, source: int, decoders: Tensor, activations: Tensor
    ) -> None:
        effects = self._products(layer, block, decoders)
        self._features[: len(effects), source, block] += effects * activations[: effects.shape[1]]

    def read_rest(self, layer: int, block: slice, rest: Tensor) -> None:
        effects = self._products(layer, block, rest)
        self._rest[: len(effects), layer, block] = effects

    def go_through(
        self,
        attention: Attention,
        skip: Callable[[Tensor], tuple[Tensor, Tensor]] | None,
        *,
        parallel: bool,
    ) -> None:
        """In a parallel block, neither the layer's targets nor its skip path read its attention."""
        layer, skipped = attention.number, None
        above, joined = self.at_or_above(layer + 1), self.at_or_above(layer + parallel)
        if skip and above:
            skipped, biases = skip(self._gradient[:above])
            self._biases[:above] += biases.sum(1)
        if skipped is not None and not parallel:
            self._gradient[:above] += skipped
        if joined:
            passed = self._back(attention, joined)
            self._outside[:joined, layer] = passed.outside
            self._biases[:joined] += passed.biases
            self._skipped[:joined] += passed.skipped
        if skipped is not None and parallel:
            self._gradient[:above] += skipped

    def _back(self, attention: Attention, joined: int) -> Passed:
        if not self._tolerance:
            return attention.backward(self._gradient[:joined])
        largest, layer = self._largest[:joined], attention.number
        for edges in (self._features[:joined, layer], self._rest[:joined, layer, :, :1]):
            torch.maximum(largest, edges.abs().amax((1, 2)), out=largest)
        return attention.backward_above(self._tolerance * largest, self._gradient[:joined])

    def effects(self, embedded: Float[Tensor, "position d_model"]) -> Effects:
        undo = self._order.argsort()
        tokens = torch.linalg.vecdot(self._gradient, embedded[: self.length])[undo]
        residues, biases = self._rest[undo].unbind(-1)
        prompt, context = self._outside[undo].unbind(-1)
        sums = (biases.sum((1, 2)) + self._biases[undo], self._skipped[undo])
        return Effects(self._features[undo], residues, tokens, prompt, context, *sums)
