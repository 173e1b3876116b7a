"""All that `circuits compare` finds from the scorers' risks."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from circuits.display import draw
from circuits.errors import CircuitsError
from circuits.evaluation.comparison_tables import further_tables, main_table, pairs_table
from circuits.evaluation.frames import scores_frame
from circuits.evaluation.headline import headline
from circuits.evaluation.leader import Leader, find_leader
from circuits.evaluation.pairs import Pairs, measure_pairs
from circuits.evaluation.samples import Part, Sample, check_scores, tasks_of
from circuits.evaluation.scores import Column, Scores
from circuits.evaluation.slices import DETECTORS, Slice, Transfer, measure_slice, measure_transfer
from circuits.evaluation.table import Table
from circuits.solution import Solution
from circuits.statistics import Estimate, proportion


def disagreements(scores: Scores, count: int) -> list[int]:
    """Indices of up to `count` steps on which the cheap scorers' risks spread most, floors aside.

    Problems and tasks take turns, and so do steps that the circuit detector gets wrong and the
    rest, so that the choice does not flatter it. A larger count only adds to the list.
    """
    check_scores(scores)
    spreads, detector = _spreads(scores), circuit_detector(scores)
    traits = {row: _traits(scores, row, detector) for row in spreads}
    used: Counter[tuple[int, Hashable]] = Counter()
    chosen: list[int] = []
    while traits and len(chosen) < count:
        chosen.append(min(traits, key=lambda row: ([used[t] for t in traits[row]], -spreads[row])))
        used.update(traits.pop(chosen[-1]))
    return chosen


def _spreads(scores: Scores) -> dict[int, float]:
    """The standard deviation of the verdicts, for each step on which they differ."""
    cheap = [c.risks for c in scores.columns if not c.costly and c.family != "floor"]
    given = [risks[np.isfinite(risks)] for risks in np.array(cheap, dtype=float).T]
    return {row: float(risks.std()) for row, risks in enumerate(given) if len(set(risks)) > 1}


def circuit_detector(scores: Scores) -> Column | None:
    circuits = [column for column in scores.columns if column.family == "circuit"]
    return min(circuits, key=lambda c: (c.costly, c.name != DETECTORS[0]), default=None)


def _traits(scores: Scores, row: int, detector: Column | None) -> list[tuple[int, Hashable]]:
    """What should vary among the chosen steps, the most important first."""
    step, mistaken = scores.steps[row], False
    if detector and detector.risks[row] is not None:
        mistaken = bool(detector.flagged[row] != step.wrong)
    kinds = (mistaken, (step.task, mistaken), (step.wrong, mistaken), (step.task, step.unit))
    return list(enumerate((step.solution.problem, step.task, *kinds)))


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


__all__ = ["Comparison", "circuit_detector", "disagreements", "summarise"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """Scorers on the same unseen steps. Intervals are 95%, from a bootstrap over units."""

    tasks: tuple[str, ...]
    slices: tuple[Slice, ...]
    """All steps, each task, right and wrong answers; then new steps and the subset, likewise."""
    transfer: tuple[Transfer, ...]
    flawless: tuple[Flawless, ...]
    unsound: tuple[Unsound, ...]
    method: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    pairs: tuple[Pairs, ...] = ()
    """Right against wrong attempts at one step: of all tasks, of each, then of the subset."""
    leaders: tuple[Leader, ...] = ()
    """The best scorer on all steps, and then on the subset, where any has a figure."""
    scores: Scores | None = field(default=None, compare=False)

    def to_frame(self) -> Any:
        """A DataFrame with a row for each labelled step, and each scorer's risk and flag."""
        assert self.scores
        return scores_frame(self.scores)

    @property
    def headline(self) -> list[str]:
        """Sentences on the best scorer, its lead and its cost, and on those that are at chance."""
        return headline(self)

    @property
    def distinct_slices(self) -> list[Slice]:
        """A lone task's slices are left out, since they are those of all steps again."""
        return [one for one in self.slices if len(self.tasks) > 1 or one.part.task is None]

    def task_slices(self, *, subset: bool = False) -> list[Slice]:
        parts = [Part(task, subset=subset) for task in self.tasks]
        return [one for one in self.slices if one.part in parts]

    def slice(
        self,
        task: str | None = None,
        *,
        correct: bool | None = None,
        subset: bool = False,
        new: bool = False,
    ) -> Slice:
        """By default, of all steps."""
        part = Part(task, correct, subset, new)
        for one in self.slices:
            if one.part == part:
                return one
        known = "; ".join(str(one.part) for one in self.slices)
        raise CircuitsError(f"there is no slice {str(part)!r}; the slices are: {known}")

    def table(self) -> str:
        """The main results, in aligned Markdown."""
        answer, pairs = Table("", [], [], self.headline), pairs_table(self)
        parts = (answer.markdown(), main_table(self).markdown(), pairs.title, pairs.markdown())
        return "\n\n".join(parts)

    def markdown(self) -> dict[str, str]:
        """The further tables, by name."""
        return {name: table.markdown() for name, table in further_tables(self).items()}

    def to_record(self) -> dict[str, Any]:
        """For JSON. What could not be measured is `None` or left out, and never NaN."""
        slices = [{**asdict(one), "base_rate": one.base_rate} for one in self.slices]
        figures = {k: v for k, v in asdict(replace(self, scores=None)).items() if k != "scores"}
        return {**figures, "slices": slices, "headline": self.headline}

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        return f"<Comparison on {self.slice().steps} steps>"

    def _repr_html_(self) -> str:
        return draw("comparison_html", self.headline, main_table(self), pairs_table(self))


def summarise(scores: Scores) -> Comparison:
    """No step is dropped, and a costly scorer is only ever measured on the subset."""
    check_scores(scores)
    tasks = tasks_of(scores)
    parts = [Part(), *map(Part, tasks), Part(correct=True), Part(correct=False)]
    if not all(step.new for step in scores.steps):
        parts += [Part(task, new=True) for task in (None, *tasks)]
    if any(column.costly for column in scores.columns):
        parts += [Part(task, subset=True) for task in (None, *tasks)]
    found = Comparison(
        tasks,
        tuple(measure_slice(scores, part) for part in parts),
        tuple(measure_transfer(scores)),
        tuple(flawless_chains(scores)),
        tuple(unsound_answers(scores)),
        tuple(scores.method),
        tuple(scores.cautions),
        tuple(measure_pairs(scores, p) for p in parts if p.correct is None and not p.new),
    )
    leaders = (
        find_leader(scores, Part(subset=subset), found.task_slices(subset=subset))
        for subset in (False, True)
    )
    return replace(found, leaders=tuple(filter(None, leaders)), scores=scores)
