"""Seeded arithmetic expressions."""

import math
import random
from dataclasses import dataclass, replace
from fractions import Fraction

from circuits.data.problem import Problem
from circuits.data.tasks.expressions import ExpressionError, Node, Operation, evaluate, is_boolean
from circuits.data.tasks.simplification import (
    draw_problems,
    expression_prompt,
    label_expression_step,
)
from circuits.data.tasks.task import Split, Task


@dataclass(frozen=True)
class Shape:
    """The defaults are the benchmark's task."""

    operators: tuple[int, int] = (3, 7)
    """The fewest and the most."""
    symbols: str = "+-*"
    numbers: tuple[int, int] = (1, 9)
    negative_share: float = 0.2
    largest_value: float = 99
    """No operation gives more than this in size, or a fraction."""
    weights: tuple[int, ...] = ()
    """Of each number of operators, from the fewest. With none they are equally likely."""

    def draw(self, rng: random.Random) -> Node:
        if self.weights:
            counts = range(self.operators[0], self.operators[1] + 1)
            return self._tree(rng, rng.choices(counts, self.weights)[0])
        return self._tree(rng, rng.randint(*self.operators))

    def _tree(self, rng: random.Random, operators: int) -> Node:
        if not operators:
            sign = -1 if rng.random() < self.negative_share else 1
            return Fraction(sign * rng.randint(*self.numbers))
        while True:
            left = rng.randrange(operators)
            operands = (self._tree(rng, left), self._tree(rng, operators - 1 - left))
            node = Operation(rng.choice(self.symbols), operands)
            if self._is_small_and_whole(node):
                return node

    def _is_small_and_whole(self, node: Node) -> bool:
        try:
            value = evaluate(node)
        except ExpressionError:
            return False
        return value.denominator == 1 and abs(value.numerator) <= self.largest_value


EVERYDAY = Shape((1, 5), "+-*//", (0, 25), 0.1, 999)
"""Closer to what people type: shorter, with division, zeros and two-digit numbers."""
SHORT = Shape((3, 5), negative_share=0, largest_value=math.inf, weights=(2, 1, 1))
"""Within the model's skill: half have three operators, and values have no limit."""


def generate(count: int, seed: int, split: Split, shape: Shape = Shape()) -> list[Problem]:
    return draw_problems(TASK.name, shape.draw, count, seed, split)


def generate_short(count: int, seed: int, split: Split) -> list[Problem]:
    return [replace(p, id=f"short-{p.id}") for p in generate(count, seed, split, SHORT)]


ARITHMETIC_EXAMPLES = (
    "(6 - (2 * 5)) * (-3 + 1)",
    "((4 - 9) * 3) - ((2 + 6) - -7)",
    "8 - (((-2 * 3) + 1) * (7 - 4))",
)
ONE_OPERATION = (
    "Evaluate each expression. On each line work out only one operation, "
    "in the innermost brackets, and copy the rest unchanged."
)
TASK = Task(
    "arithmetic",
    expression_prompt(ONE_OPERATION, ARITHMETIC_EXAMPLES),
    generate,
    label_expression_step,
    claims=lambda expression: not is_boolean(expression),
    further={"short-arithmetic": generate_short},
)
