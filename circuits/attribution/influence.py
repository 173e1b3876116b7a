"""Influence: how much of the logits' input passes through a node, over all paths."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor


def shares(edges: Float[Tensor, "target node"]) -> Float[Tensor, "target node"]:
    """Each edge's size as a share of all that its target receives."""
    sizes = edges.abs()
    return sizes.div_(sizes.sum(1, keepdim=True).clamp(min=1e-20))


def propagate(
    strengths: Float[Tensor, "target node"],
    targets: Int[Tensor, " target"],
    weights: Float[Tensor, " target"],
) -> Float[Tensor, " node"]:
    """`w (A + A^2 + ...)`, by one linear solve among the targets. `targets` are their columns."""
    among = strengths[:, targets]
    identity = torch.eye(len(among), device=among.device)
    reaching: Tensor = torch.linalg.solve(identity - among.T, weights)
    return reaching.clamp(min=0) @ strengths


def covering(scores: Float[Tensor, "*shape"], share: float) -> Bool[Tensor, "*shape"]:
    """The fewest of the scores that sum to `share` of them all."""
    if share >= 1:
        return scores > 0
    ordered, order = scores.flatten().double().sort(descending=True)
    needed = ordered.cumsum(0) - ordered < share * ordered.sum()
    return torch.zeros_like(needed).scatter(0, order, needed).view_as(scores)
