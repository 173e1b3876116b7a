"""Compare a finished trace with the reference answer."""

from dataclasses import replace

from circuits.tasks.answers import same_answer
from circuits.tasks.options import reference_for
from circuits.trace import Trace


def graded(trace: Trace, reference: str | None) -> Trace:
    """No answer counts as wrong."""
    if reference is None:
        return trace
    reference = reference_for(trace.answer, str(reference), trace.problem)
    return replace(
        trace, correct=trace.answer is not None and same_answer(trace.answer, str(reference))
    )
