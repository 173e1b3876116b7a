"""Make a scorer from its name. A variant or a checkpoint follows a colon: `entropy:sum`, `prm:DIR`.

Nothing heavy is loaded for a scorer that does not need it.
"""

import math
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circuits.data.tasks.expressions import ExpressionError, evaluate, parse, render
from circuits.errors import CircuitsError, expect
from circuits.importing import import_named
from circuits.scorers.own import ColumnScorer, FunctionScorer
from circuits.scorers.registry import NAMES, PROBE, SCORERS, TEMPERATURES, Kind
from circuits.scorers.scorer import Scorer, StepScorer

if TYPE_CHECKING:
    from circuits.scorers.meaning import Meaning
    from circuits.steering.reasoner import Reasoner


@lru_cache(maxsize=4096)
def formal_value(step: str) -> tuple[str, ...] | None:
    """The values on each side of its equals signs. `None` if the step holds anything else."""
    sides = step.strip().removeprefix("Answer:").removeprefix("=").removesuffix(".").split("=")
    try:
        return tuple(render(evaluate(parse(side))) for side in sides)
    except ExpressionError:
        return None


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
    endpoint_tokens: int | None = None
    """The most tokens in a reply from the endpoint, its reasoning included."""


class Catalogue:
    def __init__(
        self, reasoner: Callable[[], "Reasoner"], options: ScorerOptions = ScorerOptions()
    ) -> None:
        """`reasoner` is called once at most, when the model or the kit is needed."""
        self.reasoner, self.options = cache(reasoner), options

    def scorer(self, spec: Scorer) -> StepScorer:
        if isinstance(spec, str) and _is_in_a_file(spec):
            spec = import_named(spec)
        if isinstance(spec, type) and issubclass(spec, StepScorer):
            spec = spec()
        if isinstance(spec, StepScorer):
            return spec
        if callable(spec):
            return FunctionScorer(spec)
        if not isinstance(spec, str | Path):
            raise CircuitsError(f"expected a StepScorer, its name or a function, not {spec!r}")
        name, _, variant = str(spec).partition(":")
        if name == "column" and variant:
            return ColumnScorer(variant)
        if isinstance(spec, Path) or name not in NAMES:
            if Path(spec).is_file():
                return self._stored(Path(spec))
            raise CircuitsError(
                f"there is no scorer or file {str(spec)!r}: choose from {', '.join(NAMES)}, "
                "column:NAME or FILE.py:FUNCTION"
            )
        is_fitted = name == PROBE or not SCORERS[name].maker
        if variant and is_fitted:
            return self._stored(Path(variant))
        if not variant and (is_fitted or SCORERS[name].variants):
            kit = self.reasoner().kit
            if path := kit.scorers.get(name) or (name == PROBE and kit.scorers.get(kit.best_probe)):
                return self._stored(path)
            if is_fitted:
                raise CircuitsError(
                    f"the kit has no {name}: make one with `circuits train-probe` or "
                    "`circuits compare`, and give its file as the scorer"
                )
        return self.untuned(str(spec))

    def untuned(self, spec: str) -> StepScorer:
        """With no calibration from the kit."""
        name, _, variant = spec.partition(":")
        kind = SCORERS.get(name)
        if kind and kind.variants:
            variant = variant or kind.variants[0]
            scorer, spec = self._uncertainty(kind, variant), f"{name}:{variant}"
        elif kind and kind.family == "prm":
            scorer = self._prm(kind, variant)
            spec = f"prm:{Path(variant).resolve()}" if Path(variant).is_dir() else spec
        elif kind and kind.family == "judge":
            return self._judge(kind, variant)
        elif kind and kind.maker and not variant:
            scorer = _make(kind, *([self.reasoner().kit] if kind.family == "circuit" else []))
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

    def _uncertainty(self, kind: Kind, variant: str) -> StepScorer:
        if kind.variants == TEMPERATURES:
            return _make(kind, self._meaning(), _temperature(kind.name, variant))
        if variant not in kind.variants:
            choices = ", ".join(kind.variants)
            raise CircuitsError(f"{kind.name} has no variant {variant!r}: choose from {choices}")
        if kind.name == "p-true":
            question, _, share = variant.partition("-")
            return _make(kind, question, against_false=bool(share))
        return (
            _make(kind, self._meaning()) if kind.name == "ccp" else _make(kind, kind.name, variant)
        )

    def _meaning(self) -> "Meaning":
        from circuits.scorers.meaning import NLI_MODEL, Meaning

        return Meaning(formal_value, self.options.nli or NLI_MODEL)

    def _prm(self, kind: Kind, checkpoint: str) -> StepScorer:
        if not checkpoint:
            raise CircuitsError(
                "no PRM ships with the kit: name one as prm:CHECKPOINT, a hub name or a folder "
                "such as `circuits train-prm` makes"
            )
        given = self.options
        return _make(
            kind,
            checkpoint,
            given.convention,
            trust_remote_code=given.trust_remote_code,
            device=given.device,
            dtype=given.dtype,
        )

    def _judge(self, kind: Kind, variant: str) -> StepScorer:
        """`MODEL`, `MODEL#WORDING` or `#WORDING`. With no model it is the kit's."""
        (model, _, wording), given = variant.partition("#"), self.options
        wording = wording or given.wording
        if given.endpoint:
            from circuits.scorers.judge.endpoint import EndpointBackend

            backend: Any = EndpointBackend(given.endpoint, model, max_tokens=given.endpoint_tokens)
        else:
            from circuits.scorers.judge.local import LocalBackend

            local = model or self.reasoner().model
            backend = LocalBackend(local, device=given.device, dtype=given.dtype)
        judge = _make(kind, backend, given.references, wording=wording)
        if not (given.endpoint or given.references):  # a saved scorer holds neither
            judge.spec = f"judge:{model}#{wording}"
        return judge


def _is_in_a_file(spec: str) -> bool:
    return spec.rpartition(":")[0].endswith(".py")


def is_users(spec: str) -> bool:
    """Whether it names a column or a function, which take no kit to make."""
    return spec.startswith("column:") or _is_in_a_file(spec)


def _make(kind: Kind, *arguments: Any, **options: Any) -> StepScorer:
    return pkgutil.resolve_name(f"circuits.{kind.maker}")(*arguments, **options)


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
    expect(options, ScorerOptions, "the scorer's options")
    if reasoner is not None and not hasattr(reasoner, "kit"):
        raise CircuitsError(
            f"expected a Reasoner from circuits.load, not {type(reasoner).__name__}"
        )

    def given_or_default() -> "Reasoner":
        from circuits.steering.reasoner import load

        return reasoner or load()

    return Catalogue(given_or_default, options)


def load_scorer(
    name: Scorer, reasoner: "Reasoner | None" = None, options: ScorerOptions = ScorerOptions()
) -> StepScorer:
    """From a name, a file or a function. The default kit is loaded if it is needed."""
    return catalogue_for(reasoner, options).scorer(name)
