"""Read the longest expression that starts at a token: arithmetic with units, or Boolean."""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import reduce

from circuits.scorers.formal import units
from circuits.scorers.formal.algebra import evaluate
from circuits.scorers.formal.claims import (
    Apply,
    Number,
    Quantity,
    Refusal,
    Term,
    Truth,
    Variable,
    apply,
    is_boolean,
    number,
    variables,
    walk,
)
from circuits.scorers.formal.tokens import EDGE, Token

_DEEPEST = 30
_MOST_TOKENS = 250
_MOST_DIGITS = 100
_HIGHEST_POWER = 256
_MOST_FACTORS = 60
_MOST_UNIT_WORDS = 7
_BRACKETS = {"(": ")", "[": "]", "⌊": "⌋", "⌈": "⌉", "|": "|"}
_NEVER_UNITS = {
    "is", "are", "was", "were", "be", "so", "then", "and", "or", "not", "xor", "but", "which",
    "because", "since", "thus", "therefore", "hence", "gives", "give", "giving", "means", "has",
    "have", "had", "get", "gets", "leaves", "leaving", "makes", "remainder", "mod", "modulo",
    "choose", "if", "when", "where", "while", "as", "than", "we", "he", "she", "they", "it",
    "there", "will", "would", "squared", "cubed", "factorial",
}  # fmt: skip


class _Mismatch(Exception):
    """The tokens here are not what this rule reads."""


def read_term(
    tokens: Sequence[Token], start: int, bound: Mapping[str, Term]
) -> tuple[Term, int] | None:
    """The term and where it ends. `bound` are the names that stand for known terms."""
    reader = _Reader(tokens, start, bound)
    term = reader.attempt(reader.disjunction)
    return None if term is None else (term, reader.at)


def _numeric(term: Term) -> Term:
    if is_boolean(term):
        raise _Mismatch
    return term


def _boolean(term: Term) -> Term:
    if not is_boolean(term):
        raise _Mismatch
    return term


def _constant(term: Term) -> Fraction:
    if variables(_numeric(term)):
        raise _Mismatch
    return evaluate(units.resolved(term))


def _integer(term: Term, low: int, high: int) -> int:
    value = _constant(term)
    if value.denominator != 1 or (low == 0 and value < 0):
        raise _Mismatch
    if not low <= value <= high:
        raise Refusal("a number is too large")
    return int(value)


def _product(factors: range) -> Term:
    first: Term = number(1)
    return reduce(lambda product, factor: apply("*", product, number(factor)), factors, first)


def _power(base: Term, exponent: Term) -> Term:
    whole = _integer(exponent, -_HIGHEST_POWER, _HIGHEST_POWER)
    power = apply("^", _numeric(base), number(abs(whole)))
    return power if whole >= 0 else apply("/", number(1), power)


def _remainder(dividend: Term, modulus: Term) -> Term:
    """Both are written twice, so a row of these doubles in size at each."""
    quotient = apply("/", dividend, modulus)
    if sum(1 for _ in walk(quotient)) > _MOST_TOKENS:
        raise Refusal("an expression is too long")
    return apply("-", dividend, apply("*", modulus, apply("floor", quotient)))


def _root(square: Term) -> Term:
    """Only a rational root can be written down."""
    value = _constant(square)
    root = Fraction(math.isqrt(abs(value.numerator)), math.isqrt(value.denominator))
    if root * root != value:
        raise _Mismatch
    return apply("abs", Number(root))


def _is_share(term: Term) -> bool:
    """Whether `of` after it means times."""
    if isinstance(term, Quantity):
        return term.unit == units.PERCENT
    if isinstance(term, Number):
        return term.value < 1
    return isinstance(term, Apply) and term.operator == "/"


