"""Each step's scores as a DataFrame."""

from collections.abc import Iterable
from typing import Any

from circuits.errors import each
from circuits.evaluation.scores import Scores
from circuits.solution import Solution
from circuits.steering.checking.checker import Checked


def _row(solution: Solution, step: int) -> dict[str, Any]:
    wrong = solution.labels[step] if solution.labels else None
    known = {"id": solution.id, "task": solution.task, "problem": solution.problem}
    return known | {"step": step, "text": solution.steps[step].strip(), "wrong": wrong}


def _frame(rows: list[dict[str, Any]]) -> Any:
    import pandas

    frame = pandas.DataFrame(rows)
    flags = [name for name in frame if name == "wrong" or name.endswith("flagged")]
    frame = frame.astype(dict.fromkeys(flags, "boolean"))
    frame.attrs["format_version"] = 1
    return frame


def _scored(risk: float | None, flagged: bool, names: tuple[str, str]) -> dict[str, Any]:
    """A step with no verdict is not unflagged."""
    return dict(zip(names, (float("nan"), None) if risk is None else (risk, flagged), strict=True))


def to_frame(results: Iterable[Checked]) -> Any:
    """The results of `check`, with a row for each step."""
    return _frame(
        [
            _row(checked.solution, step)
            | _scored(verdict.risk, verdict.flagged, ("risk", "flagged"))
            | {"note": verdict.note}
            for checked in each(results, Checked, "results of check")
            for step, verdict in enumerate(checked.verdicts)
        ]
    )


def scores_frame(scores: Scores) -> Any:
    rows = [_row(step.solution, step.step) for step in scores.steps]
    for column in scores.columns:
        name = f"own-{column.name}" if column.name in rows[0] else column.name
        for row, risk, flagged in zip(rows, column.risks, column.flagged, strict=True):
            row |= _scored(risk, flagged, (name, f"{name} flagged"))
    return _frame(rows)
