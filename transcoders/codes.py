"""Sparse codes, and the sites at which this package's transcoders make them."""

from typing import NamedTuple

from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional


class Code(NamedTuple):
    """The k strongest features of each token. An activation of 0 is an inactive feature."""

    activations: Float[Tensor, "... k"]
    indices: Int[Tensor, "... k"]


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
