"""Can a scorer, a judge or a critic tell which steps matter, without the rollouts?"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from circuits.data.tasks.catalogue import recognise_leniently
from circuits.errors import CircuitsError
from circuits.fitting.rollouts.values import Reward
from circuits.importance.baselines import BASELINES, with_baselines
from circuits.importance.critics import FOLDS, SHUFFLED, out_of_fold
from circuits.importance.findings import ROLLOUTS, Case, Study, rollout_cost
from circuits.importance.marking import Marks, mark, usual_methods
from circuits.importance.ranking import cases_of, findings
from circuits.importance.summary import units_of
from circuits.importance.trajectory import Importance
from circuits.scorers.scorer import Scorer, StepScorer
from circuits.solution import Solution
from circuits.statistics import Floats
from circuits.steering.checking.catalogue import ScorerOptions, catalogue_for

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner

_REWARDS: tuple[Reward, ...] = ("correct", "self")


def rank_scorers(
    results: Iterable[Importance],
    methods: Sequence[Scorer] | None = None,
    reasoner: "Reasoner | None" = None,
    *,
    top: float = 10,
    units: Sequence[Hashable] | None = None,
    options: ScorerOptions = ScorerOptions(),
    work: str | Path | None = None,
) -> Study:
    """How well each method finds the consequential steps in `advantage`'s results, under both
    rewards. A method is any scorer, `importance-judge[:MODEL]`, or a critic: `hidden-critic`,
    `feature-critic`, `text-critic` or `shuffled-critic`. By default they are those five and the
    kit's cheap scorers. `options` has a PRM's settings, or the endpoint of a judge.

    Precision is taken in the `top` percent of steps. `units` has, for each result, what is
    resampled and what a critic is never both trained and tested on: by default its problem.
    Signals and scores are saved in `work`, so the same call resumes.
    """
    given = list(results) if isinstance(results, Iterable) else [results]
    _check(given, methods, top)
    units = units_of(given, units)
    units = [unit for unit, result in zip(units, given, strict=True) if len(result.values) > 1]
    read = [result for result in given if len(result.values) > 1]
    catalogue = catalogue_for(reasoner, options)
    methods = methods or usual_methods(catalogue.reasoner().kit)
    marks = mark([_part_read(result) for result in read], methods, catalogue, work)
    cases, notes = dict[str, list[Case]](), _unread(given)
    for reward in _REWARDS:
        own, left_out = _cases(read, reward, units, marks)
        cases |= {reward: with_baselines(own)} if own else {}
        notes += left_out
    text_only = frozenset({*marks.text_only, *BASELINES})
    found = [f for reward, own in cases.items() for f in findings(own, reward, text_only, top)]
    costs = {ROLLOUTS: rollout_cost(read), **marks.costs}
    return Study(tuple(found), tuple(notes), cases, text_only, costs)


def _check(results: Sequence[Importance], methods: Sequence[Scorer] | None, top: float) -> None:
    if not all(isinstance(result, Importance) for result in results):
        raise CircuitsError("rank_scorers takes the results of `advantage`")
    if not any(len(result.values) > 1 for result in results):
        raise CircuitsError("there is no step with a value to rank")
    if isinstance(methods, str | StepScorer) or (methods is not None and not methods):
        raise CircuitsError("rank_scorers takes a list of methods, with at least one")
    if not 0 < top <= 100:
        raise CircuitsError(f"top is a percentage above 0 and at most 100, not {top}")


def _part_read(result: Importance) -> Solution:
    solution, end = result.solution, len(result.values) - 1
    return replace(solution, steps=solution.steps[:end], labels=(), tokens=solution.tokens[:end])


def _unread(results: Sequence[Importance]) -> list[str]:
    count = sum(step.value is None for result in results for step in result.steps)
    return [f"Steps that the model could not read are left out: {count:,}."] * bool(count)


def _cases(
    results: Sequence[Importance], reward: Reward, units: Sequence[Hashable], marks: Marks
) -> tuple[list[Case], list[str]]:
    """With notes on what is left out."""
    measured = {
        number: Importance.of(result.rollouts, reward)
        for number, result in enumerate(results)
        if reward == "self" or result.solution.reference is not None
    }
    notes, scores = [], dict(marks.risks)
    if lacking := len(results) - len(measured):
        notes.append(f"The reward correct leaves out solutions with no reference: {lacking:,}.")
    if len({units[number] for number in measured}) >= FOLDS:
        sizes = [len(result.values) for result in results]
        for name, kernel in marks.kernels.items():
            scores[name] = _predicted_changes(kernel, sizes, measured, units, name == SHUFFLED)
    elif measured and marks.kernels:
        notes.append(f"Under the reward {reward} no critic is trained: it takes {FOLDS} problems.")
    cases = []
    for number, result in measured.items():
        task, _ = recognise_leniently(result.solution.problem, result.solution.task)
        cases += cases_of(result, task, units[number], {n: s[number] for n, s in scores.items()})
    return cases, notes


def _predicted_changes(
    kernel: Floats,
    sizes: Sequence[int],
    measured: dict[int, Importance],
    units: Sequence[Hashable],
    shuffled: bool,
) -> list[list[float]]:
    """By solution and step. `sizes` are the numbers of prefixes that each has in the kernel."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.flatnonzero(np.isin(owners, list(measured)))
    values = np.array([estimate.value for one in measured.values() for estimate in one.values])
    if shuffled:
        np.random.default_rng(0).shuffle(values)
    predicted = out_of_fold(kernel[np.ix_(rows, rows)], values, [units[n] for n in owners[rows]])
    return [np.abs(np.diff(predicted[owners[rows] == n])).tolist() for n in range(len(sizes))]
