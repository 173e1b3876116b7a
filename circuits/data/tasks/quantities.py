"""The values that a calculation passes through, in any natural order of doing it.

A solver who works out `a - b - c` as `a - (b + c)` has made no mistake, so `b + c` must count as
a quantity of the reference solution although the reference never computes it.
"""

from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations
from math import prod

from circuits.data.tasks.expressions import Node, Operation, evaluate, operations, parse

_SUM = ("+", "-")
_PRODUCT = ("*", "/")
# Regroupings double with each operand, and no school problem chains more than this.
_MOST_OPERANDS = 8


def quantities_of(formula: str) -> tuple[Fraction, ...]:
    """The values met on the way to the result of a formula, and the result."""
    tree = parse(formula)
    values = {_value(tree)}
    for node in operations(tree):
        values.add(_value(node))
        others = (*_regrouped(node), *_distributed(node), *_factored(node))
        values.update(value for value in others if value > 0 and value.denominator == 1)
    return tuple(sorted(values))


def _value(node: Node) -> Fraction:
    return Fraction(evaluate(node))


def _operands(node: Node, family: tuple[str, str], sign: int = 1) -> list[tuple[int, Node]]:
    """The terms of a sum or the factors of a product; -1 marks those subtracted or divided by."""
    if not (isinstance(node, Operation) and node.operator in family and len(node.operands) == 2):
        return [(sign, node)]
    left, right = node.operands
    right_sign = -sign if node.operator == family[1] else sign
    return _operands(left, family, sign) + _operands(right, family, right_sign)


def _groups(values: list[Fraction]) -> Iterator[tuple[Fraction, ...]]:
    for size in range(2, min(len(values), _MOST_OPERANDS)):
        yield from combinations(values[:_MOST_OPERANDS], size)


def _regrouped(node: Operation) -> Iterator[Fraction]:
    """`a - b - c` may start with `a - c` or `b + c`, and `a / b * c` with `a * c` or `c / b`."""
    terms = [sign * _value(term) for sign, term in _operands(node, _SUM)]
    yield from (abs(sum(group, Fraction(0))) for group in _groups(terms))
    factors = [(_value(factor), sign) for sign, factor in _operands(node, _PRODUCT)]
    for group in _groups([value**sign for value, sign in factors if value]):
        product = prod(group, start=Fraction(1))
        yield from (product, 1 / product)


def _distributed(node: Operation) -> Iterator[Fraction]:
    """`(a + b) * c` may be done as `a * c + b * c`."""
    for sign, factor in _operands(node, _PRODUCT):
        terms = _operands(factor, _SUM)
        if sign > 0 and factor is not node and len(terms) > 1 and _value(factor):
            rest = _value(node) / _value(factor)
            yield from (_value(term) * rest for _, term in terms)


def _factored(node: Operation) -> Iterator[Fraction]:
    """`a + a * b` may be done as `a * (1 + b)`."""
    terms = _operands(node, _SUM)[:_MOST_OPERANDS]
    for (first_sign, first), (second_sign, second) in combinations(terms, 2):
        total = first_sign * _value(first) + second_sign * _value(second)
        yield from (abs(total / shared) for shared in _factors(first) & _factors(second))


def _factors(node: Node) -> set[Fraction]:
    values = (_value(factor) for sign, factor in _operands(node, _PRODUCT) if sign > 0)
    return {value for value in values if value}
