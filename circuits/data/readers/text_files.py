"""Read a text file however it was saved, and say where it is damaged. Write one whole."""

import codecs
import json
import os
import re
from pathlib import Path

from circuits.errors import CircuitsError
from circuits.outputs import write_bytes

LARGEST_FILE = 2**30
CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_SUBSTITUTE = "\x1a"
"""Stands for bytes that are not in the file's encoding. DOS ends a file with it."""
codecs.register_error("circuits", lambda error: (_SUBSTITUTE, error.end))

# Text in Windows-1252 does not hold these, so one bad byte never garbles a file in UTF-8.
_SURELY_UTF_8 = re.compile(
    rb"[\xc2\xc3][\x80-\xbf]|[\xe2\xf0][\x80-\xbf]{2}|(?:[\xc4-\xef][\x80-\xbf]{1,2}){3}"
)
# What other code pages look like in Windows-1252, and Western European text does not.
_ANOTHER_CODE_PAGE = re.compile(
    r"[À-ÖØ-öø-ÿ]{3}|[ðþýÐÞÝ]|ø[À-ÿ]|[ìù][a-z]|[^\W\d_][¡-¬®¯±³¶¸-¿‚„†‡ˆ‰‹›˜™][^\W\d_]|[ƒ¤¦¨¯¸‚]"
    r"|(?<![^\W\d_])[À-ÖØ-öø-ÿ]{2}(?![^\W\d_])"
)
_BINARY = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"PAR1": "Parquet",
    b"\x1f\x8b": "compressed",
    b"%PDF-": "a PDF",
}
_HEAD, _CHUNK = 2**12, 2**24


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with `\\n` for line ends."""
    text = read_despite_damage(path)
    if control := CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise CircuitsError(f"{path}, line {line}: not a text file: {damage(control[0])}")
    return text


def read_despite_damage(path: Path) -> str:
    """As `read_text`, but damage is left in place, where `CONTROL` finds it."""
    try:
        data = _read_bytes(path)
    except OSError as error:
        raise CircuitsError(f"{path}: cannot read the file: {error.strerror}") from None
    # Files joined end to end carry a byte-order mark at each seam.
    text = (
        _decode(data, whole_of=path).replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    )
    if not text.strip():
        raise CircuitsError(f"{path}: the file is empty")
    return text


def damage(control: str) -> str:
    if control == _SUBSTITUTE:
        return "it holds bytes that are not in the encoding of the rest; save it as UTF-8"
    return f"it holds the control character {control!r}"


def write_text(path: Path, text: str, kind: str | None = None) -> None:
    write_bytes(path, text.encode(), kind)


def _read_bytes(path: Path) -> bytes:
    """A pipe has no size until it has been read."""
    with path.open("rb") as file:
        chunks, size = [file.read(_HEAD)], os.fstat(file.fileno()).st_size
        if size <= LARGEST_FILE:
            _refuse_binary(chunks[0], path)
        while size <= LARGEST_FILE and (chunk := file.read(_CHUNK)):
            chunks.append(chunk)
            size = max(size, sum(map(len, chunks)))
    if size > LARGEST_FILE:
        raise CircuitsError(f"{path}: the file is over the limit of 1 GiB; split it")
    return b"".join(chunks)


def _refuse_binary(head: bytes, path: Path) -> None:
    advice = "save it as CSV or JSON Lines in UTF-8"
    for mark, kind in _BINARY.items():
        if head.startswith(mark):
            raise CircuitsError(f"{path}: not a text file: it is {kind}; {advice}")
    # A crash leaves one run of zeros in a file that is otherwise text.
    text = re.sub("\0+", "\0", _decode(head))
    if len(CONTROL.findall(text)) > max(len(text) / 25, len(text) > 1):
        raise CircuitsError(f"{path}: not a text file in a known encoding; {advice}")


def _decode(data: bytes, whole_of: Path | None = None) -> str:
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding).rstrip(_SUBSTITUTE)
    except UnicodeDecodeError:
        if encoding != "utf-8" or _SURELY_UTF_8.search(data):
            return data.decode(encoding, "circuits")
    text = data.rstrip(_SUBSTITUTE.encode()).decode("cp1252", "circuits")
    if whole_of and (odd := _ANOTHER_CODE_PAGE.search(text)):
        line = text.count("\n", 0, odd.start()) + 1
        raise CircuitsError(
            f"{whole_of}, line {line}: the text is in neither UTF-8 nor Windows-1252: "
            "save the file as UTF-8"
        )
    return text
