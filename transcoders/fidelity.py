"""How much of an MLP's output a transcoder explains."""

from jaxtyping import Float
from torch import Tensor


def unexplained_variance(
    outputs: Float[Tensor, "token d_model"], reconstructions: Float[Tensor, "token d_model"]
) -> float:
    """The residue's sum of squares over that of the outputs about their own mean."""
    residue = (outputs - reconstructions).square().sum()
    return float(residue / (outputs - outputs.mean(0)).square().sum())
