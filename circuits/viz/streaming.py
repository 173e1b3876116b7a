"""Show a trace while it is written: in place in a notebook, and line by line in a terminal."""

import sys
from importlib import import_module
from typing import Any, Protocol

from circuits.trace import Trace
from circuits.viz.terminal import Display
from circuits.viz.trace_table import trace_html


class Stream(Protocol):
    def update(self, trace: Trace, /) -> None: ...

    def finish(self, trace: Trace, /) -> None: ...


class _Cell:
    def __init__(self) -> None:
        self._handle: Any = import_module("IPython.display").DisplayHandle()
        self._handle.display({"text/plain": "…"}, raw=True)

    def update(self, trace: Trace) -> None:
        bundle = {"text/plain": str(trace), "text/html": trace_html(trace, finished=False)}
        self._handle.update(bundle, raw=True)

    def finish(self, trace: Trace) -> None:
        self._handle.update({"text/plain": str(trace), "text/html": trace_html(trace)}, raw=True)


def open_stream() -> Stream:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return _Cell() if getattr(shell, "kernel", None) else Display()
