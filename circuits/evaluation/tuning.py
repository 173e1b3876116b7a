"""Choose a scorer's variant and its threshold on validation problems."""

from collections.abc import Sequence

import numpy as np

from circuits.scorers.by_task import ByTask
from circuits.scorers.scorer import StepScorer
from circuits.solution import Solution
from circuits.statistics import auroc_value, first_error_threshold
from circuits.steering.kit.scorers import GraphScorer, WholeGraphScorer


def labels_of(solutions: Sequence[Solution]) -> list[bool]:
    return [wrong for solution in solutions for _, wrong in solution.labelled_steps()]


def problems_of(solutions: Sequence[Solution]) -> list[str]:
    return [solution.problem for solution in solutions for _ in solution.labelled_steps()]


def ranking_quality(risks: Sequence[float | None], wrong: Sequence[bool]) -> float:
    """The AUROC, with a step that has no verdict ranked in the middle."""
    known = [risk for risk in risks if risk is not None]
    if not known or len(set(wrong)) < 2:
        return 0.0
    middle = float(np.median(known))
    return auroc_value([middle if risk is None else risk for risk in risks], wrong)


def threshold_of(scorer: StepScorer, task: str) -> float:
    """The one in force on a task. A scorer with a part for each task may leave it to that part."""
    if "threshold" in vars(scorer):
        return scorer.threshold
    if isinstance(scorer, ByTask) and task in scorer.members:
        return threshold_of(scorer.members[task], task)
    if isinstance(scorer, GraphScorer | WholeGraphScorer) and task in scorer.kit.tasks:
        fitted = scorer.kit.tasks[task]
        live = isinstance(scorer, GraphScorer)
        return ((fitted.detector if live else fitted.whole_graph_detector) or scorer).threshold
    return scorer.threshold


def best_threshold(risks: Sequence[float | None], solutions: Sequence[Solution]) -> float:
    return first_error_threshold(risks, [labels_of([solution]) for solution in solutions])
