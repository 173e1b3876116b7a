"""A problem and what is known of its solution."""

from dataclasses import dataclass
from fractions import Fraction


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


def unit_of(problem: Problem) -> str | int:
    """What is resampled for an interval. Problems from one template are not independent."""
    return problem.source if problem.source.startswith("template:") else problem.id
