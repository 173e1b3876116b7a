"""What a task is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from circuits.data.problem import Problem
from circuits.data.prompt import Prompt
from circuits.data.tasks.expressions import Node

Split = Literal["train", "validation", "test"]
Generate = Callable[[int, int, Split], list[Problem]]
"""From a count and a seed. A longer list begins with the shorter one."""


@dataclass(frozen=True)
class Task:
    name: str
    prompt: Prompt
    generate: Generate
    label: Callable[[Problem, str], bool | None]
    """`True` for a wrong step, and `None` for one with no claim that can be checked."""
    claims: Callable[[Node], bool] | None = None
    """Whether an expression is one of its problems. With none, its problems are in words."""
    further: Mapping[str, Generate] = field(default_factory=dict)
    """Other sets of its problems, by name. The demo draws from the first."""


def few_shot(instructions: str, heading: str, examples: Sequence[Sequence[str]]) -> str:
    """Each example is a problem followed by its steps."""
    worked = "".join(f"{heading}: " + "\n".join(lines) + "\n\n" for lines in examples)
    return f"{instructions}\n\n{worked}{heading}:"
