"""Every scorer's metrics on the same steps, and the paired differences between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from circuits.evaluation.samples import Part, Sample, tasks_of
from circuits.evaluation.scores import Column, Scores
from circuits.statistics import (
    Estimate,
    Floats,
    Ranking,
    calibration_errors,
    estimate,
    first_error_f1,
)

CHANCE = 0.5
"""The AUROC of guessing."""
DETECTORS = ("graph", "graph-refit")
"""The circuit detectors that every other scorer is set against."""


@dataclass(frozen=True)
class Result:
    """One scorer on one slice. With no verdict there, it has only its coverage and its costs."""

    family: str
    auroc: Estimate | None
    pr_auc: Estimate | None
    """Average precision. Chance is the base rate."""
    fpr_at_95: Estimate | None
    """The false-positive rate at 95% recall."""
    ece: Estimate | None
    brier: Estimate | None
    first_error_f1: Estimate | None
    """`None` unless there are both flawed and flawless solutions, and none has gaps."""
    coverage: Estimate
    milliseconds: Estimate
    generated_tokens: Estimate

    @property
    def standing(self) -> float:
        """For putting scorers in order: the AUROC, or chance."""
        return self.auroc.value if self.auroc else CHANCE

    @property
    def at_chance(self) -> bool:
        """Whether it has an AUROC, and that is no better than guessing."""
        return self.auroc is not None and self.auroc.value <= CHANCE


@dataclass(frozen=True)
class Difference:
    """One scorer's AUROC less another's, on the same resamples."""

    scorer: str
    rival: str
    auroc: Estimate


@dataclass(frozen=True)
class Slice:
    part: Part
    steps: int
    wrong: int
    units: int
    """The problems or templates that are resampled."""
    message: str = ""
    """Why there are no results, if there are none."""
    results: Mapping[str, Result] = field(default_factory=dict)
    against_detector: tuple[Difference, ...] = ()
    against_best_probe: tuple[Difference, ...] = ()
    """Of each circuit detector. The best is chosen on these steps, which favours it."""
    against_best_learned: tuple[Difference, ...] = ()
    """Of each fusion, against the best single learned scorer, chosen likewise."""

    @property
    def base_rate(self) -> float | None:
        return self.wrong / self.steps if self.steps else None


@dataclass(frozen=True)
class Transfer:
    """A scorer that was trained on one task, tested on one."""

    scorer: str
    trained_on: str
    tested_on: Part
    auroc: Estimate | None
    coverage: float | None
    message: str = ""


def measure_slice(scores: Scores, part: Part) -> Slice:
    sample = Sample(scores, part)
    counts = (len(sample.steps), int(sample.wrong.sum()), sample.units)
    if sample.obstacle:
        return Slice(part, *counts, sample.obstacle)
    results, aurocs = {}, {}
    for column in sample.columns:
        results[column.name], auroc = _measure(column, sample)
        if results[column.name].auroc:
            aurocs[column.name] = auroc
        if part.new:  # its solutions have gaps
            results[column.name] = replace(results[column.name], first_error_f1=None)
    judging = [column for column in sample.columns if column.name in aurocs]

    def differences(ours: Sequence[str], rivals: Sequence[str]) -> tuple[Difference, ...]:
        pairs = [(one, rival) for rival in rivals for one in ours if one != rival]
        return tuple(Difference(a, b, estimate(aurocs[a] - aurocs[b], counts[0])) for a, b in pairs)

    def family(name: str) -> list[str]:
        return [column.name for column in judging if column.family == name]

    def best(names: Sequence[str]) -> list[str]:
        return sorted(names, key=lambda name: -aurocs[name][0])[:1]

    singles = [c.name for c in judging if c.learned and c.family != "fusion"]
    return Slice(
        part,
        *counts,
        results=results,
        against_detector=differences(list(aurocs), [name for name in DETECTORS if name in aurocs]),
        against_best_probe=differences(family("circuit"), best(family("probe"))),
        against_best_learned=differences(family("fusion"), best(singles)),
    )


def _measure(column: Column, sample: Sample) -> tuple[Result, Floats]:
    """With the AUROC of each resample."""
    risks, wrong, resamples = sample.risks(column.risks), sample.wrong, sample.resamples
    ranking, n = Ranking.of(risks, wrong, resamples), len(risks)
    auroc = ranking.auroc()
    f1 = first_error_f1(sample.flags(column), wrong, sample.solutions, resamples)
    result = Result(
        family=column.family,
        auroc=estimate(auroc, n),
        pr_auc=estimate(ranking.average_precision(), n),
        fpr_at_95=estimate(ranking.false_positives_at(95), n),
        ece=estimate(calibration_errors(risks, wrong, resamples), n),
        brier=estimate(resamples.mean((risks - wrong) ** 2), n),
        first_error_f1=None if np.isnan(f1[0]) else estimate(f1, int(sample.solutions.max()) + 1),
        coverage=estimate(resamples.mean(sample.covered(column.risks)), n),
        milliseconds=estimate(resamples.mean(sample.values(column.milliseconds)), n),
        generated_tokens=estimate(resamples.mean(sample.values(column.generated_tokens)), n),
    )
    if not result.coverage.value:  # these would be the figures of the neutral risk
        ranks = replace(result, auroc=None, pr_auc=None, fpr_at_95=None)
        result = replace(ranks, ece=None, brier=None, first_error_f1=None)
    return result, auroc


def measure_transfer(scores: Scores) -> Iterator[Transfer]:
    """A costly scorer is tested on the subset."""
    costly = {column.name for column in scores.columns if column.costly}
    samples: dict[Part, Sample] = {}
    for (name, source), risks in scores.transfer.items():
        for part in (Part(task, subset=name in costly) for task in tasks_of(scores)):
            if part not in samples:
                samples[part] = Sample(scores, part)
            sample = samples[part]
            if sample.obstacle:
                yield Transfer(name, source, part, None, None, sample.obstacle)
                continue
            ranking = Ranking.of(sample.risks(risks), sample.wrong, sample.resamples)
            coverage = float(sample.covered(risks).mean())
            auroc = estimate(ranking.auroc(), len(sample.steps)) if coverage else None
            yield Transfer(name, source, part, auroc, coverage)
