"""Traces as JSON: the whole trace, and the summary that the command line prints."""

from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter

from circuits.trace import Step, Trace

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
            _attempt(step) | {"rejected": [_attempt(other) for other in step.rejected]}
            for step in trace.steps
        ],
    }


def _attempt(step: Step) -> dict[str, Any]:
    return {
        "text": step.text.strip(),
        "risk": step.risk,
        "logprob": step.logprob,
        "suppressed": [list(feature) for feature in step.suppressed],
        "attempt": step.attempt,
        "flagged": step.verdict.flagged,
    }


def to_record(trace: Trace) -> dict[str, Any]:
    """All of the trace, in a form that JSON can hold."""
    return asdict(trace)


def from_record(record: dict[str, Any]) -> Trace:
    return _TRACE.validate_python(record)
