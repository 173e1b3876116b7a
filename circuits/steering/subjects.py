"""From what a user hands over to the trace, the step and the token that are meant."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from circuits.data.problem import Problem
from circuits.errors import CircuitsError, as_text
from circuits.model.loading import Model
from circuits.solution import Solution
from circuits.steering.checking.reading import Tokenised
from circuits.steering.diagnosing import Case
from circuits.steering.makers import problem_of
from circuits.trace import Edit, Step, Trace


def as_problem(posed: object) -> Problem:
    if isinstance(posed, Trace):
        return replace(problem_of(posed), id=posed.id)
    if isinstance(posed, Solution):
        return Problem(posed.problem, posed.id, posed.reference, posed.task, fields=posed.fields)
    problem = posed if isinstance(posed, Problem) else Problem(posed)  # type: ignore[arg-type]
    if not isinstance(problem.text, str):
        kind = type(problem.text).__name__
        raise CircuitsError(f"a problem is text, a Problem, a Solution or a Trace, not {kind}")
    return problem


def begun(given: Trace | Solution, read: Callable[[object], Trace], name: str | int) -> Trace:
    """To go on from. A trace keeps the edits that it was written under."""
    edits = given.edits if isinstance(given, Trace) else ()
    return replace(read(given), id=name, answer=None, correct=None, edits=edits, note="")


def trace_of(read: Tokenised, model: Model, edits: Sequence[Edit]) -> Trace:
    """Its steps have no verdict and no log-probability."""
    if read.stopped:
        raise CircuitsError(
            f"the solution is too long: step {len(read.steps)} is beyond the context"
        )
    steps = tuple(
        Step(model.decode(own), own, 0.0, 0.0, hand_edits=len(edits)) for own in read.steps
    )
    placed, given = tuple(replace(edit, start=edit.start or 0) for edit in edits), read.solution
    known = (given.answer, given.correct, placed)
    return Trace(given.id, given.problem, read.task, read.problem, steps, *known)


def path_to(trace: Trace, step: object, attempt: int | None) -> Trace:
    """The trace as it stood at the end of the chosen attempt at `step`."""
    count = len(trace.steps)
    if not isinstance(step, int) or not -count <= step < count:
        given = "name a step" if step is None else f"there is no step {step!r}"
        raise CircuitsError(
            f"{given}: they run from 0 to {count - 1}" if count else "it has no steps"
        )
    kept = trace.steps[step]
    made = {other.attempt: other for other in (kept, *kept.rejected)}
    if attempt is not None and attempt not in made:
        raise CircuitsError(f"there is no attempt {attempt}: they run from 0 to {len(made) - 1}")
    last = kept if attempt is None else replace(made[attempt], hand_edits=kept.hand_edits)
    return replace(trace, steps=(*trace.steps[:step], last), edits=trace.edits[: kept.hand_edits])


def position_of(path: Trace, at: int | None) -> int:
    """Of a token of the last step: by default the one that its suspects chose, or is blamed."""
    step = path.steps[-1]
    named = (at, step.verdict.suspects_token, step.verdict.token)
    if (at := next((own for own in named if own is not None), None)) not in range(len(step.tokens)):
        raise CircuitsError(f"say with `at` which of the step's {len(step.tokens)} tokens, from 0")
    return len(path.tokens) - len(step.tokens) + (at or 0)


def case_of(
    given: Trace | Solution, right: str | None, step: int | None, read: Callable[[object], Trace]
) -> Case:
    trace = replace(read(given))
    if right is not None and not (isinstance(right, str) and len(right.strip().splitlines()) == 1):
        raise CircuitsError(f"the right step must be one line of text, not {right!r}")
    as_text(right or "", "the right step")
    if isinstance(given, Solution):
        problem = Problem(given.problem, given.id, given.reference, trace.task)
        if step is None and right is None and True in given.labels:
            step = given.labels.index(True)
    else:
        problem = problem_of(read(given))
    number = len(path_to(trace, -1 if step is None else step, None).steps) - 1
    return Case(trace, problem, None if step is None and right is None else number, right)
