"""Read a text file however it was saved, and write one whole."""

import gzip
import logging
import re
import zlib
from math import inf
from pathlib import Path
from typing import Any

from circuits.errors import CircuitsError
from circuits.outputs import write_bytes

FIELDS_READ = logging.getLogger("circuits.fields")
"""Told, at the level `INFO`, how each file was read, and which of its fields were left."""
LARGEST_FILE = 2**30
CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_ENCODINGS = [
    "utf_8",
    "utf_16",
    "utf_16_le",
    "utf_16_be",
    "utf_32",
    "utf_32_le",
    "utf_32_be",
    "cp1252",
]
"""With no such limit, short files in Windows-1252 are taken for other code pages."""
_GARBLED = re.compile(
    r"[À-ÖØ-öø-ÿ]{3}|[ðþýÐÞÝ]|ø[À-ÿ]|[ìù][a-z]|[a-z][³¹¿][a-z]|[ƒ‚¤¦¨¯¸]|[ÂÃâ][^\0-\x7f]"
)
"""How other code pages, and UTF-8, look in Windows-1252. The library's measure of that passes a
Russian word in an English file, and fails `2 × 3`."""


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with `\\n` for line ends."""
    text = read_despite_damage(path)
    if control := CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        cause = f"it holds the control character {control[0]!r}"
        raise CircuitsError(f"{path}, line {line}: not a text file: {cause}")
    return text


def read_despite_damage(path: Path) -> str:
    """As `read_text`, but control characters are left in place, where `CONTROL` finds them."""
    return as_text(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    """Unpacked, if it is in gzip. The file may be a pipe."""
    try:
        with path.open("rb") as file:
            is_large = path.stat().st_size > LARGEST_FILE
            source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            data = b"" if is_large else source.read(LARGEST_FILE + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise CircuitsError(f"{path}: cannot read the file: {cause}") from None
    if is_large or len(data) > LARGEST_FILE:
        raise CircuitsError(f"{path}: the file is over the limit of 1 GiB; split it")
    return data


def as_text(data: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    found = from_bytes(data, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    if (best := min(filter(_is_credible, found), key=_rank, default=None)) is None:
        raise CircuitsError(
            f"{path}: not a text file in UTF-8, UTF-16, UTF-32 or Windows-1252: "
            "save it as CSV or JSON Lines in UTF-8"
        )
    if best.encoding == "cp1252":
        FIELDS_READ.info("%s is not in Unicode, and is read as Windows-1252.", path)
    # Files joined end to end carry a byte-order mark at each seam.
    text = str(best).replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    text = text.removesuffix("\x1a")  # DOS ends a file with it
    if not text.strip():
        raise CircuitsError(f"{path}: the file is empty")
    return text


def _rank(match: Any) -> int:
    """The library's own first choice is Windows-1252 for some files that are sound UTF-8."""
    return 0 if match.encoding != "utf_8" else 1 if b"\0" in match.raw[:2] else -1


def _is_credible(match: Any) -> bool:
    """Nearly any bytes can be read as UTF-16 and as Windows-1252."""
    if match.encoding == "cp1252":
        return not _GARBLED.search(str(match))
    return match.bom or match.encoding == "utf_8" or b"\0" in match.raw[:2]


def write_text(path: Path, text: str, kind: str | None = None) -> None:
    write_bytes(path, text.encode(), kind)
