"""Examples for refining error features: the model's own steps, corrected where they are wrong.

Reference solutions are tidier than what the model writes, and a repair has to go on from the
model's own lines. A step also has several right forms, and none of them should be punished.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from circuits.data.tasks.next_lines import next_lines
from circuits.fitting.cases import agreement
from circuits.fitting.walks import Tried, Walk
from circuits.model.writer import Writer
from circuits.steering.repair import is_new
from circuits.steering.strengths import Example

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
