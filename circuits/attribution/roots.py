"""What a graph explains: some tokens' logits, one token against another, or a feature."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.attribution.graph import FEATURE, LOGIT
from circuits.attribution.sweep import feature_readouts
from circuits.model.network import Network
from circuits.model.recording import Recording
from transcoders import FeatureBank

_CERTAIN_TOKEN_WEIGHT = 0.1
"""A logit's weight is this plus the chance of any other token, so that the budget goes to the
tokens that the model had to decide, and not to those that it only copied."""


@dataclass(frozen=True)
class Logits:
    """Some tokens' logits, each less the mean logit or less a rival's."""

    positions: Int[Tensor, " logit"]
    tokens: Int[Tensor, " logit"]
    weights: Float[Tensor, " logit"] | None = None
    """How much each counts towards influence. By default, more the less certain it was."""
    rival: int | None = None


@dataclass(frozen=True)
class Roots:
    """The nodes that a graph is grown from. The fields are those of `Graph`."""

    kind: int
    layers: Int[Tensor, " root"]
    positions: Int[Tensor, " root"]
    indices: Int[Tensor, " root"]
    directions: Float[Tensor, "root d_model"]
    """What each reads from the residual stream."""
    weights: Float[Tensor, " root"]
    values: Float[Tensor, " root"]
    biases: Float[Tensor, " root"]
    logprobs: Float[Tensor, " logit"]
    entropies: Float[Tensor, " logit"]


def logit_roots(network: Network, recording: Recording, wanted: Logits) -> Roots:
    final, said = recording.final[wanted.positions], wanted.tokens[:, None]
    logits, directions = (
        network.uncapped_logits(final),
        network.logit_directions(wanted.tokens, final),
    )
    capped, biases = network.capped(logits), network.logit_offsets(wanted.tokens)
    logprobs, zero = capped.log_softmax(-1).gather(1, said)[:, 0], logits.mean(-1)
    if wanted.rival is not None:
        zero = logits[:, wanted.rival]
        directions = directions - network.logit_directions([wanted.rival], final)
        biases = biases - network.logit_offsets([wanted.rival])
    weights = wanted.weights
    if weights is None:
        weights = 1 - logprobs.exp() + _CERTAIN_TOKEN_WEIGHT
    return Roots(
        LOGIT,
        torch.full_like(wanted.positions, network.n_layers),
        wanted.positions,
        wanted.tokens,
        directions,
        weights / weights.sum(),
        logits.gather(1, said)[:, 0] - zero,
        biases,
        logprobs,
        torch.special.entr(capped.softmax(-1)).sum(-1),
    )


def top_logits(network: Network, recording: Recording, count: int) -> Logits:
    """The likeliest tokens after the recording, each weighted by its probability."""
    chances = network.logits(recording.final[-1:])[0].softmax(-1)
    top = chances.topk(min(count, len(chances)))
    return Logits(torch.full_like(top.indices, len(recording) - 1), top.indices, top.values)


def feature_root(
    network: Network, bank: FeatureBank, recording: Recording, layer: int, position: int, slot: int
) -> Roots:
    """The feature in one of a position's k slots."""
    activity = recording.activity
    index = int(activity.indices[layer, position, slot])
    node = activity.indices.new_tensor([[layer, position, index]])
    value = activity.activations[layer, position, slot, None]
    directions, biases = feature_readouts(network, bank, recording, node)
    return Roots(
        FEATURE,
        node[:, 0],
        node[:, 1],
        node[:, 2],
        directions,
        torch.ones_like(value),
        value,
        biases,
        value[:0],
        value[:0],
    )
