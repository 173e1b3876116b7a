"""Write attempts at one step, and have each judged as the unedited model reads it.

Every method puts the row where it needs it, so they can be called in any order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from circuits.errors import CircuitsError
from circuits.model.choosing import Choice
from circuits.model.editing import Setting
from circuits.model.engine import Follow, Program, Write, Written
from circuits.model.row import Row, Snapshot
from circuits.model.writer import Writer
from circuits.scorers.scorer import Evidence, Signal, StepScorer, score_steps
from circuits.scorers.signals.gathering import check_needs, gather, to_keep
from circuits.scorers.signals.passive import StepState
from circuits.steering.modes import Mode, mode_of
from circuits.trace import Edit, Feature, Step, Trace, Turn, Verdict
from transcoders import FeatureBank


@dataclass(frozen=True)
class Scoring:
    scorer: StepScorer
    graph_nodes: int = 0
    seed: int = 0
    fields: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Of the problem's record."""

    def __post_init__(self) -> None:
        if not isinstance(self.scorer, StepScorer):
            raise CircuitsError(f"expected a StepScorer or its name, not {self.scorer!r}")
        check_needs(self.scorer.needs)

    @cached_property
    def keeps(self) -> dict[str, Any]:
        return to_keep(self.scorer.needs)

    @property
    def by_the_kit(self) -> bool:
        """Whether it is the kit's own detector, for which the kit's retry rules were tuned."""
        return self.scorer.name == "graph"

    def judge(
        self, trace: Trace, text: str, step_state: StepState
    ) -> Program[tuple[Verdict, Mapping[str, Signal]]]:
        """The step `text` follows `trace`."""
        signals = yield from gather(step_state, self.scorer.needs)
        texts = (*(step.text for step in trace.steps), text)
        record = (trace.id, self.fields)
        evidence = Evidence(trace.problem, texts, trace.task, signals, trace.note, *record)
        return score_steps(self.scorer, [evidence])[0], signals


@dataclass(frozen=True)
class TaskSetup:
    """What it takes to write and repair the steps of one task."""

    writer: Writer
    bank: FeatureBank
    strengths: Mapping[Feature, float]
    """Of the error features."""
    common: frozenset[Feature] = frozenset()
    """Those of them that are active in every step, and so explain none."""
    modes: Sequence[Mode] = ()

    @cached_property
    def mask(self) -> Setting | None:
        """The scales that suppress all the error features at once."""
        scales = {feature: 1 - strength for feature, strength in self.strengths.items()}
        return Setting(scales) if scales else None

    @cached_property
    def preferred(self) -> frozenset[Feature]:
        return frozenset(self.strengths) - self.common


@dataclass(frozen=True, eq=False)
class Attempt:
    step: Step
    choices: tuple[Choice, ...]
    """The model's view of each token as it wrote it."""
    signals: Mapping[str, Signal] = field(default_factory=dict, repr=False)
    read: Written | None = field(default=None, repr=False)
    """The unedited model's view, if an attempt that begins alike can use it as far as that."""


@dataclass
class Aside:
    """The row's cache without the repairs, while the row itself holds the one with them."""

    snapshot: Snapshot | None = None


