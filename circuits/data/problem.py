"""A problem and what is known of its solution."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any


@dataclass(frozen=True)
class Problem:
    """Only `text` and `task` reach the model; the rest is for labels and grading."""

    text: str
    id: str | int = ""
    answer: str | None = None
    """The reference answer."""
    task: str | None = None
    """A task's name. With `None` it is recognised from the text."""
    solution: tuple[str, ...] = ()
    """The reference steps, one line each."""
    quantities: tuple[Fraction, ...] = ()
    """The values that the reference solution computes."""
    source: str = ""
    """The generator, template or data set that it came from."""
    fields: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """Its record's other fields, for a scorer of the user's."""


def unit_of(problem: Problem) -> str | int:
    """What is resampled for an interval. Problems from one template are not independent."""
    return problem.source if problem.source.startswith("template:") else problem.id
