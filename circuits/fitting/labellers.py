"""Label steps for a task that has no rule here: by the user's function, or else by its reference
solution and by rollouts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import islice

import numpy as np

from circuits.data.answers.amounts import NUMBER_WORDS, SCALES
from circuits.data.answers.declared import same_answer
from circuits.data.answers.options import reference_for
from circuits.data.problem import Problem
from circuits.data.tasks.equations import label_word_step, values_in
from circuits.errors import CircuitsError
from circuits.model.engine import Program
from circuits.model.writer import Writer
from circuits.scorers.formal.checker import FormalScorer
from circuits.steering.attempts import Attempts
from circuits.trace import Step

Labeller = Callable[[Problem, Sequence[Step], Attempts], Program[bool | None]]
"""Whether the last step is wrong. The row stands after that step, and may be left in any state."""
LabelFunction = Callable[[Problem, Sequence[str]], bool | None]
"""Given the steps so far, `True` if the last is wrong, and `None` if it makes no claim."""

TEMPERATURES = (0.0, 0.7, 0.7, 0.7)
"""Of the completions that look for the right answer, in turn."""
_CLAIMING = {*NUMBER_WORDS, *SCALES, "answer", "boxed", "so", "therefore", "thus", "yes", "no"}
"""A step with one of these words may state a result, although it has no digit."""
_SAMPLED, _FAULTY_SHARE = 200, 0.05
"""Of so many worked solutions in ordinary arithmetic, this share may have a slip or be misread."""


def ask(function: LabelFunction, problem: Problem, steps: Sequence[Step]) -> bool | None:
    texts = [step.text.strip() for step in steps]
    place = f"on the step {texts[-1]!r} of the problem {problem.text!r}"
    try:
        label = function(problem, texts)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise CircuitsError(f"the label function failed {place}: {cause}") from error
    if not isinstance(label, bool | np.bool_ | None):
        raise CircuitsError(f"the label function gave {label!r} {place}, not True, False or None")
    return None if label is None else bool(label)


def by_function(
    function: LabelFunction, problem: Problem, steps: Sequence[Step], _: Attempts
) -> Program[bool | None]:
    yield from ()
    return ask(function, problem, steps)


def ends_right(writer: Writer, problem: Problem, steps: Sequence[Step]) -> bool:
    answer = writer.answer(steps)
    reference = reference_for(answer, str(problem.answer), problem.text)
    return answer is not None and same_answer(answer, reference)


def by_reference(
    problem: Problem, steps: Sequence[Step], attempts: Attempts
) -> Program[bool | None]:
    """Rollouts are spent only on a step that the reference solution and Z3 leave open."""
    if (label := _as_arithmetic(problem, [step.text for step in steps])) is not None:
        return label
    return (yield from by_rollouts(problem, steps, attempts))


def is_ordinary_arithmetic(problems: Sequence[Problem]) -> bool:
    """By the task's worked solutions. In base 8, `7 + 5 = 14` is no slip, and one solution alone
    may have no carry to show it."""
    worked = list(islice(filter(_computed, problems), _SAMPLED))
    return sum(map(_is_refuted, worked)) <= _FAULTY_SHARE * len(worked)


def _computed(problem: Problem) -> set[Fraction]:
    return {value for line in problem.solution for value in values_in(line)}


def _is_refuted(problem: Problem) -> bool:
    return any(own.flagged for own in _z3().score_solution(problem.text, problem.solution))


def _as_arithmetic(problem: Problem, steps: Sequence[str]) -> bool | None:
    """Wrong if it is refuted. Right if it works out a value of the reference, or only plans."""
    if not (computed := _computed(problem)) or _is_refuted(problem):
        return None
    if _z3().score_solution(problem.text, steps)[-1].flagged:
        return True
    known = replace(problem, quantities=tuple(computed))
    words = set(re.findall(r"\d|[a-z]+", steps[-1].lower()))
    only_plans = words and not any(word.isdigit() or word in _CLAIMING for word in words)
    return False if only_plans or label_word_step(known, steps[-1]) is False else None


@cache
def _z3() -> FormalScorer:
    from circuits.scorers.formal.z3_checker import Z3Scorer

    return Z3Scorer()


def by_rollouts(
    problem: Problem, steps: Sequence[Step], attempts: Attempts
) -> Program[bool | None]:
    """A step is wrong if a few completions reach the right answer from before it, and none after.

    If none does from before it either, the problem may be too hard, and the step has no label.
    """
    writer, row = attempts.setup.writer, attempts.row
    tokens, edits = tuple(row.tokens), row.edits
    length = len(tokens) - sum(len(step.tokens) for step in steps)

    def finishes(begun: Sequence[Step]) -> Program[bool]:
        end = length + sum(len(step.tokens) for step in begun)
        earlier = tuple(edit for edit in edits if (edit.start or 0) < end - 1)
        for temperature in TEMPERATURES:
            row.rewind(tokens[:end], earlier)
            whole = yield from writer.complete(row, length, temperature, begun)
            if ends_right(writer, problem, whole):
                return True
        return False

    if (yield from finishes(steps)):
        return False
    return True if (yield from finishes(steps[:-1])) else None
