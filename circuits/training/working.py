"""What a solution's working is worth, from the claims that a formal scorer proves.

True steps are easy to write, so they earn nothing for being true. Working counts when it leads
from the problem's own numbers to the declared answer, or works out a part of the problem's
expression. Prose makes no claim, so it changes nothing. One refuted claim forfeits it all.
"""

import re
from collections.abc import Sequence
from fractions import Fraction

from circuits.data.answers.amounts import NUMBER_WORDS, SCALES
from circuits.data.answers.declared import answer_value
from circuits.data.answers.markup import NUMERAL, strip_markup
from circuits.scorers.formal.algebra import evaluate
from circuits.scorers.formal.checker import FormalScorer
from circuits.scorers.formal.claims import (
    Apply,
    Number,
    Quantity,
    Refusal,
    Term,
    Truth,
    variables,
    walk,
)
from circuits.scorers.formal.parser import Equation, problem_expression, readings
from circuits.scorers.formal.tolerance import literal
from circuits.scorers.formal.units import resolved
from circuits.solution import Solution

_UNFINISHED = 0.5
"""The most that working earns when the answer is wrong, or when it stops short of the answer."""

_NAMED = NUMBER_WORDS | SCALES | {
    "half": 2, "twice": 2, "double": 2, "doubles": 2, "doubled": 2, "pair": 2, "pairs": 2,
    "third": 3, "thirds": 3, "thrice": 3, "triple": 3, "triples": 3, "tripled": 3, "quarter": 4,
    "quarters": 4, "fourth": 4, "fifth": 5, "fifths": 5, "dozen": 12, "dozens": 12,
    "sixth": 6, "seventh": 7, "eighth": 8, "ninth": 9, "tenth": 10,
}  # fmt: skip
_IMPLIED = {
    r"%|percent|cents?\b": "1 100", r"half|/|frac|third|quarter": "1 0.5 0.25",
    r"hour|minute|second": "60 3600", r"day|daily": "24 7 30 365", r"week": "7 5 4 52",
    r"year|month|annual": "12 52 365", r"f[eo][eo]t|inch|yard": "12 3", r"ounce|pound": "16",
    r"meter|metre|gram|liter|litre|\b(?:k[mg]|cm|ml)\b": "100 1000", r"angle": "90 180 360",
    r"both|average|mean|perimeter|area|square|round.trip": "2 3 4",
}  # fmt: skip
"""Words in a problem, and the numbers that they let its working use."""


def working_credit(solution: Solution, scorer: FormalScorer) -> float:
    """From 0 to 1. Whether the answer is right is the outcome's matter, not that of a claim."""
    found = [e for r in readings(solution.problem, solution.steps) for e in r.equations]
    decided = [(equation, scorer.holds(equation.claim)) for equation in found]
    if solution.answer is None or any(holds is False and not e.claim.doubt for e, holds in decided):
        return 0.0
    proved = [equation for equation, holds in decided if holds]
    answer = answer_value(solution.answer)
    progress, value = _progress(problem_expression(solution.problem), proved)
    if progress == 1 and type(value) is type(answer) and value == answer:
        return _UNFINISHED if solution.correct is False else 1.0
    share = _share_used(solution.problem, proved, answer) if isinstance(answer, Fraction) else 0
    if solution.correct and share:
        return 1.0
    return max(share * (1 if solution.correct is None else _UNFINISHED), progress * _UNFINISHED)


def _share_used(problem: str, proved: Sequence[Equation], answer: Fraction) -> float:
    """Of the problem's numbers, the share that the answer was worked out from."""
    given = _given(problem)
    sources = {number: frozenset[Fraction]() for number in _implied(problem)}
    for number in given:
        sources |= dict.fromkeys(_other_forms(number, problem), frozenset([number]))
    sources |= {number: frozenset([number]) for number in given}
    expression = problem_expression(problem)
    sources = _parts(expression) | sources
    # A story may hold numbers that do not matter, and an expression does not.
    fewest = min(len(given), 2) if expression is None else len(given)
    best = 0.0
    for equation in proved:
        inputs, outputs = _flow(equation)
        if not inputs or not inputs <= sources.keys():
            continue
        used = frozenset[Fraction]().union(*(sources[number] for number in inputs))
        if not used & given or outputs <= inputs:
            continue
        # Working out a given number again must not make it stand for more of the problem.
        sources |= {number: sources.get(number, used) | used for number in outputs - given}
        if abs(answer) in outputs and len(used) >= fewest:
            best = max(best, len(used & given) / len(given))
    return best


