"""A task's error features, with what each was measured to do."""

from dataclasses import dataclass

from circuits.trace import Feature


@dataclass(frozen=True)
class ErrorFeature:
    feature: Feature
    strength: float
    """A repair scales the feature by one less this."""
    share: tuple[float, float, float]
    """Its share of the whole set's gain in the log-probability of right solutions, on validation
    problems, with the two ends of a 95% interval."""
