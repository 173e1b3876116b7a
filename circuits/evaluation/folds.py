"""Cross-validation by problem: each step is scored by what was fitted on other problems."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from circuits.evaluation.labelled import TestSet
from circuits.evaluation.scores import Scores
from circuits.solution import Solution

FOLDS = 5
_BY_STEP = ("risks", "flagged", "milliseconds", "generated_tokens", "thresholds")


def _fold_of(test_sets: Mapping[str, TestSet], seed: int) -> dict[str, int]:
    """By problem. Those with a wrong step are dealt out evenly."""
    flawed: dict[str, bool] = {}
    for own in test_sets.values():
        for unit, solution in zip(own.units, own.solutions, strict=True):
            flawed[unit] = flawed.get(unit, False) or True in solution.labels
    units = random.Random(seed).sample(sorted(flawed), len(flawed))
    return {unit: n % FOLDS for n, unit in enumerate(sorted(units, key=flawed.__getitem__))}


def folds_of(
    test_sets: Mapping[str, TestSet], seed: int
) -> Iterator[tuple[dict[str, TestSet], list[Solution]]]:
    """Each fold's part of the test sets, and the solutions of the other folds."""
    fold_of = _fold_of(test_sets, seed)
    for fold in range(FOLDS):
        tested, others = {}, list[Solution]()
        for name, own in test_sets.items():
            rows = [n for n, unit in enumerate(own.units) if fold_of[unit] == fold]
            others += [
                s for s, u in zip(own.solutions, own.units, strict=True) if fold_of[u] != fold
            ]
            solutions, units = [own.solutions[n] for n in rows], [own.units[n] for n in rows]
            if rows:
                tested[name] = TestSet(solutions, units, sum(n < own.subset for n in rows))
        yield tested, others


def joined(folds: Sequence[Scores], test_sets: Mapping[str, TestSet], seed: int) -> Scores:
    """In the order of the test sets. The last fold's cautions are of them all."""
    fold_of = _fold_of(test_sets, seed)
    order = [
        fold_of[unit]
        for own in test_sets.values()
        for unit, solution in zip(own.units, own.solutions, strict=True)
        for _ in solution.labelled_steps()
    ]

    def dealt(parts: Sequence[Sequence[Any]]) -> list[Any]:
        rest = list(map(iter, parts))
        return [next(rest[fold]) for fold in order]

    columns = [
        replace(own[0], **{name: dealt([getattr(c, name) for c in own]) for name in _BY_STEP})
        for own in zip(*(fold.columns for fold in folds), strict=True)
    ]
    shared = [key for key in folds[0].transfer if all(key in fold.transfer for fold in folds)]
    how = (
        f"The solutions were cross-validated in {FOLDS} folds by problem, and a scorer with "
        "nothing to learn or choose kept its own risks and got only a threshold. "
        "In the first fold:"
    )
    return Scores(
        dealt([fold.steps for fold in folds]),
        columns,
        {name: fmean(f.neutral[name] for f in folds if name in f.neutral) for name in test_sets},
        {key: dealt([fold.transfer[key] for fold in folds]) for key in shared},
        [folds[0].method[0], how, *folds[0].method[1:]],
        folds[-1].cautions,
    )