def _flow(equation: Equation) -> tuple[set[Fraction], set[Fraction]]:
    """The numbers that it starts from, and those that it works out. Signs are left aside."""
    left, right = equation.left, equation.right
    if premises := equation.claim.premises:
        # Algebra moves numbers between the sides.
        return set(_numbers(*premises)), _written(f"{left.text} {right.text}") | _worth(right.term)
    if literal(left.term) and not literal(right.term):
        left, right = right, left
    is_shorter = _size(right.term) < _size(left.term) or literal(right.term) is not None
    return _written(left.text), _written(right.text) | (_worth(right.term) if is_shorter else set())


def _written(text: str) -> set[Fraction]:
    numerals = re.findall(NUMERAL, text)
    return {Fraction(numeral.replace(",", "")) for numeral in numerals if len(numeral) <= 100}


def _worth(term: Term) -> set[Fraction]:
    value = _value(resolved(term))
    return {abs(value)} if isinstance(value, Fraction) else set()


def _given(problem: str) -> set[Fraction]:
    words = set(re.findall(r"[a-z]+", problem.lower())) & _NAMED.keys()
    return _written(strip_markup(problem)) | {Fraction(_NAMED[word]) for word in words}


def _implied(problem: str) -> set[Fraction]:
    found = (numbers for words, numbers in _IMPLIED.items() if re.search(words, problem, re.I))
    return {Fraction(number) for numbers in found for number in numbers.split()}


def _other_forms(number: Fraction, problem: str) -> set[Fraction]:
    """20% is also 0.2, and a rise or a fall by it is 1.2 or 0.8. A half is also 0.5."""
    forms = {1 / number} if number in (2, 4) and re.search("half|quarter|/", problem) else set()
    if re.search(r"%|cent", problem):
        forms |= {number / 100, 1 + number / 100, abs(1 - number / 100)}
    return forms


def _parts(expression: Term | None) -> dict[Fraction, frozenset[Fraction]]:
    """The values of an expression's inner parts, which need no working, and their numbers."""
    inner = list(walk(expression))[1:] if expression else []
    whole = _worth(expression) if expression else set()
    return {value: _numbers(part) for part in inner for value in _worth(part) - whole}


def _numbers(*terms: Term) -> frozenset[Fraction]:
    return frozenset(abs(p.value) for term in terms for p in walk(term) if isinstance(p, Number))


def _progress(
    expression: Term | None, proved: Sequence[Equation]
) -> tuple[float, Fraction | bool | None]:
    """The share of the expression's operations that has been carried out, and its value."""
    if expression is None or not _size(expression):
        return 0.0, None
    parts = [part for part in walk(expression) if _size(part)]
    reached: dict[Term, Term] = {}
    done = 0
    for equation in proved:
        left, right = resolved(equation.left.term), resolved(equation.right.term)
        part = reached.get(left) or next((p for p in parts if _is_form(left, p)), None)
        if part is not None and _size(left) and equation.relation in ("=", "is"):
            reached[right] = part
            done = max(done, _size(part) - _size(right))
    return done / _size(expression), _value(expression)


def _is_form(term: Term, part: Term) -> bool:
    """Whether it is the part, with any of what is inside that worked out."""
    if not _size(term):
        value, other = _value(term), _value(part)
        return term == part or (value is not None and type(value) is type(other) and value == other)
    if not (isinstance(term, Apply) and isinstance(part, Apply) and term.operator == part.operator):
        return False
    orders = [part.operands, part.operands[::-1]][: 1 + (part.operator in ("+", "*", "and", "or"))]
    return any(all(map(_is_form, term.operands, order)) for order in orders)


def _size(term: Term) -> int:
    """How many operations are left in it. The sign of a number is none, nor is a fraction's bar."""
    if isinstance(term, Truth) or literal(term) or _is_fraction(term):
        return 0
    if isinstance(term, Quantity):
        return _size(term.term)
    inner = term.operands if isinstance(term, Apply) else ()
    return isinstance(term, Apply) + sum(map(_size, inner))


def _is_fraction(term: Term) -> bool:
    if not (isinstance(term, Apply) and term.operator == "/"):
        return False
    top, bottom = map(literal, term.operands)
    if top is None or bottom is None or bottom.value <= 1:
        return False
    return (top.value / bottom.value).denominator == bottom.value


def _value(term: Term) -> Fraction | bool | None:
    try:
        return None if variables(term) else evaluate(term)
    except Refusal:
        return None
