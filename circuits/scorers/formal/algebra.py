"""Exact arithmetic for the parser's own needs: sizes, and which facts bear on a claim.

It gives no verdict. The back ends do.
"""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from circuits.scorers.formal.claims import Apply, Number, Quantity, Refusal, Term, Truth, Variable

LARGEST_BITS = 2000
_MOST_MONOMIALS = 60
_HIGHEST_DEGREE = 12

Polynomial = dict[tuple[str, ...], Fraction]
"""From a monomial's sorted variables to its coefficient, which is never zero."""

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "^": operator.pow, "neg": operator.neg, "abs": abs, "floor": lambda a: Fraction(math.floor(a)),
    "=": operator.eq, "≠": operator.ne, "<": operator.lt, "≤": operator.le,
    ">": operator.gt, "≥": operator.ge, "iff": operator.eq, "not": operator.not_,
    "and": lambda *parts: all(parts), "or": lambda *parts: any(parts),
}  # fmt: skip


def evaluate(term: Term, values: Mapping[str, Fraction] | None = None) -> Any:
    """A `Fraction` or a `bool`. Units are ignored. Refuses what is huge or undefined."""
    if isinstance(term, Number | Truth):
        return term.value
    if isinstance(term, Variable):
        return (values or {})[term.name]
    if isinstance(term, Quantity):
        return evaluate(term.term, values)
    operands = [evaluate(part, values) for part in term.operands]
    if term.operator == "/" and operands[1] == 0:
        raise Refusal("it divides by zero")
    if term.operator == "^":
        _limit((_bits(operands[0]) - 1) * operands[1])
    result = _OPERATORS[term.operator](*operands)
    _limit(_bits(result))
    return result


def _bits(value: Fraction) -> int:
    return max(abs(value.numerator), value.denominator).bit_length()


def _limit(bits: int) -> None:
    if bits > LARGEST_BITS:
        raise Refusal("a number is too large")


def polynomial(term: Term) -> Polynomial | None:
    """The term multiplied out. `None` if it is no polynomial, or a very large one."""
    if isinstance(term, Variable):
        return {(term.name,): Fraction(1)}
    if isinstance(term, Number):
        return {(): term.value} if term.value else {}
    if not isinstance(term, Apply):
        return None
    expanded = [polynomial(part) for part in term.operands]
    parts = [part for part in expanded if part is not None]
    if len(parts) < len(expanded):
        return None
    if not any(map(degree, parts)):
        constants = tuple(Number(part.get((), Fraction(0))) for part in parts)
        return polynomial(Number(evaluate(Apply(term.operator, constants))))
    return _combine(term.operator, parts[0], parts[-1])


def _combine(sign: str, left: Polynomial, right: Polynomial) -> Polynomial | None:
    if sign in ("+", "-"):
        return _add(left, right, Fraction(1 if sign == "+" else -1))
    if sign == "neg":
        return _add({}, left, Fraction(-1))
    if sign == "/" and right and not degree(right):
        return _add({}, left, 1 / right[()])
    if sign == "^":
        power: Polynomial | None = {(): Fraction(1)}
        for _ in range(int(right.get((), 0))):
            power = power and _multiply(power, left)
        return power
    return _multiply(left, right) if sign == "*" else None


def _add(left: Polynomial, right: Polynomial, factor: Fraction) -> Polynomial:
    total = dict(left)
    for monomial, coefficient in right.items():
        total[monomial] = total.get(monomial, 0) + factor * coefficient
        _limit(_bits(total[monomial]))
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial | None:
    if len(left) * len(right) > _MOST_MONOMIALS or degree(left) + degree(right) > _HIGHEST_DEGREE:
        return None
    product: Polynomial = {}
    for monomial, coefficient in left.items():
        shifted = {tuple(sorted(monomial + other)): value for other, value in right.items()}
        product = _add(product, shifted, coefficient)
    return product


def degree(expanded: Polynomial) -> int:
    return max(map(len, expanded), default=0)


def difference(left: Term, right: Term) -> Polynomial | None:
    return polynomial(Apply("-", (left, right)))


def is_linear(term: Term) -> bool:
    expanded = polynomial(term)
    return expanded is not None and degree(expanded) <= 1


@dataclass
class LinearSystem:
    """Linear equations, each a polynomial that equals zero, in echelon form."""

    rows: dict[str, Polynomial] = field(default_factory=dict)

    def reduce(self, expanded: Polynomial) -> Polynomial:
        """What is left of a linear polynomial once the equations are substituted into it."""
        for name, row in self.rows.items():
            if (name,) in expanded:
                expanded = _add(expanded, row, -expanded[name,] / row[name,])
        return expanded

    def add(self, equation: Polynomial) -> bool:
        """Take the equation in, unless it follows from the others or contradicts them."""
        rest = self.reduce(equation)
        if degree(rest):
            self.rows[max(rest)[0]] = rest
        return bool(degree(rest))

    def value(self, name: str) -> Fraction | None:
        """Of a variable, if the equations fix it."""
        rest = self.reduce({(name,): Fraction(1)})
        return None if degree(rest) else rest.get((), Fraction(0))
