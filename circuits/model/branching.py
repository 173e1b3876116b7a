"""Write many samples from one state, and run the model once for all that agree so far.

Samples travel in a crowd. Each draws its own token from the one distribution, with its own random
numbers, and the crowd forks only where their tokens differ. So the samples are as independent as if
each had a row to itself, and every distinct prefix is computed once.
"""

import random
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.model.choosing import Choice, describer, draw
from circuits.model.recording import Part
from circuits.model.requests import Fork, Predict, Prediction, Program, Result, Write, Written
from circuits.model.row import Row, Saved

_HEAD = 16


@dataclass(eq=False)
class Sampler:
    """Chooses the tokens of one sample."""

    temperature: float
    seed: int = 0
    script: Sequence[int] = ()
    """A whole row's tokens, from position 0. It follows them for as long as they last."""

    def __post_init__(self) -> None:
        self.random = random.Random(self.seed)


class _Distribution:
    """A draw takes one random number, unless it falls outside the likeliest tokens.

    One number against the whole vocabulary would be as exact, but rounding that differs between
    batches would then often move it to another token.
    """

    def __init__(self, logits: Float[Tensor, " vocabulary"]) -> None:
        self._logits = logits
        self._head = logits.topk(min(_HEAD, len(logits) - 1)).indices
        self._bounds: dict[float, list[float]] = {}

    def token(self, sampler: Sampler, position: int) -> int:
        if position < len(sampler.script):
            return sampler.script[position]
        if not (heat := sampler.temperature):
            return int(self._head[0])
        if heat not in self._bounds:
            chances = (self._logits / heat).softmax(-1)[self._head]
            self._bounds[heat] = chances.cpu().double().cumsum(0).tolist()
        if (place := bisect(self._bounds[heat], sampler.random.random())) < len(self._head):
            return int(self._head[place])
        generator = torch.Generator().manual_seed(sampler.random.getrandbits(63))
        return draw(self._logits.index_fill(0, self._head, -torch.inf), heat, generator)


Member = TypeVar("Member", bound=Sampler)


@dataclass(frozen=True)
class Branch(Generic[Member]):
    """The samples that have written the same tokens."""

    crowd: Sequence[Member]
    saved: Saved | None
    """The last state that was saved on the way here."""
    choices: tuple[Choice, ...] = ()
    parts: tuple[Part, ...] = ()
    seconds: float = 0.0
    """Of the forward passes for its tokens, whoever shared them."""
    feature_seconds: float = 0.0

    def written(self, row: Row) -> Written:
        start = len(row.tokens) - len(self.choices) - 1
        return Written.of(self.choices, row.recording(start, self.parts))


def branch_out(
    request: Write,
    branch: Branch[Member],
    finish: Callable[[Branch[Member], Row], Program[Result]],
    row: Row,
) -> Program[list[Result]]:
    """Each sampler writes what `request` asks for, at its own temperature.

    `finish` runs once for each distinct text, in a row that ends with it.
    """
    while not _is_done(request, branch):
        before = (row.seconds, row.feature_seconds)
        prediction: Prediction = yield Predict(request.record, request.hidden)
        branch = replace(
            branch,
            parts=(*branch.parts, *prediction.parts),
            seconds=branch.seconds + row.seconds - before[0],
            feature_seconds=branch.feature_seconds + row.feature_seconds - before[1],
        )
        branches = _split(branch, prediction.logits, len(row.tokens))
        del prediction  # it holds the logits of its whole pass
        if len(branches) > 1:
            saved = row.save(branch.saved)
            forks = [partial(_take_up, request, saved, other, finish) for other in branches]
            return [result for results in (yield Fork(forks)) for result in results]
        (branch,) = branches
        row.tokens.append(branch.choices[-1].token)
    return [(yield from finish(branch, row))]


def _is_done(request: Write, branch: Branch[Member]) -> bool:
    tokens = [choice.token for choice in branch.choices]
    return bool(tokens) and (len(tokens) >= request.limit or request.ends(tokens))


def _split(branch: Branch[Member], logits: Tensor, position: int) -> list[Branch[Member]]:
    describe = describer(logits)
    distribution, crowds = _Distribution(logits), dict[int, list[Member]]()
    for sampler in branch.crowd:
        crowds.setdefault(distribution.token(sampler, position), []).append(sampler)
    return [
        replace(branch, crowd=crowd, choices=(*branch.choices, describe(token)))
        for token, crowd in crowds.items()
    ]


def _take_up(
    request: Write,
    saved: Saved,
    branch: Branch[Member],
    finish: Callable[[Branch[Member], Row], Program[Result]],
    row: Row,
) -> Program[list[Result]]:
    row.load(saved)
    row.tokens.append(branch.choices[-1].token)
    return (yield from branch_out(request, replace(branch, saved=saved), finish, row))
