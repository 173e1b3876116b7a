"""Units that convert into each other, and the ways to read a term that has some."""

from collections.abc import Sequence
from fractions import Fraction

from circuits.data.answers.measures import UNITS
from circuits.scorers.formal.claims import Number, Quantity, Term, apply, rewrite, walk

_PER = ("/", "per", "a", "an", "each", "every", "in", "for", "this", "that", "last", "next")
PERCENT = "%"


def is_unit(word: str) -> bool:
    return word.lower() in UNITS


def kind(unit: str) -> str | None:
    """Such as `time`, for a unit that is one known word."""
    return UNITS[unit][0] if unit in UNITS else None


def quantity(term: Term, words: Sequence[str]) -> Quantity:
    """`words` are those after a number, such as `miles per hour` or `red apples`."""
    words = [word.lower() for word in words]
    cut = next((n for n, word in enumerate(words) if word in _PER), len(words))
    above = [word for word in words[: min(cut, 2)] if word in UNITS][:1]
    below = [word for word in words[cut:] if word in UNITS][:1]
    size = UNITS[above[0]][1] if above else Fraction(1)
    if below:
        return Quantity(term, f"{''.join(above)}/{below[0]}", size / UNITS[below[0]][1])
    return Quantity(term, above[0] if above else " ".join(words), size)


def quantities(term: Term) -> list[Quantity]:
    return [part for part in walk(term) if isinstance(part, Quantity)]


def resolved(term: Term, *, convert: bool = False, percent: bool = True) -> Term:
    """Without units. `convert` turns them into base units, and `percent` makes 5% 0.05, not 5."""

    def rule(part: Term) -> Term:
        if not isinstance(part, Quantity):
            return part
        scaled = percent if part.unit == PERCENT else convert
        return apply("*", part.term, Number(part.size)) if scaled and part.size != 1 else part.term

    return rewrite(term, rule)
