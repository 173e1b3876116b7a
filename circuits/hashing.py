"""A short name for some settings and weights, under which results are filed."""

import hashlib
from collections.abc import Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache
from pathlib import Path, PurePath
from typing import Any


def digest(*parts: object) -> str:
    """Of text, numbers, tensors, and collections and dataclasses of them. Only values count, so a
    class can be renamed, or print itself in another way, and nothing that is stored is lost.
    """
    hasher = hashlib.sha256()
    for piece in _pieces(parts):
        hasher.update(piece)
    return hasher.hexdigest()[:24]


@cache
def source_digest(*patterns: str) -> str:
    """Of the package's files that match, so that a saved result does not outlive its code."""
    package = Path(__file__).parent
    matches = {pattern: sorted(package.glob(pattern)) for pattern in patterns}
    if unmatched := [pattern for pattern, paths in matches.items() if not paths]:
        raise FileNotFoundError(f"no file of {package} matches {', '.join(unmatched)}")
    return digest([path.read_bytes() for paths in matches.values() for path in paths])[:8]


def _pieces(part: Any) -> Iterator[bytes]:
    if is_dataclass(part):
        part = {field.name: getattr(part, field.name) for field in fields(part) if field.compare}
    if isinstance(part, Mapping):
        part = sorted(part.items())
    elif isinstance(part, Set):
        part = sorted(map(digest, part))
    if isinstance(part, list | tuple):
        yield b"[%d" % len(part)
        for member in part:
            yield from _pieces(member)
    elif hasattr(part, "numpy"):
        yield part.numpy(force=True).tobytes()
    else:
        yield ascii(_plain(part)).encode() + b","


def _plain(part: object) -> object:
    """As one of Python's own types, whose spelling does not change."""
    if type(part).__module__ == "numpy" and hasattr(part, "item"):
        part = part.item()
    if part is None or isinstance(part, bool):
        return part
    if isinstance(part, PurePath | Fraction | Decimal):
        return str(part)
    kinds: tuple[type, ...] = (int, float, str, bytes)
    for kind in kinds:
        if isinstance(part, kind):
            return kind(part)
    raise TypeError(f"nothing can be filed under a {type(part).__name__}")
