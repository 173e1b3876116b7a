"""How the repair loop is to run."""

from dataclasses import dataclass
from typing import Literal, get_args

from circuits.errors import CircuitsError

Steering = Literal["repair", "off", "random", "resample"]


@dataclass(frozen=True)
class RepairOptions:
    steering: Steering = "repair"
    """`off` scores steps and changes nothing. The two controls run the same loop as `repair`,
    but suppress matched `random` features, or `resample` the step with no edits."""
    retries: int = 2
    """The most for one step."""
    trace_retries: int = 6
    """The most for one problem."""
    threshold: float | None = None
    """The risk above which a step is written again. `None` is the kit's."""
    seed: int = 0
    """Only the controls draw random numbers."""

    def __post_init__(self) -> None:
        if self.steering not in get_args(Steering):
            choices = ", ".join(get_args(Steering))
            raise CircuitsError(f"steering is {self.steering!r}: choose from {choices}")
        if self.retries < 0 or self.trace_retries < 0:
            raise CircuitsError("a cap on retries cannot be negative")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise CircuitsError(f"the threshold is {self.threshold}, and must be from 0 to 1")


@dataclass(frozen=True)
class RetryRule:
    """A task's settings for the loop, kept in its kit. The random control follows them too."""

    margin: float = 0.0
    """A retry is kept only if it lowers the risk by more than this. Resampling has no margin: the
    detector doubts sampled text, so a margin would cost it most of its fixes."""
    second: float = 2.0
    """The second retry multiplies the strengths by this, and any other by its own number."""

    def __post_init__(self) -> None:
        if not (0 <= self.margin < 1 and self.second > 0):
            raise ValueError("a retry rule needs a margin from 0 to 1, and a positive `second`")

    def margin_for(self, *, resampling: bool) -> float:
        return 0.0 if resampling else self.margin

    def force(self, retry: int) -> float:
        return self.second if retry == 2 else retry
