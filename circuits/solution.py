"""A solution as text, whoever wrote it, with what is known of it. Plain data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from circuits.errors import CircuitsError, expect
from circuits.trace import PLAIN, Trace


@dataclass(frozen=True)
class Solution:
    """Scorers see `problem` and `steps`. Labels and the reference are for training and grading."""

    problem: str
    steps: tuple[str, ...]
    id: str | int = ""
    labels: tuple[bool | None, ...] = ()
    """One for each step, or none at all: `True` is wrong, and `None` has no label."""
    labelled_by: str = ""
    """`people`, `rule`, `model:NAME`, or empty if the file did not say."""
    reference: str | None = None
    """The right answer."""
    answer: str | None = None
    """The answer that the solution gives."""
    correct: bool | None = None
    """Whether `answer` is right. `None` if that is not known."""
    task: str | None = None
    """With `None` it is recognised from the problem."""
    tokens: tuple[tuple[int, ...], ...] = ()
    """Of each step, if the model here generated them. They are read in place of the text."""
    fields: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """Its record's other fields, which scorers see too."""

    def __post_init__(self) -> None:
        texts = (self.problem, *(self.steps if isinstance(self.steps, Iterable) else [None]))
        expect(self.fields, Mapping, "fields")
        if isinstance(self.steps, str) or not all(isinstance(text, str) for text in texts):
            raise CircuitsError("a solution has a problem as text, and a list of steps as text")
        labels = tuple(None if label is None else bool(label) for label in self.labels)
        if len(labels) not in (0, len(self.steps)):
            raise CircuitsError(
                f"the solution has {len(self.steps)} steps and {len(labels)} labels"
            )
        lists = {
            "steps": tuple(self.steps),
            "labels": labels,
            "tokens": tuple(map(tuple, self.tokens)),
        }
        for name, value in lists.items():
            object.__setattr__(self, name, value)

    @classmethod
    def of_trace(cls, trace: Trace) -> "Solution":
        """Its kept steps. They are read again with no edits."""
        texts, tokens = (
            tuple(getattr(s, name) for s in trace.steps) for name in ("text", "tokens")
        )
        task = None if trace.task == PLAIN else trace.task
        known = {"answer": trace.answer, "correct": trace.correct, "task": task}
        return cls(trace.problem, texts, trace.id, tokens=tokens, **known)  # type: ignore[arg-type]

    def labelled_steps(self) -> list[tuple[int, bool]]:
        """Each labelled step's number and whether it is wrong, up to the first wrong one."""
        end = self.labels.index(True) + 1 if True in self.labels else len(self.labels)
        return [(step, wrong) for step, wrong in enumerate(self.labels[:end]) if wrong is not None]
