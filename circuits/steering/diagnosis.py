"""What a diagnosis of one wrong step gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from circuits.display import draw
from circuits.errors import CircuitsError
from circuits.records import edit_record
from circuits.steering.makers import maker_of
from circuits.text import as_typed, cause_sentence, quoted
from circuits.trace import Edit, Feature, Trace

if TYPE_CHECKING:
    from circuits.attribution.graph import Graph

DRAWS = 4
"""Of matched random features."""
_SOURCES = {"user": "as given", "rule": "by the task's rule", "z3": "with Z3's value"}
_SOURCES["reference"] = "with the reference answer"
_SOURCES["detector"] = "the detector's best retry, which may be wrong too"


@dataclass(frozen=True)
class Cause:
    edit: Edit
    effect: float
    """By how much this edit alone lowers the lead of the wrong token at its position, in nats."""
    label: str | None
    """`None` if the feature's meaning is unclear."""

    def to_record(self) -> dict[str, Any]:
        return edit_record(self.edit) | {"label": self.label, "effect": self.effect}


@dataclass(frozen=True, repr=False)
class Diagnosis:
    trace: Trace
    """Up to the step, which is as the model writes it with no edits."""
    step: int | None = None
    """`None` if none is known to be wrong."""
    wrong: str | None = None
    right: str = ""
    source: str = ""
    """Of the right step: `user`, `rule`, `reference`, `z3` or `detector`."""
    place: int | None = None
    """The number of the step's first token that is not the right step's."""
    token: str | None = None
    instead: str | None = None
    rival: int | None = None
    """The id of `instead`."""
    lead: float | None = None
    """Of `token` over `instead`, in nats."""
    fixed: bool = False
    """Whether the model, when it was run with the edits, wrote the right step."""
    causes: tuple[Cause, ...] = ()
    """In the order of their positions, and then the strongest first."""
    random: tuple[Cause, ...] = ()
    """The same edits of other features, each of the same layer and about as active."""
    random_fixed: int = 0
    """How many of four such draws wrote the right step."""
    mode: str = ""
    note: str = ""
    leanings: tuple[tuple[Feature, float], ...] = field(default=(), repr=False)
    """The largest first-order effects on that lead."""

    @property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(cause.edit for cause in self.causes)

    @property
    def only_suppresses(self) -> bool:
        return not any(edit.scale or edit.value is not None for edit in self.edits)

    def labelled_by(self, meaning: Callable[[Feature], str | None]) -> "Diagnosis":
        causes, random = (
            tuple(replace(cause, label=meaning(cause.edit.feature)) for cause in own)
            for own in (self.causes, self.random)
        )
        return replace(self, causes=causes, random=random)

    @cached_property
    def graph(self) -> "Graph":
        """Of the token's lead, with the causes starred. It is built on first use."""
        if (reasoner := maker_of(self.trace)) is None:
            raise CircuitsError("the graph needs the model: use reasoner.graph(diagnosis)")
        return reasoner.graph(self)

    @property
    def sentence(self) -> str:
        if self.token is None or self.instead is None:
            return f"Not diagnosed: {self.note}."
        if not self.fixed:
            return f"The model wrote {quoted(self.token)} where {quoted(self.instead)} was due."
        labels = {cause.edit.feature: cause.label for cause in self.causes}
        how = "without" if self.only_suppresses else "after edits of"
        return cause_sentence(self.token, self.instead, labels, self.mode, how)

    def remarks(self) -> list[str]:
        said = [f"{self.note[:1].upper()}{self.note[1:]}."] * bool(self.note and self.token)
        if self.fixed:
            said.append(
                "Run with these edits, the model wrote the right step. With matched random "
                f"features it did in {self.random_fixed} of {DRAWS} draws."
            )
        return said

    @property
    def origin(self) -> str:
        return _SOURCES.get(self.source, "")

    def to_record(self) -> dict[str, Any]:
        """The record of `circuits diagnose --json`."""
        names = "step token instead fixed place lead wrong right source mode random_fixed note"
        return {
            "format_version": 1,
            "id": self.trace.id,
            **{name: getattr(self, name) for name in names.split()},
            "edits": [cause.to_record() for cause in self.causes],
            "random": [cause.to_record() for cause in self.random],
        }

    def __repr__(self) -> str:
        lines = [as_typed(" ".join(self.trace.problem.split()))]
        lines += [f"  step {self.step}: {as_typed(self.wrong or '')}"] * (self.step is not None)
        lines += [f"   right: {as_typed(self.right)}   ({self.origin})"] * bool(self.right)
        lines += [f"  {self.sentence}", *_rows("cause", self.causes), *_rows("random", self.random)]
        return "\n".join([*lines, *(f"  {remark}" for remark in self.remarks())])

    def _repr_html_(self) -> str:
        return draw("diagnosis_html", self)


def _rows(kind: str, causes: Sequence[Cause]) -> list[str]:
    return [
        f"  {kind:>8}  {c.edit!s:<16}{c.effect:+6.2f} nats  {as_typed(c.label or 'unclear')}"
        for c in causes
    ]
