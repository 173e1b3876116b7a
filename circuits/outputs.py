"""An output is written whole or not at all, and replaces only an earlier file of its own kind."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from circuits.errors import CircuitsError, explained

PAGE, REPORT, VALUES_PAGE = "explorer page", "comparison report", "page of step importance"
MODES_REPORT = "report of error modes"
SEARCH_PAGE = "page of searches"
NEURONPEDIA, GRAPHML, DATA_SET = "Neuronpedia graph", "GraphML graph", "data set"

_OURS = r'<!doctype html><html lang="en"><meta charset="utf-8"><meta http-equiv[^\n]{0,900}?<title>'
_OPENINGS = {
    PAGE: rf"{_OURS}(?:[^<]* · )?reasoning-circuits<",
    MODES_REPORT: rf"{_OURS}Error modes<",
    REPORT: rf"{_OURS}Step scorers compared<",
    VALUES_PAGE: rf"{_OURS}Step importance<",
    SEARCH_PAGE: rf"{_OURS}Searches, path by path<",
    NEURONPEDIA: r'\{"metadata": \{"slug": .*"generator": \{"name": "reasoning-circuits"\}',
    GRAPHML: r'<graphml (?=(?s:.*)attr.name="format_version")(?=(?s:.*)<node id="prompt")',
    DATA_SET: r'\{"prompt": .*"labelled_by": .*"format_version": \d+\}$',
}
_STAMP = re.compile(r'\{\s*"format": "([\w ]+)",\s*"format_version": \d')
_HEAD = 2**24


def kind_of(path: Path) -> str | None:
    """By how it opens. `None` unless this package wrote it."""
    with path.open("rb") as file:
        head = file.read(_HEAD)
    text = head.decode(errors="replace")
    if head[4:9] == b"\0\0\0\0{":
        with suppress(ValueError, LookupError, TypeError):
            header = json.loads(head[8 : 8 + int.from_bytes(head[:8], "little")])
            text = header["__metadata__"]["circuits"]
    if stamp := _STAMP.match(text):
        return stamp[1]
    return next((k for k, opening in _OPENINGS.items() if re.match(opening, text, re.M)), None)


def check_output(path: Path, kind: str, inputs: Iterable[str | Path] = ()) -> None:
    """Refuses a path at which anything would be lost but an earlier output of this kind."""
    try:
        if not path.exists():
            return
        if not path.is_file():
            cause = "it is a folder or a device"
        elif any(os.path.isfile(given) and path.samefile(given) for given in inputs):  # noqa: PTH113
            cause = "it is one of the inputs"
        elif not path.stat().st_size or kind_of(path) == kind:
            return
        else:
            cause = f"it exists already, and is no {kind} file of this package's"
    except OSError as error:
        cause = explained(error)
    raise CircuitsError(f"cannot write {path}: {cause}. Choose another name")


def write_bytes(path: Path, content: bytes, kind: str | None = None) -> None:
    """Give the `kind` wherever the user chose the path."""
    if kind:
        check_output(path, kind)
    partial = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise CircuitsError(f"cannot write {path}: {explained(error)}") from error
