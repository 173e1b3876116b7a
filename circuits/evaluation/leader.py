"""Which scorer is best, and whether its lead could be luck.

Scorers are ranked by the mean of their AUROCs within tasks, since pooling would reward knowing the
task. The best is picked on the steps that measure it, so a lead counts as clear only if it is
clear over every other scorer, and not only over the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circuits.evaluation.samples import Part, Sample
from circuits.evaluation.scores import Column, Scores
from circuits.evaluation.slices import Slice
from circuits.statistics import Estimate, Flags, Floats, Ranking, Resamples, estimate


@dataclass(frozen=True)
class Leader:
    """The best scorer on all steps, or on the subset."""

    part: Part
    tasks: tuple[str, ...]
    """Those that could be measured. Each counts alike."""
    scorer: str
    auroc: Estimate
    next: str | None
    lead: Estimate | None
    """Over the next, on the same resamples. The interval does not allow for the choice of both."""
    not_clear_of: tuple[str, ...]
    """The scorers over which its lead has an interval that holds 0, the best first."""


def find_leader(scores: Scores, part: Part, slices: Sequence[Slice]) -> Leader | None:
    """`slices` are those of the part's tasks. `None` if no scorer has a figure on any."""
    measured = [one for one in slices if one.results]
    names = {name for one in measured for name, result in one.results.items() if result.auroc}
    if not names:
        return None
    sample, tasks = Sample(scores, part), tuple(str(one.part.task) for one in measured)
    masks = [np.array([step.task == task for step in sample.steps]) for task in tasks]
    aurocs = {c.name: _mean_auroc(c, sample, masks) for c in sample.columns if c.name in names}
    best, *others = sorted(aurocs, key=lambda name: -aurocs[name][0])
    steps = sum(one.steps for one in measured)
    leads = {name: estimate(aurocs[best] - aurocs[name], steps) for name in others}
    second, lead = next(iter(leads.items()), (None, None))
    unclear = tuple(name for name, own in leads.items() if not own.low > 0)
    return Leader(part, tasks, best, estimate(aurocs[best], steps), second, lead, unclear)


def _mean_auroc(column: Column, sample: Sample, tasks: Sequence[Flags]) -> Floats:
    """For each resample."""
    risks, drawn = sample.risks(column.risks), sample.resamples
    aurocs = [
        Ranking.of(
            risks[own], sample.wrong[own], Resamples(drawn.units[own], drawn.weights)
        ).auroc()
        for own in tasks
    ]
    return np.mean(aurocs, axis=0)
