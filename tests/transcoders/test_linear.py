"""Weights kept in 16 bits, against a product in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from transcoders.linear import Linear


def drawn(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 130), st.integers(-40, 40))
def test_a_checkpoints_weights_lose_nothing_in_16_bits(d_out, d_in, rows, power):
    sizes = 10 ** (-6 * torch.linspace(0, 1, d_out))[:, None] * 2.0**power
    weight, x = (drawn(0, d_out, d_in) * sizes).bfloat16().float(), drawn(1, 2, rows, d_in)
    linear = Linear(weight)
    for fast, left, right in ((linear, x, weight.T), (linear.transposed, x @ weight.T, weight)):
        error = (fast(left) - left.double() @ right.double()).abs()
        floor = 2**-28 * weight.abs().max() * left.abs().sum(-1, keepdim=True)
        assert (error <= 1e-5 * left.abs() @ right.abs() + floor).all()


def test_only_weights_that_fit_are_kept_in_16_bits():
    weight = drawn(2, 40, 24)
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        pytest.skip("this processor has no FBGEMM")
    assert Linear(weight.bfloat16().float())._halved
    assert not Linear(weight)._halved
    assert not Linear(0 * weight)(weight).any()


def test_gradients_flow_through_16_bit_weights():
    weight, x = drawn(3, 40, 24).bfloat16().float(), drawn(4, 5, 24).requires_grad_()
    (Linear(weight)(x) * drawn(5, 5, 40)).sum().backward()
    torch.testing.assert_close(x.grad, drawn(5, 5, 40) @ weight)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 130), st.booleans())
def test_products_in_bfloat16_are_exact_but_for_their_rounding(d_out, d_in, rows, packing):
    weight, x = drawn(0, d_out, d_in), drawn(1, 2, rows, d_in)
    linear = Linear(weight, torch.bfloat16, packing=packing)
    for fast, left, right in ((linear, x, weight.T), (linear.transposed, x @ weight.T, weight)):
        exact = left.bfloat16().double() @ right.bfloat16().double()
        slack = 2**-8 * exact.abs() + 1e-5 * left.abs() @ right.abs()
        assert ((fast(left) - exact).abs() <= slack).all()
