"""What a run gives back: plain data, with no tensors and no model."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Feature(NamedTuple):
    """One unit of one layer's transcoder."""

    layer: int
    index: int  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"L{self.layer}/{self.index}"


@dataclass(frozen=True)
class Edit:
    """Multiply a feature's activation by `scale`: 0 ablates it, and more than 1 amplifies it.

    Positions index `Trace.tokens`, so 0 is the first token after the shared prompt.
    """

    feature: Feature
    scale: float = 0.0
    start: int | None = None
    """The first position. `None` is the first that the model has yet to read."""
    stop: int | None = None
    """One past the last position. `None` is no end."""


@dataclass(frozen=True)
class Verdict:
    """A judgement of one step."""

    risk: float | None
    """The chance that the step is wrong. `None` is no verdict, which does not mean safe."""
    suspects: tuple[Feature, ...] = ()
    """The error features at work in the step, the strongest first."""
    note: str = ""
    flagged: bool = False
    """Whether the risk is above the threshold."""

    @property
    def failed(self) -> bool:
        """Whether the scorer broke down, as against finding nothing that it could judge."""
        return self.risk is None and self.note.startswith("failed: ")


@dataclass(frozen=True)
class Step:
    """One attempt at a line of reasoning."""

    text: str
    """As it was generated, with its line break."""
    tokens: tuple[int, ...]
    logprob: float
    """Summed over the tokens, at temperature 1, under the edits that were in force."""
    entropy: float
    """Of the next-token distribution, in nats, summed over the tokens."""
    verdict: Verdict = Verdict(None)
    edits: tuple[Edit, ...] = ()
    """What the repair loop suppressed while this attempt was written."""
    attempt: int = 0
    """0 for the model's first try, then 1, 2, ... for the retries."""
    hand_edits: int = 0
    """How many of `Trace.edits` had been made when a kept step was written."""
    rejected: tuple["Step", ...] = ()
    """The other attempts at this step, in the order that they were made."""
    scoring_tokens: int = 0
    """That a scorer had the model generate, to judge this attempt."""

    @property
    def risk(self) -> float | None:
        return self.verdict.risk

    @property
    def suppressed(self) -> tuple[Feature, ...]:
        return tuple(edit.feature for edit in self.edits)

    @property
    def generated_tokens(self) -> int:
        """The tokens of this attempt and of the rejected ones, and those that scoring took."""
        return sum(len(made.tokens) + made.scoring_tokens for made in (self, *self.rejected))


@dataclass(frozen=True)
class Trace:
    """A problem with the steps that the model wrote for it."""

    id: str | int
    problem: str
    task: str
    problem_tokens: tuple[int, ...]
    """What the model read between the shared prompt and its first step."""
    steps: tuple[Step, ...] = ()
    answer: str | None = None
    """`None` if the model declared no answer."""
    correct: bool | None = None
    """`None` if there is no reference answer."""
    edits: tuple[Edit, ...] = ()
    """The edits made by hand, with the positions that they acted on."""
    note: str = ""

    @property
    def tokens(self) -> tuple[int, ...]:
        """Every token after the shared prompt. Positions in edits and graphs index this."""
        return self.problem_tokens + tuple(token for step in self.steps for token in step.tokens)

    @property
    def generated_tokens(self) -> int:
        """Rejected attempts count too."""
        return sum(step.generated_tokens for step in self.steps)

    def __str__(self) -> str:
        lines = [self.problem]
        for step in self.steps:
            lines += [_line("rejected", other) for other in step.rejected]
            lines.append(_line("repaired" if step.attempt else "", step))
        return "\n".join([*lines, self.note] if self.note else lines)

    def _repr_html_(self) -> str:
        from circuits.viewing.trace_table import trace_html

        return trace_html(self)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """In IPython, in place of a `repr` with thousands of edits."""
        printer.text(str(self))


def _line(mark: str, step: Step) -> str:
    risk = "   -" if step.risk is None else f"{step.risk:.2f}"
    return f"{mark:>8}  {risk}  {step.text.strip()}"
