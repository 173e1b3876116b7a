"""Traces as JSON: the whole trace, and the summary that the command line prints."""

from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter

from circuits.trace import Edit, Step, Trace, Verdict

_TRACE = TypeAdapter(Trace)


def summary(trace: Trace) -> dict[str, Any]:
    """The record of `circuits solve --json`."""
    return {
        "format_version": 1,
        "id": trace.id,
        "problem": trace.problem,
        "task": trace.task,
        "answer": trace.answer,
        "correct": trace.correct,
        "generated_tokens": trace.generated_tokens,
        "note": trace.note,
        "steps": [
            _attempt(step, step.status)
            | {"rejected": [_attempt(other, "rejected") for other in step.rejected]}
            for step in trace.steps
        ],
    }


def _attempt(step: Step, status: str) -> dict[str, Any]:
    return {
        "text": step.text.strip(),
        "risk": step.risk,
        "logprob": step.logprob,
        "suppressed": [list(feature) for feature in dict.fromkeys(step.suppressed)],
        "attempt": step.attempt,
        "flagged": step.verdict.flagged,
        "status": status,
        **fault(step.verdict),
        "suspects": [list(feature) for feature in step.verdict.suspects if step.verdict.flagged],
        "turns": [
            asdict(turn) | {"features": [list(feature) for feature in turn.features]}
            for turn in step.turns
        ],
        "edits": [edit_record(edit) for edit in step.edits],
        "gradients": step.gradients,
        "trials": step.trials,
    }


def fault(verdict: Verdict) -> dict[str, Any]:
    """The token that is likeliest to be at fault, as `solve` and `check` give it."""
    return {"token": verdict.token, "span": verdict.span and list(verdict.span)}


def edit_record(edit: Edit) -> dict[str, Any]:
    layer, index = edit.feature
    span = {"start": edit.start, "stop": edit.stop}
    return {"layer": layer, "index": index, "scale": edit.scale, "value": edit.value} | span


def to_record(trace: Trace) -> dict[str, Any]:
    """All of the trace, in a form that JSON can hold."""
    return asdict(trace)


def from_record(record: dict[str, Any]) -> Trace:
    return _TRACE.validate_python(record)
