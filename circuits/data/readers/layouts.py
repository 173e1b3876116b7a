"""Tell JSON, a table and plain text apart by their content."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from circuits.data.readers.json_files import json_records
from circuits.data.readers.records import (
    Broken,
    Record,
    field_name,
    has_key,
    key_pattern,
    within_limit,
)
from circuits.data.readers.tables import table_records

# A bracket alone proves nothing, because `[2 + 3] * 4` is a problem.
_JSON_START = re.compile(
    r"""\s*+(?:\{(?![ ({\[]*+(?:-?[\d(]|true\b|false\b|not\b))"""
    r"""|\[(?:[\s\[]*+(?:[\]"']|\{\s*+["'}]|\Z)| *+\n))""",
    re.IGNORECASE,
)
_FENCED_FILE = re.compile(r"(\s*+)```\w*+ *+(\n.*\n)```\s*+", re.DOTALL)


def file_records(
    text: str, path: Path, keys: Collection[str], plain: Callable[[str], Iterable[Record]]
) -> list[Record]:
    """A record has one of the `keys`. `plain` reads what is neither JSON nor a table."""
    if fenced := _FENCED_FILE.fullmatch(text):
        text = fenced[1] + fenced[2]
    # A table's cells may hold JSON, so only the start of the file rules one out.
    records = None if _JSON_START.match(text) else table_records(text, path, keys)
    if records is not None:
        return within_limit(records, path)
    # JSON with a damaged start is reported, and never taken for plain text.
    is_json = _JSON_START.match(text) or key_pattern(keys).search(text)
    if not is_json:
        return within_limit(plain(text), path)
    found = within_limit(json_records(text, keys), path)
    if len(found) != 1:
        return found
    return _rows_of_columns(*found[0], keys) or _wrapped(*found[0], keys) or found


def _wrapped(line: int, value: object, keys: Collection[str]) -> list[Record]:
    """The records in `{"examples": [...]}`, each with any instruction that stands beside them."""
    fields = value if isinstance(value, dict) else {}
    told = [x for key, x in fields.items() if field_name(key) in ("instruction", "prompt")]
    lists = [x for x in fields.values() if isinstance(x, list) and any(has_key(y, keys) for y in x)]
    inner = [x for x in fields.values() if isinstance(x, dict)]
    if not lists and len(inner) == 1 and not has_key(value, keys):
        return _wrapped(line, inner[0], keys)
    if not lists or sum(field_name(key) in keys for key in fields) > len(told[:1]):
        return []
    if len(lists) > 1:
        return [(line, Broken("there are several lists of records; give each a file"))]
    shared = {"instruction": told[0]} if told else {}
    return [(line, shared | x if isinstance(x, dict) else x) for x in lists[0]]


def _rows_of_columns(line: int, value: object, keys: Collection[str]) -> list[Record]:
    """pandas and `datasets` save a table as one object, with a list or an object for a column."""
    if not isinstance(value, dict):
        return []
    columns = {key: dict(enumerate(x)) if isinstance(x, list) else x for key, x in value.items()}
    problems = next((column for key, column in columns.items() if field_name(key) in keys), None)
    if not isinstance(problems, dict) or not any(isinstance(x, str) for x in problems.values()):
        return []
    if not all(isinstance(x, dict) and x.keys() == problems.keys() for x in columns.values()):
        return []
    return [(line, {key: column[row] for key, column in columns.items()}) for row in problems]
