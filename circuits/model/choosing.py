"""From logits to the next token of each row."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError


class Choice(NamedTuple):
    """A token, with the model's view of it at temperature 1."""

    token: int
    logprob: float
    entropy: float
    rival: int
    """The likeliest other token."""
    rival_logprob: float


def choose(
    logits: Float[Tensor, "row vocabulary"],
    temperatures: Sequence[float],
    generators: Sequence[torch.Generator],
) -> list[Choice]:
    """Random numbers are drawn on the CPU, so a seed means the same on every device."""
    logprobs = logits.log_softmax(-1)
    entropies = -torch.linalg.vecdot(logprobs.exp(), logprobs)
    if entropies.isnan().any():
        raise CircuitsError("the model's output is not a number: is an edit's scale too large?")
    pairs = logprobs.topk(2).indices
    for row, (temperature, generator) in enumerate(zip(temperatures, generators, strict=True)):
        if temperature > 0:
            weights = (logprobs[row] / temperature).softmax(-1).cpu()
            drawn = int(torch.multinomial(weights, 1, generator=generator))
            if drawn != (likeliest := int(pairs[row, 0])):
                pairs[row] = pairs.new_tensor([drawn, likeliest])
    views = zip(pairs.tolist(), logprobs.gather(1, pairs).tolist(), entropies.tolist(), strict=True)
    return [Choice(pair[0], of[0], entropy, pair[1], of[1]) for pair, of, entropy in views]
