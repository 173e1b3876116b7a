"""What a link asserts, with a reader's tolerance: rounding, remainders and units."""

from fractions import Fraction

from circuits.scorers.formal import units
from circuits.scorers.formal.algebra import evaluate
from circuits.scorers.formal.chains import Link, Side
from circuits.scorers.formal.claims import (
    Apply,
    Number,
    Quantity,
    Term,
    Variable,
    apply,
    is_boolean,
    number,
    variables,
    walk,
)
from circuits.scorers.formal.units import PERCENT, quantities, resolved

_APPROXIMATELY = Fraction(2, 100)
_FLOATING_POINT = Fraction(1, 10**9)


def formula(left: Side, link: Link, *, rounds: bool = False, runs_on: bool = False) -> Term:
    """True if any fair reading is.

    With `rounds` the result may be a whole number next to the value, and with `runs_on` the right
    side may go on from the result.
    """
    right = link.right
    if is_boolean(left.term):
        same = apply("iff", left.term, right.term)
        return apply("not", same) if link.relation == "≠" else same
    if right.remainder is not None:
        return _division(resolved(left.term), resolved(right.term), right.remainder)
    pairs = _readings(left.term, right.term)
    if link.relation not in ("=", "is", "≈"):
        return _any([apply(link.relation, *pair) for pair in pairs])
    options = [_equal(a, b, link.relation == "≈", rounds) for a, b in pairs]
    if link.continued and runs_on and literal(right.term) is None:
        # People write a running total as 3 + 4 = 7 * 2 = 14.
        options.append(apply("=", pairs[0][0], _first_operand(resolved(right.term))))
    return _any(options)


def subject(left: Term, right: Term) -> tuple[Term, str]:
    """The side to work out if they differ, in the units of the other, and which it is."""
    shown = literal(right)
    if shown is None and literal(left) is not None:
        return resolved(right), "right"
    if shown is None or variables(left):
        return resolved(left), "left"
    readings = [reading for reading, _ in _readings(left, right)]
    return min(readings, key=lambda reading: abs(evaluate(reading) - shown.value)), "left"


def literal(term: Term) -> Number | None:
    """The number, if the term is no more than one with a sign and units."""
    if isinstance(term, Quantity):
        return literal(term.term)
    if isinstance(term, Apply) and term.operator == "neg":
        inner = literal(term.operands[0])
        return inner and Number(-inner.value, inner.places)
    return term if isinstance(term, Number) else None


def is_conversion(left: Term, right: Term) -> bool:
    """Whether two plain numbers differ in their units, as in `2 hours = 120 minutes`."""
    ours, theirs = ({units.kind(q.unit) for q in quantities(t)} - {None} for t in (left, right))
    scaled = "count" in ours | theirs or has_percent(left) or has_percent(right)
    return _size(left) != _size(right) and (scaled or bool(ours & theirs))


def _readings(left: Term, right: Term) -> list[tuple[Term, Term]]:
    """Pairs without units. A plain number on the right stays as written, to be rounded to."""
    shown = literal(right)
    if shown is None:
        pairs = [(resolved(left, convert=c), resolved(right, convert=c)) for c in (False, True)]
    else:
        pairs = [(_over(resolved(left, convert=c), _size(right, c)), shown) for c in (False, True)]
    if _must_convert(left, right):
        return pairs[1:]
    if _may_drop_percent(left, right):
        pairs.append((resolved(left, percent=False), resolved(right, percent=False)))
    return list(dict.fromkeys(pairs))


def _size(term: Term, convert: bool = True) -> Fraction:
    size = Fraction(1)
    for part in quantities(term):
        size *= part.size if convert or part.unit == PERCENT else 1
    return size


def _over(term: Term, size: Fraction) -> Term:
    return term if size == 1 else apply("/", term, Number(size))


def _addends(term: Term) -> list[Term]:
    if isinstance(term, Apply) and term.operator in ("+", "-"):
        return [addend for part in term.operands for addend in _addends(part)]
    return [term]


def _must_convert(left: Term, right: Term) -> bool:
    """2 hours + 30 minutes is not 32 of anything."""
    parts = [*_addends(left), right]
    kinds = {units.kind(p.unit) if isinstance(p, Quantity) else None for p in parts}
    plain = all(literal(part) and len(quantities(part)) == 1 for part in parts)
    return plain and len(kinds) == 1 and None not in kinds


