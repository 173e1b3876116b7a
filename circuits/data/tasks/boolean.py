"""Seeded Boolean expressions."""

import random

from circuits.data.tasks.expressions import Node, Operation
from circuits.data.problem import Problem
from circuits.data.tasks.simplification import Split, draw_problems

_NOT_SHARE = 0.3


def generate(
    count: int, seed: int, split: Split, operators: tuple[int, int] = (3, 7)
) -> list[Problem]:
    """Expressions over `and`, `or` and `not`, with between the given numbers of operators."""
    return draw_problems(
        "boolean", lambda rng: _tree(rng, rng.randint(*operators)), count, seed, split
    )


def _tree(rng: random.Random, operators: int) -> Node:
    if not operators:
        return rng.random() < 0.5
    if rng.random() < _NOT_SHARE:
        return Operation("not", (_tree(rng, operators - 1),))
    left = rng.randrange(operators)
    operands = (_tree(rng, left), _tree(rng, operators - 1 - left))
    return Operation(rng.choice(("and", "or")), operands)
