"""Every scorer, by name. A variant or a checkpoint follows a colon: `entropy:sum`, `prm:DIR`.

Nothing heavy is loaded for a scorer that does not need it.
"""

from functools import lru_cache
from circuits.data.tasks.expressions import ExpressionError, evaluate, parse, render
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from circuits.errors import CircuitsError
from circuits.scorers.scorer import StepScorer

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner
    from circuits.scorers.meaning import Meaning



@lru_cache(maxsize=4096)
def formal_value(step: str) -> tuple[str, ...] | None:
    """The values on each side of its equals signs. `None` if the step holds anything else."""
    sides = step.strip().removeprefix("Answer:").removeprefix("=").removesuffix(".").split("=")
    try:
        return tuple(render(evaluate(parse(side))) for side in sides)
    except ExpressionError:
        return None



_TEMPERATURES = ("1", "0.7")
VARIANTS: dict[str, tuple[str, ...]] = {
    "max-probability": ("step", "token"),
    "perplexity": ("log",),
    "entropy": ("mean", "sum", "max"),
    "self-certainty": ("mean", "min"),
    "p-true": ("choice", "choice-share", "plain", "plain-share"),
    "lexical-similarity": _TEMPERATURES,
    "degree-matrix": _TEMPERATURES,
    "semantic-entropy": _TEMPERATURES,
    "ccp": ("nli",),
}
"""The uncertainty measures. The first variant is the default, where the kit has no calibration."""
RESAMPLED = ("lexical-similarity", "degree-matrix", "semantic-entropy")
TRAINED = (
    *("probe", "hidden-probe", "attention-probe", "token-probe", "linear-probe"),
    *("transcoder-probe", "graph-refit", "text", "length", "fusion"),
)
"""These are read from the kit, or from a file."""
_BEST_PROBE = "transcoder-probe"
"""On the default kit's validation steps. It is the `probe` of a kit that names no other."""
_PLAIN = ("graph", "whole-graph", "z3", "lean", "random")
NAMES = (*_PLAIN, *TRAINED, "prm", "judge", *VARIANTS)


@dataclass(frozen=True)
class ScorerOptions:
    convention: str | None = None
    """A PRM's. By default it is told from the checkpoint."""
    trust_remote_code: bool = False
    """Lets a PRM's checkpoint run the code that it ships."""
    endpoint: str | None = field(default=None, repr=False)
    """An OpenAI-compatible URL, at which the judge's model is asked."""
    wording: str = "correct"
    """Of the judge's question."""
    references: Mapping[str, str] | None = None
    """By the text of the problem, the right answers that the judge is shown."""
    nli: str | None = None
    """Another NLI model, for the measures that compare meanings."""
    device: str = "auto"
    dtype: str = "auto"


