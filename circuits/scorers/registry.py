"""Every scorer, by name. Commands, comparisons and studies all take their names from here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    name: str
    family: str
    """Its group in a comparison. The family also decides what `maker` is given."""
    maker: str = ""
    """`module:Class` below `circuits`. With none, it is fitted, and read from a kit or a file."""
    variants: tuple[str, ...] = ()
    """What may follow a colon. The first is the default, where the kit has no calibration."""
    trains: str = ""
    """The kind of scorer that is trained for each task, if any."""
    learned: bool = False
    """From the model's own steps, so that it abstains on other text."""
    costly: bool = False
    """In a comparison it sees only the subset."""
    tuned: bool = True
    """A comparison chooses its variant, calibration and threshold on validation problems."""
    only_compared: bool = False
    """A control, which has no use outside a comparison."""


def _trained(name: str, family: str) -> Kind:
    return Kind(name, family, trains=name, learned=family != "floor")


def _of_tokens(name: str, *variants: str) -> Kind:
    return Kind(name, "uncertainty", "scorers.uncertainty:TokenUncertainty", variants)


def _of_more_passes(name: str, maker: str, *variants: str) -> Kind:
    return Kind(name, "uncertainty", f"scorers.{maker}", variants, costly=True)


TEMPERATURES = ("1", "0.7")
"""The variants of the measures that resample a step. Any other may be asked for."""
SCORERS = {
    kind.name: kind
    for kind in (
        Kind("graph", "circuit", "steering.kit.scorers:GraphScorer", learned=True),
        _trained("graph-refit", "circuit"),
        Kind(
            "whole-graph",
            "circuit",
            "steering.kit.scorers:WholeGraphScorer",
            learned=True,
            costly=True,
            tuned=False,
        ),
        _trained("hidden-probe", "probe"),
        _trained("attention-probe", "probe"),
        _trained("token-probe", "probe"),
        _trained("linear-probe", "probe"),
        _trained("transcoder-probe", "probe"),
        Kind("prm", "prm", "scorers.prm.scorer:PRMScorer", learned=True),
        _trained("text", "text"),
        _of_tokens("max-probability", "step", "token"),
        _of_tokens("perplexity", "log"),
        _of_tokens("entropy", "mean", "sum", "max"),
        _of_tokens("self-certainty", "mean", "min"),
        _of_more_passes(
            "p-true", "uncertainty:PTrue", "choice", "choice-share", "plain", "plain-share"
        ),
        _of_more_passes("lexical-similarity", "resampling:LexicalSimilarity", *TEMPERATURES),
        _of_more_passes("degree-matrix", "resampling:DegreeMatrix", *TEMPERATURES),
        _of_more_passes("semantic-entropy", "resampling:SemanticEntropy", *TEMPERATURES),
        _of_more_passes("ccp", "resampling:ClaimConditioned", "nli"),
        Kind("judge", "judge", "scorers.judge.scorer:Judge", costly=True),
        Kind("z3", "formal", "scorers.formal.z3_checker:Z3Scorer", tuned=False),
        Kind("lean", "formal", "scorers.formal.lean:LeanScorer", tuned=False),
        Kind("fusion", "fusion", learned=True),
        Kind("fusion-no-graph", "fusion", learned=True, only_compared=True),
        _trained("length", "floor"),
        Kind("shuffled", "floor", trains="graph-refit", only_compared=True),
        Kind("random", "floor", "scorers.uncertainty:RandomScorer"),
    )
}
"""In the order of a comparison's table."""
PROBE = "probe"
"""Stands for the kit's best probe."""
NAMES = (PROBE, *(name for name, kind in SCORERS.items() if not kind.only_compared))
TRAINABLE = tuple(name for name, kind in SCORERS.items() if kind.trains == name)
