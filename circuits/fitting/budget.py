"""Size the stages of a fit to the time that the user allows.

1. The estimate chooses the share of the data for the features and for validation.
2. The real time of the validation attempts corrects the estimate, and chooses the share that the
   detector trains on. That is most of the work, so the whole comes closer than the estimate.

Both shares are saved, so a run that resumes goes on with the same problems.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from circuits.errors import CircuitsError
from circuits.fitting.forecast import Forecast
from circuits.store import Store

_USED = 0.9
"""Of the time. The rest is for cards and for saving."""
_HALVINGS = 14
_BEFORE_TRAINING = ("transcoders", "error features", "attempts")

Estimator = Callable[[float, float | None], Forecast]
"""From the two shares. With `None` for the second, the detector has nothing to train on."""


@dataclass
class Budget:
    minutes: float
    store: Store
    began: float = field(default_factory=time.monotonic)
    _is_new: bool = False

    def _left(self) -> float:
        return _USED * 60 * self.minutes - (time.monotonic() - self.began)

    def _saved(self, name: str) -> float | None:
        return self._part.get(name, lambda stored: float(stored["share"]))

    @property
    def _part(self) -> Store:
        return self.store.part("budget")

    def share(self, estimate: Estimator) -> float:
        if (saved := self._saved("share")) is not None:
            return saved
        if (least := estimate(0, 0).seconds) > self._left():
            needed = math.ceil((least + time.monotonic() - self.began) / (60 * _USED))
            raise CircuitsError(
                f"the smallest such fit needs about {needed:,} min here: allow more --minutes, or "
                "run --estimate without it, which says what makes each stage cheaper"
            )
        self._is_new = True
        return _largest(lambda own: estimate(own, own).seconds <= self._left())

    def begin(self, share: float, settings: Mapping[str, object]) -> None:
        """The share holds for the `settings` that the estimate was made with, and no others."""
        self.store.claim("budget", settings)
        self._part.put("share", {"share": share})

    def training(self, estimate: Estimator, share: float, validate: Callable[[], object]) -> float:
        """`validate` makes the validation attempts. A run that resumed may have some already, so
        it cannot time them, and keeps to the estimate."""
        if (saved := self._saved("training")) is not None:
            return saved
        training, began = share, time.monotonic()
        validate()
        if self._is_new:
            early = {stage.name: stage.seconds for stage in estimate(share, None).stages}
            pace = (time.monotonic() - began) / early["attempts"]
            done = sum(early.get(name, 0) for name in _BEFORE_TRAINING)
            training = _largest(
                lambda own: pace * (estimate(share, own).seconds - done) <= self._left()
            )
        self._part.put("training", {"share": training})
        return training


def _largest(fits: Callable[[float], bool]) -> float:
    """From 0 to 1."""
    low, high = 0.0, 1.0
    if fits(high):
        return high
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low
