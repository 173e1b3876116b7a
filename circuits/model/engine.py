"""Generation on token ids, in batches, with rewinding.

The work for one sequence is a *program*: a generator that is given a `Row`, yields requests and
is sent their results. The engine runs many programs at once. Each forward pass serves all that
are waiting, and a finished program's slot goes to the next, so the batch stays full.

A row's last token is always still to be read. The positions of a step are therefore those that
predict its tokens, and an edit added before a step acts on the step's first token too.
"""

import time
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice, starmap

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.cache import Cache, Chunk, Prefix
from circuits.model.choosing import choose, impose
from circuits.model.editing import FeatureTap, Setting, on_cpu
from circuits.model.network import Network, real_mlp
from circuits.model.recording import Activity, Recording
from circuits.model.requests import (
    Follow,
    Gradient,
    Predict,
    Prediction,
    Program,
    Read,
    Result,
    Slopes,
    Write,
    Written,
)
from circuits.model.row import Row
from circuits.model.scheduling import Job, Scheduler
from transcoders import Code, FeatureBank
from transcoders.codes import alike, joined, stacked

__all__ = ["Engine", "Follow", "Program", "Read", "Write", "Written"]

_CHUNK = 256
"""The most tokens that a row reads in one pass, which bounds the memory of attention."""
PASS_TOKENS = 2048
"""And that all rows read, which bounds the memory of what is recorded."""
_CACHED_TOKENS = 16_384
_LOGIT_ROWS = 256
_GRADIENT_SHARE = 0.25
"""Gradients have a pass of their own, and wait until this share of the rows wants one."""

Ready = list[tuple[Job, object]]
"""The jobs whose requests a pass completed, with their results."""


