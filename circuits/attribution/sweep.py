"""The sweep: one backward pass that gives every source's direct effect on a target.

With attention patterns, norm scales and MLP outputs frozen, the residual stream is a linear
function of the embeddings and the MLP outputs, so no autograd is needed:

1. A target is a direction that is read from the residual stream at a layer and some positions.
   It joins the pass at that layer.
2. At each layer, the gradient's product with what a feature wrote is the feature's effect.
3. The gradient then goes back through the layer's output projection, its pattern and its value
   projection. Heads that share a value projection are summed before it.
4. What attention read from positions outside the recording is summed, not followed further.

Patterns are recomputed from the queries and keys, one layer at a time. All batches of targets go
through a layer before any goes on, so that this is done once for them all.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.model.network import Network
from circuits.model.recording import Recording
from transcoders import Bank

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
    """Of the transcoders' decoder biases."""


def feature_directions(
    network: Network, bank: Bank, recording: Recording, features: Int[Tensor, "target 3"]
) -> Float[Tensor, "target d_model"]:
    """For each (layer, position, index), the read-out of its preactivation less `b_enc`."""
    scales = recording.activity.mlp_scale
    return torch.stack(
        [
            bank[layer].W_enc[:, index] * network.blocks[layer].mlp_gain * scales[layer, position]
            for layer, position, index in features.tolist()
        ]
    )


def single_targets(
    directions: Float[Tensor, "target d_model"], layers: Tensor, positions: Tensor
) -> Targets:
    """Targets that each read one position."""
    spread = directions.new_zeros(len(directions), int(positions.max()) + 1, directions.shape[1])
    spread[torch.arange(len(directions), device=positions.device), positions] = directions
    return Targets(spread, layers)


def sweep(network: Network, bank: Bank, recording: Recording, targets: Targets) -> Effects:
    """Effects on `targets`, for the positions that their directions cover."""
    return sweep_batches(network, bank, recording, [targets])[0]


@torch.no_grad()
def sweep_batches(
    network: Network, bank: Bank, recording: Recording, batches: Iterable[Targets]
) -> list[Effects]:
    passes = [_Pass(targets, network.n_layers, bank.k) for targets in batches]
    for layer in reversed(range(network.n_layers)):
        if reached := [one for one in passes if one.at_or_above(layer)]:
            length = max(one.length for one in reached)
            # This layer's MLP writes after its own targets have read; its attention writes before.
            for start in range(0, length, _BLOCK):
                written = _Written(bank, recording, layer, slice(start, start + _BLOCK))
                for one in reached:
                    one.read_mlp(written)
            attention = _Attention(network, recording, layer, length)
            for one in reached:
                one.go_through(attention)
            del attention  # or two layers' patterns would be held at once
    embedded = network.embedding[list(recording.tokens)]
    return [passes.pop(0).effects(embedded) for _ in range(len(passes))]


class _Written:
    """What one layer's MLP wrote at a block of positions: each feature's part, and the rest."""

    def __init__(self, bank: Bank, recording: Recording, layer: int, block: slice) -> None:
        self.layer, self.block = layer, block
        activity, transcoder = recording.activity[block], bank[layer]
        self._activations = activity.edited[layer]
        self._decoders = functional.embedding(activity.indices[layer], transcoder.W_dec)
        bias = transcoder.b_dec.expand(len(self._activations), -1)
        residue = (
            activity.mlp_out[layer] - bias - (self._activations[:, None] @ self._decoders)[:, 0]
        )
        self._rest = torch.stack([residue, bias], 1)

    def effects(
        self, gradient: Float[Tensor, "target position d_model"]
    ) -> tuple[Float[Tensor, "target position k"], Float[Tensor, "target position 2"]]:
        """Of the features; and of the residue and the bias."""
        flowing, length = gradient.transpose(0, 1), gradient.shape[1]
        features = (flowing @ self._decoders[:length].mT).transpose(0, 1)
        rest = (flowing @ self._rest[:length].mT).transpose(0, 1)
        return features * self._activations[:length], rest


class _Attention:
    """One layer's attention as a linear map, on the first `length` positions of the recording."""

    def __init__(self, network: Network, recording: Recording, layer: int, length: int) -> None:
        self.number, self._block, self._groups = layer, network.blocks[layer], network.n_groups
        self._heads = network.n_heads // network.n_groups
        activity = recording.activity[:length]
        self._gain = self._block.attention_gain * activity.attention_scale[layer]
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
            scores.unflatten(1, (size, -1))[..., -size:] += later[:, None]
            *outside, inside = scores.softmax(-1).split([shared, start, end], -1)
            self._patterns.append(inside)
            read.append(torch.stack([on @ v for on, v in zip(outside, values, strict=True)]))
        return torch.cat(read, 2).unflatten(2, (len(queries), -1)).transpose(1, 2).flatten(1)

    def backward(
        self, gradient: Float[Tensor, "target position d_model"]
    ) -> Float[Tensor, "target 2"]:
        """Adds to `gradient` in place. Returns the effects of the shared prompt and the context."""
        count, length, _ = gradient.shape
        d_read = self._block.out.transposed(gradient)
        outside = d_read.flatten(1) @ self._outside[:, : d_read[0].numel()].T
        # [group, position and head, target and d_head], so the product sums a group's heads
        d_read = d_read.view(count, length, self._groups, self._heads, -1).permute(2, 1, 3, 0, 4)
        blocks = d_read.flatten(1, 2).flatten(2).split(_BLOCK * self._heads, 1)
        *earlier, last = zip(self._patterns, blocks, strict=False)
        d_values = last[0][:, : last[1].shape[1], :length].mT @ last[1]
        for pattern, block in earlier:
            d_values[:, : pattern.shape[2]] += pattern.mT @ block
        d_values = d_values.view(self._groups, length, count, -1).permute(2, 1, 0, 3).flatten(2)
        gradient.addcmul_(self._block.value.transposed(d_values), self._gain[:length])
        return outside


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

    def read_mlp(self, written: _Written) -> None:
        layer, block = written.layer, written.block
        if (above := self.at_or_above(layer + 1)) and block.start < self.length:
            effects = written.effects(self._gradient[:above, block])
            self._features[:above, layer, block], self._rest[:above, layer, block] = effects

    def go_through(self, attention: _Attention) -> None:
        layer = attention.number
        joined = self.at_or_above(layer)
        self._outside[:joined, layer] = attention.backward(self._gradient[:joined])

    def effects(self, embedded: Float[Tensor, "position d_model"]) -> Effects:
        undo = self._order.argsort()
        tokens = torch.linalg.vecdot(self._gradient, embedded[: self.length])[undo]
        residues, biases = self._rest[undo].unbind(-1)
        prompt, context = self._outside[undo].unbind(-1)
        return Effects(self._features[undo], residues, tokens, prompt, context, biases.sum((1, 2)))
