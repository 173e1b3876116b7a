"""Transcoders with any activation, site and skip path, per layer or cross-layer."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import psutil
import torch
from jaxtyping import Float, Int
from torch import Tensor

from transcoders.codes import Code, top_k
from transcoders.errors import TranscoderError
from transcoders.features import FeatureBank, Site
from transcoders.lazy import Lazy
from transcoders.linear import Linear

Activation = Literal["relu", "jump_relu", "top_k", "signed_top_k"]
"""`top_k` has a ReLU too, and `signed_top_k` has none."""

_ENCODER_SHARE = 0.25
"""Of the device's memory. Encoders that need more are read again at every use."""
_ROWS = 4096


@dataclass(frozen=True)
class Layer:
    encoder: Lazy
    """`[d_sae, d_model]`"""
    decoder: Lazy
    """`[d_sae, output, d_model]`. The first output is the layer's own."""
    b_enc: Float[Tensor, " d_sae"]
    b_dec: Float[Tensor, " d_model"]
    activation: Activation = "relu"
    k: int | None = None
    threshold: Float[Tensor, " d_sae"] | None = None
    skip: Float[Tensor, "d_out d_in"] | None = None
    site: Site = "mlp_in"
    before_norm: bool = False
    """Whether it gives the MLP's own output, before any norm that the model applies to that."""

    def activate(self, preactivations: Tensor) -> Code:
        if self.activation == "signed_top_k":
            return Code(*preactivations.topk(self.k or 0, sorted=False))
        if self.activation == "top_k":
            return top_k(preactivations, self.k or 0)
        threshold = 0 if self.threshold is None else self.threshold.to(preactivations.device)
        dense = preactivations * (preactivations > threshold)
        widest = int(dense.count_nonzero(-1).max()) if dense.numel() else 0
        indices = dense.abs().topk(max(widest, 1)).indices
        return Code(dense.gather(-1, indices), indices)


class LazyBank(FeatureBank):
    """Decoders stay on disk, and so do encoders that would not fit in memory."""

    def __init__(
        self,
        layers: Sequence[Layer],
        source: str | None = None,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        _check(layers)
        self.layers, self.source, self.dtype = tuple(layers), source, dtype
        self.device, first = torch.device(device), layers[0]
        (self.d_sae, self.d_model), self.k, self.site = first.encoder.shape, first.k, first.site
        self.cross_layer = first.decoder.shape[1] > 1
        self.before_norm = first.before_norm
        self.needs_inputs = any(layer.skip is not None for layer in layers)
        self._skips = [
            None if one.skip is None else Linear(one.skip.to(device), dtype) for one in layers
        ]
        self._encoders: dict[int, Linear] = {}
        size = 4 * len(layers) * self.d_sae * self.d_model
        self._holds_encoders = size <= _ENCODER_SHARE * memory_of(self.device)

    def __len__(self) -> int:
        return len(self.layers)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.site, self.k)).encode())
        for layer in self.layers:
            rows = [matrix.read(n) for matrix in (layer.encoder, layer.decoder) for n in (0, -1)]
            for part in (*rows, layer.b_enc, layer.b_dec, layer.threshold, layer.skip):
                digest.update(b"" if part is None else part.numpy().tobytes())
        return digest.hexdigest()

    def code(self, layer: int, x: Float[Tensor, "... d_model"]) -> Code:
        own = self.layers[layer]
        if not self._holds_encoders:
            parts = (own.encoder.read(slice(n, n + _ROWS)) for n in range(0, self.d_sae, _ROWS))
            products = torch.cat([x @ rows.to(self.device).T for rows in parts], -1)
        else:
            if layer not in self._encoders:
                self._encoders[layer] = Linear(own.encoder.read().to(self.device), self.dtype)
            products = self._encoders[layer](x)
        return own.activate(products + own.b_enc.to(self.device))

    def encoders(
        self, layer: int, indices: Int[Tensor, " n"], inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        own, places = self.layers[layer], indices.cpu()
        return own.encoder.read(places.numpy()).to(self.device), own.b_enc[places].to(self.device)

    def decoders(self, layer: int, indices: Tensor, to: int) -> Tensor:
        return self.layers[layer].decoder.read(indices.cpu().numpy(), to - layer).to(self.device)

    def bias(self, layer: int) -> Tensor:
        return self.layers[layer].b_dec.to(self.device)

    def skip(self, layer: int) -> Linear | None:
        return self._skips[layer]

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "LazyBank":
        return LazyBank(self.layers, self.source, device, dtype or self.dtype)


def memory_of(device: torch.device) -> int:
    """In bytes."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return int(psutil.virtual_memory().total)


def _check(layers: Sequence[Layer]) -> None:
    if not layers or len(layers[0].encoder.shape) != 2 or len(layers[0].decoder.shape) != 3:
        raise TranscoderError("a set needs at least one layer, with matrices for its weights")
    first = layers[0]
    (d_sae, d_model), cross_layer = first.encoder.shape, first.decoder.shape[1] > 1
    for number, layer in enumerate(layers):
        outputs = len(layers) - number if cross_layer else 1
        wanted = {
            "encoder": (d_sae, d_model),
            "decoder": (d_sae, outputs, d_model),
            "b_enc": (d_sae,),
            "b_dec": (d_model,),
            "threshold": (d_sae,),
            "skip": (d_model, d_model),
        }
        for name, shape in wanted.items():
            if (part := getattr(layer, name)) is not None and tuple(part.shape) != shape:
                raise TranscoderError(
                    f"layer {number}'s {name} has the shape {tuple(part.shape)}, and {shape} is "
                    f"needed for {len(layers)} layers of {d_sae} features and width {d_model}"
                )
        if (layer.activation, layer.k, layer.site) != (first.activation, first.k, first.site):
            raise TranscoderError(f"layers 0 and {number} differ in their activation, k or site")
    if "top_k" in first.activation and not (isinstance(first.k, int) and 0 < first.k <= d_sae):
        raise TranscoderError(f"TopK needs a k from 1 to {d_sae}, and its config gives {first.k}")
