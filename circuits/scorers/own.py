"""The user's own scores: from a function, or from a column of their file."""

import inspect
import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any
from uuid import uuid4

from circuits.data.readers.fields import is_missing, unpacked
from circuits.data.readers.records import field_name
from circuits.errors import CircuitsError
from circuits.scorers.scorer import Evidence, StepScorer
from circuits.solution import Solution
from circuits.trace import Verdict


class FunctionScorer(StepScorer):
    """The function takes an `Evidence`, and gives a risk, `None` or a `Verdict`."""

    def __init__(self, function: Callable[[Evidence], Any]) -> None:
        self._function, self._run = function, uuid4().hex
        named = getattr(function, "func", function)
        self.name = getattr(named, "__name__", type(named).__name__).strip("<>")
        self.needs = frozenset(getattr(function, "needs", ()))
        try:
            inspect.signature(function).bind(None)
        except (TypeError, ValueError):
            raise CircuitsError(
                f"the scorer {self.name} must take one argument: the step, with its problem, "
                "steps, id and fields"
            ) from None

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        return list(map(self._score, steps))

    def _score(self, step: Evidence) -> Verdict:
        place = f"on step {len(step.steps) - 1} of {step.id!r}"
        try:
            risk = self._function(step)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise CircuitsError(f"the scorer {self.name} failed {place}: {cause}") from error
        if isinstance(risk, Verdict):
            return self.reflagged(risk)
        if getattr(risk, "ndim", None) == 0:
            risk = risk.item()
        if risk is None:
            return Verdict(None, note="the function gave no risk")
        if not isinstance(risk, Real):
            raise CircuitsError(f"the scorer {self.name} gave {risk!r} {place}, and not a risk")
        return self.verdict(float(risk))

    @property
    def identity(self) -> str:
        """A function may read anything, so no verdict of another run stands for it."""
        return self._run


class ColumnScorer(StepScorer):
    """The field holds a risk for each step, or after `1-` the chance that the step is right."""

    def __init__(self, column: str) -> None:
        self.name, self._field = f"column:{column}", column.removeprefix("1-")
        self._is_reward = column.startswith("1-")

    def admit(self, solutions: Sequence[Solution]) -> None:
        found = [self._values(solution) for solution in solutions]
        if solutions and all(values is None for values in found):
            others = dict.fromkeys(name for solution in solutions for name in solution.fields)
            raise CircuitsError(
                f"no record has scores in `{self._field}`. A scorer sees no label or reference, "
                f"and the other fields are: {', '.join(others) or 'none'}"
            )
        for solution, values in zip(solutions, found, strict=True):
            if values is not None and len(values) != len(solution.steps):
                raise CircuitsError(
                    f"solution {solution.id!r} has {len(solution.steps)} steps and {len(values)} "
                    f"scores in `{self._field}`"
                )

    def _values(self, record: Solution | Evidence) -> list[float] | None:
        """NaN for a step that has none."""
        fields = {field_name(name): cell for name, cell in record.fields.items()}
        cell = record.fields.get(self._field, fields.get(field_name(self._field)))
        if cell is None or (isinstance(cell, str) and is_missing(cell)):
            return None
        listed: Any = unpacked(cell.tolist() if hasattr(cell, "tolist") else cell)
        try:
            risks = [
                math.nan if own is None or own == "" else float(own)
                for own in (listed if isinstance(listed, list | tuple) else [listed])
            ]
        except (TypeError, ValueError):
            risks = [math.inf]
        if any(not 0 <= risk <= 1 for risk in risks if not math.isnan(risk)):
            raise CircuitsError(
                f"`{self._field}` of {record.id!r} must be a list of numbers from 0 to 1, one for "
                f"each step, and is {str(cell)[:60]}"
            )
        return [1 - risk if self._is_reward else risk for risk in risks]

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        risks = ((self._values(step) or [])[len(step.steps) - 1 :] or [math.nan] for step in steps)
        lacking = Verdict(None, note=f"`{self._field}` has no score for it")
        return [lacking if math.isnan(own[0]) else self.verdict(own[0]) for own in risks]


def check_columns(scorer: StepScorer, solutions: Sequence[Solution]) -> None:
    """Before any step is scored, since a scorer is never told how many steps are to come."""
    if isinstance(scorer, ColumnScorer):
        scorer.admit(solutions)
