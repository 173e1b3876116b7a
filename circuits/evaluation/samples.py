"""Some of a comparison's steps, as arrays for the metrics."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from circuits.errors import CircuitsError
from circuits.evaluation.scores import Column, ScoredStep, Scores
from circuits.statistics import Flags, Floats, Indices, Resamples, numbered


@dataclass(frozen=True)
class Part:
    """Which steps are meant. By default, all."""

    task: str | None = None
    correct: bool | None = None
    """Only those of solutions whose answer is right, or wrong."""
    subset: bool = False
    """Only those that the costly scorers saw too."""
    new: bool = False
    """Only those that are no answer line, and that training did not have word for word."""

    def holds(self, step: ScoredStep) -> bool:
        return (
            self.task in (None, step.task)
            and self.correct in (None, step.solution.correct)
            and (step.in_subset or not self.subset)
            and (step.new or not self.new)
        )

    def __str__(self) -> str:
        answers = {None: "", True: "right answers", False: "wrong answers"}[self.correct]
        task = "" if self.task is None else task_name(self.task)
        names = ["subset" * self.subset, "new steps" * self.new, task, answers]
        return ", ".join(filter(None, names)) or "all steps"


def task_name(task: str) -> str:
    return task or "no task"


def tasks_of(scores: Scores) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.task for step in scores.steps))


class Sample:
    """The steps of one part. Whatever is measured on it shares its resamples, and so is paired."""

    def __init__(self, scores: Scores, part: Part) -> None:
        self.rows = [row for row, step in enumerate(scores.steps) if part.holds(step)]
        self.steps = [scores.steps[row] for row in self.rows]
        self.columns = [column for column in scores.columns if part.subset or not column.costly]
        self.wrong: Flags = np.array([step.wrong for step in self.steps], dtype=bool)
        self.solutions: Indices = numbered(step.solution for step in self.steps)
        self.units = len({(step.task, step.unit) for step in self.steps})
        self._neutral = np.array([scores.neutral[step.task] for step in self.steps])

    def values(self, of_all_steps: Sequence[Any]) -> Floats:
        """`None` becomes NaN."""
        return np.array([of_all_steps[row] for row in self.rows], dtype=float)

    def covered(self, risks: Sequence[float | None]) -> Flags:
        return np.isfinite(self.values(risks))

    def risks(self, risks: Sequence[float | None]) -> Floats:
        """A step with no verdict stands at its task's neutral risk."""
        return np.where(self.covered(risks), self.values(risks), self._neutral)

    def flags(self, column: Column) -> Flags:
        return self.values(column.flagged) > 0

    @cached_property
    def resamples(self) -> Resamples:
        return Resamples.draw([s.unit for s in self.steps], [s.task for s in self.steps])

    @property
    def obstacle(self) -> str:
        """Why nothing can be measured here, if that is so."""
        if not self.steps:
            return "there are no steps"
        if self.wrong.all() or not self.wrong.any():
            return f"every step is {'wrong' if self.wrong[0] else 'right'}"
        if self.units == len({step.task for step in self.steps}):
            return "a task's steps come from one problem or template, which gives no interval"
        return ""


def check_scores(scores: Scores) -> None:
    """Raises an error for whatever would make a metric quietly wrong."""
    if not scores.steps or not scores.columns:
        raise CircuitsError("a comparison needs at least one labelled step and one scorer")
    name, count = Counter(column.name for column in scores.columns).most_common(1)[0]
    if count > 1:
        raise CircuitsError(f"{count} scorers are named {name!r}")
    for task in tasks_of(scores):
        if not 0 <= scores.neutral.get(task, np.nan) <= 1:
            raise CircuitsError(f"the task {task!r} has no neutral risk between 0 and 1")
    for column in scores.columns:
        _check_column(column, scores)
    for (name, task), risks in scores.transfer.items():
        _check_length(f"the risks of {name} trained on {task}", risks, scores)


def _check_length(what: str, values: Sequence[Any], scores: Scores) -> None:
    if len(values) != len(scores.steps):
        raise CircuitsError(f"{what} number {len(values)}, for {len(scores.steps)} steps")


def _check_column(column: Column, scores: Scores) -> None:
    for field in ("risks", "flagged", "milliseconds", "generated_tokens"):
        _check_length(f"the {field} of {column.name}", getattr(column, field), scores)
    if column.thresholds:
        _check_length(f"the thresholds of {column.name}", column.thresholds, scores)
    if len(column.alternative_risks) != len(scores.alternatives):
        raise CircuitsError(f"{column.name} does not have a risk for each alternative")
    risks = np.array([*column.risks, *column.alternative_risks], dtype=float)
    if ((risks < 0) | (risks > 1)).any():
        raise CircuitsError(f"{column.name} has a risk outside 0 to 1: calibrate it first")
    seen = [step.in_subset or not column.costly for step in scores.steps]
    if not np.isfinite(
        np.array([column.milliseconds, column.generated_tokens], float).T[seen]
    ).all():
        raise CircuitsError(f"{column.name} has a cost that is not a number")
