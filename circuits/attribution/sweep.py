"""The sweep: one backward pass that gives every source's direct effect on a target.

With attention patterns, norm scales and MLP outputs frozen, the residual stream is a linear
function of the embeddings and the MLP outputs, so no autograd is needed:

1. A target is a direction that is read from the residual stream at a layer and some positions.
   It joins the pass at that layer.
2. At each layer, the gradient's product with what a feature wrote is the feature's effect.
3. The gradient then goes back through the layer's output projection, its pattern and its value
   projection. Heads that share a value projection are summed before it.
4. What attention read from positions outside the recording is summed, not followed further.

Patterns are recomputed from the queries and keys, one layer at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.model.network import Network
from circuits.model.recording import Recording
from transcoders import Bank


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


def logit_directions(
    network: Network, recording: Recording, tokens: Sequence[int] | Tensor
) -> Float[Tensor, "position d_model"]:
    """At each position, the read-out of one token's logit less the mean logit."""
    rows = network.unembed.weight[torch.as_tensor(tokens)] - network.mean_unembedding
    return rows * network.final_gain * network.scale(recording.final)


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
    spread[torch.arange(len(directions)), positions] = directions
    return Targets(spread, layers)


@torch.no_grad()
def sweep(network: Network, bank: Bank, recording: Recording, targets: Targets) -> Effects:
    """Effects on `targets`, for the positions that their directions cover."""
    layers, order = targets.layers.sort(descending=True, stable=True)
    gradient = targets.directions[order]
    count, length, _ = gradient.shape
    activity = recording.activity[:length]
    features = gradient.new_zeros(count, network.n_layers, length, bank.k)
    residues = gradient.new_zeros(count, network.n_layers, length)
    outside = gradient.new_zeros(count, network.n_layers, 2)
    bias = gradient.new_zeros(count)
    for layer in reversed(range(min(int(layers[0]) + 1, network.n_layers))):
        # This layer's MLP writes after its own targets have read; its attention writes before.
        above = int((layers > layer).sum())
        flowing, transcoder = gradient[:above].transpose(0, 1), bank[layer]
        written = transcoder.W_dec[activity.indices[layer]]
        by_feature = (flowing @ written.mT).transpose(0, 1) * activity.edited[layer]
        by_bias = gradient[:above] @ transcoder.b_dec
        by_mlp = (flowing @ activity.mlp_out[layer, :, :, None])[..., 0].T
        features[:above, layer] = by_feature
        residues[:above, layer] = by_mlp - by_feature.sum(-1) - by_bias
        bias[:above] += by_bias.sum(-1)
        joined = int((layers >= layer).sum())
        outside[:joined, layer] = _back_through_attention(
            network, recording, layer, gradient[:joined]
        )
    tokens = (gradient * network.embedding[list(recording.tokens[:length])]).sum(-1)
    undo = order.argsort()
    prompt, context = outside[undo].unbind(-1)
    return Effects(features[undo], residues[undo], tokens[undo], prompt, context, bias[undo])


def _back_through_attention(
    network: Network,
    recording: Recording,
    layer: int,
    gradient: Float[Tensor, "target position d_model"],
) -> Float[Tensor, "target 2"]:
    """Adds to `gradient` in place. Returns the effects of the shared prompt and the context."""
    block, (count, length, _) = network.blocks[layer], gradient.shape
    groups, start = network.n_groups, recording.start
    on_prompt, on_context, on_span = _pattern(recording, layer, length, groups)
    # [group, position and head, target, d_head], so that a group's heads are summed by the product
    d_read = block.out.transposed(gradient).view(count, length, groups, -1, network.d_head)
    d_read = d_read.permute(2, 1, 3, 0, 4).flatten(1, 2).contiguous()
    read_outside = torch.stack(
        [
            on_prompt @ recording.prefix.values[layer],
            on_context @ recording.values[layer, :, :start],
        ],
        dim=-1,
    )
    d_values = (on_span.mT @ d_read.flatten(2)).view(groups, length, count, -1)
    d_normed = block.value.transposed(d_values.permute(2, 1, 0, 3).flatten(2))
    gradient.addcmul_(
        d_normed, block.attention_gain * recording.activity.attention_scale[layer, :length]
    )
    return (d_read @ read_outside).sum((0, 1))


def _pattern(recording: Recording, layer: int, length: int, groups: int) -> tuple[Tensor, ...]:
    """`[group, position and head, source]`, split into shared prompt, context and recording."""
    queries = recording.activity.queries[layer, :length].unflatten(1, (groups, -1)).transpose(0, 1)
    end = recording.start + length
    keys = torch.cat([recording.prefix.keys[layer], recording.keys[layer, :, :end]], 1)
    scores = (queries.flatten(1, 2) @ keys.mT).unflatten(1, (length, -1))
    later = torch.ones(length, length, dtype=torch.bool, device=scores.device).triu(1)
    scores[..., -length:].masked_fill_(later[:, None], -torch.inf)
    sizes = [len(recording.prefix), recording.start, length]
    return tuple(scores.softmax(-1).flatten(1, 2).split(sizes, -1))
