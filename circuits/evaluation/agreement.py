"""How one scorer's verdicts agree with the labels of the solutions that it checked."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from circuits.statistics import Resamples, auroc, estimate, first_error_f1, numbered, proportion
from circuits.steering.checking.checker import Checked


def agreement(results: Sequence[Checked]) -> Iterator[str]:
    """In sentences. Intervals are 95%, and for F1 and AUROC resample problems."""
    if labelled := [checked for checked in results if checked.solution.labelled_steps()]:
        yield from _first_errors(labelled)
        yield from _ranking(labelled)


def _first_errors(results: Sequence[Checked]) -> Iterator[str]:
    """ProcessBench's figures. A step with no verdict is not flagged."""
    flawed = np.array([True in checked.solution.labels for checked in results])
    right = np.array([_is_exact(checked) for checked in results])
    found, cleared = (proportion(right[flawed == kind].tolist()) for kind in (True, False))
    if found:
        yield f"It named the first wrong step of {found:.1%} of {found.n:,} flawed solutions."
    if cleared:
        yield f"It flagged no step of {cleared:.1%} of {cleared.n:,} flawless ones."
    if found and cleared:
        resamples = Resamples.draw([checked.solution.problem for checked in results])
        f1 = first_error_f1(flawed == right, flawed, numbered(range(len(results))), resamples)
        yield f"Their harmonic mean, ProcessBench's F1, is {estimate(f1, len(results)):.3f}."


def _is_exact(checked: Checked) -> bool:
    labels = checked.solution.labels
    return checked.first_error == (labels.index(True) if True in labels else -1)


def _ranking(results: Sequence[Checked]) -> Iterator[str]:
    steps = [
        (checked.verdicts[step].risk, wrong, checked.solution.problem)
        for checked in results
        for step, wrong in checked.solution.labelled_steps()
    ]
    risks, wrong, problems = zip(*steps, strict=True)
    known = [risk for risk in risks if risk is not None]
    if known and len(set(wrong)) == 2:
        ranked = [fmean(wrong) if risk is None else risk for risk in risks]
        lacking = (
            f" The {len(risks) - len(known):,} with no verdict rank at the share of wrong ones."
        )
        yield (
            f"Step AUROC is {auroc(ranked, wrong, problems):.3f} on {len(steps):,} labelled steps."
            + lacking * (len(known) < len(risks))
        )
