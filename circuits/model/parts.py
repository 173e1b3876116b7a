"""The pieces that a decoder's layers are made of, as plain functions of their weights."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transcoders.linear import Linear

Rotation = tuple[Tensor, Tensor]


class Affine:
    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.weight, self.bias, self.linear = weight, bias, Linear(weight, dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return self.linear(x) if self.bias is None else self.linear(x) + self.bias

    def back(self, directions: Float[Tensor, "... d_out"]) -> Float[Tensor, "... d_in"]:
        return self.linear.transposed(directions)


@dataclass(frozen=True)
class Norm:
    """RMSNorm or, with a bias, LayerNorm. Once its scale is frozen it is affine."""

    gain: Float[Tensor, " d"]
    bias: Float[Tensor, " d"] | None
    epsilon: float

    def centred(self, x: Tensor) -> Tensor:
        return x if self.bias is None else x - x.mean(-1, keepdim=True)

    def scale(self, x: Float[Tensor, "... d"]) -> Float[Tensor, "... 1"]:
        return torch.rsqrt(self.centred(x).square().mean(-1, keepdim=True) + self.epsilon)

    def gained(self, normalised: Tensor) -> Tensor:
        return normalised * self.gain if self.bias is None else normalised * self.gain + self.bias

    def __call__(self, x: Tensor, scale: Tensor | None = None) -> Tensor:
        return self.gained(self.centred(x) * (self.scale(x) if scale is None else scale))

    def back(self, directions: Tensor, scale: Tensor) -> Tensor:
        """What read-outs of the output read of the input."""
        return self.centred(directions * self.gain * scale)

    def offset(self, directions: Float[Tensor, "... d"]) -> Float[Tensor, " ..."]:
        """What they read of the bias."""
        if self.bias is None:
            return directions.new_zeros(directions.shape[:-1])
        return directions @ self.bias


@dataclass(frozen=True, eq=False)
class Rotary:
    frequencies: Tensor
    """They may cover only the first part of a head."""
    factor: float = 1.0

    def at(self, positions: Int[Tensor, " token"]) -> Rotation:
        angles = (positions[:, None] * self.frequencies)[:, None]
        cos, sin = angles.cos() * self.factor, angles.sin() * self.factor
        return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def rotate(heads: Float[Tensor, "token head d_head"], rotation: Rotation | None) -> Tensor:
    if rotation is None:
        return heads
    width = rotation[0].shape[-1]
    turned = (
        heads[..., :width] * rotation[0] + heads[..., :width].roll(width // 2, -1) * rotation[1]
    )
    return turned if width == heads.shape[-1] else torch.cat([turned, heads[..., width:]], -1)


@dataclass(frozen=True)
class Reach:
    """What a layer's attention does to its scores, beside hiding later positions."""

    window: int | None = None
    cap: float | None = None

    def __call__(self, scores: Float[Tensor, "... key"], positions: Int[Tensor, " ..."]) -> Tensor:
        """`positions` are the queries', from the first key. A hidden score stays hidden."""
        if self.cap:
            scores = torch.where(scores.isneginf(), scores, soft_cap(scores, self.cap))
        if self.window is None or scores.shape[-1] <= self.window:
            return scores
        keys = torch.arange(scores.shape[-1], device=scores.device)
        return scores.masked_fill(keys <= positions[..., None] - self.window, -torch.inf)


def soft_cap(x: Tensor, cap: float | None) -> Tensor:
    return torch.tanh(x / cap) * cap if cap else x


@dataclass(frozen=True)
class Block:
    """One layer's weights."""

    attention_norm: Norm
    query: Affine
    key: Affine
    value: Affine
    out: Affine
    mlp_norm: Norm
    gate: Affine | None
    up: Affine
    down: Affine
    activation: Callable[[Tensor], Tensor]
    score_scale: float
    rotary: Rotary | None = None
    reach: Reach = Reach()
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    after_attention: Norm | None = None
    after_mlp: Norm | None = None

    def mlp(self, x: Float[Tensor, "... d_model"]) -> tuple[Tensor, Tensor]:
        """The neurons, times the scale of any norm that follows, and the output."""
        neurons = self.up(x)
        neurons = self.activation(self.gate(x)) * neurons if self.gate else self.activation(neurons)
        output = self.down(neurons)
        if self.after_mlp is None:
            return neurons, output
        scale = self.after_mlp.scale(output)
        return neurons * scale, self.after_mlp(output, scale)
