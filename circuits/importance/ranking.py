"""Set the methods' scores against the consequential steps, and against the noise in those.

A step is ranked only against those of its own task. Pooled, a score that knew nothing but each
task's base rate would beat chance.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from circuits.importance.findings import Case, Figures, Finding, Part
from circuits.importance.kinds import FINAL_ANSWER
from circuits.importance.trajectory import Importance, StepImportance
from circuits.statistics import (
    Flags,
    Floats,
    Indices,
    Ranking,
    Resamples,
    estimate,
    numbered,
)


@dataclass(frozen=True)
class Retrieval:
    """Each has an entry for the steps as they are, and then one for each resample."""

    pr_auc: Floats
    """The tasks' average precisions, weighted by their numbers of consequential steps."""
    precision: Floats
    """Among the top so many percent of each task's steps. Ties at the edge share their places."""


def retrieval(
    scores: Floats, consequential: Flags, tasks: Indices, resamples: Resamples, top: float
) -> Retrieval:
    """A score of NaN is no verdict. It is ranked at the mean of its task's scores."""
    area = found = np.zeros(resamples.weights.shape[1])
    for task in np.unique(tasks):
        own = tasks == task
        drawn = Resamples(resamples.units[own], resamples.weights)
        ranking = Ranking.of(_filled(scores[own]), consequential[own], drawn)
        area = area + np.nan_to_num(ranking.average_precision()) * ranking.hits[-1]
        found = found + _hits_in_top(ranking, top)
    steps, hits = (resamples.total(flags) for flags in (np.ones(len(scores)), consequential))
    with np.errstate(invalid="ignore"):
        return Retrieval(area / hits, found / (steps * top / 100))


def _filled(scores: Floats) -> Floats:
    known = ~np.isnan(scores)
    return np.where(known, scores, scores[known].mean() if known.any() else 0.0)


def _hits_in_top(ranking: Ranking, top: float) -> Floats:
    flagged = ranking.hits + ranking.alarms
    taken = (flagged[-1] * top / 100 - flagged[:-1]) / np.maximum(np.diff(flagged, axis=0), 1)
    return (np.diff(ranking.hits, axis=0) * taken.clip(0, 1)).sum(0)


def cases_of(
    result: Importance, task: str, unit: Hashable, scores: Mapping[str, Sequence[float | None]]
) -> list[Case]:
    """`scores` has, by method, one for each step whose value is known."""
    rollouts, correct = result.rollouts, result.solution.correct
    splits = [tuple(answers[start::2] for answers in rollouts.answers) for start in (0, 1)]
    halves = [
        Importance.of(replace(rollouts, answers=answers), result.reward)
        for answers in splits
        if all(splits[1])
    ]
    return [
        Case(
            *(number, step, [half.steps[number] for half in halves], task, correct, unit),
            {name: own[number] for name, own in scores.items()},
        )
        for number, step in enumerate(result.steps)
        if step.value is not None
    ]


def findings(
    cases: Sequence[Case], reward: str, text_only: Collection[str], top: float
) -> list[Finding]:
    tasks = list(dict.fromkeys(case.task for case in cases))
    groups = [(None, None), (True, None), (False, None), *((None, task) for task in tasks)]
    parts = [Part(reward, right, final, task) for right, task in groups for final in (True, False)]
    return [finding_on(cases, part, text_only, top) for part in parts]


def _within(case: Case, part: Part) -> bool:
    return (
        part.correct in (None, case.correct)
        and part.task in (None, case.task)
        and (part.final_answer or case.step.kind != FINAL_ANSWER)
    )


def finding_on(
    cases: Sequence[Case], part: Part, text_only: Collection[str], top: float
) -> Finding:
    """On those of the cases that are within the part."""
    cases = [case for case in cases if _within(case, part)]
    labels, units = _labels([case.step for case in cases]), {case.unit for case in cases}
    counted = Finding(part, len(cases), int(labels.sum()), len(units), top)
    if not cases:
        return replace(counted, message="there are no such steps")
    if _of_one_class(labels):
        return replace(counted, message="the steps are all of one class")
    tasks = numbered(case.task for case in cases)
    resamples = Resamples.draw([case.unit for case in cases], [case.task for case in cases])
    scores = {n: np.array([case.scores[n] for case in cases], dtype=float) for n in cases[0].scores}
    found = {name: retrieval(own, labels, tasks, resamples, top) for name, own in scores.items()}
    order = sorted(found, key=lambda name: -found[name].pr_auc[0])
    constant = np.zeros(len(cases))
    return replace(
        counted,
        methods={name: _figures(found[name], scores[name]) for name in order},
        chance=_figures(retrieval(constant, labels, tasks, resamples, top), constant),
        ceiling=_ceiling(cases, tasks, resamples, top),
        best_text=next((name for name in order if name in text_only), None),
        _resampled={name: own.pr_auc for name, own in found.items()},
    )


def _ceiling(
    cases: Sequence[Case], tasks: Indices, resamples: Resamples, top: float
) -> Figures | None:
    """Each half ranks its own consequential steps first, and then by the size of the advantage."""
    if not all(case.halves for case in cases):
        return None
    first, second = ([case.halves[half] for case in cases] for half in (0, 1))
    ranked, labelled = first + second, second + first
    if _of_one_class(labels := _labels(labelled)):
        return None
    scores = np.array([bool(step.consequential) + abs(step.advantage or 0.0) for step in ranked])
    twice = Resamples(np.tile(resamples.units, 2), resamples.weights)
    return _figures(retrieval(scores, labels, np.tile(tasks, 2), twice, top), scores[: len(cases)])


def _labels(steps: Sequence[StepImportance]) -> Flags:
    return np.array([step.consequential for step in steps], dtype=bool)


def _of_one_class(labels: Flags) -> bool:
    return bool(labels.all() or not labels.any())


def _figures(found: Retrieval, scores: Floats) -> Figures:
    pr_auc, precision = (estimate(own, len(scores)) for own in (found.pr_auc, found.precision))
    return Figures(pr_auc, precision, float(np.isfinite(scores).mean()))
