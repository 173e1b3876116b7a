"""Read a file of solutions in any known format, and write one in ours."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from circuits.errors import CircuitsError
from circuits.solution import Solution
from circuits.solutions.formats import PROBLEM_KEYS, record_solutions
from circuits.solutions.plain_text import text_records
from circuits.solutions.splitting import check_split
from circuits.solutions.stored import solution_record
from circuits.tasks.bad_records import Item, collect
from circuits.tasks.layouts import file_records
from circuits.tasks.text_files import read_despite_damage, write_text

__all__ = ["read_solutions", "solution_record", "write_solutions"]


def read_solutions(path: str | Path, split: str = "auto") -> list[Solution]:
    """The solutions in a file of JSON, JSON Lines, CSV, TSV or text, in order. Ids may repeat.

    `split` is `auto`, `line`, `paragraph` or `sentence`, for solutions that are one string.
    A bad record raises `CircuitsError`, unless this is called in `skipping_bad_records`.
    """
    check_split(split)
    return read_each(Path(path), lambda record, place: record_solutions(record, place, split))


def read_each(path: Path, convert: Callable[[object, int], Sequence[Item]]) -> list[Item]:
    """What `convert` makes of each record of a file of solutions, given with its position."""
    records = file_records(read_despite_damage(path), path, PROBLEM_KEYS, text_records)
    if not (items := collect(records, path, PROBLEM_KEYS, convert)):
        raise CircuitsError(f"{path}: the file holds no solutions")
    return items


def write_solutions(solutions: Iterable[Solution], path: str | Path) -> None:
    """Write JSON Lines, whole or not at all, which `read_solutions` reads back equal."""
    lines = [json.dumps(solution_record(solution)) + "\n" for solution in solutions]
    if not lines:
        raise CircuitsError(f"there are no solutions to write to {path}")
    write_text(Path(path), "".join(lines))
