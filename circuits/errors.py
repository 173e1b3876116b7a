"""The one exception for faults that the user can mend."""

import errno


class CircuitsError(Exception):
    """Bad input, a damaged file or a missing download. The message names the cause."""


class DamagedError(CircuitsError):
    """A file is there, and is not as it was written."""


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
