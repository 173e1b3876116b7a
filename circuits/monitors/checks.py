"""Run a verifier in a thread, with a time limit. Whatever goes wrong there becomes a finding.

The threads are daemons: Python cannot stop one that hangs, and a pool would wait for it at exit.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar

from circuits.errors import CircuitsError
from circuits.monitors.rules import Finding

TIMEOUT = 10.0
_POLL = 0.05
_DEADLINE = ContextVar[float]("deadline")


def time_left() -> float:
    """In seconds, of the check that this thread runs."""
    now = time.monotonic()
    return _DEADLINE.get(now + TIMEOUT) - now


def check_timeout(seconds: float) -> None:
    if not 0 < seconds < math.inf:
        raise CircuitsError(f"the timeout is {seconds}, and must be a positive number of seconds")


def failure(name: str, error: BaseException) -> Finding:
    try:
        cause = f"{type(error).__name__}: {error}"[:300]
    except Exception:
        cause = type(error).__name__
    return Finding(name, "failed", detail=cause)


class Queue:
    """Checks that take turns, since a scorer need not be safe in several threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.deadline = math.inf
        """Of the check whose turn it is."""

    def drain(self) -> None:
        """Wait for the check that is running, unless it is overdue."""
        while time.monotonic() < self.deadline:
            if self.lock.acquire(timeout=_POLL):
                self.lock.release()
                return


class Check:
    """Its time runs from its own start, so a long queue does not use it up."""

    def __init__(
        self,
        name: str,
        verify: Callable[[], Finding | None],
        timeout: float,
        queue: Queue | None = None,
    ) -> None:
        self.name, self._timeout, self._queue = name, timeout, queue
        self._finding: Finding | None = Finding(
            name, "failed", detail=f"it gave no verdict in {timeout:g} s"
        )
        self._deadline = None if queue else time.monotonic() + timeout
        self._over, self._lock = threading.Event(), threading.Lock()
        try:
            threading.Thread(target=self._run, args=(verify,), daemon=True).start()
        except RuntimeError as error:
            self._settle(failure(name, error))

    def done(self, wait: float = 0.0) -> bool:
        if self._over.wait(wait):
            return True
        deadline = self._deadline or (self._queue.deadline if self._queue else math.inf)
        if time.monotonic() > deadline:
            self.abandon()
        return self._over.is_set()

    def finding(self) -> Finding | None:
        """Waits for it. `None` is a pass."""
        while not self.done(_POLL):
            pass
        return self._finding

    def abandon(self) -> None:
        """No later verdict counts, and a check that is still queued does not start."""
        with self._lock:
            self._over.set()

    def _settle(self, finding: Finding | None) -> None:
        with self._lock:
            if not self._over.is_set():
                self._finding = finding
                self._over.set()

    def _run(self, verify: Callable[[], Finding | None]) -> None:
        with self._queue.lock if self._queue else nullcontext():
            if self._over.is_set():
                return
            self._deadline = deadline = self._deadline or time.monotonic() + self._timeout
            if self._queue:
                self._queue.deadline = deadline
            _DEADLINE.set(deadline)
            try:
                finding = verify()
            except BaseException as error:  # sys.exit() in a verifier too
                finding = failure(self.name, error)
            if self._queue:
                self._queue.deadline = math.inf
            if time.monotonic() <= deadline:
                self._settle(finding)