@dataclass(eq=False)
class Attempts:
    """At the step that follows `trace`."""

    setup: TaskSetup
    scoring: Scoring
    trace: Trace
    row: Row
    aside: Aside = field(default_factory=Aside)

    def __post_init__(self) -> None:
        self.context, self._in_force = self.trace.tokens, self.trace.all_edits
        self.start = len(self.context) - 1
        """The position that predicts the step's first token."""
        self.gradients = self.trials = 0
        # A detector that reads each position's features was trained with no edits of any kind.
        self._as_read = () if self.scoring.keeps["code"] else self.trace.edits
        self._unmasked: Snapshot | None = None
        """The cache of the last attempt that was read under the mask, from before that."""

    def go_to(self, tokens: Sequence[int] = (), edits: Sequence[Edit] = ()) -> None:
        """Put the row after some tokens of the step, under some edits of its own."""
        self._rewind(tokens, (*edits, *self._in_force))

    def _rewind(self, tokens: Sequence[int], edits: tuple[Edit, ...]) -> None:
        self.row.rewind((*self.context, *tokens), edits)
        if self._unmasked:
            self.row.borrow(self._unmasked)

    def edits_before(self, attempt: Attempt, token: int) -> tuple[Edit, ...]:
        return tuple(e for e in attempt.step.edits if (e.start or 0) < self.start + token)

    def ablations(self, features: Sequence[Feature], token: int) -> tuple[Edit, ...]:
        """At the one position that predicts the step's token of this number."""
        return tuple(Edit(f, 0.0, self.start + token, self.start + token + 1) for f in features)

    def write(self, temperature: float = 0.0, edits: Sequence[Edit] = ()) -> Program[Attempt]:
        """The whole step."""
        self.go_to((), edits)
        keeps = self.scoring.keeps if self.row.edits == self._as_read else {}
        written = yield Write(self.setup.writer.ends_step, self._limit(), temperature, **keeps)
        return (yield from self.judge(written))

    def follow(
        self, tokens: Sequence[int], edits: Sequence[Edit] = (), *, record: bool = False
    ) -> Program[Written]:
        """Read a step that is written already, for `judge`."""
        self.go_to(tokens, edits)
        keeps = self.scoring.keeps if self.row.edits == self._as_read else {}
        reading = Follow(len(tokens), **keeps)
        return (yield replace(reading, record=True) if record else reading)

    def turn(
        self, parent: Attempt, token: int, features: Sequence[Feature], forced: int | None = None
    ) -> Program[Attempt]:
        """Keep what `parent` has before a token, suppress features there, and write on.

        `forced` is for the control, and for training data: it is put in that token's place.
        """
        writer, choices = self.setup.writer, parent.choices[:token]
        edits = self.edits_before(parent, token) + self.ablations(features, token)
        if forced is not None:
            choices += (parent.choices[token].instead(forced),)
        begun = [choice.token for choice in choices]
        self.go_to(begun, edits)
        code = parent.read.code if parent.read and self.row.edits == self._as_read else None
        if forced is not None and (writer.ends_step(begun) or self._limit() < 1):
            written = Written.of(choices)
        else:
            rest: Written = yield Write(
                lambda new: writer.ends_step([*begun, *new]), self._limit(), code=bool(code)
            )
            written = rest.after(choices, code) if code else Written.of((*choices, *rest.choices))
        made = yield from self.judge(written, parent.read, token)
        turned = self.turned(token, parent.choices[token].token, written.tokens[token], features)
        earlier = (turn for turn in parent.step.turns if turn.token < token)
        return replace(made, step=replace(made.step, edits=edits, turns=(*earlier, turned)))

    def turned(self, place: int, old: int, new: int, features: Sequence[Feature]) -> Turn:
        wrote, instead = (self.setup.writer.model.decode([token]) for token in (old, new))
        mode = mode_of(self.setup.modes, wrote, instead, features)
        return Turn(place, wrote, instead, tuple(features), mode)

    def _limit(self) -> int:
        """The most tokens that the step may still get."""
        writer, length = self.setup.writer, len(self.trace.problem_tokens)
        return writer.limit(len(self.context), length) - len(self.row.tokens) + len(self.context)

    def judge(
        self, written: Written, known: Written | None = None, shared: int = 0
    ) -> Program[Attempt]:
        """The row ends with the step, before and after.

        `known` is the reading of another attempt, which has the first `shared` tokens of this one.
        """
        step, scoring, row = self.setup.writer.draft(written).step, self.scoring, self.row
        keeps, back = scoring.keeps, None
        lacking = (keeps["code"] and not written.code) or (
            keeps["record"] and not written.recording
        )
        read = written
        if scoring.scorer.needs and (lacking or row.edits != self._as_read):
            back = self._step_aside(written.tokens)
            read = yield Follow(len(written.tokens) - (shared if known else 0), **keeps)
            if known and known.code:
                read = read.after(known.choices[:shared], known.code)
        setting = (self.setup.writer, self.setup.bank, row, len(self.trace.problem_tokens))
        step_state = StepState(*setting, read, scoring.graph_nodes, scoring.seed)
        verdict, signals = yield from scoring.judge(self.trace, step.text, step_state)
        self._come_back(back)
        spent = sum(signal.get("generated_tokens", 0) for signal in signals.values())
        step = replace(step, verdict=verdict, scoring_tokens=spent)
        reusable = keeps["code"] and not keeps["record"]
        return Attempt(step, written.choices, signals, read if reusable else None)

    def masked(self, attempt: Attempt) -> Program[tuple[Choice, ...]]:
        """The model's view of the attempt's tokens with all the error features suppressed."""
        back = self._step_aside(attempt.step.tokens)
        if self.row.cached > self.start:
            self._unmasked = self.row.snapshot(self.start)
        read: Written = yield Follow(len(attempt.step.tokens), scales=self.setup.mask)
        self._come_back(back)
        return read.choices

    def _step_aside(self, tokens: Sequence[int]) -> Snapshot | None:
        """Put the row after the step, with no repair in force. Returns the way back."""
        row, back = self.row, None
        if row.edits != self._as_read:
            back = row.snapshot(min(self.start, row.cached, *(e.start or 0 for e in row.edits)))
            if self.aside.snapshot:
                row.restore(self.aside.snapshot)
        self._rewind(tokens, self._as_read)
        return back

    def _come_back(self, back: Snapshot | None) -> None:
        if back:
            self.aside.snapshot = self.row.snapshot(min(back.start, self.row.cached))
            self.row.restore(back)
