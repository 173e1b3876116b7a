"""A short name for some settings and weights, under which results are filed."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path


def digest(*parts: object) -> str:
    """Of text, numbers, tensors, and lists and dictionaries of them."""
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


def _pieces(part: object) -> Iterator[bytes]:
    if isinstance(part, Mapping):
        part = sorted(part.items())
    if isinstance(part, list | tuple):
        yield b"[%d" % len(part)
        for member in part:
            yield from _pieces(member)
    elif hasattr(part, "numpy"):
        yield part.numpy(force=True).tobytes()
    else:
        yield ascii(part).encode() + b","
