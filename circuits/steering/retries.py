"""The ways of retrying a flagged step: the repair, and its controls."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import torch

from circuits.model.engine import Program
from circuits.model.requests import Slopes
from circuits.model.writer import seed_for
from circuits.steering.alternatives import Alternative, Alternatives
from circuits.steering.attempts import Attempt, Attempts
from circuits.steering.suspects import find_suspects, sizes_of, stand_ins
from circuits.trace import Edit, Feature, Turn

_PATIENCE = 4
"""A step is given up after this many alternatives in a row that no few features can bring about."""


class Policy(ABC):
    """Makes the retries of one step. They depend on the step and the seed, and on nothing else."""

    def __init__(self, attempts: Attempts, first: Attempt) -> None:
        self.attempts, self._drawn = attempts, 0

    @abstractmethod
    def retry(self) -> Program[Attempt | None]:
        """The next, or `None` if it has no more."""

    def _generator(self) -> torch.Generator:
        self._drawn += 1
        seed = seed_for((*self.attempts.context, self._drawn), self.attempts.scoring.seed)
        return self.attempts.row.generator.manual_seed(seed)


class Resampling(Policy):
    def __init__(self, attempts: Attempts, first: Attempt, temperature: float) -> None:
        super().__init__(attempts, first)
        self._temperature = temperature

    def retry(self) -> Program[Attempt | None]:
        self._generator()
        return (yield from self.attempts.write(self._temperature))


class _Turning(Policy):
    """Takes the alternatives, best first."""

    def __init__(self, attempts: Attempts, first: Attempt) -> None:
        super().__init__(attempts, first)
        self._alternatives = Alternatives(attempts)
        self._alternatives.add(first)

    def retry(self) -> Program[Attempt | None]:
        for _ in range(_PATIENCE):
            if (alternative := (yield from self._alternatives.best())) is None:
                break
            if made := (yield from self._take(alternative)):
                if made.step.tokens != alternative.attempt.step.tokens:
                    self._alternatives.add(made, alternative)
                return made
        return None

    @abstractmethod
    def _take(self, alternative: Alternative) -> Program[Attempt | None]: ...


class Suppression(_Turning):
    """The repair: suppress the features that chose the token, and let the model write on."""

    def _take(self, alternative: Alternative) -> Program[Attempt | None]:
        attempt, place, token, _ = alternative
        features: tuple[Feature, ...] = ()
        # Where a search drew a less likely token, the way back to the likeliest needs no edit.
        if token != attempt.choices[place].spread.tokens[0]:
            suspects, slopes = yield from find_suspects(self.attempts, alternative)
            if not suspects:
                return None
            features = self._suppressed(suspects, slopes)
        return (yield from self.attempts.turn(attempt, place, features))

    def _suppressed(self, suspects: tuple[Feature, ...], slopes: Slopes) -> tuple[Feature, ...]:
        return suspects

    def first_turn(self) -> Program[Turn | None]:
        """What the first retry would suppress, and at which token. Nothing is written."""
        for _ in range(_PATIENCE):
            if (alternative := (yield from self._alternatives.best())) is None:
                break
            attempt, place, token, _ = alternative
            if token == attempt.choices[place].spread.tokens[0]:
                break  # chance drew the token that stands there, and no feature chose it
            if found := (yield from find_suspects(self.attempts, alternative))[0]:
                return self.attempts.turned(place, attempt.step.tokens[place], token, found)
        return None


class RandomFeatures(Suppression):
    """In each suspect's place, another feature of its layer that is about as active there."""

    def _suppressed(self, suspects: tuple[Feature, ...], slopes: Slopes) -> tuple[Feature, ...]:
        sizes = sizes_of(slopes.indices, slopes.activations, self.attempts.setup.bank.d_sae)
        spared = [*suspects, *(edit.feature for edit in self.attempts.trace.edits)]
        moved = stand_ins(map(Edit, suspects), sizes, spared, self._generator())
        return tuple(edit.feature for edit in moved)


class ForcedToken(_Turning):
    def _take(self, alternative: Alternative) -> Program[Attempt | None]:
        attempt, place, token, _ = alternative
        return (yield from self.attempts.turn(attempt, place, (), forced=token))


MakePolicy = Callable[[Attempts, Attempt], Policy]


def policy_for(steering: str, temperature: float) -> MakePolicy | None:
    """`temperature` is the resampling control's."""
    policies: dict[str, MakePolicy | None] = {
        "repair": Suppression,
        "random": RandomFeatures,
        "resample": partial(Resampling, temperature=temperature),
        "token": ForcedToken,
        "off": None,
    }
    return policies[steering]
