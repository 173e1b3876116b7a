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

from circuits.model.network import Network
from circuits.model.recording import Recording
from transcoders import FeatureBank

_BLOCK = 192
"""Positions that are worked on together. A pattern's blocks above the diagonal are skipped."""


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
    network: Network, bank: FeatureBank, recording: Recording, batches: Iterable[Targets]
) -> list[Effects]:
    activity = recording.activity
    passes = [_Pass(targets, network.n_layers, activity.indices.shape[2]) for targets in batches]
    for layer in reversed(range(network.n_layers)):
        if reached := [one for one in passes if one.at_or_above(layer)]:
            length = max(one.length for one in reached)
            # This layer's MLP writes after its own targets have read; its attention writes before.
            for start in range(0, length, _BLOCK):
                _read_mlp(bank, recording, layer, slice(start, start + _BLOCK), reached)
            skip = partial(_skip, network, bank, recording, layer) if bank.skip(layer) else None
            attention = _Attention(network, recording, layer, length)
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


class _Attention:
    """One layer's attention as a linear map, on the first `length` positions of the recording."""

    def __init__(self, network: Network, recording: Recording, layer: int, length: int) -> None:
        self.number, self._block, self._groups = layer, network.blocks[layer], network.n_groups
        self._heads = network.n_heads // network.n_groups
        activity = recording.activity[:length]
        norm, value = self._block.attention_norm, self._block.value
        self._gain = norm.gain * activity.attention_scale[layer]
        self._output_scale = activity.output_scale[layer]
        self._value_bias = value.bias if norm.bias is None else value(norm.bias)
        self._patterns: list[Float[Tensor, "group position_and_head source"]] = []
        self._outside = self._attend(recording, activity.queries[layer])

    def _attend(
        self, recording: Recording, queries: Float[Tensor, "position head d_head"]
    ) -> Float[Tensor, "2 position_head_and_d_head"]:
        """Keeps the patterns. Returns what was read from the shared prompt and the context."""
        layer, start, shared = self.number, recording.start, len(recording.prefix)
        keys = torch.cat([recording.prefix.keys[layer], recording.keys[layer]], 1)
        values = (recording.prefix.values[layer], recording.values[layer, :, :start])
        read, end = [], 0
        for block in queries.unflatten(1, (self._groups, -1)).transpose(0, 1).split(_BLOCK, 1):
            size, end = block.shape[1], end + block.shape[1]
            scores = block.flatten(1, 2) @ keys[:, : shared + start + end].mT
            later = scores.new_full((size, size), -torch.inf).triu(1)
            (scores := scores.unflatten(1, (size, -1)))[..., -size:] += later[:, None]
            positions = torch.arange(end - size, end, device=keys.device) + shared + start
            scores = self._block.reach(scores, positions[:, None]).flatten(1, 2)
            *outside, inside = scores.softmax(-1).split([shared, start, end], -1)
            self._patterns.append(inside)
            read.append(torch.stack([on @ v for on, v in zip(outside, values, strict=True)]))
        return torch.cat(read, 2).unflatten(2, (len(queries), -1)).transpose(1, 2).flatten(1)

    def backward(
        self, gradient: Float[Tensor, "target position d_model"]
    ) -> tuple[Float[Tensor, "target 2"], Float[Tensor, "target position"]]:
        """Adds to `gradient` in place. Returns the effects of the shared prompt and the context,
        and those of the biases."""
        count, length, _ = gradient.shape
        out, after = self._block.out, self._block.after_attention
        d_out = after.back(gradient, self._output_scale[:length]) if after else gradient
        biases = gradient.new_zeros(count, length) if out.bias is None else d_out @ out.bias
        d_read = out.back(d_out)
        outside = d_read.flatten(1) @ self._outside[:, : d_read[0].numel()].T
        # [group, position and head, target and d_head], so the product sums a group's heads
        d_read = d_read.view(count, length, self._groups, self._heads, -1).permute(2, 1, 3, 0, 4)
        blocks = d_read.flatten(1, 2).flatten(2).split(_BLOCK * self._heads, 1)
        *earlier, last = zip(self._patterns, blocks, strict=False)
        d_values = last[0][:, : last[1].shape[1], :length].mT @ last[1]
        for pattern, block in earlier:
            d_values[:, : pattern.shape[2]] += pattern.mT @ block
        d_values = d_values.view(self._groups, length, count, -1).permute(2, 1, 0, 3).flatten(2)
        d_normed = self._block.value.back(d_values).mul_(self._gain[:length])
        gradient += self._block.attention_norm.centred(d_normed)
        return outside, biases if self._value_bias is None else biases + d_values @ self._value_bias


class _Pass:
    """A batch of targets on its way down. They are sorted, so that those under way come first."""

    def __init__(self, targets: Targets, n_layers: int, k: int) -> None:
        layers, self._order = targets.layers.sort(descending=True, stable=True)
        self._layers: list[int] = layers.tolist()
        self._gradient = targets.directions[self._order.to(targets.directions.device)]
        count, self.length, _ = self._gradient.shape
        self._features = self._gradient.new_zeros(count, n_layers, self.length, k)
        self._rest = self._gradient.new_zeros(count, n_layers, self.length, 2)
        self._outside = self._gradient.new_zeros(count, n_layers, 2)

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
        attention: _Attention,
        skip: Callable[[Tensor], tuple[Tensor, Tensor]] | None,
        *,
        parallel: bool,
    ) -> None:
        """In a parallel block, neither the layer's targets nor its skip path read its attention."""
        layer, skipped = attention.number, None
        above, joined = self.at_or_above(layer + 1), self.at_or_above(layer + parallel)
        if skip and above:
            skipped, biases = skip(self._gradient[:above])
            self._rest[:above, layer, :, 1] += biases
        if skipped is not None and not parallel:
            self._gradient[:above] += skipped
        if joined:
            self._outside[:joined, layer], biases = attention.backward(self._gradient[:joined])
            self._rest[:joined, layer, :, 1] += biases
        if skipped is not None and parallel:
            self._gradient[:above] += skipped

    def effects(self, embedded: Float[Tensor, "position d_model"]) -> Effects:
        undo = self._order.argsort()
        tokens = torch.linalg.vecdot(self._gradient, embedded[: self.length])[undo]
        residues, biases = self._rest[undo].unbind(-1)
        prompt, context = self._outside[undo].unbind(-1)
        return Effects(self._features[undo], residues, tokens, prompt, context, biases.sum((1, 2)))
