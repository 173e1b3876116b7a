"""From logits to the next token of each row."""

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError

TOP = 10


class Spread(NamedTuple):
    """The rest of one next-token distribution, in brief."""

    tokens: list[int]
    """The `TOP` likeliest."""
    logprobs: list[float]
    top_logit: float
    mean_logprob: float
    """Over the vocabulary."""


class Choice(NamedTuple):
    """A token, with the model's view of it at temperature 1."""

    token: int
    logprob: float
    entropy: float
    rival: int
    """The likeliest other token."""
    rival_logprob: float
    spread: Spread

    def instead(self, token: int) -> "Choice":
        """As if the model had chosen another of the spread's tokens."""
        tokens, logprobs = self.spread[:2]
        other = int(token == tokens[0])
        said = (token, logprobs[tokens.index(token)], self.entropy)
        return Choice(*said, tokens[other], logprobs[other], self.spread)


def draw(logits: Float[Tensor, " vocabulary"], temperature: float, rng: torch.Generator) -> int:
    """Random numbers are drawn on the CPU, so a seed means the same on every device."""
    return int(torch.multinomial((logits / temperature).softmax(-1).cpu(), 1, generator=rng))


def choose(
    logits: Float[Tensor, "row vocabulary"],
    temperatures: Sequence[float],
    generators: Sequence[torch.Generator],
) -> list[Choice]:
    logprobs, entropies = _distributions(logits)
    tokens: list[int | None] = [None] * len(logits)
    if hot := [row for row, heat in enumerate(temperatures) if heat > 0]:
        tempered = logprobs[hot] / logprobs.new_tensor([[temperatures[row]] for row in hot])
        drawn = _draw_each(tempered, [generators[row] for row in hot])
        for row, token in zip(hot, drawn, strict=True):
            tokens[row] = token
    return _describe(logits, logprobs, entropies, tokens)


def _draw_each(
    logits: Float[Tensor, "row vocabulary"], generators: Sequence[torch.Generator]
) -> Iterator[int]:
    """A draw takes one random number, unless it falls outside the likeliest tokens."""
    chances, heads = logits.softmax(-1).topk(min(TOP, logits.shape[-1] - 1))
    rows = zip(chances.cumsum(-1).tolist(), heads.tolist(), generators, strict=True)
    for row, (bounds, head, generator) in enumerate(rows):
        place = bisect(bounds, float(torch.rand((), generator=generator)))
        if place < len(head):
            yield head[place]
        else:
            yield draw(logits[row].index_fill(0, heads[row], -torch.inf), 1, generator)


def impose(logits: Float[Tensor, "row vocabulary"], tokens: Sequence[int]) -> list[Choice]:
    """As if the model had chosen these tokens."""
    return _describe(logits, *_distributions(logits), tokens)


def describer(logits: Float[Tensor, " vocabulary"]) -> Callable[[int], Choice]:
    """`impose` for any number of tokens at one position."""
    distributions = _distributions(logits[None])
    return lambda token: _describe(logits[None], *distributions, [token])[0]


def _distributions(logits: Tensor) -> tuple[Tensor, list[float]]:
    """Each row's log-probabilities, and its entropy."""
    logprobs = logits.log_softmax(-1)
    entropies = -torch.linalg.vecdot(logprobs.exp(), logprobs)
    if entropies.isnan().any():
        raise CircuitsError("the model's output is not a number: is an edit's scale too large?")
    return logprobs, entropies.tolist()


def _describe(
    logits: Tensor, logprobs: Tensor, entropies: Sequence[float], tokens: Sequence[int | None]
) -> list[Choice]:
    """`None` stands for the likeliest token."""
    top = logprobs.topk(min(TOP, logprobs.shape[-1]))
    parts = (top.indices, top.values, logits.gather(1, top.indices[:, :1])[:, 0], logprobs.mean(-1))
    given = top.indices.new_tensor([token or 0 for token in tokens])
    choices, of_given = [], logprobs.gather(1, given[:, None])[:, 0].tolist()
    for row, spread in enumerate(map(Spread, *(part.tolist() for part in parts))):
        token = spread.tokens[0] if (own := tokens[row]) is None else own
        other = int(token == spread.tokens[0])
        logprob = spread.logprobs[0] if other else of_given[row]
        rival = (spread.tokens[other], spread.logprobs[other])
        choices.append(Choice(token, logprob, entropies[row], *rival, spread))
    return choices
