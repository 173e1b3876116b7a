"""One transcoder in one safetensors file, with its matrices in int8."""

import json
import os
from contextlib import suppress
from pathlib import Path

import torch
from jaxtyping import Float
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from transcoders.errors import TranscoderError
from transcoders.topk import TopKTranscoder

FORMAT_VERSION = 1
_MATRICES = ("W_enc", "W_dec")
_BIASES = ("b_enc", "b_dec")


def write_whole(path: Path, content: bytes) -> None:
    """Write the file completely or leave it as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _quantise(matrix: Float[Tensor, "feature d_model"]) -> tuple[Tensor, Tensor, Tensor]:
    """Int8, with a scale for each feature and one for each dimension.

    A few dimensions of a residual stream are far larger than the rest, and would otherwise
    take all of the range.
    """
    columns = matrix.square().mean(0, keepdim=True).sqrt().clamp(min=1e-12)
    rows = (matrix / columns).abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
    return (matrix / columns / rows).round().to(torch.int8), rows, columns


def check_replaceable(path: Path) -> None:
    """Published sets use the same names, and only a transcoder that was saved here may go."""
    with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
        if "transcoder" in (file.metadata() or {}):
            return
    if path.exists():
        raise TranscoderError(f"cannot write {path}: it exists already, and is of another kind")


def save_transcoder(transcoder: TopKTranscoder, path: Path, *, int8: bool = False) -> None:
    check_replaceable(path)
    write_whole(path, transcoder_bytes(transcoder, int8=int8))


def transcoder_bytes(transcoder: TopKTranscoder, *, int8: bool) -> bytes:
    """Float32 is exact. Int8 is a quarter of the size, and rounds the two matrices."""
    tensors = {name: tensor.cpu() for name, tensor in transcoder.state_dict().items()}
    if int8:
        encoder = [part.T for part in _quantise(tensors["W_enc"].T)]
        for name, parts in zip(_MATRICES, (encoder, _quantise(tensors["W_dec"])), strict=True):
            tensors[name], tensors[f"{name}.feature_scale"], tensors[f"{name}.dim_scale"] = parts
    config = transcoder.cfg.to_dict() | {"device": "cpu"}
    header = json.dumps({"format_version": FORMAT_VERSION, "config": config})
    contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
    return save(contiguous, {"transcoder": header})


def check_version(header: dict[str, object]) -> None:
    if header["format_version"] != FORMAT_VERSION:
        raise TranscoderError(
            f"it has format version {header['format_version']}, and this release reads version "
            f"{FORMAT_VERSION}: upgrade reasoning-circuits"
        )


def load_transcoder(path: Path) -> TopKTranscoder:
    """A frozen float32 transcoder on the CPU."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["transcoder"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        check_version(header)
        for name in _MATRICES:
            if tensors[name].dtype == torch.int8:
                scale = tensors.pop(f"{name}.feature_scale") * tensors.pop(f"{name}.dim_scale")
                tensors[name] = tensors[name] * scale
        if unknown := tensors.keys() - {*_MATRICES, *_BIASES}:
            raise TranscoderError(f"unknown tensors: {', '.join(sorted(unknown))}")
        transcoder = TopKTranscoder.from_dict(header["config"])
        transcoder.load_state_dict(tensors)
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise TranscoderError(f"cannot load the transcoder {path}: {error}") from error
    transcoder.requires_grad_(False)
    return transcoder
