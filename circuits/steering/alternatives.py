"""Where a flagged step might have gone another way, the most promising place first.

An alternative is another token at one place of an attempt. Its promise is the product of:

1. The blame on that place: the chance that the step's first wrong token is there or after it.
   With a scorer that names no token all places are alike, and the closest calls come first.
2. The token's chance there, as the model sees it with and without its error features.

A retry that is flagged too adds its own alternatives, after the token at which it turned.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, count
from typing import NamedTuple

from circuits.model.choosing import Choice
from circuits.model.engine import Program
from circuits.steering.attempts import Attempt, Attempts

_CARRIED = 0.3
"""A token takes this share of the blame on the next, which it may have made inevitable. In a
chat it takes all: a sum that is set up wrongly shows in its result, too late to mend."""
_DOUBT = 0.05
"""The blame on a token that the scorer passes."""
_MASK_SHARE = 0.6
_RETRIED = 0.7
"""The alternatives of a retry count for this much of the first attempt's."""
_USUAL_CHANCE = 0.4
"""Of a best alternative. An attempt is read under the mask once that would lead the queue."""
_OUT_OF_REACH = 8.0
"""A gap in nats that halves the chance that a few features can close it."""
_LEAST_PROMISE = 1e-3


class Alternative(NamedTuple):
    attempt: Attempt
    place: int
    """The number of the token in the step."""
    token: int
    promise: float


class Alternatives:
    def __init__(self, attempts: Attempts) -> None:
        self._attempts, self._arrivals = attempts, count()
        self._queue: list[tuple[float, int, Alternative | tuple[Attempt, dict[int, float]]]] = []

    def add(self, attempt: Attempt, via: Alternative | None = None) -> None:
        """`via` is the alternative that a retry took."""
        risks, first = attempt.step.verdict.token_risks, via.place + 1 if via else 0
        share = 1 if self._attempts.setup.writer.prompt.style == "chat" else _CARRIED
        blame = _blame(risks, share) if risks else [1.0] * len(attempt.choices)
        weight = 1.0 if via is None else _RETRIED * (1 if risks else via.promise)
        if places := {place: weight * blame[place] for place in range(first, len(blame))}:
            self._push(_USUAL_CHANCE * max(places.values()), (attempt, places))

    def _push(self, promise: float, entry: Alternative | tuple[Attempt, dict[int, float]]) -> None:
        if promise > _LEAST_PROMISE:
            heapq.heappush(self._queue, (-promise, next(self._arrivals), entry))

    def best(self) -> Program[Alternative | None]:
        """Takes it from the queue."""
        while self._queue:
            *_, entry = heapq.heappop(self._queue)
            if isinstance(entry, Alternative):
                return entry
            attempt, places = entry
            masked = attempt.choices
            if self._attempts.setup.mask is not None and not self._attempts.trace.note:
                masked = yield from self._attempts.masked(attempt)
            for place, blame in places.items():
                for token, chance in _chances(attempt.choices[place], masked[place]):
                    self._push(blame * chance, Alternative(attempt, place, token, blame * chance))
        return None


def _blame(risks: Sequence[float], share: float) -> list[float]:
    sound = accumulate(risks, lambda chance, risk: chance * (1 - risk), initial=1.0)
    blame, carried = [], 0.0
    for before, risk in reversed(list(zip(sound, risks, strict=False))):
        carried = before * risk + share * carried
        blame.append(carried + _DOUBT * before)
    return blame[::-1]


def _chances(own: Choice, masked: Choice) -> Iterator[tuple[int, float]]:
    """Midway between each other token's chance, and its chance given that `own` is wrong."""
    shares = [
        {
            token: math.exp(logprob) / math.sqrt(1.001 - math.exp(choice.logprob))
            for token, logprob in zip(choice.spread.tokens, choice.spread.logprobs, strict=True)
        }
        for choice in (own, masked)
    ]
    for token, logprob in zip(own.spread.tokens, own.spread.logprobs, strict=True):
        if token != own.token:
            chance = (1 - _MASK_SHARE) * shares[0][token] + _MASK_SHARE * shares[1].get(token, 0)
            yield token, chance / (1 + ((own.logprob - logprob) / _OUT_OF_REACH) ** 2)
