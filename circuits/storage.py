"""Versioned JSON and safetensors files, written whole or not at all. JSON needs no torch."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from circuits.errors import CircuitsError, DamagedError
from circuits.outputs import write_bytes as write_bytes

if TYPE_CHECKING:
    from torch import Tensor

_LATER_VERSIONS = {"kit": 4, "graph": 3, "feature cards": 2, "labels": 2}
"""Every other kind of file is at version 1. All earlier versions are still read."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a damaged or missing file causes into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise CircuitsError(f"cannot read {path}: {error.strerror or error}") from error
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise DamagedError(f"{path} is damaged: {type(error).__name__}: {error}") from error


def _version(kind: str) -> int:
    return _LATER_VERSIONS.get(kind, 1)


def _wrap(kind: str, content: Mapping[str, Any], indent: int | None = None) -> str:
    document = {"format": kind, "format_version": _version(kind), **content}
    return json.dumps(document, indent=indent, allow_nan=False)


def _unwrap(text: str | bytes, kind: str, path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(text)
    if (found := content.pop("format")) != kind:
        raise CircuitsError(f"{path} is not a {kind} file: it holds a {found}")
    if (version := content.pop("format_version")) not in range(1, _version(kind) + 1):
        raise CircuitsError(
            f"{path} has format version {version!r}, and this release reads up to version "
            f"{_version(kind)}: upgrade reasoning-circuits"
        )
    return content


def write_json(
    path: Path, kind: str, content: Mapping[str, Any], indent: int | None = None
) -> None:
    write_bytes(path, (_wrap(kind, content, indent) + "\n").encode(), kind)


def read_json(path: Path, kind: str) -> dict[str, Any]:
    with reading(path):
        return _unwrap(path.read_bytes(), kind, path)


def write_tensors(
    path: Path, kind: str, tensors: Mapping[str, "Tensor"], header: Mapping[str, Any] | None = None
) -> None:
    from safetensors.torch import save

    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_bytes(path, save(plain, {"circuits": _wrap(kind, header or {})}), kind)


def read_tensors(path: Path, kind: str) -> tuple[dict[str, "Tensor"], dict[str, Any]]:
    """The tensors and the header."""
    with reading(path), safe_open(path, "pt") as file:
        header = _unwrap(file.metadata()["circuits"], kind, path)
        return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
