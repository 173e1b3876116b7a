"""Find the fewest features whose edits make the model write a given step.

1. Read the step under the edits so far, and find the first token that the model would not choose.
2. Rank the features there by the real model's gradient of that token's deficit, and edit as many
   as should close it. Take the gradient again under those, until the token wins.
3. Drop edits, the weakest first, until none can go. Then go back to 1.

Only if suppression fails may a feature be doubled, or an inactive one be switched on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch

from circuits.model.engine import Follow, Program, Written
from circuits.model.requests import Gradient, Slopes
from circuits.steering.attempts import Attempts
from circuits.steering.suspects import LEADS, MOST_SUSPECTS, cut_down
from circuits.trace import Edit, Feature

_FORMS = 2
"""Of a step's right forms, so many are tried: those that the model is nearest to writing."""
_ROUNDS = 4
_SURPLUS = 1.1
"""Edits are added until they should close the deficit this many times over."""
_SWITCHED_ON = 4
"""Candidates in each layer."""
_ROWS = 4096
"""Decoders that are read at once."""


@dataclass(frozen=True)
class Place:
    """One token of a step, which is to be the model's choice after those `before` it."""

    attempts: Attempts
    before: tuple[int, ...]
    token: int
    earlier: tuple[Edit, ...] = ()

    def read(self, edits: Sequence[Edit]) -> Program[Written]:
        self.attempts.go_to((*self.before, self.token), (*self.earlier, *edits))
        return (yield Follow(1))

    def lead(self, edits: Sequence[Edit], rival: int) -> Program[float]:
        """Of `rival` over the token, in nats."""
        own = yield from self.read(edits)
        if own.rivals[0] == rival:
            return own.rival_logprobs[0] - own.logprobs[0]
        other = yield from Place(self.attempts, self.before, rival, self.earlier).read(edits)
        return other.logprobs[0] - own.logprobs[0]

    def wins(self, edits: Sequence[Edit]) -> Program[bool]:
        return _deficits(self.attempts, (yield from self.read(edits)))[0] < 0

    def slopes(self, edits: Sequence[Edit], rival: int) -> Program[Slopes]:
        self.attempts.go_to(self.before, (*self.earlier, *edits))
        return (yield Gradient(rival, self.token))

    def close(self, room: int, widely: bool) -> Program[list[Edit] | None]:
        """At most `room` edits that make the token win."""
        edits: list[Edit] = []
        for number in range(_ROUNDS + 1):
            read = yield from self.read(edits)
            if (deficit := _deficits(self.attempts, read)[0]) < 0:
                return (yield from cut_down(edits, self.wins))
            if number == _ROUNDS or len(edits) >= room:
                break
            ranked = self._ranked((yield from self.slopes(edits, read.rivals[0])), edits, widely)
            enough = 1 + sum(part < _SURPLUS * deficit for part in accumulate(ranked.values()))
            left = room - len(edits)  # some is kept, to be spent by a fresh gradient
            edits += list(ranked)[: min(enough, left if number == _ROUNDS - 1 else -(-left // 2))]
        return None

    def _ranked(self, slopes: Slopes, made: Sequence[Edit], widely: bool) -> dict[Edit, float]:
        """With the part of the deficit that each should close."""
        at, bank = self.attempts.start + len(self.before), self.attempts.setup.bank
        found = {
            Edit(feature, 0.0 if effect > 0 else 2.0, at, at + 1): abs(effect)
            for feature, effect in leanings(slopes, 4 * MOST_SUSPECTS).items()
            if effect > 0 or widely
        }
        for layer in range(len(bank)) if widely else ():
            value, active = float(slopes.activations[layer].abs().max()), slopes.indices[layer]
            outputs, every = slopes.outputs.to(bank.device), torch.arange(bank.d_sae)
            gains = (
                torch.cat(
                    [
                        sum(
                            -bank.decoders(layer, some, to) @ outputs[to]
                            for to in bank.targets(layer)
                        )  # type: ignore[misc]
                        for some in every.to(bank.device).split(_ROWS)
                    ]
                )
                .detach()
                .cpu()
            )
            gains[active[slopes.activations[layer] != 0].long()] = 0
            for gain, index in zip(*(p.tolist() for p in gains.topk(_SWITCHED_ON)), strict=True):
                found[Edit(Feature(layer, index), 0.0, at, at + 1, value)] = gain * value
        taken = {e.feature for e in (*made, *self.attempts.trace.edits) if e.acts_at(at)}
        ranked = sorted(found.items(), key=lambda item: -item[1])
        return {edit: part for edit, part in ranked if part > 0 and edit.feature not in taken}


def leanings(slopes: Slopes, count: int) -> dict[Feature, float]:
    """The effects that are largest in size."""
    effects, width = slopes.effects.flatten(), slopes.effects.shape[1]
    top = effects.abs().topk(min(count, int(effects.count_nonzero()))).indices
    named = map(Feature, (top // width).tolist(), slopes.indices.take(top).tolist())
    return dict(zip(named, effects[top].tolist(), strict=True))


def _deficits(attempts: Attempts, read: Written) -> list[float]:
    """By how much each token falls short of winning by more than rounding."""
    lead = LEADS[attempts.setup.writer.model.network.dtype]
    return [r + lead - own for own, r in zip(read.logprobs, read.rival_logprobs, strict=True)]


def deficits(
    attempts: Attempts, form: Sequence[int], edits: Sequence[Edit] = (), first: int = 0
) -> Program[list[float]]:
    """Of the tokens from `first` on."""
    attempts.go_to(form, edits)
    return _deficits(attempts, (yield Follow(len(form) - first)))


def find_edits(
    attempts: Attempts, forms: Sequence[tuple[int, ...]], *, widely: bool = True
) -> Program[tuple[tuple[int, ...], tuple[Edit, ...] | None]]:
    """One of the forms, and the edits that write it; or else the nearest form, and `None`."""
    distances = {}
    for form in forms:
        distances[form] = sum(max(own, 0) for own in (yield from deficits(attempts, form)))
    nearest = sorted(distances, key=distances.__getitem__)[:_FORMS]
    for wide, form in [*((False, form) for form in nearest), *[(True, nearest[0])] * widely]:
        if (edits := (yield from _edits_for(attempts, form, wide))) is not None:
            return form, edits
    return nearest[0], None


def _edits_for(
    attempts: Attempts, form: tuple[int, ...], widely: bool
) -> Program[tuple[Edit, ...] | None]:
    edits, first = tuple[Edit, ...](), 0
    while first < len(form):
        short = yield from deficits(attempts, form, edits, first)
        if (at := next((first + n for n, own in enumerate(short) if own >= 0), None)) is None:
            break
        place = Place(attempts, form[:at], form[at], edits)
        if (more := (yield from place.close(MOST_SUSPECTS - len(edits), widely))) is None:
            return None
        edits, first = (*edits, *more), at + 1
    return edits