def adds_unlike(term: Term) -> bool:
    """As in `2 feet + 30 cm`."""
    kinds = {units.kind(part.unit) for part in _addends(term) if isinstance(part, Quantity)}
    return len(kinds - {None, "count", "money"}) > 1


def _may_drop_percent(left: Term, right: Term) -> bool:
    """As in `1/4 * 100 = 25%` and `100% - 20% = 80`."""
    if has_percent(left):
        to_percent = any(q.unit == PERCENT and q.term == number(100) for q in quantities(left))
        only_percents = all(has_percent(part) and literal(part) for part in _addends(left))
        return has_percent(right) or to_percent or only_percents
    return has_percent(right) and literal(left) is None


def has_percent(term: Term) -> bool:
    return any(part.unit == PERCENT for part in quantities(term))


def adds_percent(term: Term) -> bool:
    """`$50 + 10%` may mean a tenth more."""
    parts = _addends(term)
    return any(has_percent(p) and literal(p) for p in parts) and not all(map(has_percent, parts))


def _equal(left: Term, right: Term, approximate: bool, rounds: bool) -> Term:
    if literal(right) is None and literal(left) is not None and approximate:
        left, right = right, left
    shown = literal(right)
    if shown is None and approximate:
        margin = apply("*", apply("abs", right), Number(_APPROXIMATELY))
        return apply("≤", apply("abs", apply("-", left, right)), margin)
    slack = _slack(left, shown, approximate, rounds) if shown else 0
    if shown is None or not slack:
        return apply("=", left, right)
    low, high = Number(shown.value - slack), Number(shown.value + slack)
    if not (approximate or rounds):
        # It may be the nearest, or have its last digits cut off.
        half = Number(shown.value + Fraction(slack if shown.value < 0 else -slack, 2))
        if shown.value < 0:
            return apply("and", apply("<", low, left), apply("≤", left, half))
        return apply("and", apply("≤", half, left), apply("<", left, high))
    return apply("and", apply("<", low, left), apply("<", left, high))


def _slack(left: Term, shown: Number, approximate: bool, rounds: bool) -> Fraction:
    """How far a result that is rounded at its last digit may be from the value."""
    digit = max(Fraction(1, 10**shown.places), _FLOATING_POINT * abs(shown.value))
    if approximate:
        whole = str(abs(shown.value.numerator)) if not shown.places and shown.value else ""
        zeros = len(whole) - len(whole.rstrip("0"))
        return max(digit, Fraction(10**zeros, 2) * bool(zeros), _APPROXIMATELY * abs(shown.value))
    if shown.places:
        return digit if _can_be_fractional(left) else Fraction(0)
    return Fraction(rounds and _can_be_fractional(left))


def may_run_on(left: Side, right: Side) -> bool:
    """`3 + 4 + 2 = 9 + 2` is no running total: it takes the 2 twice."""
    ours, theirs = ([p for p in walk(s.term) if isinstance(p, Number)] for s in (left, right))
    return len(ours) < 3 or ours[-1:] != theirs[-1:]


def shares_out(left: Term, right: Term) -> bool:
    """As in `50 / 8 = 7 buses`: a quotient that counts things, which come whole."""
    counts = isinstance(right, Quantity) and units.kind(right.unit) is None and right.size == 1
    return counts and isinstance(left, Apply) and left.operator == "/"


def _can_be_fractional(term: Term) -> bool:
    return any(
        isinstance(part, Variable)
        or (isinstance(part, Apply) and part.operator == "/")
        or (isinstance(part, Number) and part.value.denominator != 1)
        for part in walk(term)
    )


def _division(left: Term, quotient: Term, remainder: Number) -> Term:
    if not (isinstance(left, Apply) and left.operator == "/"):
        return apply("=", apply("floor", left), quotient)
    dividend, divisor = left.operands
    restored = apply("+", apply("*", quotient, divisor), remainder)
    return apply("and", apply("=", dividend, restored), apply("<", remainder, divisor))


def _first_operand(term: Term) -> Term:
    while isinstance(term, Apply) and term.operator in ("+", "-", "*", "/"):
        term = term.operands[0]
    return term


def _any(options: list[Term]) -> Term:
    return options[0] if len(options) == 1 else apply("or", *options)
