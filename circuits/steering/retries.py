"""What is done differently when a flagged step is written again: the repair and its controls."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.model.editing import places
from circuits.steering.attempts import Attempt
from circuits.trace import Edit, Feature

_NEAREST = 3
"""A matched feature is drawn from this many that are closest in activation."""


def suppression(
    attempts: Sequence[Attempt], strengths: Mapping[Feature, float], force: float = 1
) -> list[Edit]:
    """Suppress the suspects of the attempts so far: by `force` times their strengths."""
    suspects = dict.fromkeys(f for attempt in attempts for f in attempt.step.verdict.suspects)
    return [Edit(f, max(0.0, 1 - force * strengths[f])) for f in suspects]


def matched_random(
    attempts: Sequence[Attempt],
    strengths: Mapping[Feature, float],
    d_sae: int,
    generator: torch.Generator,
    force: float = 1,
) -> list[Edit]:
    """The repair's edits, each moved to a feature that is no error feature.

    The stand-in is in the same layer, and was about as active in the same attempts.
    """
    graphs = [attempt.graph for attempt in attempts]
    totals = torch.stack([g.by_feature(g.activations, d_sae, "sum") for g in graphs]).amax(0)
    return stand_ins(suppression(attempts, strengths, force), totals, strengths, generator)


def stand_ins(
    edits: Iterable[Edit],
    totals: Float[Tensor, "layer d_sae"],
    excluded: Iterable[Feature],
    generator: torch.Generator,
) -> list[Edit]:
    """Each edit, moved to another feature of its layer with about the same total activation."""
    taken = torch.zeros_like(totals, dtype=torch.bool)
    taken[places(excluded)] = True
    moved = []
    for edit in edits:
        layer = edit.feature[0]
        distance = ((totals[layer] + 1e-9) / (totals[edit.feature] + 1e-9)).log().abs()
        nearest = distance.masked_fill(taken[layer], torch.inf).topk(_NEAREST, largest=False)
        active = int((totals[layer, nearest.indices] > 0).sum())
        index = int(nearest.indices[torch.randint(max(active, 1), (), generator=generator)])
        taken[layer, index] = True
        moved.append(Edit(Feature(layer, index), edit.scale))
    return moved
