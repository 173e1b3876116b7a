"""Right against wrong attempts at one step, after the same earlier steps.

A scorer can have a high AUROC by knowing which problems are hard. Within a pair that is no help.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from circuits.data.tasks.catalogue import recognise_leniently
from circuits.evaluation.samples import Part
from circuits.evaluation.scores import ScoredStep, Scores
from circuits.statistics import Estimate, Flags, Floats, Resamples, estimate


@dataclass(frozen=True)
class Ordering:
    """One scorer on some pairs."""

    family: str
    share: Estimate | None
    """Of the pairs, those whose wrong attempt has the higher risk. A tie counts a half, and so
    does a pair that lacks a verdict. `None` if every pair lacks one."""
    coverage: float
    """The share of the pairs with a verdict on both attempts."""
    where_the_model_erred: Estimate | None
    """The same share, of the pairs whose wrong attempt is the model's own first choice."""


@dataclass(frozen=True)
class Pairs:
    part: Part
    pairs: int
    units: int
    """The problems or templates that are resampled."""
    message: str = ""
    """Why there are no results, if there are none."""
    results: Mapping[str, Ordering] = field(default_factory=dict)


@dataclass(frozen=True)
class _Prefix:
    """Rows count through the steps, and on through the alternatives."""

    task: str
    unit: str
    right: list[int]
    wrong: list[int]
    model_erred: bool


def measure_pairs(scores: Scores, part: Part) -> Pairs:
    prefixes = list(_prefixes(scores, part))
    sizes = np.array([len(one.right) * len(one.wrong) for one in prefixes], dtype=float)
    counts = (int(sizes.sum()), len({(one.task, one.unit) for one in prefixes}))
    if obstacle := _obstacle(prefixes):
        return Pairs(part, *counts, obstacle)
    erred, results = np.array([one.model_erred for one in prefixes]), {}
    everywhere, where_erred = (_Share(prefixes, sizes, kept) for kept in (sizes > 0, erred))
    for column in (column for column in scores.columns if part.subset or not column.costly):
        risks = np.array([*column.risks, *column.alternative_risks], dtype=float)
        gaps = (np.subtract.outer(risks[one.wrong], risks[one.right]) for one in prefixes)
        ordered, covered = np.array([_tally(own) for own in gaps]).T
        results[column.name] = Ordering(
            column.family,
            everywhere.of(ordered, covered),
            float(covered.sum() / sizes.sum()),
            where_erred.of(ordered, covered),
        )
    return Pairs(part, *counts, results=results)


def _tally(gaps: Floats) -> tuple[float, int]:
    """The pairs in order, and those with both verdicts."""
    return float((np.sign(np.nan_to_num(gaps)) + 1).sum() / 2), int(np.isfinite(gaps).sum())


class _Share:
    """Of the pairs at some prefixes. All scorers get the same resamples."""

    def __init__(self, prefixes: Sequence[_Prefix], sizes: Floats, kept: Flags) -> None:
        own = [one for one, keep in zip(prefixes, kept, strict=True) if keep]
        self._kept, self._sizes = kept, sizes[kept]
        units, tasks = [one.unit for one in own], [one.task for one in own]
        self._resamples = None if _obstacle(own) else Resamples.draw(units, tasks)

    def of(self, ordered: Floats, covered: Floats) -> Estimate | None:
        if self._resamples is None or not covered[self._kept].any():
            return None
        above, below = map(self._resamples.total, (ordered[self._kept], self._sizes))
        return estimate(above / below, int(self._sizes.sum()))


def _obstacle(prefixes: Sequence[_Prefix]) -> str:
    if not prefixes:
        return "no right step and wrong step follow the same problem and the same earlier steps"
    if len({(one.task, one.unit) for one in prefixes}) == len({one.task for one in prefixes}):
        return "a task's pairs come from one problem or template, which gives no interval"
    return ""


def _prefixes(scores: Scores, part: Part) -> Iterator[_Prefix]:
    """An attempt that recurs counts once, and not at all if its labels disagree."""
    steps = [*scores.steps, *scores.alternatives]
    read = {text: recognise_leniently(text)[1] for text in {s.solution.problem for s in steps}}
    attempts: dict[tuple[str, ...], dict[str, list[int]]] = {}
    for row, step in enumerate(steps):
        if part.holds(step):
            *before, text = _lines(step)
            prefix = (step.task, read[step.solution.problem], *before)
            attempts.setdefault(prefix, {}).setdefault(text, []).append(row)
    for by_text in attempts.values():
        rows = [own[0] for own in by_text.values() if len({steps[r].wrong for r in own}) == 1]
        right, wrong = ([row for row in rows if steps[row].wrong == side] for side in (False, True))
        if right and wrong:
            first, erred = steps[rows[0]], min(right) >= len(scores.steps)
            yield _Prefix(first.task, first.unit, right, wrong, erred)


def _lines(step: ScoredStep) -> list[str]:
    return [text.strip() for text in step.solution.steps[: step.step + 1]]
