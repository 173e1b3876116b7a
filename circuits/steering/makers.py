"""Who wrote each living trace, and for what problem. As plain data, a trace can hold neither."""

import weakref
from typing import TYPE_CHECKING

from circuits.data.problem import Problem
from circuits.trace import Trace

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner

_MADE: dict[int, tuple["weakref.ref[Reasoner]", Problem | None]] = {}


def made_by(trace: Trace, reasoner: "Reasoner", problem: Problem | None = None) -> Trace:
    _MADE[id(trace)] = (weakref.ref(reasoner), problem)
    weakref.finalize(trace, _MADE.pop, id(trace), None)
    return trace


def maker_of(trace: Trace) -> "Reasoner | None":
    """If it is still in memory."""
    return _MADE[id(trace)][0]() if id(trace) in _MADE else None


def problem_of(trace: Trace) -> Problem:
    """With its reference answer, if it was given one. That of a right trace is its own."""
    known = _MADE[id(trace)][1] if id(trace) in _MADE else None
    bare = Problem(trace.problem, trace.id, trace.answer if trace.correct else None, trace.task)
    return known or bare
