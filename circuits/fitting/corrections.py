"""Examples for refining error features: the model's own steps, corrected where they are wrong.

Reference solutions are tidier than what the model writes, and a repair has to go on from the
model's own lines. A step also has several right forms, and none of them should be punished.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from circuits.fitting.walks import Tried, Walk
from circuits.steering.repair import is_new
from circuits.steering.steps import Writer
from circuits.steering.strengths import Example
from circuits.tasks.corrections import next_lines


def corrected_steps(writer: Writer, walks: Iterable[Walk], seed: int) -> list[Example]:
    """Shuffled. A right step is there if it was retried, so that a false alarm does no harm."""
    examples = [example for walk in walks for example in _along(writer, walk)]
    random.Random(seed).shuffle(examples)
    return examples


def _along(writer: Writer, walk: Walk) -> Iterator[Example]:
    context = writer.encode(walk.problem.text)
    lines = [walk.problem.text, *walk.path]
    for number, made in enumerate(walk.steps):
        retried = [tried for tried in made if tried.kind in ("first", "repair")]
        if len(retried) > 1:
            yield from _example(writer, context, lines[number], retried)
        if number < len(walk.path):
            context += tuple(next(t.tokens for t in retried if t.text == walk.path[number]))


def _example(
    writer: Writer, context: tuple[int, ...], line: str, made: Sequence[Tried]
) -> Iterator[Example]:
    """It follows the right form that agrees longest with the retry."""
    texts = [t.text for t in made if t.wrong is False and is_new(t.text, [line])] + next_lines(line)
    forms = [tuple(writer.model.encode(text)) for text in texts]
    if forms:
        nearest = max(forms, key=lambda form: _agreement(form, made[-1].tokens))
        yield Example(context, nearest, tuple(forms))


def _agreement(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(takewhile(bool, (a == b for a, b in zip(first, second, strict=False))))
