"""What every way of judging a step has in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from circuits.errors import CircuitsError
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


@dataclass(frozen=True)
class Example:
    """A labelled step, to train on."""

    evidence: Evidence
    wrong: bool


def text_evidence(solution: Solution) -> list[Evidence]:
    """Of each step, for the scorers that need no signal."""
    steps, task = solution.steps, solution.task or ""
    return [Evidence(solution.problem, steps[: n + 1], task) for n in range(len(steps))]


class StepScorer(ABC):
    """Judges steps. A subclass sets `name` and writes `score`."""

    name: str
    threshold: float = 0.5
    """A step is flagged when its risk is above this."""
    needs: frozenset[str] = frozenset()
    """The names of the model's signals that it reads. With none, no model is loaded for it."""
    spec: str = ""
    """The text that the catalogue made it from, if it did."""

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
