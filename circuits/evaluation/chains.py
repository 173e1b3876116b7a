"""What the steps say of whole solutions: how many are flawless, and what right answers rest on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from circuits.evaluation.samples import Part, Sample, tasks_of
from circuits.evaluation.scores import Scores
from circuits.statistics import Estimate, proportion
from circuits.solution import Solution


@dataclass(frozen=True)
class Flawless:
    """The share of a task's solutions of one length that have no step labelled wrong."""

    task: str
    length: int
    share: Estimate


@dataclass(frozen=True)
class Unsound:
    """The share of right answers that rest on a faulty step."""

    part: Part
    refuted_by: str | None
    """A formal checker. With `None` the labels say which steps are faulty."""
    share: Estimate
    coverage: float
    """The share of their steps that had a verdict. The others may be faulty too."""


def _has_mark(scores: Scores, part: Part, marks: Sequence[bool]) -> dict[Solution, bool]:
    found: dict[Solution, bool] = {}
    for step, mark in zip(scores.steps, marks, strict=True):
        if part.holds(step):
            found[step.solution] = found.get(step.solution, False) or bool(mark)
    return found


def flawless_chains(scores: Scores) -> Iterator[Flawless]:
    for task in tasks_of(scores):
        flawed = _has_mark(scores, Part(task), [step.wrong for step in scores.steps])
        for length in sorted({len(solution.steps) for solution in flawed}):
            if share := proportion([not f for s, f in flawed.items() if len(s.steps) == length]):
                yield Flawless(task, length, share)


def unsound_answers(scores: Scores) -> Iterator[Unsound]:
    labels = [step.wrong for step in scores.steps]
    for checker in (None, *(column for column in scores.columns if column.family == "formal")):
        for task in (None, *tasks_of(scores)):
            part = Part(task, correct=True, subset=bool(checker and checker.costly))
            faulty = _has_mark(scores, part, checker.flagged if checker else labels)
            if share := proportion(list(faulty.values())):
                coverage = Sample(scores, part).covered(checker.risks if checker else labels).mean()
                yield Unsound(part, checker.name if checker else None, share, float(coverage))
