"""A detector that reads the signature of a step's graph with a classifier, and names no token."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.attribution.live import LiveGraph, by_feature
from circuits.attribution.signature import Signature
from circuits.model.editing import places
from circuits.trace import Feature, Verdict


@dataclass(frozen=True)
class Classifier:
    """A linear score of the profile, joined with boosted trees on that score and the statistics."""

    weights: Float[Tensor, "channel entry"]
    """Empty for a signature with no profile."""
    bias: Float[Tensor, ""]
    tested: Int[Tensor, "tree node"]
    """The input that each node compares: 0 is the linear score, and the statistics follow."""
    thresholds: Float[Tensor, "tree node"]
    children: Int[Tensor, "tree node 2"]
    """Where to go if the input is at most the threshold, and if not. A leaf leads to itself."""
    leaves: Float[Tensor, "tree node"]
    calibration: Float[Tensor, " 3"]
    """The log-odds are this times (linear score, sum of the leaves, 1)."""

    def risk(self, signature: Signature) -> float | None:
        """`None` if the signature holds something that is not a number."""
        linear = self.bias
        if signature.profile is not None:
            terms = signature.profile * self.weights
            linear = linear + (terms.coalesce().values() if terms.is_sparse else terms).sum()
        inputs = torch.cat([linear[None], signature.statistics])
        if not inputs.isfinite().all():
            return None
        scores = torch.stack([linear, self._forest(inputs), torch.ones(())])
        return float(torch.sigmoid(scores.double() @ self.calibration.double()))

    def _forest(self, inputs: Tensor) -> Tensor:
        trees = torch.arange(len(self.tested))
        nodes = torch.zeros_like(trees)
        for _ in range(self.tested.shape[1].bit_length()):
            above = inputs[self.tested[trees, nodes]] > self.thresholds[trees, nodes]
            nodes = self.children[trees, nodes, above.long()]
        return self.leaves[trees, nodes].sum().float()

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Classifier":
        return cls(**tensors)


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
    table = by_feature(graph.indices, graph.features.abs().sum(0, keepdim=True), d_sae, "sum")
    layers, indices = places(strengths)
    sizes = table.index_select(1, layers * d_sae + indices).to_dense()[0]
    effects = dict(zip(strengths, sizes.tolist(), strict=True))
    return rank_suspects(strengths, effects)


def rank_suspects(
    strengths: Mapping[Feature, float], effects: Mapping[Feature, float]
) -> tuple[Feature, ...]:
    """The error features that have an effect in the step, by how much of it a repair removes."""
    at_work = [feature for feature in strengths if effects.get(feature, 0) > 0]
    return tuple(sorted(at_work, key=lambda feature: -strengths[feature] * effects[feature]))
