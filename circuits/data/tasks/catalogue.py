"""Each task's generator and labeller, by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from circuits.errors import CircuitsError
from circuits.data.tasks import arithmetic
from circuits.data.tasks import boolean
from circuits.data.tasks import word_problems
from circuits.data.tasks.equations import label_word_step
from circuits.data.problem import Problem
from circuits.data.tasks.recognition import recognise
from circuits.data.tasks.simplification import Split, label_expression_step


@dataclass(frozen=True)
class _Task:
    generate: Callable[[int, int, Split], list[Problem]]
    label: Callable[[Problem, str], bool | None]


_TASKS = {
    "arithmetic": _Task(arithmetic.generate, label_expression_step),
    "short-arithmetic": _Task(arithmetic.generate_short, label_expression_step),
    "boolean": _Task(boolean.generate, label_expression_step),
    "word": _Task(word_problems.generate, label_word_step),
}


def generate_problems(task: str, count: int, seed: int = 0, split: Split = "test") -> list[Problem]:
    """Seeded problems with their answers. No seed puts a problem in two splits."""
    if task not in _TASKS:
        raise CircuitsError(f"there is no task {task!r}: choose from {', '.join(_TASKS)}")
    if split not in ("train", "validation", "test"):
        raise CircuitsError(f"there is no split {split!r}: choose from train, validation, test")
    return _TASKS[task].generate(count, seed, split)


def label_step(problem: Problem, step: str) -> bool | None:
    """`True` if the step is wrong, and `None` if it makes no claim that can be checked."""
    return _TASKS[problem.task or recognise(problem.text)[0]].label(problem, step)


def label_steps(problem: Problem, steps: Sequence[str]) -> list[bool | None]:
    """A label for each step. Those after the first wrong one are neither right nor wrong."""
    labels: list[bool | None] = []
    for step in steps:
        labels.append(None if True in labels else label_step(problem, step))
    return labels
