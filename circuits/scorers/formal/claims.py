"""The typed form that the parser writes and the back ends decide. Numbers are exact rationals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TypeAlias

RELATIONS = ("=", "≠", "<", "≤", ">", "≥")
CONNECTIVES = ("and", "or", "not", "iff")


class Refusal(Exception):
    """Mathematics that no back end should be given. The message says why."""


@dataclass(frozen=True)
class Number:
    value: Fraction
    places: int = field(default=0, compare=False)
    """How many decimals were written."""


@dataclass(frozen=True)
class Truth:
    value: bool


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class Apply:
    """An operator: `+ - * / ^`, `neg`, `abs`, `floor`, a relation or a connective.

    An exponent is a natural `Number`, and no divisor in a claim is zero or holds a variable.
    """

    operator: str
    operands: tuple["Term", ...]


@dataclass(frozen=True)
class Quantity:
    """A term with a unit, as it was written. A claim holds none: see `units.py`."""

    term: "Term"
    unit: str
    size: Fraction = Fraction(1)
    """In the base unit of its kind."""


Term: TypeAlias = Number | Truth | Variable | Apply | Quantity


@dataclass(frozen=True)
class Claim:
    """`formula` is true for all values of the variables that satisfy the `premises`."""

    formula: Term
    premises: tuple[Term, ...] = ()
    """Linear, and consistent with each other."""
    subject: Term | None = None
    """Its value is the right one to report, if the claim is false."""
    text: str = field(default="", compare=False)
    """For the note. No back end is given it."""
    doubt: str = field(default="", compare=False)
    """Why the text may mean something else. Such a claim is no error if it is false."""
    side: str = field(default="left", compare=False)
    """Where the subject stands."""

    @property
    def variables(self) -> list[str]:
        return variables(self.formula, *self.premises)


def apply(operator: str, *operands: Term) -> Apply:
    return Apply(operator, operands)


def number(value: Fraction | int) -> Number:
    return Number(Fraction(value))


def walk(term: Term) -> Iterator[Term]:
    """The term and all its parts, from left to right."""
    pending = [term]
    while pending:
        part = pending.pop()
        yield part
        if isinstance(part, Apply):
            pending.extend(reversed(part.operands))
        elif isinstance(part, Quantity):
            pending.append(part.term)


def rewrite(term: Term, rule: Callable[[Term], Term]) -> Term:
    """Apply the rule to every part, the innermost first."""
    if isinstance(term, Apply):
        term = Apply(term.operator, tuple([rewrite(part, rule) for part in term.operands]))
    elif isinstance(term, Quantity):
        term = Quantity(rewrite(term.term, rule), term.unit, term.size)
    return rule(term)


def variables(*terms: Term) -> list[str]:
    return sorted(
        {part.name for term in terms for part in walk(term) if isinstance(part, Variable)}
    )


def divides_by_variable(term: Term) -> bool:
    quotients = [part for part in walk(term) if isinstance(part, Apply) and part.operator == "/"]
    return any(variables(quotient.operands[1]) for quotient in quotients)


def is_boolean(term: Term) -> bool:
    if isinstance(term, Apply):
        return term.operator in RELATIONS + CONNECTIVES
    return isinstance(term, Truth)
