"""The fixed-length description of a step that a detector reads, and the live graph's."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.attribution.live import LiveGraph, by_feature

_BANDS = 4
"""Layers are summarised in this many bands."""


@dataclass(frozen=True)
class Signature:
    statistics: Float[Tensor, " statistic"]
    """A few dozen numbers about the graph as a whole."""
    profile: Float[Tensor, "channel entry"] | None = None
    """Some numbers for each of many entries. It is sparse if those are features."""


def live_signature(graph: LiveGraph, d_sae: int) -> Signature:
    """For each feature: its peak activation, its activation at the closest call, and its effects
    on the two targets. For the graph: where the targets' effects come from, and the confidence.
    """
    channels = [
        _activity(graph.indices, graph.activations, graph.margins, d_sae),
        by_feature(graph.indices, graph.features, d_sae, "sum"),
    ]
    statistics = torch.cat([confidence(graph), _flows(graph, 0), _flows(graph, 1)])
    return Signature(statistics, _profile(channels))


def activation_signature(
    indices: Tensor, activations: Tensor, tokens: Mapping[str, Tensor], d_sae: int
) -> Signature:
    """The live signature less all that comes from the graph: the control for what it adds."""
    channels = _activity(indices, activations, tokens["margins"], d_sae)
    return Signature(token_confidence(tokens), _profile([channels]))


def _activity(indices: Tensor, activations: Tensor, margins: Tensor, d_sae: int) -> Tensor:
    closest = int(margins.argmin())
    at_call = torch.zeros_like(activations)
    at_call[:, closest] = activations[:, closest]
    # Layers differ a hundredfold in the size of their activations.
    usual = activations.mean((1, 2), keepdim=True).clamp(min=1e-9)
    return by_feature(indices, torch.stack([activations, at_call]) / usual, d_sae, "amax")


def _profile(channels: list[Tensor]) -> Tensor:
    sizes = (profile := torch.cat(channels).coalesce()).values()
    sizes.copy_(sizes.sign() * sizes.abs().sqrt())
    return profile


def confidence(graph: LiveGraph) -> Tensor:
    return token_confidence(vars(graph))


def token_confidence(tokens: Mapping[str, Tensor]) -> Tensor:
    """The log-probabilities' sum, mean and least; the entropies' sum, mean and most; margins."""
    logprobs, entropies, margins = tokens["logprobs"], tokens["entropies"], tokens["margins"]
    return torch.stack(
        [
            *(logprobs.sum(), logprobs.mean(), logprobs.min()),
            *(entropies.sum(), entropies.mean(), entropies.max()),
            *(margins.min(), margins.mean(), torch.sigmoid(-margins).sum()),
        ]
    )


def _flows(graph: LiveGraph, target: int) -> Tensor:
    """Signed and absolute effects by kind of source and band of layers, as shares of the whole."""
    features, residues = graph.features[target], graph.residues[target]
    by_layer = torch.stack(
        [
            *(features.sum((1, 2)), features.abs().sum((1, 2))),
            *(residues.sum(1), residues.abs().sum(1)),
            *(graph.prompt[target], graph.context[target]),
        ]
    )
    whole = features.abs().sum() + residues.abs().sum() + 1e-9
    bands = torch.stack([band.sum(1) for band in by_layer.tensor_split(_BANDS, dim=1)])
    extremes = torch.stack([features.max(), features.min(), graph.tokens[target].sum()])
    return torch.cat([bands.flatten() / whole, extremes / whole, whole.log()[None]])
