"""The right lines that could follow a line of arithmetic, in that line's own notation."""

import re
from collections.abc import Iterator

from circuits.data.tasks.expressions import ExpressionError, Operation, evaluate, parse, render

_NUMBER = r"(?:\(-?\d+\)|-?\d+)"
_OPERATION = rf"{_NUMBER} [-+*/] {_NUMBER}"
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
    for place in _PLACES.finditer(text):
        before, after = text[: place.start(1)], text[place.end(1) :]
        if (result := _value(place[1])) is not None:
            yield f"{before}{result}{after}"
            if result.startswith("-") and before.endswith(" "):
                yield f"{before}({result}){after}"


def _value(text: str) -> str | None:
    try:
        return render(evaluate(parse(text)))
    except ExpressionError:
        return None
