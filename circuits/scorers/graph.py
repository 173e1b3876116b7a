"""The circuit detector: a step's graph in, a verdict out."""

from collections.abc import Mapping
from dataclasses import dataclass

from circuits.attribution.signature import Signature
from circuits.scorers.classifier import Classifier
from circuits.trace import Feature, Verdict


@dataclass(frozen=True)
class Detector:
    classifier: Classifier
    threshold: float
    """A step is flagged when its risk is above this."""

    def verdict(self, signature: Signature, suspects: tuple[Feature, ...]) -> Verdict:
        risk = self.classifier.risk(signature)
        if risk is None:
            return Verdict(None, note="the step's graph holds a value that is not a number")
        return Verdict(risk, suspects, flagged=risk > self.threshold)


def rank_suspects(
    strengths: Mapping[Feature, float], effects: Mapping[Feature, float]
) -> tuple[Feature, ...]:
    """The error features that have an effect in the step, by how much of it a repair removes."""
    at_work = [feature for feature in strengths if effects.get(feature, 0) > 0]
    return tuple(sorted(at_work, key=lambda feature: -strengths[feature] * effects[feature]))
