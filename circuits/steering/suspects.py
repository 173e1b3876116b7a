"""Name the few features that chose a token over its alternative.

1. Rank the features that are active at the position by their effect on the gap between the two
   logits: the real model's gradient times the activation.
2. Suppress as many of the first as should close the gap, and run the model. Double their number
   until the alternative wins.
3. Drop features, the weakest first, until none can go without the alternative losing again.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.model.editing import places
from circuits.model.engine import Follow, Program, Written
from circuits.model.requests import Gradient, Slopes
from circuits.steering.alternatives import Alternative
from circuits.steering.attempts import Attempts
from circuits.trace import Edit, Feature

MOST_SUSPECTS = 16
"""For one token."""
_PREFERENCE = 1.25
"""An error feature ranks as if its effect were this many times as large."""
_HOPELESS = 0.6
"""No trial is run if all the candidates together should close less of the gap than this."""
LEADS = {torch.float32: 0.002, torch.bfloat16: 0.125}
"""The alternative must win by more than rounding, so that the edits write it in any batch."""
_NEAREST = 3
"""A matched feature is drawn from this many that are closest in activation."""
Part = TypeVar("Part")


def find_suspects(
    attempts: Attempts, alternative: Alternative
) -> Program[tuple[tuple[Feature, ...], Slopes]]:
    """The suspects, the strongest first, or none if no few features make the alternative win."""
    attempt, place, token, _ = alternative
    own, before = attempt.choices[place], attempt.step.tokens[:place]
    earlier = attempts.edits_before(attempt, place)
    lead = LEADS[attempts.setup.writer.model.network.dtype]

    def suffice(features: Sequence[Feature]) -> Program[bool]:
        attempts.trials += 1
        attempts.go_to((*before, token), earlier + attempts.ablations(features, place))
        tried: Written = yield Follow(1)
        return tried.logprobs[0] - tried.rival_logprobs[0] > lead

    attempts.gradients += 1
    attempts.go_to(before, earlier)
    slopes: Slopes = yield Gradient(own.token, token)
    effects = _candidates(attempts, alternative, slopes)
    ranked, closed = list(effects), list(accumulate(effects.values()))
    gap = own.logprob - own.instead(token).logprob
    if not ranked or closed[-1] < _HOPELESS * gap:
        return (), slopes
    size = 1 + sum(part < gap for part in closed[:-1])
    while not (yield from suffice(ranked[:size])):
        if size >= len(ranked):
            return (), slopes
        size *= 2
    suspects = yield from cut_down(ranked[:size], suffice)
    return tuple(sorted(suspects, key=lambda feature: -effects[feature])), slopes


def cut_down(
    parts: list[Part], suffice: Callable[[Sequence[Part]], Program[bool]]
) -> Program[list[Part]]:
    """Drops parts, the last first, until none can go."""
    needed = set[Part]()
    while len(parts) > 1 and (untried := [part for part in parts if part not in needed]):
        others = [part for part in parts if part != untried[-1]]
        if (yield from suffice(others)):
            parts, needed = others, set()
        else:
            needed.add(untried[-1])
    return parts


def _candidates(
    attempts: Attempts, alternative: Alternative, slopes: Slopes
) -> dict[Feature, float]:
    """With their effects. A feature that the user is editing there is left alone."""
    position, width = attempts.start + alternative.place, slopes.effects.shape[1]
    by_hand = {Feature(*edit.feature) for edit in attempts.trace.edits if edit.acts_at(position)}
    top = slopes.effects.flatten().topk(min(4 * MOST_SUSPECTS, slopes.effects.numel()))
    named = map(Feature, (top.indices // width).tolist(), slopes.indices.take(top.indices).tolist())
    effects = {
        feature: effect
        for feature, effect in zip(named, top.values.tolist(), strict=True)
        if effect > 0 and feature not in by_hand
    }
    preferred = attempts.setup.preferred
    ranked = sorted(effects, key=lambda f: -effects[f] * (_PREFERENCE if f in preferred else 1))
    return {feature: effects[feature] for feature in ranked[:MOST_SUSPECTS]}


def sizes_of(indices: Tensor, activations: Tensor, d_sae: int) -> Float[Tensor, "layer d_sae"]:
    """Each feature's summed activation in a code whose first dimension is the layer."""
    indices, sizes = indices.flatten(1).long().cpu(), activations.flatten(1).abs().float().cpu()
    return torch.zeros(len(indices), d_sae).scatter_add_(1, indices, sizes)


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
        moved.append(replace(edit, feature=Feature(layer, index)))
    return moved
