"""Time and peak memory. Only the standard library, so that a peer's environment can import it."""

import os
import resource
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

_STATM = Path("/proc/self/statm")


def resident_mb() -> float:
    """Where there is no /proc, this is the process's peak so far."""
    if _STATM.exists():
        return int(_STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def private_mb() -> float:
    """Less the pages that a file backs, which the system can take back, where /proc tells."""
    pages = int(_STATM.read_text().split()[2]) if _STATM.exists() else 0
    return resident_mb() - pages * os.sysconf("SC_PAGE_SIZE") / 1e6


class Meter:
    """After the block: its `seconds`, and the process's `before_mb` and `peak_mb`."""

    def __init__(self, read: Callable[[], float] = resident_mb) -> None:
        self._read = read

    def __enter__(self) -> Self:
        self.before_mb = self.peak_mb = self._read()
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        self._start = time.perf_counter()
        return self

    def _watch(self) -> None:
        while not self._done.wait(0.02):
            self.peak_mb = max(self.peak_mb, self._read())

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start
        self._done.set()
        self._watcher.join()
        self.peak_mb = max(self.peak_mb, self._read())