class Catalogue:
    def __init__(
        self, reasoner: Callable[[], "Reasoner"], options: ScorerOptions = ScorerOptions()
    ) -> None:
        """`reasoner` is called once at most, when the model or the kit is needed."""
        self.reasoner, self.options = cache(reasoner), options

    def scorer(self, spec: str | Path) -> StepScorer:
        name, _, variant = str(spec).partition(":")
        if isinstance(spec, Path) or name not in NAMES:
            if Path(spec).is_file():
                return self._stored(Path(spec))
            raise CircuitsError(
                f"there is no scorer or file {str(spec)!r}: choose from {', '.join(NAMES)}"
            )
        if variant and name in TRAINED:
            return self._stored(Path(variant))
        if not variant and (name in TRAINED or name in VARIANTS):
            files = self.reasoner().kit.scorers
            if path := files.get(name) or (files.get(_BEST_PROBE) if name == "probe" else None):
                return self._stored(path)
            if name in TRAINED:
                raise CircuitsError(
                    f"the kit has no {name}: make one with `circuits train-probe` or "
                    "`circuits compare`, and give its file as the scorer"
                )
        return self.untuned(str(spec))

    def untuned(self, spec: str) -> StepScorer:
        """With no calibration from the kit."""
        name, _, variant = spec.partition(":")
        if name in VARIANTS:
            variant = variant or VARIANTS[name][0]
            scorer, spec = self._uncertainty(name, variant), f"{name}:{variant}"
        elif name == "prm":
            scorer = self._prm(variant)
            spec = f"prm:{Path(variant).resolve()}" if Path(variant).is_dir() else spec
        elif name == "judge":
            return self._judge(variant)
        elif name in _PLAIN and not variant:
            scorer = self._plain(name)
        else:
            raise CircuitsError(f"there is no scorer {spec!r}: choose from {', '.join(NAMES)}")
        scorer.spec = scorer.spec or spec
        return scorer

    def card(self) -> dict[str, Any]:
        """What a stored scorer that reads the model must be used with."""
        kit = self.reasoner().kit
        return {
            "model": kit.checkpoint.name,
            "weights": kit.checkpoint.fingerprint,
            "settings": self.reasoner().model.checkpoint.identity,
            "transcoders": kit.bank.fingerprint,
        }

    def _stored(self, path: Path) -> StepScorer:
        from circuits.scorers.files import read_scorer
        from circuits.scorers.signals.gathering import READ_FEATURES

        specs: list[str] = []

        def named(spec: str) -> StepScorer:
            specs.append(spec)
            return self.untuned(spec)

        stored = read_scorer(path, named)
        if (needs := stored.scorer.needs) or any(spec.startswith("judge:#") for spec in specs):
            here, theirs = self.card(), stored.card
            keys = ["weights", "settings", *["transcoders"] * bool(needs & READ_FEATURES)]
            for key in keys:
                if theirs.get(key, here[key]) != here[key]:
                    raise CircuitsError(
                        f"{path} was fitted on {theirs.get('model')} ({key} {theirs[key][:12]}), "
                        f"and cannot be used with {here['model']} ({key} {here[key][:12]})"
                    )
        return stored.scorer

    def _plain(self, name: str) -> StepScorer:
        if name == "z3":
            from circuits.scorers.formal.z3_checker import Z3Scorer

            return Z3Scorer()
        if name == "lean":
            from circuits.scorers.formal.lean import LeanScorer

            return LeanScorer()
        from circuits.steering.kit.scorers import GraphScorer, WholeGraphScorer
        from circuits.scorers.uncertainty import RandomScorer

        if name == "random":
            return RandomScorer()
        return (GraphScorer if name == "graph" else WholeGraphScorer)(self.reasoner().kit)

    def _uncertainty(self, name: str, variant: str) -> StepScorer:
        from circuits.scorers import resampling, uncertainty

        if name in RESAMPLED:
            kinds = (
                resampling.LexicalSimilarity,
                resampling.DegreeMatrix,
                resampling.SemanticEntropy,
            )
            return kinds[RESAMPLED.index(name)](self._meaning(), _temperature(name, variant))
        if variant not in VARIANTS[name]:
            choices = ", ".join(VARIANTS[name])
            raise CircuitsError(f"{name} has no variant {variant!r}: choose from {choices}")
        if name == "p-true":
            question, _, share = variant.partition("-")
            return uncertainty.PTrue(question, against_false=bool(share))
        if name == "ccp":
            return resampling.ClaimConditioned(self._meaning())
        return uncertainty.TokenUncertainty(name, variant)

    def _meaning(self) -> "Meaning":
        from circuits.scorers.meaning import NLI_MODEL, Meaning

        return Meaning(formal_value, self.options.nli or NLI_MODEL)

    def _prm(self, checkpoint: str) -> StepScorer:
        if not checkpoint:
            raise CircuitsError(
                "no PRM ships with the kit: name one as prm:CHECKPOINT, a hub name or a folder "
                "such as `circuits train-prm` makes"
            )
        from circuits.scorers.prm.scorer import PRMScorer

        given = self.options
        return PRMScorer(
            checkpoint,
            given.convention,
            trust_remote_code=given.trust_remote_code,
            device=given.device,
            dtype=given.dtype,
        )

    def _judge(self, variant: str) -> StepScorer:
        """`MODEL`, `MODEL#WORDING` or `#WORDING`. With no model it is the kit's."""
        from circuits.scorers.judge.scorer import Judge

        (model, _, wording), given = variant.partition("#"), self.options
        wording = wording or given.wording
        if given.endpoint:
            from circuits.scorers.judge.endpoint import EndpointBackend

            backend: Any = EndpointBackend(given.endpoint, model)
        else:
            from circuits.scorers.judge.local import LocalBackend

            local = model or self.reasoner().model
            backend = LocalBackend(local, device=given.device, dtype=given.dtype)
        judge = Judge(backend, given.references, wording=wording)
        if not (given.endpoint or given.references):  # a saved scorer holds neither
            judge.spec = f"judge:{model}#{wording}"
        return judge


def _temperature(name: str, text: str) -> float:
    try:
        temperature = float(text)
    except ValueError:
        temperature = math.nan
    if not 0.01 <= temperature <= 100:
        raise CircuitsError(f"{name} takes a temperature from 0.01 to 100, not {text!r}")
    return temperature


def catalogue_for(
    reasoner: "Reasoner | None", options: ScorerOptions = ScorerOptions()
) -> Catalogue:
    """With no reasoner, the default kit is loaded if it is needed."""

    def given_or_default() -> "Reasoner":
        from circuits.steering.reasoner import load

        return reasoner or load()

    return Catalogue(given_or_default, options)


def load_scorer(
    name: str | Path, reasoner: "Reasoner | None" = None, options: ScorerOptions = ScorerOptions()
) -> StepScorer:
    """A scorer by name, or from its file. The default kit is loaded if it is needed."""
    return catalogue_for(reasoner, options).scorer(name)
