"""One transcoder in one safetensors file, with its matrices in int8."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from transcoders.errors import TranscoderError

if TYPE_CHECKING:
    from transcoders.topk import TopKTranscoder

FORMAT_VERSION = 1
_MATRICES = ("W_enc", "W_dec")
_BIASES = ("b_enc", "b_dec")
_SIZES = ("d_in", "d_sae", "d_out")
_PLAIN = (
    *(("architecture", "topk_transcoder"), ("dtype", "float32"), ("device", "cpu")),
    *(("apply_b_dec_to_input", False), ("rescale_acts_by_decoder_norm", False)),
    *(("normalize_activations", "none"), ("reshape_activations", "none")),
)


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


def save_transcoder(transcoder: "TopKTranscoder", path: Path, *, int8: bool = False) -> None:
    check_replaceable(path)
    write_whole(path, transcoder_bytes(transcoder, int8=int8))


def transcoder_bytes(transcoder: "TopKTranscoder", *, int8: bool) -> bytes:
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


@dataclass
class Weights:
    """A transcoder as it is stored. Using one needs no SAELens, which takes seconds to import."""

    config: dict[str, Any]
    W_enc: Tensor
    b_enc: Tensor
    W_dec: Tensor
    b_dec: Tensor

    @property
    def is_plain(self) -> bool:
        """Whether it is surely `relu(topk(x @ W_enc + b_enc)) @ W_dec + b_dec`, in float32."""
        own = self.config
        d_in, d_sae, d_out = (own.get(size) for size in _SIZES)
        shapes = [tuple(getattr(self, name).shape) for name in (*_MATRICES, *_BIASES)]
        rest = {key: value for key, value in own.items() if key not in (*_SIZES, "k", "metadata")}
        return (
            shapes == [(d_in, d_sae), (d_sae, d_out), (d_sae,), (d_out,)]
            and {"architecture", "k", "metadata"} <= own.keys()
            and all(item in _PLAIN for item in rest.items())
        )

    def to(self, device: torch.device | str) -> None:
        for name in (*_MATRICES, *_BIASES):
            setattr(self, name, getattr(self, name).to(device))

    def transcoder(self) -> "TopKTranscoder":
        """Frozen, and with these very tensors."""
        from transcoders.topk import TopKTranscoder

        made = TopKTranscoder.from_dict(self.config).to(self.W_enc.device)
        made.load_state_dict({n: getattr(self, n) for n in (*_MATRICES, *_BIASES)}, assign=True)
        return made.requires_grad_(False)


def load_transcoder(path: Path) -> "TopKTranscoder":
    """A frozen float32 transcoder on the CPU."""
    found = load_weights(path)
    return found.transcoder() if isinstance(found, Weights) else found


def load_weights(path: Path) -> "Weights | TopKTranscoder":
    """Settings that are not the plain ones are SAELens's to check and to apply."""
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
        weights = Weights(header["config"], **{name: own.float() for name, own in tensors.items()})
        return weights if weights.is_plain else weights.transcoder()
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise TranscoderError(f"cannot load the transcoder {path}: {error}") from error
