"""Compare a finished trace, or a file's own grade, with the reference answer."""

from dataclasses import replace

from circuits.data.answers.declared import same_answer
from circuits.data.answers.options import reference_for
from circuits.solution import Solution
from circuits.trace import Trace


def graded(trace: Trace, reference: str | None) -> Trace:
    """No answer counts as wrong."""
    if reference is None:
        return trace
    reference = reference_for(trace.answer, str(reference), trace.problem)
    return replace(
        trace, correct=trace.answer is not None and same_answer(trace.answer, str(reference))
    )


def conflict(solution: Solution) -> str | None:
    """What is amiss, if the solution's own `correct` contradicts its answer and its reference."""
    answer, reference, said = solution.answer, solution.reference, solution.correct
    if answer is None or reference is None or said is None:
        return None
    if same_answer(str(answer), str(reference)) == bool(said):
        return None
    return (
        f"the record's own `correct` contradicts its reference: it calls the answer {answer!r} "
        f"{'right' if said else 'wrong'}, and the reference is {reference!r}"
    )
