"""Read a user's problems: from JSON, a table, a data set, or one problem a line."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from circuits.data.problem import Problem
from circuits.data.readers.datasets import worked_lines
from circuits.data.readers.entries import Entry, problem_keys, read_entries
from circuits.data.readers.formats import record_solutions
from circuits.data.readers.json_files import json_records
from circuits.data.readers.mapping import Chosen, check_chosen, is_our_output
from circuits.data.readers.records import Record
from circuits.data.readers.shapes import get, texts_in
from circuits.data.readers.sources import Source, source_records
from circuits.data.readers.tables import has_columns
from circuits.data.readers.typed_problems import filled_lines, poses_problem, problem_lines
from circuits.data.readers.values import as_meant
from circuits.errors import CircuitsError

_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def read_problems(
    path: Source, *, fields: Chosen | None = None, with_solutions: bool = True
) -> list[Problem]:
    """The problems in a file, a hub data set, a `Dataset` or a DataFrame, in order.

    One without an id gets its position, from 0.
    `fields` names the field for any of `problem`, `solution`, `answer` and `id`. With
    `with_solutions`, a problem has the file's worked solution, unless that is known to be wrong.
    A bad record raises `CircuitsError`, unless this is called in `skipping_bad_records`.
    """
    keys = problem_keys(chosen := check_chosen(fields))
    path, records = source_records(path, keys, lambda text, file: _lines(text, file, keys))
    lines_by_id: dict[str | int, int] = {}

    def convert(entry: Entry, position: int) -> list[Problem]:
        asked, name, answer = entry.problem(), entry.id(position), entry.reference()
        if (line := lines_by_id.get(name)) is not None:
            raise CircuitsError(f"the id {name!r} is already used on line {line}")
        solution = _worked(entry, answer) if with_solutions else ()
        lines_by_id[name] = records[position][0]
        return [Problem(asked, name, answer, solution=solution, fields=entry.others())]

    problems = read_entries(records, path, chosen, convert, scored=False, solutions=with_solutions)
    if not problems:
        raise CircuitsError(f"{path}: the file holds no problems")
    return problems


def _lines(text: str, path: Path, keys: Collection[str]) -> Iterable[Record]:
    if not (lines := filled_lines(_FENCE.sub("", text))):
        return []
    if has_columns([line for _, line in lines]):
        raise CircuitsError(
            f"{path}, line {lines[0][0]}: no column is headed `problem`, `question` or `input`; "
            "add a header, or name the column with --field problem=NAME"
        )
    # The name only decides whether to refuse text in which nothing looks like a problem.
    is_named_json = path.suffix.lower() in _JSON_SUFFIXES
    if is_named_json and not any(poses_problem(x) or re.search(r"\d", x) for _, x in lines):
        return json_records(text, keys)
    return problem_lines(lines)


def _worked(entry: Entry, answer: str | None) -> tuple[str, ...]:
    """The reference solution, or else the first of a model's that nothing shows to be wrong."""
    for key in entry.map.worked:
        text = as_meant("\n".join(texts_in(get(entry, key))))
        if text.strip("# \n") not in ("", answer):
            return worked_lines(text, answer)
    # Plain `steps` may stop short of the answer. A model's reply that does was cut off.
    are_plain = entry.map.solution == ("steps",) and not entry.map.correct
    with suppress(CircuitsError):
        for solution in record_solutions(entry, 0, "line") if entry.map.solution else ():
            is_wrong = solution.correct is False and not (are_plain and solution.answer is None)
            is_sound = not is_wrong and True not in solution.labels
            is_unchecked = is_our_output(entry) and not solution.correct
            text = "\n".join(solution.steps)
            if is_sound and not is_unchecked and re.search(r"\S\s+\S|[=(]", text):
                return worked_lines(text, answer or solution.answer)
    return ()
