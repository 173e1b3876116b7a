"""Match a regular expression in another process, within the time that its check has left.

While `re` searches it holds the interpreter's lock, so in a thread here a slow pattern would stop
every other thread, and with them the timeout and Ctrl-C.
"""

import atexit
import json
import os
import subprocess
import sys
from contextlib import suppress

from circuits.monitors.checks import time_left

# The watchdog needs no lock, and so ends a search even if this process has been killed.
_MATCHER = """\
import faulthandler, json, re, sys
for line in sys.stdin:
    pattern, text, seconds = json.loads(line)
    faulthandler.dump_traceback_later(seconds, exit=True)
    found = re.search(pattern, text)
    faulthandler.cancel_dump_traceback_later()
    print(int(found is not None), flush=True)
"""
_GRACE, _LONGEST = 0.1, 86_400.0
"""Seconds. The check is overdue before its matcher ends."""
_idle: list["subprocess.Popen[str]"] = []
_running: set["subprocess.Popen[str]"] = set()


def matches(pattern: str, text: str) -> bool:
    """As `re.search`. Raises `TimeoutError` if there is no result in time."""
    if (seconds := time_left()) <= 0:
        raise TimeoutError(f"no time was left for the pattern {pattern!r}")
    matcher, answer = _take(), ""
    assert matcher.stdin and matcher.stdout
    with suppress(OSError):
        request = json.dumps([pattern, text, min(seconds + _GRACE, _LONGEST)])
        print(request, file=matcher.stdin, flush=True)
        answer = matcher.stdout.readline().strip()
    if not answer:
        _end(matcher)
        raise TimeoutError(f"the pattern {pattern!r} gave no result")
    _idle.append(matcher)
    return answer == "1"


def _take() -> "subprocess.Popen[str]":
    with suppress(IndexError):
        while (matcher := _idle.pop()).poll() is not None:  # Ctrl-C reaches them too
            _end(matcher)
        return matcher
    command, pipe = [sys.executable, "-I", "-S", "-c", _MATCHER], subprocess.PIPE
    matcher = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
    )
    _running.add(matcher)
    return matcher


def _end(matcher: "subprocess.Popen[str]") -> None:
    _running.discard(matcher)
    with suppress(OSError), matcher:
        matcher.kill()


@atexit.register
def _end_all() -> None:
    for matcher in list(_running):
        matcher.kill()
        matcher.wait()


if hasattr(os, "register_at_fork"):  # two processes on one pipe would read each other's answers
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_running.clear)
