"""Size the stages of a fit to the time that the user allows.

1. The estimate chooses the share of the data for the features and for validation.
2. The real time of the validation attempts corrects the estimate, and chooses the share that the
   detector trains on. That is most of the work, so the whole comes closer than the estimate.
3. A few problems leave the batch half empty, and so take longer each than many. When the detector's
   attempts are made, their own time therefore chooses that share once more.

Both shares are saved, so a run that resumes goes on with the same problems.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from circuits.errors import CircuitsError
from circuits.fitting.forecast import Forecast
from circuits.store import Store

_USED = 0.9
"""Of the time. The rest is for the estimate's error in the last stages."""
_HALVINGS = 14
_FEATURES = ("transcoders", "error features")
_WORTH_ADDING = 1.1
"""The least growth of the attempts that is worth another batch."""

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

    def training(
        self, estimate: Estimator, share: float, attempt: Callable[[float | None], object]
    ) -> float:
        """`attempt` makes those attempts for a second share that are still lacking. A run that
        resumed may have some already, so it cannot time them, and keeps to the first share."""
        if (saved := self._saved("training")) is not None:
            return saved
        if not self._is_new:
            return share

        def seconds(training: float | None, names: Sequence[str]) -> float:
            return sum(s.seconds for s in estimate(share, training).stages if s.name in names)

        def in_time(training: float | None, before: float) -> float:
            began, made = time.monotonic(), seconds(training, ["attempts"])
            attempt(training)
            pace, done = (time.monotonic() - began) / (made - before), made + seconds(0, _FEATURES)
            return _largest(
                lambda own: pace * (estimate(share, own).seconds - done) <= self._left()
            )

        self._part.put("training", {"share": (training := in_time(None, 0))})
        more = in_time(training, seconds(None, ["attempts"]))
        if seconds(more, ["attempts"]) < _WORTH_ADDING * seconds(training, ["attempts"]):
            return training
        self._part.put("training", {"share": more})
        return more


def _largest(fits: Callable[[float], bool]) -> float:
    """From 0 to 1."""
    low, high = 0.0, 1.0
    if fits(high):
        return high
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low
