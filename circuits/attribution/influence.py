"""Influence: how much of the logits' input passes through a node, over all paths."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor


def shares(edges: Float[Tensor, "target node"]) -> Float[Tensor, "target node"]:
    """Each edge's size as a share of all that its target receives."""
    sizes = edges.abs()
    return sizes.div_(sizes.sum(1, keepdim=True).clamp(min=1e-20))


def reaching(
    among: Float[Tensor, "target target"], weights: Float[Tensor, " target"]
) -> Float[Tensor, " target"]:
    """`w (I + A + A^2 + ...)`, for the shares `A` among the targets.

    Every edge goes up a layer, so the sum ends after at most as many terms as there are layers.
    """
    total, term = weights.clone(), weights
    for _ in range(len(among)):
        if not (term := term @ among).gt(0).any():
            break
        total += term
    return total


def covering(scores: Float[Tensor, "*shape"], share: float) -> Bool[Tensor, "*shape"]:
    """The fewest of the scores that sum to `share` of them all."""
    if share >= 1:
        return scores > 0
    ordered, order = scores.flatten().double().sort(descending=True)
    needed = ordered.cumsum(0) - ordered < share * ordered.sum()
    return torch.zeros_like(needed).scatter(0, order, needed).view_as(scores)
