"""What repair does to answers and to steps, beside its controls."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from circuits.evaluation.runs import Run
from circuits.evaluation.statistics import Estimate, mean, paired, proportion
from circuits.steering.repair import is_new
from circuits.tasks.catalogue import label_step, label_steps
from circuits.trace import Trace


def _plain(estimate: Estimate | None) -> dict[str, Any] | None:
    return None if estimate is None else asdict(estimate)


def against_baseline(
    traces: Sequence[Trace], runs: Sequence[Run], name: str = "off"
) -> dict[str, Any]:
    """Accuracy, the paired gain, the share of right answers broken, and tokens a problem."""
    baseline = [run.traces[name] for run in runs]
    if [trace.id for trace in traces] != [trace.id for trace in baseline]:
        raise ValueError("the traces are not of the same problems")
    ours, theirs = ([bool(trace.correct) for trace in side] for side in (traces, baseline))
    return {
        "accuracy": _plain(proportion(ours)),
        **asdict(paired(ours, theirs, [run.unit for run in runs])),
        "broken_share": _plain(proportion([not a for a, b in zip(ours, theirs, strict=True) if b])),
        "tokens": asdict(mean([trace.generated_tokens for trace in traces])),
    }


def repair_figures(runs: Sequence[Run]) -> dict[str, Any]:
    by_condition = {name: [run.traces[name] for run in runs] for name in runs[0].traces}
    repaired = by_condition["repair"]
    sizes = [len(step.edits) for trace in repaired for step in trace.steps if step.attempt]
    return {
        "familiar": _plain(proportion([not trace.note for trace in repaired])),
        "conditions": {
            name: against_baseline(traces, runs) for name, traces in by_condition.items()
        },
        "repair_over": {
            name: {
                key: value
                for key, value in against_baseline(repaired, runs, name).items()
                if key in ("gain", "fixed", "broken", "p")
            }
            for name in ("random", "resample", "always")
        },
        "first_wrong_step": _first_wrong_steps(runs),
        "features_in_a_kept_repair": asdict(mean(sizes)) if sizes else None,
    }


def _first_wrong_steps(runs: Sequence[Run]) -> dict[str, Any] | None:
    """The causal test: how often the first retry of the model's first wrong step is right.

    The detector only selects the steps here; whether it kept the retry plays no part. A copy
    of the line before is true, but it is no repair.
    """
    loops = ("repair", "random", "resample")
    right: dict[str, list[bool]] = {loop: [] for loop in loops}
    for run in runs:
        steps = run.traces["off"].steps
        labels = label_steps(run.problem, [step.text for step in steps])
        if True not in labels:
            continue
        at = labels.index(True)
        before = steps[at - 1].text if at else run.problem.text
        retries = [_first_retry(run.traces[loop], at) for loop in loops]
        if None not in retries:
            for loop, text in zip(loops, retries, strict=True):
                moves_on = is_new(text or "", [before])
                right[loop].append(moves_on and label_step(run.problem, text or "") is False)
    if not right["repair"]:
        return None
    return {
        "right": {loop: _plain(proportion(outcomes)) for loop, outcomes in right.items()},
        "repair_over_random": asdict(paired(right["repair"], right["random"])),
    }


def _first_retry(trace: Trace, at: int) -> str | None:
    """Its text, if the trace reached step `at` as the unsteered model does, and retried it."""
    if len(trace.steps) <= at or any(step.attempt for step in trace.steps[:at]):
        return None
    step = trace.steps[at]
    return next((made.text for made in (step, *step.rejected) if made.attempt == 1), None)
