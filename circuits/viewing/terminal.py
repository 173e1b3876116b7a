"""Traces in the terminal, step by step. The user's and the model's text is never markup."""

from collections.abc import Callable

from rich.console import Console
from rich.text import Text

from circuits.trace import Step, Trace
from circuits.viewing.text import as_typed, outcome

_NAMED_FEATURES = 4
_INDENT = " " * 17


def _printable(text: str) -> str:
    return as_typed(text.strip())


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
            self.line(_printable(" ".join(trace.problem.split())), "bold")
            if trace.note:
                self.line(f"  Note: {trace.note}.", "yellow")
        for number, step in enumerate(trace.steps[self._shown :], self._shown):
            for attempt in sorted((step, *step.rejected), key=lambda made: made.attempt):
                self._attempt(attempt, step, self.remark(trace, number, attempt))
        self._shown = len(trace.steps)

    def finish(self, trace: Trace, more: str = "") -> None:
        self.update(trace)
        self.line(f"  {outcome(trace)}{more}\n", "bold")
        self._showing = None

    def _attempt(self, attempt: Step, kept: Step, remark: str) -> None:
        if features := attempt.suppressed:
            names = ", ".join(map(str, features[:_NAMED_FEATURES]))
            rest = len(features) - _NAMED_FEATURES
            self.line(f"{_INDENT}suppress {names}{f' and {rest} more' * (rest > 0)}", "cyan")
        if attempt.attempt:
            mark, style = ("rewritten", "green") if attempt is kept else ("no better", "dim")
        elif attempt.verdict.flagged:
            mark, style = "flagged", "yellow" if attempt is kept else "red"
        else:
            mark, style = "", ""
        risk = "   -" if attempt.risk is None else f"{attempt.risk:.2f}"
        text = _printable(attempt.text)
        self.line(f"{mark:>10} {risk}  {text}{remark}", style)
