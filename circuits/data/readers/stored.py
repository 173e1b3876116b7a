"""This project's own file of labelled solutions: one versioned JSON object a line."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from circuits.data.readers.fields import Fields, as_list, as_whole
from circuits.errors import CircuitsError
from circuits.solution import Solution

FORMAT = "solutions"
_VERSION = 1
_SOLUTION = TypeAdapter(Solution)


def solution_record(solution: Solution) -> dict[str, Any]:
    """All of a solution, in a form that JSON can hold.

    The labels are under `wrong`, because in other formats a true label means a right step.
    """
    _check_lengths(solution)
    return {
        "format": FORMAT,
        "format_version": _VERSION,
        "id": solution.id,
        "problem": solution.problem,
        "task": solution.task,
        "steps": list(solution.steps),
        "wrong": list(solution.labels),
        "labelled_by": solution.labelled_by,
        "reference": solution.reference,
        "answer": solution.answer,
        "correct": None if solution.correct is None else bool(solution.correct),
        "tokens": [[int(token) for token in step] for step in solution.tokens],
    } | ({"fields": dict(solution.fields)} if solution.fields else {})


def stored_solution(fields: Fields) -> Solution:
    """The inverse of `solution_record`."""
    check_version(fields)
    if isinstance(fields.get("steps"), str):  # The file has been through a spreadsheet.
        lists = {key: as_list(fields.get(key), key) for key in ("steps", "wrong", "tokens")}
        fields = {key: value for key, value in fields.items() if value != ""} | lists
    try:
        own = {"labels": fields.get("wrong") or (), "fields": {}}
        solution = _SOLUTION.validate_python({**fields, **own})
    except ValidationError as error:
        fault = error.errors()[0]
        key = "wrong" if fault["loc"][0] == "labels" else fault["loc"][0]
        raise CircuitsError(f"`{key}` is damaged: {fault['msg'].lower()}") from None
    _check_lengths(solution)
    return solution


def check_version(fields: Fields) -> None:
    version = as_whole(fields.get("format_version"), "format_version")
    if version is not None and not 1 <= version <= _VERSION:
        raise CircuitsError(
            f"the record has format version {version}, and this release reads up to version "
            f"{_VERSION}: upgrade reasoning-circuits"
        )


def _check_lengths(solution: Solution) -> None:
    if (lists := len(solution.tokens)) not in (0, len(solution.steps)):
        raise CircuitsError(
            f"solution {solution.id!r} has {len(solution.steps)} steps and {lists} lists of tokens"
        )
