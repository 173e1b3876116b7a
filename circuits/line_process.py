"""One warm child process, which answers each line with a line, or is ended when time runs out."""

import subprocess
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO

from circuits.errors import CircuitsError


class LineProcess:
    """It needs no signal, so its time limits hold in any thread."""

    def __init__(self, command: list[str], environment: Mapping[str, str] | None = None) -> None:
        self._replies: SimpleQueue[str] = SimpleQueue()
        self._process = _spawn(command, environment)
        self.close = weakref.finalize(self, _end, self._process)
        output = (self._process.stdout, self._replies)
        threading.Thread(target=_forward, args=output, daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, line: str, seconds: float) -> str | None:
        assert self._process.stdin is not None
        with suppress(OSError):  # a dead process is noticed by its reply
            self._process.stdin.write(line + "\n")
            self._process.stdin.flush()
        return self.reply(seconds)

    def reply(self, seconds: float) -> str | None:
        """Its next line: empty if it has died, and `None` if it was ended for being late."""
        try:
            return self._replies.get(timeout=min(max(seconds, 0), threading.TIMEOUT_MAX))
        except BaseException as error:
            self.close()  # or the late reply would be taken for that of the next line
            if isinstance(error, Empty):
                return None
            raise


def _spawn(command: list[str], environment: Mapping[str, str] | None) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=environment,
        )
    except OSError as error:
        raise CircuitsError(f"{command[0]} could not be run: {error}") from error


def _forward(output: IO[str], replies: SimpleQueue[str]) -> None:
    with output:
        for line in output:
            replies.put(line.strip())
    replies.put("")


def _end(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.wait()
    if process.stdin is not None:
        with suppress(OSError):
            process.stdin.close()
