"""Let go of the pages of a weight that is mapped from its file. They come back when it is read."""

import ctypes
import mmap
import sys
from collections.abc import Iterable
from pathlib import Path
from weakref import WeakSet

import psutil
from torch import Tensor, UntypedStorage

_MAPPED: WeakSet[UntypedStorage] = WeakSet()


def note_mapped(tensors: Iterable[Tensor], files: Iterable[Path]) -> None:
    """For tensors that are as they were read, and will stay so: `release` undoes any write."""
    if sys.platform != "linux" or not (tensors := list(tensors)):
        return
    names = {str(file.resolve()) for file in files}
    maps = (own for own in psutil.Process().memory_maps(grouped=False) if own.path in names)
    spans = [range(*(int(end, 16) for end in own.addr.split("-"))) for own in maps]
    _MAPPED.update(t.untyped_storage() for t in tensors if any(t.data_ptr() in s for s in spans))


def keep(tensors: Iterable[Tensor]) -> None:
    """For tensors that someone else gets, and may write to."""
    _MAPPED.difference_update(tensor.untyped_storage() for tensor in tensors)


def is_mapped(tensor: Tensor) -> bool:
    return tensor.untyped_storage() in _MAPPED


def release(matrix: Tensor) -> None:
    if is_mapped(matrix) and (matrix.is_contiguous() or matrix.T.is_contiguous()):
        start = matrix.data_ptr() + -matrix.data_ptr() % mmap.PAGESIZE
        length = max(matrix.data_ptr() + matrix.nbytes - start, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        madvise = ctypes.CDLL(None).madvise
        madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
