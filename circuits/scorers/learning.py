"""Train any of the small learned scorers by name."""

from collections.abc import Sequence

from circuits.errors import CircuitsError
from circuits.scorers.probes.scorer import PROBES
from circuits.scorers.probes.training import train_probe
from circuits.scorers.registry import TRAINABLE
from circuits.scorers.scorer import Example, StepScorer
from circuits.scorers.signatures import SIGNATURES, SignatureScorer


def needs_of(kind: str) -> frozenset[str]:
    """The signals that it reads."""
    if kind not in TRAINABLE:
        raise CircuitsError(f"cannot train a {kind!r}: choose from {', '.join(TRAINABLE)}")
    return frozenset((PROBES[kind] if kind in PROBES else SIGNATURES[kind]).needs)


def learn(
    kind: str, examples: Sequence[Example], validation: Sequence[Example] = (), seed: int = 0
) -> StepScorer:
    """Probe networks choose their epoch on `validation`; the rest tune by cross-validation."""
    needs_of(kind)
    if kind in PROBES:
        return train_probe(kind, examples, validation, seed)
    return SignatureScorer.train(kind, examples, seed)
