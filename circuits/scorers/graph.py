"""A detector that reads the signature of a step's graph, and names no token."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from circuits.attribution.live import LiveGraph
from circuits.attribution.signature import Signature
from circuits.model.editing import places
from circuits.scorers.classifier import Classifier
from circuits.trace import Feature, Verdict

NO_DETECTOR = "the kit has no detector: `circuits fit --problems` trains one"


@dataclass(frozen=True)
class Detector:
    classifier: Classifier
    threshold: float
    """A step is flagged when its risk is above this."""

    def tensors(self) -> dict[str, Tensor]:
        return self.classifier.tensors()

    def verdict(self, signature: Signature, suspects: tuple[Feature, ...]) -> Verdict:
        risk = self.classifier.risk(signature)
        if risk is None:
            return Verdict(None, note="failed: the step's graph holds a value that is not a number")
        return Verdict(risk, suspects, flagged=risk > self.threshold)


def live_suspects(
    strengths: Mapping[Feature, float], graph: LiveGraph, d_sae: int
) -> tuple[Feature, ...]:
    table = graph.by_feature(graph.features.abs().sum(0), d_sae, "sum")
    effects = dict(zip(strengths, table[places(strengths)].tolist(), strict=True))
    return rank_suspects(strengths, effects)


def rank_suspects(
    strengths: Mapping[Feature, float], effects: Mapping[Feature, float]
) -> tuple[Feature, ...]:
    """The error features that have an effect in the step, by how much of it a repair removes."""
    at_work = [feature for feature in strengths if effects.get(feature, 0) > 0]
    return tuple(sorted(at_work, key=lambda feature: -strengths[feature] * effects[feature]))
