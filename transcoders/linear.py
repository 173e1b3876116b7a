"""Matrix products through the fastest routine that the device has."""

from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

_USUAL_ROWS = 64


class Linear:
    """`x @ weight.T` for a weight that does not change. Gradients flow to `x` only.

    On an x86 CPU the product runs in oneDNN, on a copy of the weight that is packed on first use.
    For the few rows of a decoding pass that is much faster than the default routine.
    """

    def __init__(self, weight: Float[Tensor, "d_out d_in"]) -> None:
        self.weight = weight.detach()
        self._packable = (
            weight.device.type == "cpu"
            and weight.dtype == torch.float32
            and torch.backends.cpu.get_cpu_capability().startswith("AVX")
            and torch.backends.mkldnn.is_available()
        )

    @cached_property
    def transposed(self) -> "Linear":
        return Linear(self.weight.T)

    @cached_property
    def _packed(self) -> Tensor:
        dense = self.weight.contiguous()
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(dense, _USUAL_ROWS)
        return packed

    def __call__(self, x: Float[Tensor, "... d_in"]) -> Float[Tensor, "... d_out"]:
        if not self._packable or not x.numel():
            return functional.linear(x, self.weight)
        if x.requires_grad and torch.is_grad_enabled():
            tracked: Tensor = _Product.apply(x, self)  # type: ignore[no-untyped-call]
            return tracked
        y: Tensor = torch.ops.mkldnn._linear_pointwise(
            x.detach().contiguous(), self._packed, None, "none", [], ""
        )
        return y


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: Linear) -> Tensor:
        ctx.linear = linear
        return linear(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.linear.transposed(gradients[0]), None
