"""The raw material of a comparison: unseen labelled steps, and every scorer's risks on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from circuits.solution import Solution


@dataclass(frozen=True)
class ScoredStep:
    """A labelled step. None follows its solution's first wrong one."""

    solution: Solution
    """Whole, with its task, its labels and whether its answer is right."""
    step: int
    wrong: bool
    unit: str
    """What a bootstrap resamples: the problem, or the template that it came from."""
    in_subset: bool
    """Whether the costly scorers saw it. The subset is made of whole solutions."""
    new: bool = True
    """It is no answer line, and no training step had its words after the same line."""

    @property
    def task(self) -> str:
        return self.solution.task or ""


@dataclass(frozen=True)
class Column:
    """One scorer's results. The sequences have an entry for each of `Scores.steps`."""

    name: str
    family: str
    """`circuit`, `probe`, `prm`, `text`, `uncertainty`, `formal`, `judge`, `fusion` or `floor`."""
    risks: Sequence[float | None]
    """Calibrated on validation problems. `None` is no verdict, or a step that it did not see."""
    flagged: Sequence[bool]
    """At a threshold chosen on validation problems."""
    milliseconds: Sequence[float]
    """Beyond generating the step, with the signals that it needs."""
    generated_tokens: Sequence[int]
    """That scoring the step took."""
    costly: bool = False
    """It saw only the subset."""
    learned: bool = False
    alternative_risks: Sequence[float | None] = ()
    """One for each of `Scores.alternatives`."""
    thresholds: Sequence[float] = ()
    """The risk above which each step is flagged. Empty if that is not known."""


@dataclass(frozen=True)
class Scores:
    steps: Sequence[ScoredStep]
    columns: Sequence[Column]
    neutral: Mapping[str, float]
    """For each task, the share of wrong steps outside the test set. A step with no verdict is
    ranked at this risk, so that it is neither dropped nor taken to be safe."""
    transfer: Mapping[tuple[str, str], Sequence[float | None]] = field(default_factory=dict)
    """By scorer and the one task that it was trained on: its risks on all steps, uncalibrated."""
    method: Sequence[str] = ()
    """Sentences on how the scores were made, for the report."""
    cautions: Sequence[str] = ()
    """Where the scorers' terms were not equal. These stand under the tables."""
    alternatives: Sequence[ScoredStep] = ()
    """Other attempts at generated steps. They count only in pairs."""
