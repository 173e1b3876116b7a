"""Let one program wait for a thread while the engine serves the others."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from circuits.model.cache import Cache
from circuits.model.engine import Engine
from circuits.model.requests import Predict
from circuits.model.scheduling import Job

_POLL = 0.002


@dataclass(frozen=True, kw_only=True)
class Wait(Predict):
    """Keeps its slot, and takes no part in the forward passes. Gives nothing."""

    until: Callable[[], bool]


class WaitingEngine(Engine):
    def _advance(self, cache: Cache, jobs: list[Job]) -> list[tuple[Job, object]]:
        waits = {job: job.request for job in jobs if isinstance(job.request, Wait)}
        if over := [job for job, wait in waits.items() if wait.until()]:
            return [(job, None) for job in over]
        if working := [job for job in jobs if job not in waits]:
            return super()._advance(cache, working)
        time.sleep(_POLL)
        return []
