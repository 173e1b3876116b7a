"""Problems that are solved by simplifying an expression: drawing them, and labelling steps."""

import hashlib
import random
from collections.abc import Callable, Sequence

from circuits.data.answers.declared import read_answer, same_answer
from circuits.data.problem import Problem
from circuits.data.prompt import Prompt
from circuits.data.tasks.expressions import (
    ExpressionError,
    Node,
    Operation,
    evaluate,
    parse,
    render,
)
from circuits.data.tasks.questions import parse_question
from circuits.data.tasks.task import Split, few_shot
from circuits.errors import CircuitsError

_SPLITS: tuple[Split, ...] = ("train", "train", "train", "validation", "test")
_PATIENCE = 10_000
INNERMOST_FIRST = "Evaluate each expression step by step, innermost brackets first."


def split_of(text: str) -> Split:
    """An expression belongs to one split for good, whatever seed draws it."""
    return _SPLITS[int(hashlib.sha256(text.encode()).hexdigest(), 16) % len(_SPLITS)]


def draw_problems(
    task: str, draw: Callable[[random.Random], Node], count: int, seed: int, split: Split
) -> list[Problem]:
    """Distinct problems. A longer list begins with the shorter one."""
    rng, problems, misses = random.Random(f"{task}-{split}-{seed}"), dict[str, Problem](), 0
    while len(problems) < count:
        node = draw(rng)
        text, misses = render(node), misses + 1
        if misses > _PATIENCE:
            raise CircuitsError(f"there are not {count} distinct {task} problems of this kind")
        if text not in problems and split_of(text) == split:
            name, misses = f"{task}-{split}-{seed}-{len(problems)}", 0
            answer = render(evaluate(node))
            problems[text] = Problem(text, name, answer, task, worked_solution(node), source=task)
    return list(problems.values())


def worked_solution(node: Node) -> tuple[str, ...]:
    """One operation a line, innermost and leftmost first."""
    lines = []
    while isinstance(node, Operation):
        node = _work_one_operation(node)
        lines.append(f"= {render(node)}")
    return (*lines, f"Answer: {render(node)}")


def _work_one_operation(node: Operation) -> Node:
    operands = list(node.operands)
    for place, operand in enumerate(operands):
        if isinstance(operand, Operation):
            operands[place] = _work_one_operation(operand)
            return Operation(node.operator, tuple(operands))
    return evaluate(node)


def label_expression_step(problem: Problem, step: str) -> bool:
    """Whether the step is wrong.

    `= x`, a bare `x` and `Answer: x` all claim that x has the problem's value. `a = b` claims
    only that its sides are equal. A line that cannot be read as one of these is wrong.
    """
    value = evaluate(parse_question(problem.text))
    if (answer := read_answer(step)) is not None:
        return not same_answer(answer, render(value))
    first, *rest = step.strip().removesuffix(".").split("=")
    try:
        sides = [evaluate(parse(side)) for side in ([first, *rest] if first.strip() else rest)]
    except ExpressionError:
        return True
    if not (first.strip() and rest):
        sides.append(value)
    return len(sides) < 2 or len({render(side) for side in sides}) > 1


def expression_prompt(instructions: str, expressions: Sequence[str]) -> Prompt:
    examples = [(text, *worked_solution(parse(text))) for text in expressions]
    return Prompt(few_shot(instructions, "Expression", examples))
