"""A command goes on past a bad record, marks its place in the output, and ends with status 2."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from circuits.data.readers.bad_records import BadRecord, Item, file_places, skipping_bad_records
from circuits.errors import CircuitsError


@contextmanager
def going_on() -> Iterator[None]:
    """Around a whole command, which ends in `SystemExit`."""
    is_lenient = os.environ.get("CIRCUITS_STRICT", "") in ("", "0")
    with skipping_bad_records(is_lenient) as bad, _naming_fields():
        try:
            yield
        except SystemExit as stop:
            # Status 1 is a finding, as in `audit`, and it does not cover what was left out.
            if stop.code not in (None, 0, 1) or not bad:
                raise
    if bad:
        count = "1 bad record was" if len(bad) == 1 else f"{len(bad):,} bad records were"
        raise CircuitsError(f"{count} left out, and the rest is done. The first: {bad[0]}")


@contextmanager
def _naming_fields() -> Iterator[None]:
    """The readers' account of each file goes to standard error."""
    log, handler = logging.getLogger("circuits.fields"), logging.StreamHandler()
    level, propagates = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates


def marking_gaps(results: Iterable[Item], as_json: bool, **blank: object) -> Iterator[Item]:
    """Yields the results of a file's records. With JSON, a bad record gets a line in its place.

    `blank` holds the fields that only this command's lines have.
    """
    places = iter(file_places() if as_json else ())

    def mark() -> None:
        for place in places:
            if not place.cause:
                return
            _print(place, blank)

    for result in results:
        mark()
        yield result
    mark()


def _print(record: BadRecord, blank: dict[str, object]) -> None:
    from tqdm import tqdm

    known = {"format_version": 1, "id": record.id, "problem": record.problem, "error": str(record)}
    with tqdm.external_write_mode():
        line = json.dumps(known | {"answer": None, "correct": None, "steps": []} | blank)
        print(line, flush=True)