class _Reader:
    """Recursive descent, from the loosest operator to the tightest."""

    def __init__(self, tokens: Sequence[Token], start: int, bound: Mapping[str, Term]) -> None:
        self.tokens, self.start, self.at, self.bound, self.depth = tokens, start, start, bound, 0

    def peek(self, ahead: int = 0) -> Token:
        at = self.at + ahead
        return self.tokens[at] if 0 <= at < len(self.tokens) else EDGE

    def take(self, *texts: str) -> str:
        """The next token's text if it is one of these, and otherwise nothing."""
        text = self.peek().text.lower()
        if text not in texts:
            return ""
        self.at += 1
        return text

    def expect(self, text: str) -> None:
        if not self.take(text):
            raise _Mismatch

    def attempt(self, rule: Callable[..., Term], *arguments: Term) -> Term | None:
        at, depth = self.at, self.depth
        try:
            return rule(*arguments)
        except _Mismatch:
            self.at, self.depth = at, depth
            return None

    def repeat(self, term: Term, extend: Callable[[Term], Term]) -> Term:
        while (longer := self.attempt(extend, term)) is not None:
            term = longer
        return term

    def nested(self, rule: Callable[[], Term]) -> Term:
        self.depth += 1
        if self.depth > _DEEPEST:
            raise Refusal("it is nested too deeply")
        term = rule()
        self.depth -= 1
        return term

    def disjunction(self) -> Term:
        return self.repeat(self.conjunction(), self.alternative)

    def alternative(self, left: Term) -> Term:
        word = self.take("or", "xor")
        if not word:
            raise _Mismatch
        both = _boolean(left), _boolean(self.conjunction())
        return apply("or", *both) if word == "or" else apply("not", apply("iff", *both))

    def conjunction(self) -> Term:
        return self.repeat(self.negation(), self.conjunct)

    def conjunct(self, left: Term) -> Term:
        self.expect("and")
        return apply("and", _boolean(left), _boolean(self.negation()))

    def negation(self) -> Term:
        if self.take("not"):
            return apply("not", _boolean(self.nested(self.negation)))
        return self.repeat(self.product(), self.addend)

    def addend(self, left: Term) -> Term:
        sign = self.take("+", "-")
        if not sign:
            raise _Mismatch
        return apply(sign, _numeric(left), _numeric(self.product()))

    def product(self) -> Term:
        return self.repeat(self.signed(), self.factor)

    def factor(self, left: Term) -> Term:
        _numeric(left)
        if sign := self.take("*", "/", "÷"):
            return apply("*" if sign == "*" else "/", left, _numeric(self.signed()))
        if self.take("mod"):
            return _remainder(left, _numeric(self.signed()))
        last = left.operands[1] if isinstance(left, Apply) and left.operator == "*" else left
        if _is_share(last) and self.take("of"):
            self.take("the")
            return apply("*", left, _numeric(self.signed()))
        if not self.is_juxtaposed():
            raise _Mismatch
        return apply("*", left, _numeric(self.power()))

    def is_juxtaposed(self) -> bool:
        """Whether a product is written here without a sign, as in `2x` and `3(4 + 5)`."""
        before, token = self.peek(-1), self.peek()
        if before.kind == "word" or (token.spaced and not (token.maths and before.maths)):
            return before.text == ")" and token.text == "("
        if token.kind == "number":
            return before.text in (")", "!") and not token.spaced
        if token.text == "(" and before.kind == "letter":
            return before.text in "xyzabn" and self.peek(2).text != ")"  # f(2) is no product
        return token.kind == "letter" or token.text in ("(", "[", "√", "choose")

    def signed(self) -> Term:
        is_dash = self.at == self.start and self.peek(1).spaced and self.peek(-1).kind == "word"
        if not is_dash and self.take("-"):
            return apply("neg", _numeric(self.nested(self.signed)))
        if self.take("$"):
            return units.quantity(_numeric(self.nested(self.signed)), ["dollar"])
        return self.with_units(self.power())

    def power(self) -> Term:
        base = self.atom()
        if self.take("!"):
            base = _product(range(2, _integer(base, 0, _MOST_FACTORS) + 1))
        if word := self.take("squared", "cubed"):
            return _power(base, number(2 if word == "squared" else 3))
        return _power(base, self.nested(self.exponent)) if self.take("^") else base

    def exponent(self) -> Term:
        return apply("neg", _numeric(self.power())) if self.take("-") else self.power()

    def with_units(self, term: Term) -> Term:
        if is_boolean(term):
            return term
        if self.take("%"):
            term = Quantity(term, units.PERCENT, Fraction(1, 100))
        if not self.peek().spaced and self.peek(1).kind != "number" and self.take("$"):
            term = units.quantity(term, ["dollar"])
        words: list[str] = []
        while len(words) < _MOST_UNIT_WORDS and self.is_at_unit(term, words):
            words.append(self.peek().text)
            self.at += 1
            self.skip_area_mark()
        return units.quantity(term, words) if words else term

    def is_at_unit(self, term: Term, words: list[str]) -> bool:
        token, after = self.peek(), self.peek(1)
        if token.text == "/":
            return after.kind == "word"
        if token.text == "of" and not words and _is_share(term):
            operand = self.peek(2) if after.text == "the" else after
            return operand.kind == "word"
        return token.kind == "word" and token.text.lower() not in _NEVER_UNITS

    def skip_area_mark(self) -> None:
        """The power in `cm^2` belongs to the unit."""
        if units.is_unit(self.peek(-1).text) and self.take("^"):
            self.atom()

    def atom(self) -> Term:
        token = self.peek()
        if self.at - self.start > _MOST_TOKENS:
            raise Refusal("an expression is too long")
        if token.kind == "number":
            return self.numeral()
        self.at += 1
        if token.kind == "truth":
            return Truth(token.text.lower() == "true")
        if token.kind == "letter":
            return self.bound.get(token.text, Variable(token.text))
        if token.text in _BRACKETS:
            return self.bracketed(token.text)
        if token.text == "√":
            return _root(self.nested(self.atom))
        if token.text == "choose":
            return self.binomial()
        raise _Mismatch

    def bracketed(self, opening: str) -> Term:
        inner = self.nested(self.disjunction)
        if self.peek().kind == "sign" and (sign := self.take(*"≠<≤>≥")):
            inner = apply(sign, _numeric(inner), _numeric(self.nested(self.disjunction)))
        self.expect(_BRACKETS[opening])
        if opening == "⌈":
            return apply("neg", apply("floor", apply("neg", _numeric(inner))))
        if opening in "⌊|":
            return apply("floor" if opening == "⌊" else "abs", _numeric(inner))
        return inner

    def binomial(self) -> Term:
        self.expect("(")
        total = _integer(self.nested(self.disjunction), 0, 10**6)
        self.expect(",")
        chosen = _integer(self.nested(self.disjunction), 0, 10**6)
        self.expect(")")
        if chosen > total:
            return number(0)
        few = _integer(number(min(chosen, total - chosen)), 0, _MOST_FACTORS)
        return apply("/", _product(range(total, total - few, -1)), _product(range(2, few + 1)))

    def numeral(self) -> Term:
        """A number, a fraction without spaces, or a mixed number."""
        before = self.peek(-1)
        held = before.text == "^" or (before.text == "/" and not self.peek().spaced)
        if not held and self.is_at_fraction() and self.peek(3).text != "%":
            return self.fraction()
        whole = self.digits()
        if not held and not whole.places and self.is_at_fraction():
            return apply("+", whole, self.fraction())
        return whole

    def is_at_fraction(self) -> bool:
        top, bar, bottom, after = (self.peek(n) for n in range(4))
        tight = bar.text == "/" and not bar.spaced and not bottom.spaced
        return tight and top.kind == bottom.kind == "number" and after.text not in ("^", "!")

    def fraction(self) -> Term:
        top = self.digits()
        self.expect("/")
        return apply("/", top, self.digits())

    def digits(self) -> Number:
        text = self.peek().text.replace(",", "")
        if len(text) > _MOST_DIGITS:
            raise Refusal("a number is too large")
        self.at += 1
        mantissa, _, exponent = text.partition("e")
        places = len(mantissa.partition(".")[2]) - int(exponent or 0)
        return Number(Fraction(text), max(places, 0))
