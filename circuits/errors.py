"""The one exception for faults that the user can mend."""

import errno
from collections.abc import Iterable
from typing import Any, TypeVar, get_args

Item = TypeVar("Item")


class CircuitsError(Exception):
    """Bad input, a damaged file or a missing download. The message names the cause."""


class DamagedError(CircuitsError):
    """A file is there, and is not as it was written."""


def listed(given: Iterable[Item], what: str) -> list[Item]:
    """An argument that must hold several things."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise CircuitsError(f"expected a list of {what}, not {type(given).__name__}")
    return list(given)


def expect(given: object, kind: Any, what: str) -> None:
    """`kind` is a class, or a union of classes."""
    if not isinstance(given, kind):
        names = " or ".join(own.__name__ for own in get_args(kind) or [kind])
        raise CircuitsError(f"expected {names} for {what}, not {type(given).__name__}")


def each(given: Iterable[Item], kind: Any, what: str) -> list[Item]:
    """An argument that must hold several things of one kind."""
    for item in (items := listed(given, what)):
        expect(item, kind, f"each of the {what}")
    return items


def as_text(given: str, what: str) -> str:
    """Bytes of a command line that are in no encoding reach Python as lone surrogates."""
    if any("\ud800" <= character <= "\udfff" for character in given):
        raise CircuitsError(f"{what} holds bytes that are not text: check its encoding")
    return given


def explained(error: OSError) -> str:
    """Its cause, with what to do about a full disk."""
    cause = error.strerror or str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{cause}. Free some space and run the same command again: what was saved is whole"
    return cause


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class of its own for a GPU's memory, and none for the CPU's."""
    signs = ("can't allocate memory", "Cannot allocate memory", "out of memory", "bad_alloc")
    is_told = isinstance(error, RuntimeError | OSError) and any(s in str(error) for s in signs)
    return is_told or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
