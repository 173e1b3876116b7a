"""Forms in which `=` or `is` may not mean that two numbers are equal."""

import re

from circuits.scorers.formal import tolerance, wording
from circuits.scorers.formal.algebra import evaluate
from circuits.scorers.formal.chains import Link, Side
from circuits.scorers.formal.claims import Apply, Number, Quantity, Term, Variable, variables, walk
from circuits.scorers.formal.tolerance import literal
from circuits.scorers.formal.units import quantities, resolved


def doubt_of_form(left: Side, link: Link) -> str:
    """In prose, `=` and `is` also mean "stands for": `3 boxes = 2 * 6` and `1/4 = 20 pupils`."""
    term, right = left.term, link.right.term
    if link.relation not in ("=", "is", "≈") or variables(term, right):
        return ""
    # With no word before it, or after "we have", `60 = 4 * 15` states something of 60 itself.
    opens_clause = not link.lead or (
        link.lead[-1] in wording.STATEMENT_FOLLOWS and _is_product(right) and not quantities(right)
    )
    named = not opens_clause or bool(quantities(term))
    if literal(term) and link.left and named and not _is_fixed_conversion(term, right):
        return "the number may only name a quantity"
    value, other = evaluate(resolved(term)), evaluate(resolved(right))
    is_share = 0 < value < 1 and sum(isinstance(part, Apply) for part in walk(term)) <= 1
    if (is_share and other > 1 and not tolerance.has_percent(right)) or _is_part_of(link.right):
        return "the share may stand for an amount"
    if link.relation == "is" and not _is_plain_statement(link):
        return "`is` may not mean `equals`"
    if value < 0 < other and wording.RANGE.match(left.text):
        return "it may be a range"
    return "the percentage may be of the other term" if tolerance.adds_percent(term) else ""


def doubt_of_value(left: Side, link: Link, sentence: str) -> str:
    """Ways in which a result that is not the exact one may have been meant."""
    shown = literal(link.right.term)
    if shown is None or link.relation not in ("=", "is") or variables(left.term):
        return ""
    if link.right.remainder is not None:
        return ""
    term = resolved(left.term)
    value = evaluate(term)
    if wording.CARRY.search(sentence):
        taken_in = re.search(r"(?:with|plus|includ|add|after)\D*\d?\D*(?:carr|borrow)", sentence)
        if value % 10 == shown.value or (taken_in and abs(value - shown.value) < 10):
            return "it may be one column of a written sum"
    numbers = [part for part in walk(left.term) if isinstance(part, Number) and part.value]
    # As in 0.333 * 9 = 3. Prices are exact.
    rounded = [n for n in numbers if n.places > 2 or (n.places == 2 and "$" not in left.text)]
    slack = sum(abs(value / n.value) / 10**n.places for n in rounded if _may_be_rounded(n))
    if shown.places and 0 < abs(value - shown.value) * 10**shown.places < 1:
        return "it may have been rounded up"
    if shown.places or not 0 < abs(value - shown.value) < 1:
        return ""
    if abs(value - shown.value) <= slack:
        return "one of its numbers may have been rounded"
    divides = any(isinstance(part, Apply) and part.operator == "/" for part in walk(term))
    return "it may have been rounded to a whole number" if divides and abs(value) > 1 else ""


def _may_be_rounded(number: Number) -> bool:
    return (number.value * 10**number.places) % 5 != 0


def _is_product(term: Term) -> bool:
    return isinstance(term, Apply) and term.operator in ("*", "^")


def is_label(left: Side, link: Link) -> bool:
    """As in `the cost of n pens = 3n`, which says nothing of n."""
    names, term = variables(left.term), left.term
    if not names or link.left is None or link.relation != "=":
        return False
    last = term.operands[-1] if isinstance(term, Apply) and term.operator == "*" else term
    recurs = set(names) <= set(variables(link.right.term))
    if isinstance(last, Quantity) and last.unit != "%":
        follows_word = bool(link.lead) and link.lead[-1] in wording.LABEL_FOLLOWS
        return recurs or follows_word
    is_named = bool(link.lead) and link.lead[-1] in wording.LABEL_FOLLOWS
    return recurs and is_named and isinstance(term, Variable)


def _is_part_of(side: Side) -> bool:
    """As in `1 - 2/3 = 1/3 of $150`."""
    return isinstance(side.term, Apply) and side.term.operator == "*" and " of " in side.text


def _is_plain_statement(link: Link) -> bool:
    earlier, last = ("", "", *link.lead)[-2:]
    opens_clause = last in wording.SUBJECT_FOLLOWS and (last != "and" or earlier == ",")
    return opens_clause and isinstance(link.right.term, Number)


def _is_fixed_conversion(left: Term, right: Term) -> bool:
    """A day may be a working day, and a cup any cup."""
    loose = ("day", "week", "year", "cup", "ton", "quarter", "/")
    names = [part.unit for part in quantities(left) + quantities(right)]
    plain = (
        literal(right) is not None
        and not tolerance.has_percent(right)
        and tolerance.is_conversion(left, right)
    )
    return plain and not any(word in name for name in names for word in loose)
