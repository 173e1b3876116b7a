"""Matrix products through the fastest routine that the device has."""

import math
from functools import cache, cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

_USUAL_ROWS = 64
_TILE = 16
_WIDEST_SWAPPED = 8192
"""For a wider output, transposing it costs more than the swapped product saves."""
_MANY_ROWS = 112


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for products in bfloat16."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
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
    reading the weights, so this doubles its speed.

    Other weights go through oneDNN, which is much faster than the default routine for the few rows
    of a decoding pass. Rows that nearly fill whole tiles go through its convolution, and others
    through its linear layer. For many rows the default routine is faster, where it uses the
    processor's widest vectors. Packed copies are made on first use.

    In bfloat16 the weight, `x` and the result are rounded to that type, and the result is given in
    float32. Without instructions for it, the float32 routine does the same sums far faster.
    """

    def __init__(
        self, weight: Float[Tensor, "d_out d_in"], dtype: torch.dtype = torch.float32
    ) -> None:
        self.weight, self.dtype = weight.detach(), dtype
        self._native = dtype != torch.float32 and has_fast_bfloat16(weight.device)
        self._packable = (
            weight.device.type == "cpu"
            and weight.dtype == torch.float32
            and torch.backends.cpu.get_cpu_capability().startswith("AVX")
            and torch.backends.mkldnn.is_available()
        )

    @cached_property
    def transposed(self) -> "Linear":
        return Linear(self.weight.T, self.dtype)

    @cached_property
    def _rounded(self) -> "Tensor | Linear":
        rounded = self.weight.to(self.dtype).contiguous()
        if self._native:
            return rounded
        return Linear(self.weight if rounded.float().equal(self.weight) else rounded.float())

    @cached_property
    def _halved(self) -> tuple[Any, float] | None:
        """The weight in float16, and the power of two that scales it back.

        It is scaled to the top of float16's range, because FBGEMM drops what is below 2^-14. That
        is then under 2^-28 of the largest weight, which is less than float32's own rounding.
        """
        if not self._packable or torch.backends.quantized.engine not in ("x86", "fbgemm"):
            return None
        largest = float(self.weight.abs().max()) if self.weight.numel() else 0
        if not 2**-60 < largest < 2**60:
            return None
        scale = 2.0 ** (math.frexp(largest)[1] - 15)
        scaled = self.weight.contiguous() / scale
        if any((rows.half() - rows).abs().max() > 2**-14 for rows in scaled.split(256)):
            return None
        try:
            return torch.ops.quantized.linear_prepack_fp16(scaled, None), scale
        except (AttributeError, RuntimeError):  # a build of torch without FBGEMM
            return None

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), _USUAL_ROWS)

    @cached_property
    def _image(self) -> Tensor:
        return self.weight.contiguous()[None, :, None].permute(0, 3, 1, 2)

    def _swapped(self, x: Float[Tensor, "row d_in"]) -> Float[Tensor, "row d_out"]:
        """A 1x1 convolution with the weight as the image and `x` as the kernel."""
        kernel = functional.pad(x, (0, 0, 0, -len(x) % _TILE))[..., None, None]
        y = torch.ops.mkldnn._convolution_pointwise(
            self._image, kernel, None, [0, 0], [1, 1], [1, 1], 1, "none", [], ""
        )
        return y[0, : len(x), :, 0].contiguous()

    def __call__(self, x: Float[Tensor, "... d_in"]) -> Float[Tensor, "... d_out"]:
        if x.requires_grad and torch.is_grad_enabled():
            tracked: Tensor = _Product.apply(x, self)  # type: ignore[no-untyped-call]
            return tracked
        if self.dtype != torch.float32:
            x = x.to(self.dtype)
            if isinstance(self._rounded, Linear):
                return self._rounded(x.float()).to(self.dtype).float()
            return functional.linear(x, self._rounded).float()
        if x.numel() and self._halved:
            packed, scale = self._halved
            rows = x.detach().reshape(-1, x.shape[-1])
            y = torch.ops.quantized.linear_dynamic_fp16(rows, packed).mul_(scale)
            return y.view(*x.shape[:-1], -1)
        many = x.numel() >= _MANY_ROWS * x.shape[-1] and not _default_routine_is_slow()
        if many or not self._packable or not x.numel():
            return functional.linear(x, self.weight)
        rows = x.detach().reshape(-1, x.shape[-1]).contiguous()
        if 8 * (-len(rows) % _TILE) < len(rows) and len(self.weight) <= _WIDEST_SWAPPED:
            y = self._swapped(rows)
        else:
            y = torch.ops.mkldnn._linear_pointwise(rows, self._packed, None, "none", [], "")
        return y.view(*x.shape[:-1], -1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: Linear) -> Tensor:
        ctx.linear = linear
        return linear(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.linear.transposed(gradients[0]), None
