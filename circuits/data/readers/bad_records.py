"""What becomes of a record that cannot be used: it stops the reader, or is named and left out."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from circuits.data.readers.field_names import IDS
from circuits.data.readers.records import Broken, Record, field_name, printable
from circuits.errors import CircuitsError

Item = TypeVar("Item")
_LISTED = 5


@dataclass(frozen=True)
class BadRecord:
    """A record that was left out."""

    path: Path
    line: int
    cause: str
    id: str | int | None = None
    """`None` if it cannot be read, or another record has it."""
    problem: str | None = None

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}: {self.cause}"


@dataclass
class _Ledger:
    bad: list[BadRecord] = field(default_factory=list)
    places: list[BadRecord] = field(default_factory=list)
    """Of all in the file that was read last, in order. Those in use have no cause."""

    def leave_out(self, records: Iterable[BadRecord]) -> None:
        for record in records:
            self.bad.append(record)
            print(f"Left out: {record}", file=sys.stderr)


_LEDGER = ContextVar[_Ledger | None]("ledger", default=None)


@contextmanager
def skipping_bad_records(skip: bool = True) -> Iterator[list[BadRecord]]:
    """In the block, readers of problems and solutions go on past a bad record.

    Each is named on standard error and added to the list. The others keep their ids. A file with
    no good record is still refused, and with `skip` false so is a file with a bad one.
    """
    ledger = _Ledger()
    token = _LEDGER.set(ledger if skip else None)
    try:
        yield ledger.bad
    finally:
        _LEDGER.reset(token)


def collect(
    records: Sequence[Record],
    path: Path,
    keys: Collection[str],
    convert: Callable[[object, int], Sequence[Item]],
    ids: Collection[str] = IDS,
) -> list[Item]:
    """`convert` is given each record and its position. The problem is under one of the `keys`."""
    items: list[Item] = []
    places: list[BadRecord] = []
    names = _names(records, ids)
    for position, (line, record) in enumerate(records):
        problem = _field(record, keys)
        place = BadRecord(
            path, line, "", names[position], None if problem is None else str(problem)
        )
        try:
            if isinstance(record, Broken):
                raise CircuitsError(record.cause)
            items += (made := convert(record, position))
            places += [place] * len(made)
        except CircuitsError as error:
            places.append(replace(place, cause=printable(str(error))))
    taken = {place.id for place in places if not place.cause}
    places = [replace(p, id=None) if p.cause and p.id in taken else p for p in places]
    _settle(places, [place for place in places if place.cause])
    return items


def sift(items: Sequence[Item], check: Callable[[Item], object]) -> list[Item]:
    """Those that pass `check`, of all that is in use from the file that was read last.

    If they are from no file, or bad records are not being skipped, the first fault is raised.
    """
    places = file_places()
    used = [number for number, place in enumerate(places) if not place.cause]
    kept, bad = [], []
    for number, item in enumerate(items):
        try:
            check(item)
            kept.append(item)
        except CircuitsError as error:
            if len(used) != len(items):
                name = f"problem {getattr(item, 'id', number)}: " if len(items) > 1 else ""
                raise CircuitsError(f"{name}{error}") from error
            place = places[used[number]]
            places[used[number]] = replace(
                place, cause=printable(str(error)), id=getattr(item, "id", None)
            )
            bad.append(places[used[number]])
    _settle(places, bad)
    return kept


def file_places() -> list[BadRecord]:
    """One for each item or bad record of the file that was read last. An item's has no cause."""
    ledger = _LEDGER.get()
    return list(ledger.places) if ledger else []


def _settle(places: list[BadRecord], bad: list[BadRecord]) -> None:
    ledger, good = _LEDGER.get(), sum(not place.cause for place in places)
    if bad and not (ledger and good):
        raise CircuitsError(_refusal(bad, good))
    if ledger:
        ledger.places = places
        ledger.leave_out(bad)


def _refusal(bad: list[BadRecord], good: int) -> str:
    first_of_each = {record.cause: record for record in reversed(bad)}.values()
    lines = [str(record) for record in sorted(first_of_each, key=lambda r: r.line)[:_LISTED]]
    if len(bad) > len(lines):
        lines.append(f"In all, {len(bad):,} records are bad.")
    if good:
        lines.append("To go on with the rest, use `with circuits.skipping_bad_records():`.")
    return "\n".join(lines)


def _names(records: Sequence[Record], ids: Collection[str]) -> list[str | int | None]:
    """Where records have ids of their own, a position could be mistaken for one."""
    own = [_field(record, ids) for _, record in records]
    return own if any(name is not None for name in own) else [str(n) for n in range(len(own))]


def _field(record: object, keys: Collection[str]) -> str | int | None:
    for key, value in record.items() if isinstance(record, dict) else ():
        if field_name(key) in keys and isinstance(value, str | int) and str(value).strip():
            return value.strip() if isinstance(value, str) else value
    return None
