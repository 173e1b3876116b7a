"""Influence: how much of the logits' input passes through a node, over all paths."""

from typing import NamedTuple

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


def influence_of(
    strengths: Float[Tensor, "target node"], weights: Float[Tensor, " target"]
) -> Float[Tensor, " node"]:
    """From the edges' `shares`. A root's influence is its weight."""
    first = strengths.shape[1] - len(strengths)
    on_targets = reaching(strengths[:, first:], weights)
    return torch.cat([on_targets @ strengths[:, :first], on_targets])


class Scores(NamedTuple):
    replacement: float
    """The share of the influence that starts in tokens, and not in residues."""
    completeness: float
    """The share of a node's input that is from no residue, averaged over nodes by influence."""


def scores_of(edges: Tensor, weights: Tensor, tokens: Tensor, residues: Tensor) -> Scores:
    """`tokens` and `residues` mark those nodes."""
    influence = influence_of(strengths := shares(edges), weights)
    explained, unexplained = influence[tokens].sum(), influence[residues].sum()
    lost = strengths[:, residues].sum(1) @ influence[-len(edges) :]
    replacement = explained / (explained + unexplained).clamp(min=1e-20)
    return Scores(float(replacement), float(1 - lost / influence.sum()))


def covering(scores: Float[Tensor, "*shape"], share: float) -> Bool[Tensor, "*shape"]:
    """The fewest of the scores that sum to `share` of them all."""
    if share >= 1:
        return scores > 0
    ordered, order = scores.flatten().double().sort(descending=True)
    needed = ordered.cumsum(0) - ordered < share * ordered.sum()
    return torch.zeros_like(needed).scatter(0, order, needed).view_as(scores)
