"""A chain of thought, as a run gives it back: plain data, with no tensors and no model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from circuits.display import draw

INSTEAD = (
    "give a kit for such text with --kit (`chat` has school word problems in prose), or use a "
    "scorer that needs no kit: z3, a PRM or a judge"
)
"""The advice where a kit cannot judge a trace."""
PLAIN = "plain"
"""The task of a trace whose prompt is the user's own: `problem_tokens` are all of that prompt."""


class Feature(NamedTuple):
    """One unit of one layer's transcoder."""

    layer: int
    index: int  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"L{self.layer}/{self.index}"

    @classmethod
    def parse(cls, name: str) -> "Feature":
        """From `L12/345`. Raises `ValueError` for anything else."""
        layer, index = name.strip().upper().removeprefix("L").split("/")
        return cls(int(layer), int(index))


@dataclass(frozen=True)
class Edit:
    """Multiply a feature's activation by `scale`: 0 ablates it, and more than 1 amplifies it.
    With a `value` the activation is set to that instead, also where the feature is inactive.

    Positions index `Trace.tokens`, so 0 is the first token after the shared prompt.
    """

    feature: Feature
    scale: float = 0.0
    start: int | None = None
    """The first position. `None` is the first that the model has yet to read."""
    stop: int | None = None
    """One past the last position. `None` is no end."""
    value: float | None = None

    def acts_at(self, position: int) -> bool:
        return (self.start or 0) <= position and (self.stop is None or position < self.stop)

    def __str__(self) -> str:
        change = f"× {self.scale:.3g}" if self.value is None else f"= {self.value:.3g}"
        return f"{Feature(*self.feature)} {change}"


@dataclass(frozen=True)
class Verdict:
    """A judgement of one step."""

    risk: float | None
    """The chance that the step is wrong. `None` is no verdict, which does not mean safe."""
    suspects: tuple[Feature, ...] = ()
    """Of a flagged step, the few features that chose its faulty token, the strongest first."""
    note: str = ""
    flagged: bool = False
    """Whether the risk is above the threshold."""
    token: int | None = None
    """The number of the step's token that is likeliest to be at fault, if the scorer can tell."""
    span: tuple[int, int] | None = None
    """Where that token lies in the step's text, without the white space around the step."""
    token_risks: tuple[float, ...] = ()
    """For each token, the chance that it is wrong if those before it are right."""
    suspects_token: int | None = None
    """The number of the token that the suspects chose. It can come before the faulty one, which
    it may have made inevitable."""
    instead: str = ""
    """What the model writes in that token's place without the suspects."""

    @property
    def failed(self) -> bool:
        """Whether the scorer broke down, as against finding nothing that it could judge."""
        return self.risk is None and self.note.startswith("failed: ")


@dataclass(frozen=True)
class Turn:
    """A token at which a retry left the attempt that it began with."""

    token: int
    """Its number in the step."""
    old: str
    new: str
    features: tuple[Feature, ...]
    """Those that were suppressed at the position that predicts it."""
    mode: str = ""
    """The name of the kit's error mode that this is a case of, if any."""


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
    turns: tuple[Turn, ...] = ()
    """The tokens at which this retry left the model's own way."""
    gradients: int = 0
    """Backward passes, of one position each, that finding a kept step's suspects took."""
    trials: int = 0
    """Trial ablations, of one position each, that it took."""

    @property
    def risk(self) -> float | None:
        return self.verdict.risk

    @property
    def suppressed(self) -> tuple[Feature, ...]:
        return tuple(edit.feature for edit in self.edits)

    @property
    def generated_tokens(self) -> int:
        """Of this attempt and the rejected ones, with those that scoring took.

        A retry does not write again what comes before its last turn.
        """
        return sum(
            len(made.tokens) - (made.turns[-1].token if made.turns else 0) + made.scoring_tokens
            for made in (self, *self.rejected)
        )

    @property
    def status(self) -> str:
        """Of a kept step: `flagged`, `still flagged` after a retry, `repaired`, or for the retry
        of a control that edits nothing, `rewritten`."""
        if self.verdict.flagged:
            return "still flagged" if self.attempt else "flagged"
        return "" if not self.attempt else "repaired" if self.edits else "rewritten"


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
    def all_edits(self) -> tuple[Edit, ...]:
        """Those of the repairs, and then those made by hand: all that wrote the kept steps."""
        return (*(edit for step in self.steps for edit in step.edits), *self.edits)

    @property
    def generated_tokens(self) -> int:
        """Rejected attempts count too."""
        return sum(step.generated_tokens for step in self.steps)

    def __str__(self) -> str:
        lines = [self.problem]
        for step in self.steps:
            lines += [_line("rejected", other) for other in step.rejected]
            lines.append(_line(step.status, step))
        return "\n".join([*lines, self.note] if self.note else lines)

    def _repr_html_(self) -> str:
        return draw("trace_html", self)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """In IPython, in place of a `repr` with thousands of edits."""
        printer.text(str(self))


def _line(mark: str, step: Step) -> str:
    risk = "   -" if step.risk is None else f"{step.risk:.2f}"
    return f"{mark:>13}  {risk}  {step.text.strip()}"
