"""Label steps for a task that has no rule here: by the user's function, or else by its reference
solution and by rollouts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from itertools import islice

import numpy as np

from circuits.data.answers.amounts import NUMBER_WORDS, SCALES
from circuits.data.answers.declared import answer_value, same_answer
from circuits.data.answers.markup import NUMBERING
from circuits.data.answers.options import reference_for
from circuits.data.problem import Problem
from circuits.data.tasks.equations import label_word_step, values_in
from circuits.data.tasks.slips import numbers_in, on_the_way
from circuits.errors import CircuitsError
from circuits.model.engine import Program
from circuits.model.writer import Writer
from circuits.scorers.formal.checker import FormalScorer
from circuits.steering.attempts import Attempts
from circuits.trace import Step


@dataclass
class Rolled:
    """The rollouts that have been run on one problem."""

    greedy: dict[object, list[Step]] = field(default_factory=dict)
    """By the steps that they begin with."""
    tokens: int = 0


@dataclass(eq=False)
class Labelling(Attempts):
    rolled: Rolled = field(default_factory=Rolled)


Labeller = Callable[[Problem, Sequence[Step], Labelling], Program[bool | None]]
"""Whether the last step is wrong. The row stands after that step, and may be left in any state."""
LabelFunction = Callable[[Problem, Sequence[str]], bool | None]
"""Given the steps so far, `True` if the last is wrong, and `None` if it makes no claim."""

TEMPERATURES = (0.0, 0.7, 0.7, 0.7)
"""Of the completions that look for the right answer, in turn."""
RULES = 4
"""Raise it when a labeller changes, so that no work folder mixes labels."""
LIMIT_IN_SOLUTIONS = 3
"""A brief chat's limit on tokens, as a multiple of the most that it usually takes."""
_MOST_ROLLED = 2
"""The tokens of a problem's rollouts, as a multiple of a solution's limit, if it has one."""
_CLAIMING = {*NUMBER_WORDS, *SCALES, "answer", "boxed", "so", "therefore", "thus", "yes", "no"}
"""A step with one of these words may state a result, although it has no digit."""
_SAMPLED, _FAULTY_SHARE = 200, 0.05
"""Of so many worked solutions in ordinary arithmetic, this share may have a slip or be misread."""
_UNWORKED_SHARE = 0.2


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
    function: LabelFunction, problem: Problem, steps: Sequence[Step], _: Labelling
) -> Program[bool | None]:
    yield from ()
    return ask(function, problem, steps)


def unlabelled(*_: object) -> Program[bool | None]:
    yield from ()
    return None


def ends_right(writer: Writer, problem: Problem, steps: Sequence[Step]) -> bool:
    answer = writer.answer(steps)
    reference = reference_for(answer, str(problem.answer), problem.text)
    return answer is not None and same_answer(answer, reference)


def by_reference(
    problem: Problem, steps: Sequence[Step], attempts: Labelling, *, sparing: bool = False
) -> Program[bool | None]:
    """A rollout is spent only on a sum that the reference solution and Z3 leave open.

    A step that computes a value which the reference does not state is right if the model wrote it
    unaided, and goes on from it to the right answer. It is wrong if the model gives its value as a
    wrong answer. With any other ending the slip may come later, so sampled rollouts decide. A value
    that the reference would meet in another order of its sums is never blamed.

    Rollouts alone label a problem whose reference has no sound sum, unless it is to be `sparing`.
    """
    writer, texts = attempts.setup.writer, [step.text for step in steps]
    if not _computed(problem) or _is_refuted(problem):
        return None if sparing else (yield from by_rollouts(problem, steps, attempts))
    label = _as_arithmetic(problem, texts)
    if label is not True and writer.answer(steps) is not None:
        return not ends_right(writer, problem, steps)
    if label is not None or not (values := values_in(texts[-1])):
        return label
    label = True if values.isdisjoint(on_the_way(problem.solution)) else None
    return label if steps[-1].turns else (yield from _recovers(problem, steps, attempts, label))


