"""Label a step of a word problem by the equations in it.

1. Reduce the prose to symbols: units go, and any other word becomes a break.
2. Split at the equals signs, and keep the runs of sides that are wholly numeric.
3. A step is wrong if one such equation is false, or yields no quantity of the reference solution.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from circuits.data.answers.declared import (
    NUMERAL,
    answer_value,
    read_answer,
    same_answer,
    strip_markup,
)
from circuits.data.problem import Problem
from circuits.data.tasks.expressions import ExpressionError, evaluate, parse

# A longer step is runaway output, and searching it for equations would be slow.
_LONGEST = 2000

# In the reduced text, `?` is an unknown or a word, `;` a break, and `@` stands where units were.
# The reductions are in order: each relies on those above it.
_NOTE = re.compile(r"<<([^<>]*)>>")
_WORD = (
    r"(?!(?:and|so|then|but|thus|or|if|is|are|[b-z])\b)[^\W\d_]+(?:['’-][^\W\d_]+)*\b(?!-[^\W\d])"
)
_UNIT = rf"(?:{_WORD}|[ghlms]\b)(?:\^[23])?"
_REDUCTIONS = tuple(
    (re.compile(pattern, re.IGNORECASE | re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"^ ?[-*•] |\\boxed\{|(?<=\d)\}", ""),
        (NUMERAL, lambda number: re.sub(r"^\.", "0.", number[0].replace(",", ""))),
        (r"(?<![\d.])(\d+) (?:and )?(\d+/\d+)", r"(\1+\2)"),
        (r"≈|\b(?:equals|is equal to)\b", "="),
        (r"= ?(?:about|approximately|~)", "="),
        (r"×|·|(?<![^\W\d])(?:x|times|multiplied by)(?= ?[\d(])", "*"),
        (r"÷|\bdivided by\b", "/"),
        (r"\bplus\b", "+"),
        (r"\bminus\b", "-"),
        (r"(%|/\d+\)?) of (?=\d)", r"\1*"),
        (r"(?<![\d.])(\d+) ?/ ?(\d+) ?= ?(\d+),? (?:r|remainder) ?(\d+)", r"(\1-\4)/\2=\3"),
        (r"(?<=[\w%]) ?\((?:[^\W\d]|[ '’/]){3,}\)", ""),
        (r" ?/ ?(?=[^\W\d]{2}|[ghlms]\b)|(?<=\d)(?=[ghlms]\b)", " "),
        (r"(?<=\d)[a-z]\b", "*?"),
        (rf"(?<=[\d)%])(?: ?{_UNIT}){{1,8}}(?= ?[-+*/=)])", "@"),
        (r"(?<=\d) (?=\([^()]*\)(?! ?[-+*/=]))", ";"),
        (r"(?:[^\W\d]|\\)+", "?"),
        (r"\.(?!\d)|[^-+*/^=()%@?.\d ]|(?<=\d) (?=\d)", ";"),
        (r" ", ""),
    )
)
_NUMERIC = re.compile(r"[-+*/^=()%@.\d]+")
_BARE = re.compile(r"-?\d+(?:\.(\d+))?%?@?")


@dataclass(frozen=True)
class _Reading:
    value: Fraction
    slack: Fraction
    """How far another value may lie from this one and still round to the digits shown."""


@dataclass(frozen=True)
class _Side:
    text: str
    readings: tuple[_Reading, ...]
    """`20%` may mean 0.2 or 20. A side with no value, such as `8 / 0`, has no reading."""

    @property
    def is_bare(self) -> bool:
        return _BARE.fullmatch(self.text) is not None


def label_word_step(problem: Problem, step: str) -> bool | None:
    """True if the step is wrong, False if it is right, and None if the rule cannot tell.

    Without reference quantities, a true equation that does not reach the answer has no label:
    it may well be a step on the way.
    """
    labels = [_label_equation(problem, sides) for sides in _find_equations(step)]
    answer = read_answer(step)
    if answer is not None:
        labels.append(None if problem.answer is None else not same_answer(answer, problem.answer))
    if any(labels):
        return True
    return False if labels and None not in labels else None


def values_in(step: str) -> set[Fraction]:
    """Those of the sides of its equations."""
    return {r.value for sides in _find_equations(step) for side in sides for r in side.readings}


def _label_equation(problem: Problem, sides: list[_Side]) -> bool | None:
    if not all(_agree(left, right) for left, right in pairwise(sides)):
        return True
    known = set(problem.quantities)
    if isinstance(reference := answer_value(problem.answer or ""), Fraction):
        known.add(reference)
    if any(reading.value in known for side in sides for reading in side.readings):
        return False
    return True if problem.quantities else None


def _agree(left: _Side, right: _Side) -> bool:
    if left.is_bare and right.is_bare and left.text.endswith("@"):
        return True  # A change of units, as in `2 * 60 = 120 minutes = 2 hours`.
    return any(
        abs(first.value - second.value) <= max(first.slack, second.slack)
        for first in left.readings
        for second in right.readings
    )


def _find_equations(step: str) -> Iterator[list[_Side]]:
    if len(step) > _LONGEST:
        return
    text = strip_markup("\n".join([_NOTE.sub("", step), *_NOTE.findall(step)]))
    for pattern, replacement in _REDUCTIONS:
        text = pattern.sub(replacement, text)
    for run in _NUMERIC.finditer(text):
        after_word = text[: run.start()].endswith("?")
        for sides in _chains(run[0].split("="), after_word):
            if len(sides) > 1 and not all(side.is_bare for side in sides):
                yield sides


def _chains(texts: list[str], after_word: bool) -> Iterator[list[_Side]]:
    """The runs of numeric sides, in a stretch of symbols split at its equals signs."""
    first = texts[0]
    continues_unknown = after_word and first.startswith(("+", "-"))
    # The number in `Day 2 = ...` or `2 bags = ...` names what is computed.
    is_name = _BARE.fullmatch(first) and (after_word or first.endswith("@"))
    chain: list[_Side] = []
    for text in texts[1:] if continues_unknown or is_name else texts:
        side = _read_side(text)
        if side is None:
            yield chain
            chain = []
        else:
            chain.append(side)
    yield chain


def _read_side(text: str) -> _Side | None:
    text = _balance(text)
    plain = text.replace("@", "")
    spellings = {1: plain.replace("%", "")}
    if "%" in plain:
        spellings[100] = re.sub(r"([\d.]+)%", r"(\1/100)", plain)
    try:
        trees = {scale: parse(spelling) for scale, spelling in spellings.items()}
    except ExpressionError:
        return None
    bare = _BARE.fullmatch(text)
    # Decimals may be rounded. A whole number may not: `7 / 2 = 3` is false.
    slack = Fraction(1, 2 * 10 ** len(bare[1])) if bare and bare[1] else Fraction(0)
    try:
        readings = [_Reading(Fraction(evaluate(trees[scale])), slack / scale) for scale in trees]
    except ExpressionError:
        readings = []
    return _Side(text, tuple(readings))


def _balance(text: str) -> str:
    """Drop the brackets that belong to the sentence, as in `she has 7 (3 + 4 = 7)`."""
    opened: list[int] = []
    for position, character in enumerate(text):
        if character == "(":
            opened.append(position)
        elif character == ")" and opened:
            opened.pop()
        elif character == ")":
            return text[:position]
    if not opened:
        return text
    return text[opened[-1] + 1 :] or text[: opened[-1]]
