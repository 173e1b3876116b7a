"""How a search is to run."""

import math
from dataclasses import dataclass, replace
from typing import Literal, get_args

from circuits.errors import CircuitsError

Strategy = Literal["best-of-n", "majority", "weighted", "beam", "backtrack", "mcts"]

_SAMPLES = {"best-of-n": 8, "majority": 16, "weighted": 8, "beam": 5, "backtrack": 4, "mcts": 4}


@dataclass(frozen=True)
class SearchOptions:
    strategy: Strategy | None = None
    """`None` is `backtrack`, with repair."""
    samples: int | None = None
    """The budget: whole samples, beams, or for `backtrack` and `mcts` samples' worth of tokens.
    By default it is 16 for `majority`, 8 for `best-of-n` and `weighted`, 5 beams, and 4."""
    steer: bool = False
    """Whether a flagged step is repaired before the search goes on from it."""
    continuations: int = 5
    """Of each beam. For `backtrack` and `mcts`, the most that are tried at one step."""
    prune: float = 0.3
    """A step whose chance of being right is under this is refuted."""
    stop_early: bool = False
    """Gives up a sample at a refuted step. `beam` and `backtrack` always do."""
    adaptive: bool = False
    """Scales the budget by the chance that the greedy solution has a wrong step."""
    temperature: float | None = None
    """`None` is the kit's, for the task."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.strategy not in (None, *get_args(Strategy)):
            choices = ", ".join(get_args(Strategy))
            raise CircuitsError(f"there is no strategy {self.strategy!r}: choose from {choices}")
        for name in ("samples", "continuations"):
            if (count := getattr(self, name)) is not None and not (
                isinstance(count, int) and count >= 1
            ):
                raise CircuitsError(f"{name} must be a whole number from 1, not {count}")
        if not 0 <= self.prune <= 1:
            raise CircuitsError(f"prune is {self.prune}, and must be from 0 to 1")
        if self.temperature is not None and not 0.01 <= self.temperature < math.inf:
            raise CircuitsError(f"the temperature must be at least 0.01, not {self.temperature}")

    @property
    def budget(self) -> int:
        return self.samples or _SAMPLES[self.resolved().strategy or ""]

    @property
    def scores(self) -> bool:
        """Whether it needs a scorer."""
        return self.strategy != "majority" or self.steer or self.stop_early or self.adaptive

    def resolved(self) -> "SearchOptions":
        return self if self.strategy else replace(self, strategy="backtrack", steer=True)
