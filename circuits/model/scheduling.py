"""Which programs hold the cache's slots, and which wait."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from torch import Tensor

from circuits.model.choosing import Choice
from circuits.model.recording import Part
from circuits.model.requests import Follow, Fork, Gradient, Program, Read, Request
from circuits.model.row import Row
from transcoders import Code


@dataclass(eq=False)
class Job:
    """A program, and the progress of its request."""

    number: int
    """Of the program that it is, or that it was forked from."""
    row: Row
    program: Program[Any]
    parent: "Job | None" = None
    place: int = 0
    """Among its parent's programs."""
    request: Request = Read()
    first_recorded: int = 0
    choices: list[Choice] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    codes: list[Code] = field(default_factory=list)
    finals: list[Tensor] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    """What the features read at its positions, if they are encoded only at the end."""
    done: bool = False
    """Whether the model has made every pass that the request needs."""
    closing: bool = False
    """Whether it has written its tokens, and still has to read the last."""
    results: list[object] = field(default_factory=list)
    unfinished: int = 0
    """Of the programs that it forked."""

    def resume(self, result: object) -> Fork | None:
        """Hand over a result and take the next request that needs the model, or a fork."""
        while not isinstance(request := self.program.send(result), Fork):
            self.request, result = request, None
            if not isinstance(request, Read) or self.unread():
                self._begin(request)
                return None
        return request

    def _begin(self, request: Request) -> None:
        last = len(self.row.tokens) - 1
        self.first_recorded = self.row.cached if isinstance(request, Read) else last
        if isinstance(request, Follow):
            self.first_recorded = last - request.count
            self.row.cached = min(self.row.cached, self.first_recorded)
        self.choices, self.parts, self.codes, self.finals, self.closing = [], [], [], [], False
        self.inputs, self.done = [], False

    def wants(self, what: str) -> bool:
        """`record`, `hidden` or `code`."""
        return getattr(self.request, what, False)

    def unread(self) -> list[int]:
        whole = self.wants("code") or not isinstance(self.request, Read | Follow)
        return self.row.tokens[self.row.cached : None if whole else -1]

    @property
    def differentiates(self) -> bool:
        """Whether all that it waits for is its gradient."""
        return isinstance(self.request, Gradient) and len(self.unread()) == 1


class Scheduler:
    """The earliest program goes first, and its newest forks before the rest.

    So programs finish roughly in order, and few forks wait at a time with their saved states.
    """

    def __init__(
        self,
        programs: Sequence[Callable[[Row], Program[Any]]],
        new_row: Callable[[], Row],
        slots: int,
    ) -> None:
        self.running: list[Job] = []
        self._unstarted, self._new_row = list(enumerate(programs))[::-1], new_row
        self._free, self._arrivals = list(range(slots)), count()
        self._waiting: list[tuple[int, int, Job, object]] = []

    def hand_over(self, ready: list[tuple[Job, object]]) -> Iterator[tuple[int, Any]]:
        """Resume jobs and fill the slots, until all need the model. Yields those that finish."""
        while ready or (self._free and (self._waiting or self._unstarted)):
            job, result = ready.pop(0) if ready else self._admit()
            try:
                fork = job.resume(result)
            except StopIteration as finished:
                self._release(job)
                if job.parent is None:
                    yield job.number, finished.value
                else:
                    self._report(job.parent, job.place, finished.value)
                continue
            if fork:
                self._fork(job, fork)

    def _admit(self) -> tuple[Job, object]:
        if self._waiting:
            *_, job, result = heapq.heappop(self._waiting)
        else:
            (number, start), row = self._unstarted.pop(), self._new_row()
            job, result = Job(number, row, _when_resumed(start, row)), None
        job.row.slot = heapq.heappop(self._free)
        self.running.append(job)
        return job, result

    def _release(self, job: Job) -> None:
        self.running.remove(job)
        heapq.heappush(self._free, job.row.slot)
        job.parts = []

    def _wait(self, job: Job, result: object) -> None:
        heapq.heappush(self._waiting, (job.number, -next(self._arrivals), job, result))

    def _fork(self, job: Job, fork: Fork) -> None:
        self._release(job)
        job.row.clear()
        job.results, job.unfinished = [None] * len(fork.programs), len(fork.programs)
        for place, start in reversed(list(enumerate(fork.programs))):
            row = self._new_row()
            self._wait(Job(job.number, row, _when_resumed(start, row), job, place), None)
        if not fork.programs:
            self._wait(job, [])

    def _report(self, parent: Job, place: int, result: object) -> None:
        parent.results[place] = result
        parent.unfinished -= 1
        if not parent.unfinished:
            self._wait(parent, parent.results)


def _when_resumed(start: Callable[[Row], Program[Any]], row: Row) -> Program[Any]:
    """Nothing touches the row before it has a slot."""
    return (yield from start(row))
