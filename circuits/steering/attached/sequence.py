"""One row of the user's batches: its edits, its steps, and their verdicts.

The engine reads each finished step, and the scorer judges that reading. So any scorer works, a
step is judged as it is in `solve`, and the user's forward passes do no more than apply the edits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.choosing import impose
from circuits.model.editing import Schedule, Setting
from circuits.model.engine import Program, Written
from circuits.model.row import Row, Snapshot
from circuits.model.writer import Writer
from circuits.scorers.familiarity import novelty
from circuits.steering.attempts import Aside, Attempts
from circuits.steering.solving import Solving
from circuits.trace import PLAIN, Edit, Step, Trace, Verdict


@dataclass
class Reading:
    """The sequence under the kit's prompt, in the engine."""

    solving: Solving
    trace: Trace
    suspects: bool
    _state: Snapshot | None = None
    _aside: Aside = field(default_factory=Aside)
    _novelty: float = 0.0

    def verdict(self, written: Written, own: Trace, row: Row) -> Program[Verdict]:
        """Of the step that follows `own`, which is the sequence as the user's model has it."""
        solving, needs = self.solving, self.solving.scoring.scorer.needs
        if self._state:
            row.restore(self._state)
        else:
            self.trace = yield from solving.check(self.trace, row)
        if self.trace.note and solving.scoring.by_the_kit:
            self._state = row.snapshot(0)
            return Verdict(None, note=self.trace.note)
        if len(self.trace.tokens) + len(written.tokens) >= solving.setup.writer.engine.room:
            return Verdict(None, note="the step lies beyond the model's context")
        if own.task != PLAIN:
            self.trace = replace(self.trace, edits=own.edits)
        attempts = Attempts(solving.setup, solving.scoring, self.trace, row, self._aside)
        if own.task == PLAIN and needs:
            written = yield from attempts.follow(written.tokens, record=True)
            attempts.trace = self._noting_novelty(written)
        attempts.go_to(written.tokens)
        first = yield from attempts.judge(written)
        step = solving.loop.flag(first.step)
        if self.suspects and own.task != PLAIN:
            step = yield from solving.loop.improve(attempts, first)
        attempts.go_to(written.tokens)
        self._state = row.snapshot(0)
        self.trace = replace(attempts.trace, steps=(*self.trace.steps, step))
        return step.verdict

    def _noting_novelty(self, read: Written) -> Trace:
        """Under another prompt the model may write in a way that the detector never saw."""
        assert read.recording
        trace, count = self.trace, len(read.tokens)
        self._novelty += novelty(self.solving.setup.bank, read.recording) * count
        count += len(trace.tokens) - len(trace.problem_tokens)
        objection = self.solving.fitted.familiarity.objection_to_steps(self._novelty, count)
        return replace(trace, note=trace.note or objection)


class Followed:
    """Positions are the trace's, which begin after the `shared` tokens of a kit's prompt."""

    def __init__(self, trace: Trace, shared: int, writer: Writer, reading: Reading | None) -> None:
        """With no `reading`, the trace's note says why its steps get no verdict."""
        self.trace, self.writer, self.reading = trace, writer, reading
        self.read = -shared
        """The first position that the user's model has yet to read."""
        self.is_over = self.is_stopped = False
        """Whether its trace has ended; whether the model has written its last token."""
        self._shared, self._schedule = shared, self._scheduled()
        self._tokens, self._hidden = list[int](), dict[int, Tensor]()
        self._scanned = 0

    def _scheduled(self) -> Schedule | None:
        bank = self.writer.engine.bank
        return Schedule(self.trace.edits) if self.trace.edits and bank else None

    def start_again(self) -> None:
        """For a pass with no cache."""
        self.read = -self._shared

    def put(self, tokens: Sequence[int]) -> None:
        """Those that come next for the model to read."""
        if not self.is_stopped:
            self._tokens[self.read + self._shared :] = tokens

    def settings(self, count: int) -> list[Setting | None]:
        schedule, positions = self._schedule, range(self.read, self.read + count)
        return [schedule.at(n) if schedule and n >= 0 else None for n in positions]

    def keep(self, hidden: Tensor) -> None:
        """What the model made of the tokens that it has now read."""
        wanted = len(self.trace.tokens) - 1 - self.read
        for number in range(len(hidden) if self.is_over else max(wanted, 0), len(hidden)):
            self._hidden[self.read + number] = hidden[number].clone()
        self.read += len(hidden)

    def next_step(self) -> Written | None:
        """If it has ended, or was cut off."""
        last = self.is_stopped
        start, length = len(self.trace.tokens), len(self.trace.problem_tokens)
        tokens = (
            []
            if self.is_over
            else self._tokens[self._shared + start : self._shared + self.read + 1]
        )
        limit = self.writer.limit(start, length)
        for end in range(self._scanned + 1, len(tokens) + 1):
            if end >= limit or self.writer.ends_step(tokens[:end]):
                tokens, last = tokens[:end], True
                break
        self._scanned = 0 if last else len(tokens)
        if not (last and tokens):
            return None
        network = self.writer.model.network
        hidden = torch.stack([self._hidden.pop(start - 1 + n) for n in range(len(tokens))])
        logits = network.capped(network.unembed(hidden.to(network.device, torch.float32)))
        return Written.of(impose(logits, tokens))

    def add_step(self, written: Written, verdict: Verdict) -> Step:
        step = self.writer.draft(written).step
        step = replace(step, verdict=verdict, hand_edits=len(self.trace.edits))
        steps = (*self.trace.steps, step)
        note = self.reading.trace.note if self.reading else self.trace.note
        note *= all(own.risk is None for own in steps)
        self.trace = replace(self.trace, steps=steps, answer=self.writer.answer(steps), note=note)
        if self.writer.is_over(steps, len(self.trace.problem_tokens)):
            self.finish()
        return step

    def add_edits(self, edits: Sequence[Edit]) -> None:
        if early := [edit for edit in edits if (edit.start or 0) < self.read]:
            raise CircuitsError(
                f"the edit {early[0]} starts at position {early[0].start}, and the model has read "
                f"up to {self.read - 1}: an attached model cannot go back"
            )
        self.trace = replace(self.trace, edits=(*self.trace.edits, *edits))
        self._schedule = self._scheduled()

    def finish(self) -> None:
        """Its edits act on, but no further step is read."""
        self.is_over, self.reading, self._hidden = True, None, {}
