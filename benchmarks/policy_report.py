"""The table of `policy_training.py`. Z3 judges the steps, and the problems are resampled.

Steps after the first refuted one are not counted.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from bench import table
from numpy.typing import NDArray

import circuits
from circuits.statistics import bootstrap

Counts = NDArray[np.float64]
"""A row for each problem, with the columns below."""
RIGHT, REFUTED, JUDGED, STEPS, SOUND = range(5)
FIGURES: dict[str, Callable[[Counts], float]] = {
    "right answers, %": lambda c: 100 * c[:, RIGHT].mean(),
    "refuted, % of judged steps": lambda c: 100 * c[:, REFUTED].sum() / c[:, JUDGED].sum(),
    "judged, % of steps": lambda c: 100 * c[:, JUDGED].sum() / c[:, STEPS].sum(),
    "right with no refuted step, %": lambda c: 100 * c[:, SOUND].mean(),
    "counted steps": lambda c: c[:, STEPS].mean(),
}
PAIRS = (("sft", "base"), ("steps", "sft"), ("outcome", "sft"), ("steps", "outcome"))


def counts(path: Path) -> Counts:
    rows = []
    for checked in circuits.check(circuits.read_solutions(path), "z3"):
        right, verdicts = bool(checked.solution.correct), checked.verdicts
        slip = next((n for n, verdict in enumerate(verdicts) if verdict.flagged), None)
        counted = verdicts if slip is None else verdicts[: slip + 1]
        judged = sum(verdict.risk is not None for verdict in counted)
        rows.append((right, slip is not None, judged, len(counted), right and slip is None))
    return np.array(rows, dtype=float)


def report(files: Mapping[str, Path]) -> str:
    found = {stage: counts(path) for stage, path in files.items()}

    def cell(figure: Callable[[Counts], float], ours: str, theirs: str | None = None) -> str:
        def value(rows: NDArray[np.int64]) -> float:
            return figure(found[ours][rows]) - (figure(found[theirs][rows]) if theirs else 0)

        return format(bootstrap(value, range(len(found[ours]))), "+.1f" if theirs else ".1f")

    rows = [[stage, *(cell(f, stage) for f in FIGURES.values())] for stage in found]
    rows += [
        [" less ".join(pair), *(cell(f, *pair) for f in FIGURES.values())]
        for pair in PAIRS
        if set(pair) <= found.keys()
    ]
    return table(["stage", *FIGURES], rows)
