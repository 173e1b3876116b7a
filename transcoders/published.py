"""Transcoders with any activation, site and skip path, per layer or cross-layer."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import psutil
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from transcoders.codes import Code, from_dense, joined, to_dense, top_k
from transcoders.errors import TranscoderError
from transcoders.features import FeatureBank, Site
from transcoders.lazy import Lazy
from transcoders.linear import Linear

Activation = Literal["relu", "jump_relu", "top_k", "signed_top_k"]
"""`top_k` has a ReLU too, and `signed_top_k` has none."""

ENCODER_SHARE = 0.6
"""Of the device's free memory. The encoders that it does not hold are read again at every use."""
_ROWS, _TOKENS = 4096, 512
_GATHERED = 2**14
"""Rows of a file that are in memory at a time, for the features that are active."""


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
        return from_dense(preactivations * (preactivations > threshold))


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
            None if one.skip is None else Linear(one.skip.to(device, dtype), dtype)
            for one in layers
        ]
        self._encoders: dict[int, Linear] = {}
        self.widest = self.k or 1
        """Of the codes that it has given."""

    @property
    def encoder_bytes(self) -> int:
        """Of one layer, in memory."""
        return min(self.layers[0].encoder.itemsize, self.dtype.itemsize) * self.d_sae * self.d_model

    @cached_property
    def held(self) -> int:
        """How many layers' encoders stay in memory."""
        free, size = free_memory(self.device), self.encoder_bytes
        if (held := min(int(ENCODER_SHARE * free / size), len(self))) < len(self):
            warnings.warn(
                f"the encoders take {size * len(self) / 1e9:.1f} GB, and {free / 1e9:.1f} GB is "
                f"free on {self.device}: those of {len(self) - held} layers are read from disk at "
                "each step, which is slow"
                + ". In bfloat16 they take half"
                * (size > 2 * self.d_sae * self.d_model),
                stacklevel=2,
            )
        return held

    @property
    def streams(self) -> bool:
        return self.held < len(self)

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
        flat, own = x.reshape(-1, self.d_model), self.layers[layer]
        with torch.no_grad():
            parts = self._products(layer, flat.detach())
            code = joined([own.activate(part + own.b_enc.to(self.device)) for part in parts], 0)
        self.widest = max(self.widest, code.indices.shape[1])
        if x.requires_grad and torch.is_grad_enabled():
            size = max(_GATHERED // code.indices.shape[1], 1)
            pairs = zip(code.indices.split(size), flat.split(size), strict=True)
            again = torch.cat([_unsaved(partial(self._read_by, layer, at), x) for at, x in pairs])
            moving = (again - again.detach()) * (code.activations != 0)
            code = Code(code.activations + moving, code.indices)
        return Code(*(part.view(*x.shape[:-1], part.shape[-1]) for part in code))

    def _products(self, layer: int, x: Float[Tensor, "token d_model"]) -> Iterable[Tensor]:
        """For some of the tokens at a time. The file is read once at most."""
        if layer >= self.held:
            blocks = (slice(start, start + _ROWS) for start in range(0, self.d_sae, _ROWS))
            return torch.cat([self._linear(layer, rows)(x) for rows in blocks], 1).split(_TOKENS)
        if layer not in self._encoders:
            self._encoders[layer] = self._linear(layer, slice(None), packing=True).alone()
        return map(self._encoders[layer], x.split(_TOKENS))

    def _linear(self, layer: int, rows: Any, *, packing: bool = False) -> Linear:
        weight = self.layers[layer].encoder.stored(rows)
        weight = weight if self.dtype == torch.float32 else weight.to(self.dtype)
        return Linear(weight.to(self.device), self.dtype, packing=packing)

    def _read_by(self, layer: int, indices: Int[Tensor, "token k"], x: Tensor) -> Tensor:
        rows = self.layers[layer].encoder.stored(indices.cpu().numpy()).to(self.device).float()
        return (rows @ x[..., None])[..., 0]

    def code_of(self, layer: int, x: Float[Tensor, "... d_model"], features: Sequence[int]) -> Code:
        if self.k is not None or x.requires_grad:  # in TopK each feature depends on all the others
            return self.code(layer, x)
        own, named = self.layers[layer], list(features)
        products = self._linear(layer, named)(x) + own.b_enc[named].to(self.device)
        threshold = 0 if own.threshold is None else own.threshold[named].to(self.device)
        indices = torch.tensor(named, device=self.device).expand_as(products)
        return Code(products * (products > threshold), indices)

    def write(self, layer: int, code: Code, to: int) -> Tensor:
        def some(indices: Tensor, activations: Tensor) -> Tensor:
            return FeatureBank.write(self, layer, Code(activations, indices), to)

        activations, indices = (part.reshape(-1, part.shape[-1]) for part in code)
        tracked = activations.requires_grad and torch.is_grad_enabled()
        if tracked and indices.shape[1] == self.d_sae:
            return self._write_dense(layer, to_dense(code, self.d_sae), to)
        if not tracked:
            indices = indices * (activations != 0)
        size = max(_GATHERED // indices.shape[1], 1) if self.d_sae > _GATHERED else len(indices)
        parts = [
            _unsaved(partial(some, at), own) if tracked else some(at, own)
            for at, own in zip(indices.split(size), activations.split(size), strict=True)
        ]
        return torch.cat(parts).view(*code.indices.shape[:-1], self.d_model)

    def _write_dense(self, layer: int, dense: Float[Tensor, "... d_sae"], to: int) -> Tensor:
        def some(indices: Tensor, activations: Tensor) -> Tensor:
            return activations @ self.decoders(layer, indices, to)

        pairs = zip(torch.arange(self.d_sae).split(_ROWS), dense.split(_ROWS, -1), strict=True)
        first, *rest = (_unsaved(partial(some, at), own) for at, own in pairs)
        return sum(rest, first)

    def encoders(
        self, layer: int, indices: Int[Tensor, " n"], inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        own, places = self.layers[layer], indices.cpu()
        return own.encoder.read(places.numpy()).to(self.device), own.b_enc[places].to(self.device)

    def decoders(self, layer: int, indices: Tensor, to: int) -> Tensor:
        rows = self.layers[layer].decoder.stored(indices.cpu().numpy(), to - layer)
        return rows.to(self.device).float()

    def bias(self, layer: int) -> Tensor:
        return self.layers[layer].b_dec.to(self.device)

    def skip(self, layer: int) -> Linear | None:
        return self._skips[layer]

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "LazyBank":
        if (torch.device(device), dtype or self.dtype) == (self.device, self.dtype):
            return self
        return LazyBank(self.layers, self.source, device, dtype or self.dtype)


def _unsaved(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Autograd keeps none of what the function reads, and calls it again on the way back."""
    result: Tensor = checkpoint(function, x, use_reentrant=False, preserve_rng_state=False)
    return result


def free_memory(device: torch.device) -> int:
    """In bytes."""
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[0])
    return int(psutil.virtual_memory().available)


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
        raise TranscoderError(
            f"TopK needs a k from 1 to {d_sae}, and its config gives {first.k}: set k there "
            "(in a copy of CRV's set, to 128)"
        )
