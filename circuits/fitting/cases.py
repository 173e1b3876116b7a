"""The labelled attempts of many walks, as tensors that a detector trains on and is measured on."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from itertools import takewhile
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from circuits.data.problem import unit_of
from circuits.errors import CircuitsError
from circuits.fitting.walks import Tried, Walk
from circuits.statistics import auroc, mean
from transcoders.codes import alike


@dataclass(frozen=True)
class Cases:
    indices: Int[Tensor, "row layer k"]
    activations: Float[Tensor, "row layer k"]
    rows: Int[Tensor, "attempt tokens_and_1"]
    confidence: Float[Tensor, "attempt token 3"]
    lengths: Int[Tensor, " attempt"]
    wrong: Bool[Tensor, " attempt"]
    own: Bool[Tensor, " attempt"]
    """Whether it is the model's first try."""
    parting: Int[Tensor, " attempt"]
    """Of a wrong attempt, the first token that no right one at its prefix shares; or else -1."""
    prefixes: Int[Tensor, "prefix member"]
    """The attempts at each, and then -1."""
    units: Sequence[str | int]
    """For each prefix, what an interval resamples."""

    @classmethod
    def of(cls, walks: Iterable[Walk]) -> "Cases":
        indices, activations, rows, confidence, prefixes = (list[Tensor]() for _ in range(5))
        facts, units, offset = list[tuple[int, ...]](), list[str | int](), 0
        for walk in walks:
            for made in walk.steps:
                if labelled := [tried for tried in made if tried.wrong is not None]:
                    prefixes.append(torch.arange(len(facts), len(facts) + len(labelled)))
                    units.append(unit_of(walk.problem))
                for tried in labelled:
                    rows.append(torch.tensor([row + offset for row in tried.rows]))
                    confidence.append(tried.confidence)
                    marks = (bool(tried.wrong), tried is made[0], _parting(tried, made))
                    facts.append((len(tried.tokens), *marks))
            indices.append(walk.indices)
            activations.append(walk.activations)
            offset += len(walk.indices)
        if len({fact[1] for fact in facts}) < 2:
            raise CircuitsError(
                "a detector needs both right and wrong steps, and these are of one class: give "
                "more problems, of which the model gets some right and some wrong"
            )
        lengths, wrong, own, parting = torch.tensor(facts).T
        tables = (_joined(indices), _joined(activations))
        padded = (pad_sequence(rows, True), pad_sequence(confidence, True))
        members = pad_sequence(prefixes, True, -1)
        return cls(*tables, *padded, lengths, wrong.bool(), own.bool(), parting, members, units)

    def to(self, device: torch.device) -> "Cases":
        tensors = (field.name for field in fields(self) if field.name != "units")
        return replace(self, **{name: getattr(self, name).to(device) for name in tensors})

    def first(self, prefixes: int) -> "Cases":
        return replace(self, prefixes=self.prefixes[:prefixes], units=self.units[:prefixes])


def _joined(parts: list[Tensor]) -> Tensor:
    """Frees the parts, since together they run to gigabytes."""
    whole = torch.cat(alike(parts))
    parts.clear()
    return whole


def agreement(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens the two begin with."""
    return sum(takewhile(bool, (a == b for a, b in zip(first, second, strict=False))))


def _parting(tried: Tried, made: Sequence[Tried]) -> int:
    shared = (agreement(tried.tokens, o.tokens) for o in made if tried.wrong and o.wrong is False)
    return min(max(shared, default=-1), len(tried.tokens) - 1)


def figures(cases: Cases, risks: Sequence[float], tokens: Sequence[int] = ()) -> dict[str, Any]:
    """From each attempt's risk and, if the detector names one, its faulty token."""
    wrong, own, parting = cases.wrong.tolist(), cases.own.tolist(), cases.parting.tolist()
    firsts, pairs, found = (list[tuple[Any, ...]]() for _ in range(3))
    for unit, members in zip(cases.units, cases.prefixes.tolist(), strict=True):
        made = [n for n in members if n >= 0]
        firsts += [(risks[n], wrong[n], unit) for n in made if own[n]]
        pairs += [
            ((risks[bad] > risks[good]) + (risks[bad] == risks[good]) / 2, unit)
            for bad in made
            for good in made
            if wrong[bad] and not wrong[good]
        ]
        found += [
            (tokens[n] == parting[n], unit) for n in made if tokens and own[n] and parting[n] >= 0
        ]
    both = len({first[1] for first in firsts}) == 2
    return {
        "prefixes": len(cases.units),
        "step_auroc": asdict(auroc(*zip(*firsts, strict=True))) if both else None,
        "pairs_in_order": asdict(mean(*zip(*pairs, strict=True))) if pairs else None,
        "token_found": asdict(mean(*zip(*found, strict=True))) if found else None,
    }
