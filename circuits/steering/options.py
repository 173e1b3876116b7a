"""How the repair loop is to run."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

from circuits.errors import CircuitsError, expect

Steering = Literal["auto", "repair", "off", "random", "resample", "token"]
CONTROLS = ("random", "resample", "token")


@dataclass(frozen=True)
class RepairOptions:
    steering: Steering = "auto"
    """`auto` is `repair`, except on a task where the kit found no gain from it. `off` scores steps
    and changes nothing. The controls run the same loop as `repair`, but suppress matched `random`
    features, `resample` the step with no edits, or force the alternative `token`."""
    retries: int = 16
    """The most for one step."""
    trace_retries: int = 32
    """The most for one problem."""
    threshold: float | None = None
    """The risk above which a step is written again. `None` is the kit's."""
    seed: int = 0
    """Only the controls draw random numbers."""
    budget: float | None = None
    """As in `RetryRule`. `None` is the kit's."""

    def __post_init__(self) -> None:
        if self.steering not in get_args(Steering):
            choices = ", ".join(get_args(Steering))
            raise CircuitsError(f"steering is {self.steering!r}: choose from {choices}")
        for name in ("retries", "trace_retries", "seed", "threshold", "budget"):
            kind = Real | None if name in ("threshold", "budget") else Integral
            expect(getattr(self, name), kind, name)
        if self.retries < 0 or self.trace_retries < 0:
            raise CircuitsError("a cap on retries cannot be negative")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise CircuitsError(f"the threshold is {self.threshold}, and must be from 0 to 1")
        if self.budget is not None and not 0 <= self.budget < math.inf:
            raise CircuitsError(f"the budget is {self.budget}, and must be a number from 0")


@dataclass(frozen=True)
class RetryRule:
    """The loop's settings for one way of retrying. Fitting tunes them on validation problems."""

    margin: float = 0.0
    """A retry is kept only if its risk is below the first attempt's by more than this."""
    budget: float = 3.0
    """A step is retried until the retries have written this many times its own tokens. The
    budget shrinks with the chance that an earlier step is wrong already."""
    threshold: float | None = None
    """In place of the scorer's own."""
    flagged_margin: float = 0.0
    """A retry that is still flagged must also clear this margin."""

    def __post_init__(self) -> None:
        if not (0 <= self.margin < 1 and 0 <= self.flagged_margin < 1 and self.budget >= 0):
            raise ValueError("a retry rule needs margins from 0 to 1, and a budget from 0")