def _recovers(
    problem: Problem, steps: Sequence[Step], attempts: Labelling, otherwise: bool | None
) -> Program[bool | None]:
    """Right if the likeliest completion ends in the right answer. One that is cut says nothing."""
    writer, known = attempts.setup.writer, attempts.rolled.greedy
    length, place = (
        len(attempts.trace.problem_tokens),
        (tuple(attempts.row.tokens), attempts.row.edits),
    )
    most = (writer.prompt.max_tokens or 0) // LIMIT_IN_SOLUTIONS
    if (whole := known.get(tuple(step.tokens for step in steps))) is None:
        if is_spent(attempts):
            return None
        whole = yield from _roll_out(attempts, length, 0.0, steps, most)
        for end in range(len(steps), len(whole) + 1):
            known[tuple(step.tokens for step in whole[:end])] = whole
    if not writer.is_over(whole, length):
        return None
    if ends_right(writer, problem, whole):
        return False
    if not otherwise or answer_value(writer.answer(whole) or "") in values_in(steps[-1].text):
        return otherwise
    attempts.row.rewind(*place)
    return (yield from by_rollouts(problem, steps, attempts, TEMPERATURES[1:], most))


def _roll_out(
    attempts: Labelling, length: int, temperature: float, begun: Sequence[Step], most: int
) -> Program[list[Step]]:
    whole = yield from attempts.setup.writer.complete(
        attempts.row, length, temperature, begun, most
    )
    attempts.rolled.tokens += sum(len(step.tokens) for step in whole[len(begun) :])
    return whole


def is_spent(attempts: Labelling) -> bool:
    """A chat that has lost its way would write to its limit for every attempt at every step."""
    limit = attempts.setup.writer.prompt.max_tokens
    return bool(limit and attempts.rolled.tokens > _MOST_ROLLED * limit)


def is_ordinary_arithmetic(problems: Sequence[Problem]) -> bool:
    """By the task's worked solutions. In base 8, `7 + 5 = 14` is no slip, and one solution alone
    may have no carry to show it."""
    worked = list(islice(filter(_computed, problems), _SAMPLED))
    return sum(map(_is_refuted, worked)) <= _FAULTY_SHARE * len(worked)


def mostly_worked(problems: Sequence[Problem]) -> bool:
    """Whether so few lack a solution with sums that they are not worth their rollouts."""
    sample = problems[:_SAMPLED]
    return sum(not _computed(own) for own in sample) < _UNWORKED_SHARE * len(sample)


def _computed(problem: Problem) -> set[Fraction]:
    return {value for line in problem.solution for value in values_in(line)}


def _is_refuted(problem: Problem) -> bool:
    return any(own.flagged for own in _z3().score_solution(problem.text, problem.solution))


def _as_arithmetic(problem: Problem, steps: Sequence[str]) -> bool | None:
    """Wrong if it is refuted. Right if it works out a value that the reference does, or if it only
    plans, or restates numbers that are known."""
    if _z3().score_solution(problem.text, steps)[-1].flagged:
        return True
    if values_in(last := steps[-1]):
        known = replace(problem, quantities=tuple(_computed(problem)))
        return False if label_word_step(known, last) is False else None
    words = set(re.findall(r"[a-z]+", last.lower()))
    known_numbers = numbers_in(" ".join((problem.text, *problem.solution, *steps[:-1])))
    claims = words & _CLAIMING - set(re.findall(r"[a-z]+", problem.text.lower()))
    stated = numbers_in(NUMBERING.sub("", last))
    return False if words and not claims and stated <= known_numbers else None


@cache
def _z3() -> FormalScorer:
    from circuits.scorers.formal.z3_checker import Z3Scorer

    return Z3Scorer()


def by_rollouts(
    problem: Problem,
    steps: Sequence[Step],
    attempts: Labelling,
    temperatures: Sequence[float] = TEMPERATURES,
    most: int = 0,
) -> Program[bool | None]:
    """A step is wrong if a few completions reach the right answer from before it, and none after.

    If none does from before it either, the problem may be too hard, and the step has no label.
    """
    writer, row = attempts.setup.writer, attempts.row
    tokens, edits = tuple(row.tokens), row.edits
    length = len(tokens) - sum(len(step.tokens) for step in steps)

    def finishes(begun: Sequence[Step]) -> Program[bool | None]:
        """`None` if none does, but one was cut or could not be run."""
        end, all_ended = length + sum(len(step.tokens) for step in begun), True
        earlier = tuple(edit for edit in edits if (edit.start or 0) < end - 1)
        for temperature in temperatures:
            if is_spent(attempts):
                return None
            row.rewind(tokens[:end], earlier)
            whole = yield from _roll_out(attempts, length, temperature, begun, most)
            if ends_right(writer, problem, whole):
                return True
            all_ended &= writer.is_over(whole, length)
        return False if all_ended else None

    if (after := (yield from finishes(steps))) is not False:
        return False if after else None
    return True if (yield from finishes(steps[:-1])) else None
