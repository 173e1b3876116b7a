"""Seeded Boolean expressions."""

import random

from circuits.data.problem import Problem
from circuits.data.tasks.expressions import Node, Operation, is_boolean
from circuits.data.tasks.simplification import (
    INNERMOST_FIRST,
    draw_problems,
    expression_prompt,
    label_expression_step,
)
from circuits.data.tasks.task import Split, Task

_NOT_SHARE = 0.3


def generate(
    count: int, seed: int, split: Split, operators: tuple[int, int] = (3, 7)
) -> list[Problem]:
    """Expressions over `and`, `or` and `not`, with between the given numbers of operators."""
    return draw_problems(
        TASK.name, lambda rng: _tree(rng, rng.randint(*operators)), count, seed, split
    )


def _tree(rng: random.Random, operators: int) -> Node:
    if not operators:
        return rng.random() < 0.5
    if rng.random() < _NOT_SHARE:
        return Operation("not", (_tree(rng, operators - 1),))
    left = rng.randrange(operators)
    operands = (_tree(rng, left), _tree(rng, operators - 1 - left))
    return Operation(rng.choice(("and", "or")), operands)


BOOLEAN_EXAMPLES = (
    "((False or False) or True) or (False and True)",
    "not (((True or True) or True) and (True and True))",
    "(True and (not (True and True))) and False",
    "True or (True and (not (False or True)))",
)
TRUTH_TABLES = (
    "\nnot True = False, not False = True"
    "\nTrue and True = True, True and False = False, "
    "False and True = False, False and False = False"
    "\nTrue or True = True, True or False = True, False or True = True, False or False = False"
)
TASK = Task(
    "boolean",
    expression_prompt(INNERMOST_FIRST + TRUTH_TABLES, BOOLEAN_EXAMPLES),
    generate,
    label_expression_step,
    claims=is_boolean,
)
