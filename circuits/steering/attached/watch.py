"""Follow the forward passes of the user's model, sequence by sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from circuits.data.problem import Problem
from circuits.errors import CircuitsError
from circuits.model.editing import Setting
from circuits.model.hooking import Pass
from circuits.model.loading import Model
from circuits.model.requests import Result
from circuits.steering.attached.prompts import opening_of, task_of
from circuits.steering.attached.sequence import Followed, Reading
from circuits.steering.attempts import TaskSetup
from circuits.steering.kit.contents import Kit
from circuits.steering.solving import OnStep, Solving, placed
from circuits.trace import PLAIN, Edit, Trace, Verdict


@dataclass(frozen=True)
class Means:
    """What a reasoner lends."""

    model: Model
    kit: Kit
    setup: Callable[[str], TaskSetup]
    solving: Callable[[str], Solving]
    signed: Callable[[Trace, Problem], Trace]
    """Lets the explorer find the reasoner from the trace."""

    def opening(self, tokens: Sequence[int]) -> tuple[Trace, int]:
        return opening_of(tokens, self.model, self.kit, lambda task: self.setup(task).writer)


@dataclass(eq=False)
class _Batch:
    rows: list[Followed]
    ids: Tensor
    """Every column that the model has been given, with its padding."""
    keys: Tensor | None = None
    """Of its cache's first layer. Whatever reorders or crops a cache makes new ones."""


def _locked(method: Callable[..., Result]) -> Callable[..., Result]:
    def run(self: "Watch", *arguments: Any) -> Result:
        with self._lock:
            return method(self, *arguments)

    return run


class Watch:
    """What `reasoner.attach` gives."""

    def __init__(
        self,
        means: Means,
        edits: Callable[[], Sequence[Edit]],
        on_step: OnStep | None,
        suspects: bool,
    ) -> None:
        self._means, self._edits, self._on_step, self._suspects = means, edits, on_step, suspects
        self._rows: list[Followed] = []
        self._open: list[_Batch] = []
        """The last is that of the last pass."""
        self._by_cache: WeakKeyDictionary[Any, _Batch] = WeakKeyDictionary()
        self._real, self._lock = torch.empty(0), RLock()
        """`generate` often runs in a thread of its own."""

    @property
    def traces(self) -> list[Trace]:
        """One for each sequence so far, in the order of the calls and their rows."""
        with self._lock:
            self._judge([row for batch in self._open for row in batch.rows])
            return [self._signed(row.trace) for row in self._rows]

    def _signed(self, trace: Trace) -> Trace:
        task = task_of(trace.problem, self._means.kit)[0] if trace.task == PLAIN else trace.task
        return self._means.signed(trace, Problem(trace.problem, trace.id, task=task))

    def __repr__(self) -> str:
        return f"<Watch of {len(self._rows)} sequences: see its traces>"

    @_locked
    def before(self, given: Pass) -> list[Setting | None]:
        tokens = [ids[real].tolist() for ids, real in zip(given.ids, given.real, strict=True)]
        batch, self._real = self._batch_of(given, tokens), given.real
        self._open = [*(other for other in self._open if other is not batch), batch]
        for row, own in zip(batch.rows, tokens, strict=True):
            row.put(own)
        self._tell(batch.rows)
        each = (row.settings(len(own)) for row, own in zip(batch.rows, tokens, strict=True))
        settings = chain.from_iterable(each)
        return [next(settings) if real else None for real in given.real.flatten().tolist()]

    @_locked
    def after(self, hidden: Tensor, cache: Any) -> None:
        batch = self._open[-1]
        if cache is not None:
            self._by_cache[cache], batch.keys = batch, cache.layers[0].keys
        for row, states, real in zip(batch.rows, hidden, self._real, strict=True):
            row.keep(states[real])
        self._tell(batch.rows)

    @_locked
    def chosen(self, tokens: Tensor, stopped: Tensor) -> None:
        for row, token in zip(rows := self._open[-1].rows, tokens.tolist(), strict=True):
            row.put([token])
        for row in compress(rows, stopped.tolist()):
            row.is_stopped = True
        self._tell(rows)

    def _tell(self, rows: Sequence[Followed]) -> None:
        """With no callback, verdicts wait until they are asked for, and so come in full batches."""
        if self._on_step:
            self._judge(rows)

    @_locked
    def end(self) -> None:
        self._close(self._open)

    def _close(self, batches: Sequence[_Batch]) -> None:
        rows = [row for batch in batches for row in batch.rows]
        self._open = [batch for batch in self._open if batch not in batches]
        for row in rows:
            row.is_stopped = True
        self._judge(rows)
        for row in rows:
            row.finish()

    def _batch_of(self, given: Pass, tokens: Sequence[Sequence[int]]) -> _Batch:
        if given.cache is not None:
            batch = self._by_cache.get(given.cache)
            if not (batch and batch in self._open and batch.keys is given.cache.layers[0].keys):
                raise CircuitsError(
                    "an attached model cannot go on from a cache that was copied, cropped, "
                    "reordered for beams, or filled elsewhere: give the whole text"
                )
            batch.ids = torch.cat([batch.ids, given.ids], 1)
            return batch
        for batch in self._open[-1:]:
            width = batch.ids.shape[1]
            if width + 1 == given.ids.shape[1] and batch.ids.equal(given.ids[:, :width]):
                batch.ids = given.ids
                for row in batch.rows:
                    row.start_again()
                return batch
        self._close([batch for batch in self._open if batch not in self._by_cache.values()])
        rows = [self._begin(own, len(self._rows) + n) for n, own in enumerate(tokens)]
        self._rows += rows
        return _Batch(rows, given.ids)

    def _begin(self, tokens: Sequence[int], number: int) -> Followed:
        means, (blank, shared) = self._means, self._means.opening(tokens)
        trace = replace(blank, id=str(number), edits=placed(self._edits(), means.kit.bank, (), 0))
        reading = None
        try:
            if trace.task == PLAIN:
                task, text = task_of(trace.problem, means.kit)
                blank = Trace("", trace.problem, task, means.setup(task).writer.encode(text))
            reading = Reading(means.solving(blank.task), blank, self._suspects)
        except CircuitsError as error:
            trace = replace(trace, note=f"{error}: no verdict")
        return Followed(trace, shared, means.setup(trace.task).writer, reading)

    @torch.inference_mode(False)
    @torch.no_grad()
    def _judge(self, rows: Sequence[Followed]) -> None:
        while ended := {row: step for row in rows if (step := row.next_step())}:
            verdicts = {row: Verdict(None, note=row.trace.note) for row in ended}
            readings = {row: row.reading for row in ended if row.reading}
            for writer in {reading.solving.setup.writer for reading in readings.values()}:
                own = [row for row in readings if readings[row].solving.setup.writer is writer]
                programs = [partial(readings[row].verdict, ended[row], row.trace) for row in own]
                verdicts |= {own[n]: verdict for n, verdict in writer.engine.run(programs)}
            for row, written in ended.items():
                row.add_step(written, verdicts[row])
                if self._on_step and (new := self._on_step(self._signed(row.trace))):
                    position = max(len(row.trace.tokens) - 1, row.read)
                    row.add_edits(placed(new, self._means.kit.bank, row.trace.edits, position))
