"""What repair does to answers and to steps, beside its controls."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import median
from typing import Any

import numpy as np
from runs import Run

from circuits.data.tasks.catalogue import label_step, label_steps
from circuits.statistics import Estimate, bootstrap, mean, paired
from circuits.steering.repair import is_new
from circuits.trace import Trace


def _plain(estimate: Estimate | None) -> dict[str, Any] | None:
    return None if estimate is None else asdict(estimate)


def _share(cases: Sequence[tuple[bool, str | int]]) -> dict[str, Any] | None:
    """Of outcomes with their units."""
    return _plain(mean(*zip(*cases, strict=True)) if cases else None)


def against(runs: Sequence[Run], baseline: Sequence[Run]) -> dict[str, Any]:
    """Accuracy, the paired gain, the share of right answers broken, and the costs."""
    if [run.problem.id for run in runs] != [run.problem.id for run in baseline]:
        raise ValueError("the runs are not of the same problems")
    units = [run.unit for run in runs]
    ours, theirs = ([bool(run.trace.correct) for run in side] for side in (runs, baseline))
    steps = [step for run in runs for step in run.trace.steps]

    def ratio(costs: list[list[float]]) -> dict[str, Any]:
        own, other = np.array(costs)
        return asdict(bootstrap(lambda rows: own[rows].sum() / other[rows].sum(), units))

    sides = (runs, baseline)
    return {
        "accuracy": asdict(mean(ours, units)),
        **asdict(paired(ours, theirs, units)),
        "broken_share": _share(
            [(not ours[n], units[n]) for n, right in enumerate(theirs) if right]
        ),
        "tokens": sum(step.generated_tokens for step in steps) / len(runs),
        "gradients": sum(step.gradients for step in steps) / len(runs),
        "trials": sum(step.trials for step in steps) / len(runs),
        "token_ratio": ratio([[run.trace.generated_tokens for run in side] for side in sides]),
        "time_ratio": ratio([[run.seconds for run in side] for side in sides]),
    }


def repair_sizes(runs: Sequence[Run]) -> dict[str, Any] | None:
    """How many features were suppressed in each retry that was kept."""
    sizes = [(len(s.edits), run.unit) for run in runs for s in run.trace.steps if s.attempt]
    if not sizes:
        return None
    shares = {f"at_most_{n}": _share([(size <= n, unit) for size, unit in sizes]) for n in (4, 16)}
    return {"repairs": len(sizes), "median": median(size for size, _ in sizes), **shares}


def first_wrong_steps(
    plain: Sequence[Run], loops: Mapping[str, Sequence[Run]]
) -> dict[str, Any] | None:
    """The causal test: how often each loop's first retry of the first wrong step is right.

    It counts the steps that every loop flagged, and one that a loop found no retry for is a miss.
    Whether the detector kept the retry plays no part. A copy of the line before is no repair.
    """
    right: dict[str, list[tuple[bool, str | int]]] = {name: [] for name in loops}
    for run, *others in zip(plain, *loops.values(), strict=True):
        texts = [step.text for step in run.trace.steps]
        if True not in (labels := label_steps(run.problem, texts)):
            continue
        at = labels.index(True)
        before = texts[at - 1] if at else run.problem.text
        found = (_first_retry(other.trace, at) for other in others)
        retries = [text for text in found if text is not None]
        if len(retries) == len(others):
            for name, text in zip(loops, retries, strict=True):
                is_right = is_new(text, [before]) and label_step(run.problem, text) is False
                right[name].append((is_right, run.unit))
    return {name: _share(own) for name, own in right.items()} if any(right.values()) else None


def _first_retry(trace: Trace, at: int) -> str | None:
    """Its text or "", if the trace reached step `at` as the unsteered model does and flagged it."""
    if len(trace.steps) <= at or any(step.attempt for step in trace.steps[:at]):
        return None
    made = {step.attempt: step for step in (trace.steps[at], *trace.steps[at].rejected)}
    return made[1].text if 1 in made else "" if made[0].verdict.flagged else None
