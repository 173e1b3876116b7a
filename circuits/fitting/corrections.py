"""Examples for refining error features: the model's own steps, corrected where they are wrong.

Reference solutions are tidier than what the model writes, and a repair has to go on from the
model's own lines. A step also has several right forms, and none of them should be punished.
"""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from circuits.data.tasks.expressions import ExpressionError, Operation, evaluate, parse, render
from circuits.fitting.cases import agreement
from circuits.fitting.walks import Tried, Walk
from circuits.model.writer import Writer
from circuits.steering.repair import is_new
from circuits.steering.strengths import Example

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


_RIGHT_SHARE = 0.4


def corrected_steps(writer: Writer, walks: Iterable[Walk], most: int, seed: int) -> list[Example]:
    """Shuffled. Some steps that were right are there too, so that a false alarm does no harm."""
    rng = random.Random(seed)
    examples = list(islice((e for walk in walks for e in _along(writer, walk, rng)), most))
    rng.shuffle(examples)
    return examples


def _along(writer: Writer, walk: Walk, rng: random.Random) -> Iterator[Example]:
    context, line = writer.encode(walk.problem.text), walk.problem.text
    for made, kept in zip(walk.steps, [*walk.path, 0], strict=False):
        if made[0].wrong or rng.random() < _RIGHT_SHARE:
            yield from _example(writer, context, line, made)
        context, line = context + tuple(made[kept].tokens), made[kept].text


def _example(
    writer: Writer, context: tuple[int, ...], line: str, made: Sequence[Tried]
) -> Iterator[Example]:
    """It follows the right form that agrees longest with the model's own attempt."""
    texts = [t.text for t in made if t.wrong is False and is_new(t.text, [line])] + next_lines(line)
    forms = [tuple(writer.model.encode(text)) for text in texts if text]
    if forms:
        nearest = max(forms, key=lambda form: agreement(form, made[0].tokens))
        yield Example(context, nearest, tuple(forms))
