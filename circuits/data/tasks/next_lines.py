"""The right lines that can follow a line of an expression's solution."""

import re
from collections.abc import Iterator

from circuits.data.tasks.expressions import ExpressionError, Operation, evaluate, parse, render

_NUMBER, _TRUTH = r"(?:\(-?\d+\)|-?\d+)", r"(?:\((?:True|False)\)|True|False)"
_OPERATION = rf"(?:{_NUMBER} [-+*/] {_NUMBER}|not {_TRUTH}|{_TRUTH} (?:and|or) {_TRUTH})"
_PLACES = re.compile(rf"(?<![\d.-])(?=(\({_OPERATION}\)|{_OPERATION}(?![\d.])))")
"""A look-ahead, since the two operations of `1 + 2 + 3` overlap."""


def next_lines(line: str) -> list[str]:
    """Each works out one operation, copies the rest, and is right by value, as labels are.

    There are none if the line cannot be read.
    """
    text = line.strip().removeprefix("=").strip()
    try:
        node = parse(text)
        value = evaluate(node)
    except ExpressionError:
        return []
    if not isinstance(node, Operation):
        return [f"Answer: {render(value)}\n"]
    lines = (new for new in _worked_once(text) if _value(new) == render(value))
    return [f"= {new}\n" for new in dict.fromkeys(lines)]


def _worked_once(text: str) -> Iterator[str]:
    """With no regard to precedence: the caller checks the value."""
    for start, operation, result in operations_in(text):
        before, after = text[:start], text[start + len(operation) :]
        yield f"{before}{result}{after}"
        if result.startswith("-") and before.endswith(" "):
            yield f"{before}({result}){after}"


def _value(text: str) -> str | None:
    try:
        return render(evaluate(parse(text)))
    except ExpressionError:
        return None


def operations_in(text: str) -> Iterator[tuple[int, str, str]]:
    """Each operation on plain values: where it starts, its text with any brackets, its result."""
    for place in _PLACES.finditer(text):
        if (result := _value(place[1])) is not None:
            yield place.start(1), place[1], result
