"""The registry of tasks, and which of them a problem belongs to."""

from collections.abc import Sequence
from numbers import Integral

from circuits.data.problem import Problem
from circuits.data.prompt import OWN
from circuits.data.tasks import arithmetic, boolean, word_problems
from circuits.data.tasks.expressions import (
    ExpressionError,
    ExpressionTooLargeError,
    check_types,
    render,
)
from circuits.data.tasks.questions import only_symbols, parse_question
from circuits.data.tasks.task import Split
from circuits.errors import CircuitsError, as_text, each, expect
from circuits.trace import PLAIN

TASKS = {task.name: task for task in (arithmetic.TASK, boolean.TASK, word_problems.TASK)}
IN_WORDS = word_problems.TASK.name
"""The task of a problem that no other claims."""
SETS = {name: task for task in TASKS.values() for name in (task.name, *task.further)}
"""Every set of generated problems, with its task."""


def generate_problems(task: str, count: int, seed: int = 0, split: Split = "test") -> list[Problem]:
    """Seeded problems with their answers. No seed puts a problem in two splits."""
    expect(count, Integral, "the count")
    if task not in SETS:
        raise CircuitsError(f"there is no task {task!r}: choose from {', '.join(SETS)}")
    if split not in ("train", "validation", "test"):
        raise CircuitsError(f"there is no split {split!r}: choose from train, validation, test")
    return SETS[task].further.get(task, SETS[task].generate)(count, seed, split)


def label_step(problem: Problem, step: str) -> bool | None:
    """`True` if the step is wrong, and `None` if it makes no claim that can be checked."""
    task = problem.task if problem.task not in (None, PLAIN) else recognise(problem.text)[0]
    return SETS.get(str(task), SETS[IN_WORDS]).label(problem, step)


def label_steps(problem: Problem, steps: Sequence[str]) -> list[bool | None]:
    """A label for each step. Those after the first wrong one are neither right nor wrong."""
    expect(problem, Problem, "the problem")
    labels: list[bool | None] = []
    for step in each(steps, str, "steps"):
        labels.append(None if True in labels else label_step(problem, step))
    return labels


def exact_labels(problem: Problem, steps: Sequence[str]) -> list[bool | None]:
    """As `label_steps`, but with no labels where the problem has no value, as `1 / 0` has none."""
    try:
        return label_steps(problem, steps)
    except CircuitsError:
        return [None] * len(steps)


def recognise(text: str, task: str | None = None) -> tuple[str, str]:
    """The task, and the text that the model is given.

    An expression is respelled with full brackets; no part of it is worked out.
    """
    if task not in (None, OWN, *TASKS):
        raise CircuitsError(f"there is no task {task!r}: choose from {', '.join(TASKS)}")
    if not text.strip():
        raise CircuitsError("the problem is empty")
    as_text(text, "the problem")
    if task == OWN:
        return OWN, text.strip()
    if task is None or TASKS[task].claims:
        try:
            node = parse_question(text)
            check_types(node)
        except ExpressionError as error:
            if task or isinstance(error, ExpressionTooLargeError) or only_symbols(text):
                raise
        else:
            found = next(own.name for own in TASKS.values() if own.claims and own.claims(node))
            if task not in (None, found):
                raise CircuitsError(f"the task is {task}, but the expression is {found}")
            return found, render(node)
    return task or IN_WORDS, " ".join(text.split())


def recognise_leniently(text: str, task: str | None = None) -> tuple[str, str]:
    """For a solution that exists already: a problem that is no expression is taken as words.

    A task that is none of `TASKS` is left as it is.
    """
    try:
        return recognise(text, task)
    except CircuitsError:
        return task or IN_WORDS, " ".join(text.split())
