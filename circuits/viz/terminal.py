"""Traces in the terminal or a notebook, step by step. Their text is never markup."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol

from rich.console import Console
from rich.text import Text

from circuits.text import as_typed, outcome, pointer, repair_lines, split_at_fault, suspects_line
from circuits.trace import INSTEAD, Step, Trace
from circuits.viz.trace_table import trace_html

_INDENT = " " * 20
_STYLES = {"repaired": "green", "rewritten": "green", "": ""}


class Display:
    def __init__(self) -> None:
        self.console = Console(highlight=False, soft_wrap=True)
        self.remark: Callable[[Trace, int, Step], str] = lambda _trace, _step, _attempt: ""
        """Words to put after an attempt."""
        self._showing: str | int | None = None
        self._shown = 0

    def line(self, text: str, style: str = "") -> None:
        self.console.print(Text(text, style))

    def update(self, trace: Trace) -> None:
        """Print the steps that have not been printed yet."""
        if self._showing != trace.id:
            self._showing, self._shown = trace.id, 0
            self.line(as_typed(" ".join(trace.problem.split())), "bold")
            if trace.note:
                advice = f". Instead, {INSTEAD}" * trace.note.startswith("unlike")
                self.line(f"  Note: {trace.note}{advice}.", "yellow")
        for number, step in enumerate(trace.steps[self._shown :], self._shown):
            self._step(trace, number, step)
        self._shown = len(trace.steps)

    def finish(self, trace: Trace, more: str = "") -> None:
        self.update(trace)
        self.line(f"  {outcome(trace)}{more}\n", "bold")
        self._showing = None

    def _step(self, trace: Trace, number: int, kept: Step) -> None:
        """The first try and the attempt that was kept. The other retries are only counted."""
        for first in (other for other in kept.rejected if not other.attempt):
            self._attempt(first, "flagged", "red", self.remark(trace, number, first))
        for line in repair_lines(kept):
            self.line(_INDENT + line, "cyan")
        style = _STYLES.get(kept.status, "yellow")
        self._attempt(kept, kept.status, style, self.remark(trace, number, kept))
        notes = [suspects_line(kept)]
        if kept.verdict.flagged and (count := sum(bool(o.attempt) for o in kept.rejected)):
            retries = "retry was" if count == 1 else "retries were"
            notes.append(f"{count} {'other ' * bool(kept.attempt)}{retries} rejected")
        if any(notes):
            self.line(_INDENT + "; ".join(filter(None, notes)), "dim")

    def _attempt(self, attempt: Step, mark: str, style: str, remark: str) -> None:
        risk = "   -" if attempt.risk is None else f"{attempt.risk:.2f}"
        before, token, after = map(as_typed, split_at_fault(attempt.text, attempt.verdict))
        parts = (f"{mark:>13} {risk}  {before}", (token, "reverse"), after + remark)
        self.console.print(Text.assemble(*parts, style=style))
        if token:
            self.line(_INDENT + pointer(before, token), style)


class Stream(Protocol):
    def update(self, trace: Trace, /) -> None: ...

    def finish(self, trace: Trace, /) -> None: ...


class _Cell:
    def __init__(self) -> None:
        self._handle: Any = import_module("IPython.display").DisplayHandle()
        self._handle.display({"text/plain": "…"}, raw=True)

    def update(self, trace: Trace) -> None:
        bundle = {"text/plain": str(trace), "text/html": trace_html(trace, end="…")}
        self._handle.update(bundle, raw=True)

    def finish(self, trace: Trace) -> None:
        self._handle.update({"text/plain": str(trace), "text/html": trace_html(trace)}, raw=True)


def open_stream() -> Stream:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return _Cell() if getattr(shell, "kernel", None) else Display()
