"""Plant a slip in a right step of a worked solution, and keep its words.

arithmetic   the result is miscalculated
operation    another operation is carried out, correctly
quantity     another number of the problem is used, correctly
omission     the step is left out, and the next goes on from what that one began with
"""

import random
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from circuits.data.answers.markup import NUMERAL
from circuits.data.tasks.expressions import ExpressionError, evaluate, parse
from circuits.data.tasks.quantities import quantities_of

_LONGEST, _LONGEST_FORMULA = 2000, 200
_SIGN = r"[-+*/×÷]|\bx\b|(?<=\d)x|\\times|\\cdot|\\div"
_OPERAND = rf"\\?\$?{NUMERAL}(?: (?!x\b)[A-Za-z]+(?:/[A-Za-z]+)?){{0,3}}"
_EQUATION = re.compile(
    rf"(?<![\w.,^])({_OPERAND}(?: ?(?:{_SIGN}) ?{_OPERAND}){{1,5}}) ?= ?\\?\$?({NUMERAL})"
    rf"(?![\d%]|[.,]\d| ?(?:{_SIGN}) ?\\?\$?\d)"
)
_PART = re.compile(rf"{NUMERAL}|(?:{_SIGN})(?= ?\\?\$?[\d.])")
_NUMBER = re.compile(rf"(?<![\d.,]){NUMERAL}")
_NOTE = re.compile(r"<<[^<>]*>>")


@dataclass(frozen=True)
class _Sum:
    """The last true equation of a step."""

    step: str
    parts: tuple[re.Match[str], ...]
    """Its numbers and, between them, its signs."""
    result: str
    result_at: int

    def changed(self, part: int, new: str) -> tuple[str, Fraction] | None:
        """The step with another part and its true result, unless that looks out of place."""
        texts = [new if number == part else own[0] for number, own in enumerate(self.parts)]
        value = _worked_out(texts)
        if value is None or value <= 0 or (value * 10 ** _decimals(self.result)).denominator > 1:
            return None
        start, stop = self.parts[part].span()
        text = self.ending_in(value)
        return text[:start] + new + text[stop:], value

    def ending_in(self, value: Fraction) -> str:
        """The result changes wherever the rest of the step repeats it."""
        new = f"{float(value):{',' * (',' in self.result)}.{_decimals(self.result)}f}"
        rest = _NUMBER.sub(
            lambda own: new if own[0] == self.result else own[0], self.step[self.result_at :]
        )
        return self.step[: self.result_at] + rest


def slips(problem: str, steps: Sequence[str], number: int, rng: random.Random) -> dict[str, str]:
    """Wrong steps for the place of this right one, by kind. There may be none.

    A slip comes to no value of the solution, in any order of its sums, since that may be right.
    """
    if (own := _sum_in(steps[number])) is None:
        return {}
    held = on_the_way(tuple(steps))
    earlier = sorted({n for text in (problem, *steps[:number]) for n in _NUMBER.findall(text)})
    places = range(len(own.parts))
    kinds: dict[str, list[tuple[str, Fraction] | None]] = {
        "arithmetic": [(own.ending_in(value), value) for value in _miscalculated(own.result)],
        "operation": [own.changed(at, sign) for at in places[1::2] for sign in "+-*/"],
        "quantity": [own.changed(at, other) for at in places[::2] for other in earlier],
        "omission": list(_skipping(own, steps[number + 1 : number + 2])),
    }
    wrong = {
        kind: [found[0] for found in made if found and found[1] not in held]
        for kind, made in kinds.items()
    }
    return {kind: rng.choice(texts) for kind, texts in wrong.items() if texts}


def numbers_in(text: str) -> set[Fraction]:
    return {_value(numeral) for numeral in _NUMBER.findall(text) if len(numeral) < 100}


@lru_cache(64)
def on_the_way(steps: tuple[str, ...]) -> frozenset[Fraction]:
    """The numbers of a solution, and those that another order of its sums would give."""
    values = numbers_in("\n".join(steps))
    formulas: dict[str, str] = {}
    for own in filter(None, map(_sum_in, steps)):
        parts = (part[0].replace(",", "") for part in own.parts)
        if len(formula := " ".join(formulas.get(part, part) for part in parts)) < _LONGEST_FORMULA:
            formulas[own.result.replace(",", "")] = f"({formula})"
            with suppress(ExpressionError):
                values.update(quantities_of(formula))
    return frozenset(values)


def _sum_in(step: str) -> _Sum | None:
    """A calculator's note would give the slip away, so a step with one gets none."""
    if len(step) > _LONGEST or _NOTE.search(step):
        return None
    for found in reversed(list(_EQUATION.finditer(step))):
        parts = tuple(_PART.finditer(step, *found.span(1)))
        if len(found[2]) < 12 and _worked_out([own[0] for own in parts]) == _value(found[2]):
            return _Sum(step, parts, found[2], found.start(2))
    return None


def _miscalculated(result: str) -> list[Fraction]:
    value, unit = _value(result), Fraction(1, 10 ** _decimals(result))
    near = (value + sign * size * unit for sign in (1, -1) for size in (1, 2, 10, 20, 100))
    return [own for own in near if value / 2 <= own <= 2 * value and own]


def _skipping(own: _Sum, following: Sequence[str]) -> Iterator[tuple[str, Fraction] | None]:
    for after in filter(None, map(_sum_in, following)):
        for at, part in list(enumerate(after.parts))[::2]:
            if _value(part[0]) == _value(own.result):
                yield after.changed(at, own.parts[0][0])


def _worked_out(parts: Sequence[str]) -> Fraction | None:
    try:
        return Fraction(evaluate(parse(" ".join(parts).replace(",", ""))))
    except ExpressionError:
        return None


def _value(numeral: str) -> Fraction:
    return Fraction(numeral.replace(",", ""))


def _decimals(numeral: str) -> int:
    return len(numeral.partition(".")[2])
