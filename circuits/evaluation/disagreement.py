"""Choosing the steps that are worth a look: those on which the scorers disagree."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from circuits.evaluation.samples import check_scores
from circuits.evaluation.scores import Column, Scores
from circuits.evaluation.slices import DETECTORS


def disagreements(scores: Scores, count: int) -> list[int]:
    """Indices of up to `count` steps on which the cheap scorers' risks spread most, floors aside.

    Problems and tasks take turns, and so do steps that the circuit detector gets wrong and the
    rest, so that the choice does not flatter it. A larger count only adds to the list.
    """
    check_scores(scores)
    spreads, detector = _spreads(scores), _detector(scores)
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


def _detector(scores: Scores) -> Column | None:
    circuits = [column for column in scores.columns if column.family == "circuit"]
    return min(circuits, key=lambda c: (c.costly, c.name != DETECTORS[0]), default=None)


def _traits(scores: Scores, row: int, detector: Column | None) -> list[tuple[int, Hashable]]:
    """What should vary among the chosen steps, the most important first."""
    step, mistaken = scores.steps[row], False
    if detector and detector.risks[row] is not None:
        mistaken = bool(detector.flagged[row] != step.wrong)
    kinds = (mistaken, (step.task, mistaken), (step.wrong, mistaken), (step.task, step.unit))
    return list(enumerate((step.solution.problem, step.task, *kinds)))