def rows_for(batch: int, length: int) -> int:
    """The batch shrinks for long sequences, to hold a bounded number of positions."""
    return max(min(batch, _CACHED_TOKENS // length), 1)


class Engine:
    """Runs programs that all follow one shared prompt."""

    def __init__(self, network: Network, bank: FeatureBank | None, shared: Sequence[int]) -> None:
        self.network, self.bank = network, bank
        with torch.inference_mode(False), torch.no_grad():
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

    @torch.inference_mode(False)
    @torch.no_grad()
    def _advance(self, cache: Cache, jobs: list[Job]) -> Ready:
        """One pass through the model, and the results of the requests that it ends."""
        if (longest := max(len(job.row.tokens) for job in jobs)) > self.room:
            raise CircuitsError(
                f"the text has {longest:,} tokens, and the model's context has room for "
                f"{self.room:,} beside the shared prompt"
            )
        running = [job for job in jobs if not job.done]
        ready = self._pass(cache, running) if running else []
        done = [job for job in jobs if job.done]
        if (
            len(done) < len(jobs)
            and any(j.inputs for j in done)
            and self.bank
            and self.bank.streams
        ):
            done = [job for job in done if not job.inputs]  # one reading of the files serves all
        if self.bank and (unencoded := [job for job in done if job.inputs]):
            _encode(self.bank, unencoded)
        return ready + [(job, _result(job)) for job in done]

    def _pass(self, cache: Cache, jobs: list[Job]) -> Ready:
        began = time.perf_counter()
        backward = sum(job.differentiates for job in jobs) >= _GRADIENT_SHARE * len(jobs)
        unread = {job: _next_tokens(job) for job in jobs if job.differentiates == backward}
        jobs = sorted(unread, key=lambda job: len(unread[job]))
        jobs = jobs[: bisect(list(accumulate(len(unread[job]) for job in jobs)), PASS_TOKENS)]
        chunks = [Chunk(job.row.slot, job.row.cached, unread[job]) for job in jobs]
        tap = self._tap(jobs, chunks, backward)
        ready = (self._backward if backward else self._forward)(cache, jobs, chunks, tap)
        counts = {job: len(unread[job]) for job in jobs}
        _share(counts, time.perf_counter() - began, tap.seconds if tap else 0)
        return ready

    def _defers(self, job: Job) -> bool:
        """With no edits, the features of all its tokens are found at once, when it ends."""
        plain = not (job.row.schedule or getattr(job.request, "scales", None))
        encodes = self.bank is not None and self.bank.has_encoders
        return encodes and plain and _reads(job) and not isinstance(job.request, Predict)

    def _tap(self, jobs: list[Job], chunks: list[Chunk], backward: bool) -> FeatureTap | None:
        if self.bank is None:
            return None
        tokens = [
            (job, chunk.start + offset)
            for job, chunk in zip(jobs, chunks, strict=True)
            for offset in range(len(chunk.tokens))
        ]
        later = set(filter(self._defers, jobs))
        return FeatureTap(
            self.bank,
            list(starmap(_setting, tokens)),
            record=any(job.wants("record") for job in jobs),
            hidden=any(job.wants("hidden") for job in jobs),
            code=any(_reads(job) for job in jobs if job not in later),
            inputs=[n for n, (j, at) in enumerate(tokens) if j in later and at >= j.first_recorded],
            differentiate=backward,
        )

    def _forward(
        self, cache: Cache, jobs: list[Job], chunks: list[Chunk], tap: FeatureTap | None
    ) -> Ready:
        final = cache.forward(chunks, tap or real_mlp)
        ends = list(accumulate(len(chunk.tokens) for chunk in chunks))
        _keep(jobs, chunks, ends, final, tap, set(filter(self._defers, jobs)))
        following, predicting = list[Job](), dict[Job, int]()
        for job, end in zip(jobs, ends, strict=True):
            if job.unread() or isinstance(job.request, Gradient):
                continue
            job.done = job.closing or isinstance(job.request, Read | Follow)
            if isinstance(job.request, Follow):
                following.append(job)
            elif not job.done:
                predicting[job] = end - 1
        if following:
            self._follow(following)
        if not predicting:
            return []
        return _answer(list(predicting), self.network.logits(final[list(predicting.values())]))

    def _follow(self, jobs: list[Job]) -> None:
        said = [job.row.tokens[job.first_recorded + 1 :] for job in jobs]
        tokens = [token for own in said for token in own]
        final = torch.cat([part for job in jobs for part in job.finals])
        choices = (
            choice
            for at in range(0, len(tokens), _LOGIT_ROWS)
            for choice in impose(
                self.network.logits(final[at : at + _LOGIT_ROWS]), tokens[at : at + _LOGIT_ROWS]
            )
        )
        for job, own in zip(jobs, said, strict=True):
            job.choices = list(islice(choices, len(own)))

    def _backward(
        self, cache: Cache, jobs: list[Job], chunks: list[Chunk], tap: FeatureTap | None
    ) -> Ready:
        if tap is None:
            raise CircuitsError("a gradient needs transcoders, and this engine has none")
        asked = [job.request for job in jobs if isinstance(job.request, Gradient)]
        with torch.enable_grad():
            final = cache.forward(chunks, tap)
            leads = self.network.leads(final, [a.token for a in asked], [a.rival for a in asked])
            found = torch.autograd.grad(leads.sum(), [*tap.nudges, *tap.outputs])
        halves = (found[: len(tap.nudges)], found[len(tap.nudges) :])
        effects, outputs = (torch.stack(alike(half)).cpu() for half in halves)
        activations, indices = tap.code()
        parts = (part.unbind(1) for part in (indices, activations, effects, outputs))
        return list(zip(jobs, map(Slopes, *parts), strict=True))


def _next_tokens(job: Job) -> list[int]:
    """A gradient's own position is left for the pass that takes it."""
    unread = job.unread()
    return (unread[:-1] or unread if isinstance(job.request, Gradient) else unread)[:_CHUNK]


def _setting(job: Job, position: int) -> Setting | None:
    own = job.request.scales if isinstance(job.request, Follow) else None
    if own is not None and position >= job.first_recorded:
        return own
    return job.row.schedule.at(position) if job.row.schedule else None


def _keep(
    jobs: list[Job],
    chunks: list[Chunk],
    ends: list[int],
    final: Tensor,
    tap: FeatureTap | None,
    deferring: set[Job],
) -> None:
    """Move each row on, and give its job what it wants of the pass."""
    activity = tap.activity() if tap and any(job.wants("record") for job in jobs) else None
    coded = [job for job in jobs if job.wants("code") and job not in deferring]
    code = tap.code() if tap and coded else None
    inputs, taken = torch.stack(tap.inputs) if tap and tap.inputs else None, 0
    # Single tokens come first. They are kept for many passes, and must not hold on to the rest.
    singles = sum(len(chunk.tokens) == 1 for chunk in chunks)
    brief = activity[:singles].clone() if activity and 0 < singles < ends[-1] else activity
    for job, chunk, end in zip(jobs, chunks, ends, strict=True):
        first = end - len(chunk.tokens) + max(job.first_recorded - chunk.start, 0)
        job.row.cached += len(chunk.tokens)
        if code and job in coded:
            job.codes.append(Code(*(part[:, first:end] for part in code)))
        if inputs is not None and job in deferring and first < end:
            job.inputs.append(inputs[:, taken : (taken := taken + end - first)].clone())
        at_last = job.closing or (isinstance(job.request, Follow) and job.wants("code"))
        kept = slice(first, end - (at_last and not job.unread()))
        if isinstance(job.request, Follow):
            job.finals.append(final[kept])
        if job.wants("record") and (source := brief if end <= singles else activity):
            own = source[kept] if job.wants("hidden") else source[kept].without_hidden()
            job.parts.append((own, final[kept]))


def _reads(job: Job) -> bool:
    return job.wants("code") or job.wants("record")


def _share(tokens: dict[Job, int], seconds: float, feature_seconds: float) -> None:
    total = sum(tokens.values())
    for job, count in tokens.items():
        job.row.seconds += seconds * count / total
        job.row.feature_seconds += feature_seconds * count / total


def _encode(bank: FeatureBank, jobs: list[Job]) -> None:
    """Find the features that these jobs put off."""
    began, counts = time.perf_counter(), {j: sum(own.shape[1] for own in j.inputs) for j in jobs}
    inputs = torch.cat([own for job in jobs for own in job.inputs], 1)
    whole = stacked([bank.code(layer, x) for layer, x in enumerate(inputs)])
    for job, *parts in zip(jobs, *(p.split(list(counts.values()), 1) for p in whole), strict=True):
        job.inputs, job.codes = [], [on_cpu(Code(*parts))] * job.wants("code")
        if job.parts:
            activities, finals = zip(*job.parts, strict=True)
            final = torch.cat(finals)
            sizes, indices = (part[:, : len(final)] for part in parts)
            coded = {"indices": indices, "activations": sizes, "edited": sizes}
            job.parts = [(replace(Activity.join(activities), **coded), final)]
    _share(counts, *[time.perf_counter() - began] * 2)


def _result(job: Job) -> Written | Recording | None:
    """Leaves the row's last token still to be read."""
    row, code = job.row, joined(job.codes, 1) if job.codes else None
    if isinstance(job.request, Read):
        return row.recording(job.first_recorded, job.parts)
    row.cached = len(row.tokens) - 1
    written = Written.of(job.choices, row.recording(job.first_recorded, job.parts), code)
    if isinstance(job.request, Follow) and job.request.scales is not None:
        row.cached = job.first_recorded
    return written


def _answer(jobs: list[Job], logits: Tensor) -> Ready:
    """Give logits to the jobs that choose for themselves, and a token to those that write."""
    ready: Ready = [
        (job, Prediction(logits[number], job.parts))
        for number, job in enumerate(jobs)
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
            job.closing, job.done = request.code, not request.code
    return ready
