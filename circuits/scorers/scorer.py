"""What every way of judging a step has in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from typing import Any, Self

from circuits.errors import CircuitsError, each
from circuits.solution import Solution
from circuits.trace import Feature, Verdict

Signal = Mapping[str, Any]
"""What was read from the model for one step: tensors, and anything that JSON can hold."""


@dataclass(frozen=True)
class Evidence:
    """All that a scorer is told about one step. It holds no later step and no reference answer."""

    problem: str
    steps: tuple[str, ...]
    """The last is the one to judge."""
    task: str = ""
    signals: Mapping[str, Signal] = field(default_factory=dict, repr=False)
    """At least those that the scorer `needs`."""
    unfamiliar: str = ""
    """Why the text is unlike what the kit was fitted on, if it is."""
    id: str | int = ""
    fields: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Its record's other fields, without the labels and the reference."""

    def __post_init__(self) -> None:
        if isinstance(self.steps, str) or not isinstance(self.problem, str) or not self.steps:
            raise CircuitsError("evidence has a problem as text, and a list of at least one step")

    @classmethod
    def of(cls, solution: Solution, step: int, **known: Any) -> "Evidence":
        given: dict[str, Any] = {"id": solution.id, "fields": solution.fields}
        given["task"] = solution.task or ""
        return cls(solution.problem, solution.steps[: step + 1], **given | known)


@dataclass(frozen=True)
class Example:
    """A labelled step, to train on."""

    evidence: Evidence
    wrong: bool


def text_evidence(solution: Solution) -> list[Evidence]:
    """Of each step, for the scorers that need no signal."""
    return [Evidence.of(solution, step) for step in range(len(solution.steps))]


def _checking(score: Callable[[Any, Sequence[Evidence]], list[Verdict]]) -> Any:
    """So that every scorer says what it lacks, where it would raise a `KeyError`."""

    @wraps(score)
    def checked(self: "StepScorer", steps: Sequence[Evidence]) -> list[Verdict]:
        steps = each(steps, Evidence, "steps")
        try:
            return score(self, steps)
        except KeyError as error:
            if not any(str(error.args[0]) in self.needs - set(step.signals) for step in steps):
                raise
            raise CircuitsError(
                f"{self.name} reads the model's signal {error}, which this Evidence lacks: give "
                "the solution to circuits.check, which runs the model"
            ) from error

    return checked


class StepScorer(ABC):
    """Judges steps. A subclass sets `name` and writes `score`."""

    name: str
    threshold: float = 0.5
    """A step is flagged when its risk is above this."""
    needs: frozenset[str] = frozenset()
    """The names of the model's signals that it reads. With none, no model is loaded for it."""
    spec: str = ""
    """The text that the catalogue made it from, if it did."""

    def __init_subclass__(cls) -> None:
        if "score" in vars(cls):
            cls.score = _checking(cls.score)  # type: ignore[method-assign]

    @abstractmethod
    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        """One verdict for each, in order. None depends on what else is in the batch.

        A step that cannot be judged gets a risk of `None` and a note that says why. If the
        scorer broke down, the note begins with `failed: `.
        """

    def verdict(
        self, risk: float | None, note: str = "", suspects: tuple[Feature, ...] = ()
    ) -> Verdict:
        """Flags the risk if it is high. One that is not a number becomes no verdict."""
        if risk is None and note:
            return Verdict(None, note=note)
        if risk is None or not math.isfinite(risk):
            return Verdict(None, note=f"failed: {note or 'the score is not a number'}")
        return Verdict(float(risk), suspects, note, flagged=bool(risk > self.threshold))

    def reflagged(self, verdict: Verdict) -> Verdict:
        """For a scorer whose parts have thresholds of their own: one set on it overrides them."""
        if verdict.risk is None or "threshold" not in vars(self):
            return verdict
        return replace(verdict, flagged=verdict.risk > self.threshold)

    @property
    def identity(self) -> str:
        """Changes whenever its risks would. Saved scores are filed under it."""
        return self.spec or self.name

    def close(self) -> None:  # noqa: B027
        """End any process or connection that it keeps. It starts them again if it is used."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


Scorer = StepScorer | str | Path | Callable[[Evidence], Any]
"""A scorer, its name or its file, or a function from a step to its risk."""


class Unscored(StepScorer):
    """Gives no verdict: for steps that are only written, or whose signals are only gathered."""

    name = "unscored"

    def __init__(self, *needs: str) -> None:
        self.needs = frozenset(needs)

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        return [Verdict(None)] * len(steps)


def score_steps(scorer: StepScorer, steps: Sequence[Evidence]) -> list[Verdict]:
    """Holds any scorer to its contract."""
    verdicts = scorer.score(steps)
    if len(verdicts) != len(steps):
        raise CircuitsError(f"{scorer.name} gave {len(verdicts)} verdicts for {len(steps)} steps")
    if odd := [v.risk for v in verdicts if v.risk is not None and not 0 <= v.risk <= 1]:
        raise CircuitsError(f"{scorer.name} gave a risk of {odd[0]}, which is not from 0 to 1")
    return verdicts
