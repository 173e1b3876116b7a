"""Tensors that stay in their files, of which only the parts that are asked for are read."""

import json
import struct
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from torch import Tensor

from transcoders.errors import TranscoderError

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<i2"}
_COUNTS = {"I64": "<i8", "I32": "<i4"}


@dataclass(frozen=True)
class Lazy:
    """An array of 16-bit integers holds bfloat16, which NumPy lacks."""

    array: NDArray[Any]
    factors: NDArray[Any] | None = None
    """In the array's shape: what each entry is multiplied by when it is read."""

    @classmethod
    def of(cls, tensor: Tensor) -> "Lazy":
        return cls(tensor.detach().cpu().float().numpy())

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def T(self) -> "Lazy":
        return Lazy(self.array.T, None if self.factors is None else self.factors.T)

    def scaled(self, rows: Tensor) -> "Lazy":
        """A matrix, with a factor for each row."""
        return replace(self, factors=np.broadcast_to(rows.numpy()[:, None], self.shape))

    def view(self, *key: Any) -> "Lazy":
        """By slices, so that nothing is read."""
        return Lazy(self.array[key], None if self.factors is None else self.factors[key])

    def read(self, *key: Any) -> Tensor:
        """A copy in float32."""
        return self.stored(*key).float()

    def stored(self, *key: Any) -> Tensor:
        """A copy, in 16 bits if the file has it so."""
        part = torch.from_numpy(np.array(self.array[key], order="C"))
        part = part.view(torch.bfloat16) if part.dtype == torch.int16 else part
        if self.factors is not None:
            return part.float() * torch.tensor(self.factors[key])
        return part if part.itemsize == 2 else part.float()

    @property
    def itemsize(self) -> int:
        """Of `stored`."""
        return 2 if self.array.itemsize == 2 and self.factors is None else 4


def open_tensors(path: Path) -> dict[str, Lazy]:
    return _open_npz(path) if path.suffix == ".npz" else _open_safetensors(path)


def _open_safetensors(path: Path) -> dict[str, Lazy]:
    """The library checks the file. It would map it writable, which needs the memory for it."""
    with safe_open(path, "numpy"), path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    data, tensors = np.memmap(path, np.uint8, "r", 0)[8 + length :], {}
    for name, entry in header.items():
        if (kind := (_TYPES if name != "k" else _COUNTS).get(entry["dtype"])) is None:
            raise TranscoderError(f"{name} is {entry['dtype']}, which is no floating-point type")
        stored = data[slice(*entry["data_offsets"])].view(kind)
        tensors[name] = Lazy(stored.reshape(entry["shape"]))
    return tensors


def _open_npz(path: Path) -> dict[str, Lazy]:
    with zipfile.ZipFile(path) as archive:
        arrays = {m.filename: _member(path, archive, m) for m in archive.infolist()}
    return {name.removesuffix(".npy"): Lazy(array) for name, array in arrays.items()}


def _member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    """One that is compressed cannot be mapped, and is read whole."""
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) != (1, 0):
            raise TranscoderError(f"{member.filename} is not a plain array")
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.kind != "f":
            raise TranscoderError(f"{member.filename} is {dtype}, which is no floating-point type")
        order: Any = "F" if by_column else "C"
        if member.compress_type != zipfile.ZIP_STORED:
            return np.frombuffer(file.read(), dtype).reshape(shape, order=order)
        offset = member.header_offset + 30 + file.tell()
    with path.open("rb") as raw:
        raw.seek(member.header_offset + 26)  # the lengths of the member's name and extra field
        offset += sum(struct.unpack("<HH", raw.read(4)))
    return np.memmap(path, dtype, "r", offset, shape, order)
