"""How well scores find the consequential steps, on all the resamples of a bootstrap at once.

A step is ranked only against those of its own task. Pooled, a score that knew nothing but each
task's base rate would beat chance.
"""

from dataclasses import dataclass

import numpy as np

from circuits.evaluation.metrics import Flags, Floats, Indices, Ranking, Resamples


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
