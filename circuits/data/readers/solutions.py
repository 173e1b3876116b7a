"""Read a file of solutions in any known format, and write one in ours."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from circuits.data.readers.bad_records import Item
from circuits.data.readers.entries import Entry, problem_keys, read_entries
from circuits.data.readers.formats import record_solutions
from circuits.data.readers.mapping import Chosen, check_chosen
from circuits.data.readers.sources import Source, source_records
from circuits.data.readers.stored import FORMAT, solution_record
from circuits.data.readers.text_files import write_text
from circuits.data.readers.typed_solutions import text_records
from circuits.data.splitting import check_split
from circuits.errors import CircuitsError, each
from circuits.solution import Solution

__all__ = ["read_solutions", "solution_record", "write_solutions"]


def read_solutions(
    path: Source, split: str = "auto", *, fields: Chosen | None = None
) -> list[Solution]:
    """The solutions in a file, a hub data set, a `Dataset` or a DataFrame. Ids may repeat.

    `split` is `auto`, `line`, `paragraph` or `sentence`, for solutions that are one string.
    `fields` names the field for any of `problem`, `solution`, `answer`, `labels`, `id`, `correct`.
    A bad record raises `CircuitsError`, unless this is called in `skipping_bad_records`.
    """
    check_split(split)
    return read_each(path, lambda entry, place: record_solutions(entry, place, split), fields)


def read_each(
    source: Source, convert: Callable[[Entry, int], Sequence[Item]], fields: Chosen | None = None
) -> list[Item]:
    """What `convert` makes of each record of a file of solutions, given with its position."""
    chosen = check_chosen(fields)
    path, records = source_records(source, problem_keys(chosen), lambda own, _: text_records(own))
    if not (items := read_entries(records, path, chosen, convert, scored=True)):
        raise CircuitsError(f"{path}: the file holds no solutions")
    return items


def write_solutions(solutions: Iterable[Solution], path: str | Path) -> None:
    """Write JSON Lines, whole or not at all, which `read_solutions` reads back equal."""
    records = map(solution_record, each(solutions, Solution, "solutions"))
    lines = [json.dumps(record, default=str) + "\n" for record in records]
    if not lines:
        raise CircuitsError(f"there are no solutions to write to {path}")
    write_text(Path(path), "".join(lines), FORMAT)
