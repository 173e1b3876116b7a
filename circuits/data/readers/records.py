"""A record of a user's file, before it is known to be a problem or a solution."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from circuits.data.readers import field_names as names
from circuits.data.readers.text_files import CONTROL
from circuits.errors import CircuitsError

LONGEST_RECORD = 10_000_000
MOST_BROKEN = 1_000

Record = tuple[int, object]
"""Its line, and its value, which is `Broken` if it has none."""

_DECISIVE = {
    *(*names.PROBLEMS, *names.SETTINGS, *names.OPTIONS, *names.STEPS, *names.OUTPUTS),
    *(*names.WORKINGS, *names.REFERENCES, *names.ANSWERS, *names.CHOSEN, *names.LABELS),
    *(*names.FLAGS, *names.IDS, *names.SYSTEMS),
    *"""
        chosen_completion finish_reason format_version generated_tokens human_completion
        labelled_by pre_generated_steps predicted_truth_value predicted_value problem_tokens
        step_content step_label
    """.split(),  # noqa: SIM905
}
_COMPOUNDS = {name.replace("_", ""): name for name in _DECISIVE}


@dataclass(frozen=True)
class Broken:
    """Text that holds the place of one record, and cannot be read."""

    cause: str


@lru_cache(maxsize=1024)
def field_name(key: str) -> str:
    """A key or column heading, in the one spelling that readers look for."""
    name = key.strip().casefold()
    return _COMPOUNDS.get(re.sub(r"[\s_-]", "", name), name)


def named_fields(record: Mapping[str, object]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in record.items():
        name = field_name(key)
        if name in _DECISIVE and None not in (value, fields.get(name)) and fields[name] != value:
            raise CircuitsError(f"`{name}` is given twice, with different values")
        if value is not None or name not in fields:
            fields[name] = value
    return fields


def printable(text: str) -> str:
    """With control characters spelt out, so that a file cannot write to the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def key_pattern(keys: Collection[str]) -> re.Pattern[str]:
    """Finds one of the keys in JSON."""
    return re.compile(rf'"(?:{"|".join(map(re.escape, keys))})"\s*:', re.IGNORECASE)


def has_key(value: object, keys: Collection[str]) -> bool:
    return isinstance(value, dict) and any(field_name(key) in keys for key in value)


def fault_in(text: str) -> Broken | None:
    """What rules out the text of a record, in any format."""
    if len(text) > LONGEST_RECORD:
        return Broken(f"the record has {len(text):,} characters; the limit is {LONGEST_RECORD:,}")
    if control := CONTROL.search(text):
        return Broken(f"the record is not text: it holds the control character {control[0]!r}")
    return None


def spanning(cause: str, first: int, last: int) -> Broken:
    return Broken(cause if first == last else f"{cause} (the record is lines {first} to {last})")


def within_limit(records: Iterable[Record], path: Path) -> list[Record]:
    """Finding the end of a broken record is slow, and a file with so many is of another kind."""
    read: list[Record] = []
    faults: list[str] = []
    for line, value in records:
        read.append((line, value))
        if isinstance(value, Broken):
            faults.append(f"{path}, line {line}: {value.cause}")
        if len(faults) > MOST_BROKEN:
            raise CircuitsError(f"{faults[0]}. More than {MOST_BROKEN:,} records are broken")
    return read
