"""Generation on token ids, in batches, with rewinding.

The work for one sequence is a *program*: a generator that is given a `Row`, yields requests and
is sent their results. The engine runs many programs at once. Each forward pass serves all that
are waiting, and a finished program's slot goes to the next, so the batch stays full.

A row's last token is always still to be read. The positions of a step are therefore those that
predict its tokens, and an edit added before a step acts on the step's first token too.
"""

import time
from collections.abc import Callable, Iterator, Sequence

import torch

from circuits.errors import CircuitsError
from circuits.model.cache import Cache, Chunk, Prefix
from circuits.model.choosing import choose
from circuits.model.editing import FeatureTap
from circuits.model.network import Network, real_mlp
from circuits.model.requests import Predict, Prediction, Program, Read, Result, Write, Written
from circuits.model.row import Row
from circuits.model.scheduling import Job, Scheduler
from transcoders import FeatureBank

__all__ = ["Engine", "Program", "Read", "Write", "Written"]

_CHUNK = 256
"""The most tokens that a row reads in one pass, which bounds the memory of attention."""
_CACHED_TOKENS = 16_384


def rows_for(batch: int, length: int) -> int:
    """The batch shrinks for long sequences, to hold a bounded number of positions."""
    return max(min(batch, _CACHED_TOKENS // length), 1)


class Engine:
    """Runs programs that all follow one shared prompt."""

    def __init__(self, network: Network, bank: FeatureBank | None, shared: Sequence[int]) -> None:
        self.network, self.bank = network, bank
        with torch.no_grad():
            self.prefix = Prefix.compute(network, shared)

    @property
    def room(self) -> int:
        """How many tokens fit in the context after the shared prompt."""
        return self.network.context - len(self.prefix)

    def run(
        self,
        programs: Sequence[Callable[[Row], Program[Result]]],
        batch: int = 32,
        *,
        forking: bool = False,
    ) -> Iterator[tuple[int, Result]]:
        """Yields each program's number and result, as it finishes.

        With `forking` there are `batch` slots, even for fewer programs.
        """
        slots = batch if forking else min(batch, len(programs))
        cache = Cache(self.network, self.prefix, slots)
        scheduler = Scheduler(programs, lambda: Row(cache, -1, self.bank), slots)
        yield from scheduler.hand_over([])
        while scheduler.running:
            yield from scheduler.hand_over(self._advance(cache, scheduler.running))

    def run_one(self, program: Callable[[Row], Program[Result]]) -> Result:
        return next(self.run([program]))[1]

    @torch.no_grad()
    def _advance(self, cache: Cache, jobs: list[Job]) -> list[tuple[Job, object]]:
        """One forward pass. Returns the jobs whose requests it completed, with their results."""
        if (longest := max(len(job.row.tokens) for job in jobs)) > self.room:
            raise CircuitsError(
                f"the text has {longest:,} tokens, and the model's context has room for "
                f"{self.room:,} beside the shared prompt"
            )
        began = time.perf_counter()
        jobs = sorted(jobs, key=lambda job: len(job.unread()))
        chunks = [Chunk(job.row.slot, job.row.cached, job.unread()[:_CHUNK]) for job in jobs]
        tap = self._tap(jobs, chunks)
        final = cache.forward(chunks, tap or real_mlp)
        activity = tap.activity() if tap and any(job.request.record for job in jobs) else None
        ready: list[tuple[Job, object]] = []
        predicting, ends, end = [], [], 0
        for job, chunk in zip(jobs, chunks, strict=True):
            kept = slice(end + max(job.first_recorded - chunk.start, 0), end + len(chunk.tokens))
            end += len(chunk.tokens)
            job.row.cached += len(chunk.tokens)
            if activity and job.request.record:
                own = activity[kept] if job.request.hidden else activity[kept].without_hidden()
                job.parts.append((own, final[kept]))
            if job.unread():
                continue
            if isinstance(job.request, Read):
                ready.append((job, job.row.recording(job.first_recorded, job.parts)))
            else:
                predicting.append(job)
                ends.append(end - 1)
        ready += _answer(predicting, self.network.logits(final[ends]))
        seconds = time.perf_counter() - began
        for job, chunk in zip(jobs, chunks, strict=True):
            job.row.seconds += seconds * len(chunk.tokens) / end
            job.row.feature_seconds += (tap.seconds if tap else 0) * len(chunk.tokens) / end
        return ready

    def _tap(self, jobs: list[Job], chunks: list[Chunk]) -> FeatureTap | None:
        if self.bank is None:
            return None
        tables = [
            job.row.schedule.at(chunk.start + offset) if job.row.schedule else None
            for job, chunk in zip(jobs, chunks, strict=True)
            for offset in range(len(chunk.tokens))
        ]
        record, hidden = (any(getattr(j.request, n) for j in jobs) for n in ("record", "hidden"))
        return FeatureTap(self.bank, tables, record=record, hidden=hidden)


def _answer(jobs: list[Job], logits: torch.Tensor) -> list[tuple[Job, object]]:
    """Give logits to the jobs that choose for themselves, and a token to those that write."""
    ready: list[tuple[Job, object]] = [
        (job, Prediction(own, job.parts))
        for job, own in zip(jobs, logits, strict=True)
        if isinstance(job.request, Predict)
    ]
    writers = {n: job.request for n, job in enumerate(jobs) if isinstance(job.request, Write)}
    choices = choose(
        logits[list(writers)] if ready else logits,
        [request.temperature for request in writers.values()],
        [jobs[number].row.generator for number in writers],
    )
    for (number, request), choice in zip(writers.items(), choices, strict=True):
        job = jobs[number]
        job.choices.append(choice)
        job.row.tokens.append(choice.token)
        tokens = [made.token for made in job.choices]
        if len(tokens) >= request.limit or request.ends(tokens):
            recording = job.row.recording(job.first_recorded, job.parts)
            ready.append((job, Written.of(job.choices, recording)))
    return ready
