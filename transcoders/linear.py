"""Matrix products through the fastest routine that the device has."""

import math
from functools import cache, cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from transcoders.pages import is_mapped, release

_USUAL_ROWS = 64
_TILE = 16
_WIDEST_SWAPPED = 8192
"""For a wider output, transposing it costs more than the swapped product saves."""
_MANY_ROWS = 112
LARGE = 2**22
"""A matrix of this many weights has one copy at most, beside the checkpoint's."""
_PACKED, _WIDENED = 2**23, 2**20
"""Weights at a time, so that neither needs a whole matrix in float32."""


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for products in bfloat16."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    found = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(found.get("avx512_bf16") or found.get("amx_bf16"))


@cache
def _default_routine_is_slow() -> bool:
    """torch's default routine leaves AVX-512 unused on processors that are not Intel's."""
    found = torch.cpu.get_capabilities()
    return bool(found.get("avx512_f")) and "intel" not in str(found.get("cpu_name")).lower()


class Linear:
    """`x @ weight.T` for a weight that does not change. Gradients flow to `x` only.

    In float32 on an x86 CPU, a weight that 16 bits hold without loss, as those of most published
    checkpoints are, is kept that way and multiplied in float32 by FBGEMM. Decoding is bound by
    reading the weights, so this doubles its speed. Elsewhere, and backwards, a large weight in 16
    bits is widened a block at a time.

    Other weights go through oneDNN, which is much faster than the default routine for the few rows
    of a decoding pass. Rows that nearly fill whole tiles go through its convolution, and others
    through its linear layer. For many rows the default routine is faster, where it uses the
    processor's widest vectors. Packed copies are made on first use.

    In bfloat16 the weight, `x` and the result are rounded to that type, and the result is given in
    float32. Without instructions for it, the float32 routine does the same sums far faster. With
    them, the default routine packs the weight anew for each product, so a packed copy is kept
    where that takes little more memory.
    """

    def __init__(
        self,
        weight: Float[Tensor, "d_out d_in"],
        dtype: torch.dtype = torch.float32,
        *,
        packing: bool = True,
    ) -> None:
        self.weight, self.dtype, self._packing = weight.detach(), dtype, packing
        self._native = dtype != torch.float32 and has_fast_bfloat16(weight.device)
        self._small = packing and weight.numel() < LARGE
        self._packable = (
            packing
            and weight.device.type == "cpu"
            and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        )
        self._onednn = self._packable and torch.backends.mkldnn.is_available()
        if self._native:
            self._onednn &= self._small or (weight.dtype == dtype and is_mapped(weight))

    @cached_property
    def transposed(self) -> "Linear":
        weight = self.weight if self.dtype == torch.float32 else self._rounded
        return Linear(weight.T, self.dtype, packing=self._small)

    @cached_property
    def _rounded(self) -> Tensor:
        if (rounded := self.weight.to(self.dtype)) is not self.weight:
            release(self.weight)
        return rounded.contiguous() if self._small and self._native else rounded

    @cached_property
    def _in_float32(self) -> "Linear":
        weight = self.weight.float() if self.dtype == torch.float32 else self._rounded
        return Linear(weight, packing=self._packing)

    @cached_property
    def _halved(self) -> list[tuple[Any, float]] | None:
        if not self._packable or torch.backends.quantized.engine not in ("x86", "fbgemm"):
            return None
        blocks = []
        for rows in self._blocks(self.weight, _PACKED):
            if (block := _halve(rows)) is None:
                return None
            blocks.append(block)
            release(rows)
        return blocks

    @staticmethod
    def _blocks(weight: Tensor, size: int) -> tuple[Tensor, ...]:
        return weight.split(max(size // max(weight.shape[1], 1), 1))

    def alone(self) -> "Linear":
        """Itself, without the weight if it has a copy. It then goes forwards only."""
        if self._native:
            self.weight, self._onednn = self._rounded, False
            return self
        inner = self if self.dtype == torch.float32 else self._in_float32
        if inner._halved:
            self.weight = self._rounded = inner.weight = self.weight.to("meta")
        return self

    @cached_property
    def _packed(self) -> Tensor:
        weight = self.weight.to(self.dtype).contiguous()
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
        release(self.weight)
        return packed

    @cached_property
    def _image(self) -> Tensor:
        return self.weight.contiguous()[None, :, None].permute(0, 3, 1, 2)

    def _by_onednn(self, x: Float[Tensor, "row d_in"]) -> Float[Tensor, "row d_out"]:
        if self._native or 8 * (-len(x) % _TILE) >= len(x) or len(self.weight) > _WIDEST_SWAPPED:
            return torch.ops.mkldnn._linear_pointwise(x, self._packed, None, "none", [], "")
        # A 1x1 convolution, with the weight as the image and `x` as the kernel.
        kernel = functional.pad(x, (0, 0, 0, -len(x) % _TILE))[..., None, None]
        y = torch.ops.mkldnn._convolution_pointwise(
            self._image, kernel, None, [0, 0], [1, 1], [1, 1], 1, "none", [], ""
        )
        return y[0, : len(x), :, 0].contiguous()

    def _by_blocks(self, x: Float[Tensor, "row d_in"]) -> Float[Tensor, "row d_out"]:
        if self.weight.is_contiguous():
            y = torch.cat([x @ rows.float().T for rows in self._blocks(self.weight, _WIDENED)], 1)
        else:
            blocks = self._blocks(self.weight.T, _WIDENED)
            y = x.new_zeros(len(x), len(self.weight))
            for part, rows in zip(x.split(len(blocks[0]), 1), blocks, strict=True):
                y.addmm_(part, rows.float())
        if not self._packing:
            release(self.weight)
        return y

    def _product(self, x: Float[Tensor, "row d_in"]) -> Float[Tensor, "row d_out"]:
        if self._native:
            return self._default_or_onednn(x.to(self.dtype), self._onednn).float()
        if self._halved:
            product = torch.ops.quantized.linear_dynamic_fp16
            parts = [product(x, packed).mul_(scale) for packed, scale in self._halved]
            return torch.cat(parts, 1) if parts[1:] else parts[0]
        if self.weight.dtype != torch.float32:
            return self._in_float32._product(x) if self._small else self._by_blocks(x)
        faster = len(x) < _MANY_ROWS or _default_routine_is_slow()
        return self._default_or_onednn(x, self._onednn and faster)

    def _default_or_onednn(self, x: Float[Tensor, "row d_in"], onednn: bool) -> Tensor:
        if onednn:
            try:
                return self._by_onednn(x.contiguous())
            except (AttributeError, NotImplementedError, RuntimeError, TypeError):
                self._onednn = False  # its operators are private, and a release may lack them
        y = functional.linear(x, self._rounded if self._native else self.weight)
        if self._native and not self._packing:
            release(self.weight)
        return y

    def __call__(self, x: Float[Tensor, "... d_in"]) -> Float[Tensor, "... d_out"]:
        if x.requires_grad and torch.is_grad_enabled():
            tracked: Tensor = _Product.apply(x, self)  # type: ignore[no-untyped-call]
            return tracked
        if not x.numel():
            return x.new_zeros(*x.shape[:-1], len(self.weight))
        if self.dtype != torch.float32 and not self._native:
            return self._in_float32(x.to(self.dtype).float()).to(self.dtype).float()
        return self._product(x.detach().reshape(-1, x.shape[-1])).view(*x.shape[:-1], -1)


def _halve(rows: Tensor) -> tuple[Any, float] | None:
    """Packed in float16, with the power of two that scales them back; or `None` if that rounds.

    They are scaled to the top of float16's range, because FBGEMM drops what is below 2^-14. That is
    then under 2^-28 of the largest weight, which is less than float32's own rounding.
    """
    scaled = rows.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    largest = max(abs(float(end)) for end in scaled.aminmax()) if rows.numel() else 0
    if not 2**-60 < largest < 2**60:
        return None
    scaled /= (scale := 2.0 ** (math.frexp(largest)[1] - 15))
    parts = scaled.split(256) if rows.dtype == torch.float32 else ()
    if any((part.half() - part).abs().max() > 2**-14 for part in parts):
        return None
    try:
        return torch.ops.quantized.linear_prepack_fp16(scaled, None), scale
    except (AttributeError, RuntimeError):  # a build of torch without FBGEMM
        return None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: Linear) -> Tensor:
        ctx.linear = linear
        return linear(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.linear.transposed(gradients[0]), None
