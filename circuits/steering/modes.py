"""An error mode: a few features that cause one kind of slip in many problems. Plain data."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from circuits.errors import CircuitsError
from circuits.statistics import Estimate
from circuits.storage import read_json, reading, write_json
from circuits.text import token_kind
from circuits.trace import Feature

_NUMBERS = ("a digit", "a space")
"""A tokenizer may spend a token on the space before a number."""


@dataclass(frozen=True, repr=False)
class EditTrial:
    """What edits did to the model's own steps. Shares have 95% intervals, and are `None` of none.

    The control moves each edit to a feature of its layer that is about as active in the step.
    """

    fixed: Estimate | None
    """The share of the first wrong steps that came right."""
    random_fixed: Estimate | None
    lead: Estimate | None
    """The one less the other, step by step."""
    p: float
    """Of that lead, by McNemar's exact test. Among a task's modes it has Holm's correction."""
    broken: Estimate | None
    """The share of the right steps that went wrong."""
    random_broken: Estimate | None

    @property
    def holds(self) -> bool:
        """Whether the edits fix more wrong steps than their control does, beyond chance."""
        return self.lead is not None and self.lead.low > 0 and self.p < 0.05

    def __repr__(self) -> str:
        rows = (
            ("Wrong steps fixed", self.fixed, self.random_fixed),
            ("Right steps broken", self.broken, self.random_broken),
        )
        return "\n".join(
            f"{what}: {own:.0%} of {own.n}; by matched random features {other:.0%}"
            if own and other
            else f"{what}: there were none to try"
            for what, own, other in rows
        )


@dataclass(frozen=True)
class Slip:
    """A wrong step, and what the model wrote for it without a mode's features."""

    before: str
    """The line above it."""
    wrong: str
    right: str


@dataclass(frozen=True)
class Mode:
    name: str
    task: str
    kind: str
    """The commonest `kind_of_slip` among its cases."""
    features: tuple[Feature, ...]
    cases: int
    """How many diagnoses it was found in."""
    examples: tuple[Slip, ...]
    """From the problems of the trial."""
    trial: EditTrial
    """With its features suppressed throughout a step, on problems that it was not found in."""


def kind_of_slip(token: str, instead: str) -> str:
    """In words, from the token that the model wrote and the one that was due."""
    wrote, due = token_kind(token), token_kind(instead)
    ends = ("a line break", "a closing bracket")
    if ("-" in token) != ("-" in instead) and not {wrote, due} & {"an operator", *ends}:
        return "drops a minus sign" if "-" in instead else "adds a minus sign"
    if (wrote in ends) != (due in ends):
        return "stops too soon" if wrote in ends else "runs on"
    if (opened := token.count("(") - instead.count("(")) != 0:
        return "opens a bracket too many" if opened > 0 else "leaves out an opening bracket"
    if wrote in _NUMBERS and due in _NUMBERS:
        return "writes a wrong digit"
    return (
        f"writes the wrong {wrote.split(' ', 1)[1]}"
        if wrote == due
        else f"writes {wrote} for {due}"
    )


def mode_of(modes: Iterable[Mode], token: str, instead: str, features: Sequence[Feature]) -> str:
    """The mode that holds the strongest of the features, if the slip is of its kind."""
    kind = kind_of_slip(token, instead)
    named = (mode for mode in modes if mode.kind == kind and mode.trial.holds)
    return next((mode.name for mode in named if features and features[0] in mode.features), "")


def write_modes(path: Path, modes: Iterable[Mode], bank: str) -> None:
    write_json(path, "modes", {"bank": bank, "modes": list(map(asdict, modes))}, indent=1)


def read_modes(path: Path, bank: str) -> tuple[Mode, ...]:
    """`bank` is the fingerprint of the transcoders that they must be of."""
    stored = read_json(path, "modes")
    with reading(path):
        if stored["bank"] != bank:
            raise CircuitsError(f"{path} holds the modes of other transcoders")
        return TypeAdapter(tuple[Mode, ...]).validate_python(stored["modes"])
