"""Sparse codes, and the sites at which this package's transcoders make them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional


class Code(NamedTuple):
    """The k strongest features of each token. An activation of 0 is an inactive feature."""

    activations: Float[Tensor, "... k"]
    indices: Int[Tensor, "... k"]


def alike(parts: Sequence[Tensor]) -> list[Tensor]:
    """Padded with zeros to one width, as codes may need."""
    width = max(part.shape[-1] for part in parts)
    return [
        p if p.shape[-1] == width else functional.pad(p, (0, width - p.shape[-1])) for p in parts
    ]


def joined(codes: Sequence[Code], dim: int) -> Code:
    return Code(*(torch.cat(alike(parts), dim) for parts in zip(*codes, strict=True)))


def stacked(codes: Sequence[Code]) -> Code:
    return Code(*(torch.stack(alike(parts)) for parts in zip(*codes, strict=True)))


def top_k(preactivations: Float[Tensor, "... d_sae"], k: int) -> Code:
    values, indices = preactivations.topk(k, sorted=False)
    return Code(values.relu(), indices)


def combine(code: Code, rows: Float[Tensor, "d_sae d"]) -> Float[Tensor, "... d"]:
    """The sum of each token's rows, weighted by its activations."""
    k = code.indices.shape[-1]
    flat = functional.embedding_bag(
        code.indices.reshape(-1, k),
        rows,
        per_sample_weights=code.activations.reshape(-1, k),
        mode="sum",
    )
    return flat.view(*code.indices.shape[:-1], rows.shape[1])


def sites(layer: int) -> tuple[str, str]:
    """TransformerLens's names for the MLP's input, after the norm's gain, and for its output."""
    return f"blocks.{layer}.mlp.hook_in", f"blocks.{layer}.hook_mlp_out"


def to_dense(code: Code, d_sae: int) -> Float[Tensor, "... d_sae"]:
    dense = code.activations.new_zeros(*code.indices.shape[:-1], d_sae)
    return dense.scatter_add(-1, code.indices, code.activations)


def from_dense(dense: Float[Tensor, "... d_sae"]) -> Code:
    """The largest first. For a gradient the inactive features are there too."""
    widest = int(dense.count_nonzero(-1).max()) if dense.numel() else 0
    indices = dense.abs().topk(dense.shape[-1] if dense.requires_grad else max(widest, 1)).indices
    return Code(dense.gather(-1, indices), indices)
