"""Place a verdict's faulty token in a step as the user wrote it.

A scorer counts characters in what the model read. A tokenizer may have dropped or respelled some.
"""

from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

from circuits.solution import Solution
from circuits.trace import Verdict

if TYPE_CHECKING:
    from circuits.steering.checking.reading import Reader


def in_given_text(
    verdicts: Sequence[Verdict], solution: Solution, reader: "Reader"
) -> Sequence[Verdict]:
    """`verdicts` are of the solution's first steps, as `reader` read them."""
    if not any(verdict.span for verdict in verdicts):
        return verdicts
    read = (reader.model.decode(tokens).strip() for tokens in reader.tokenise(solution).steps)
    return [
        replace(verdict, span=verdict.span and _moved(verdict.span, own, given.strip()))
        for verdict, own, given in zip(verdicts, read, solution.steps, strict=False)
    ]


def _moved(span: tuple[int, int], read: str, given: str) -> tuple[int, int]:
    """A respelled character stands for all that it replaced."""
    if read == given:
        return span
    places = [
        (c + n, c + n + 1) if kind == "equal" else (c, d)
        for kind, a, b, c, d in SequenceMatcher(None, read, given).get_opcodes()
        for n in range(b - a)
    ]
    start, stop = span
    first = places[start][0] if start < len(places) else len(given)
    return first, places[stop - 1][1] if start < stop <= len(places) else first
