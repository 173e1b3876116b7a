"""The kit's detector. It gives each token of a step a risk, and the step is wrong if any token is.

1. The features that are active at a position are embedded and summed.
2. A token is described by that sum at the position that predicts it and at its own, and by the
   model's confidence in it.
3. A recurrent layer reads the step from left to right, so a token's risk depends on no later one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float, Int
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from circuits.scorers.scorer import Signal
from circuits.trace import Verdict

_LAYER_STRIDE = 2**32


class FeatureEmbedding(nn.Module):
    """Its rows are for the `features` that training saw, each as `feature_ids` numbers it."""

    features: Tensor
    usual: Tensor

    def __init__(
        self, features: Int[Tensor, " row"], usual: Float[Tensor, " layer"], width: int
    ) -> None:
        """`features` are in order. `usual` is the mean size of an activation in each layer."""
        super().__init__()
        self.register_buffer("features", features)
        self.register_buffer("usual", usual)
        self.weight = nn.Parameter(torch.randn(len(features), width) * 0.02)

    def forward(
        self,
        indices: Int[Tensor, "position layer k"],
        activations: Float[Tensor, "position layer k"],
        dropout: float = 0.0,
    ) -> Float[Tensor, "position width"]:
        table = self._table.to(indices.device)
        places = indices.long().clamp(max=table.shape[1] - 1)
        rows = table.expand(len(places), -1, -1).gather(2, places).flatten(1)
        sizes = (activations.float() / self.usual[:, None]).flatten(1)
        weights = sizes.abs().sqrt_().copysign_(sizes).mul_(rows >= 0)
        weights = functional.dropout(weights, dropout, self.training, inplace=True)
        summed = _SummedOnCpu.apply if rows.is_cpu else _summed
        return summed(self.weight, rows.clamp_(min=0), weights)

    @cached_property
    def _table(self) -> Int[Tensor, "layer feature"]:
        """Each feature's row, or -1. The last column stands for all later features."""
        layers, indices = self.features // _LAYER_STRIDE, self.features % _LAYER_STRIDE
        table = self.features.new_full((len(self.usual), int(indices.max()) + 2), -1)
        table[layers, indices] = torch.arange(len(indices), device=table.device)
        return table.int()


def _summed(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    return functional.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")


class _SummedOnCpu(torch.autograd.Function):
    """PyTorch sorts all the rows for this gradient, which is most of the time of an update."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weights)
        ctx.size = len(table)
        return _summed(table.detach(), rows, weights)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, None, None]:
        rows, weights = ctx.saved_tensors
        starts = torch.arange(len(rows) + 1, dtype=rows.dtype) * rows.shape[1]
        parts = tuple(own.flatten().numpy() for own in (weights, rows, starts))
        bags = sparse.csc_array(parts, (ctx.size, len(rows)), copy=True)
        bags.eliminate_zeros()
        return torch.from_numpy(bags @ slopes.numpy()), None, None


def feature_ids(indices: Int[Tensor, "position layer k"]) -> Int[Tensor, "position layer k"]:
    layers = torch.arange(indices.shape[1], device=indices.device)
    return indices.long() + _LAYER_STRIDE * layers[:, None]


class TokenJudge(nn.Module):
    """From a vector for each position to the log-odds that each token is wrong."""

    def __init__(self, width: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.token = nn.Linear(2 * width + 4, hidden)
        self.memory = nn.GRU(hidden, hidden // 2, batch_first=True)
        self.mixed = nn.Linear(hidden + hidden // 2, hidden // 2)
        self.out = nn.Linear(hidden // 2, 1)
        nn.init.constant_(self.out.bias, -3)

    def forward(
        self, positions: Float[Tensor, "step tokens_and_1 width"], confidence: Tensor
    ) -> Float[Tensor, "step token"]:
        """`confidence` has each token's log-probability, its rival's, and the entropy."""
        x, (own, rival, entropy) = self.dropout(self.norm(positions)), confidence.unbind(-1)
        sure = torch.stack([own.exp(), (-own).log1p(), (own - rival).asinh(), entropy.log1p()], -1)
        tokens = functional.gelu(self.token(torch.cat([x[:, :-1], x[:, 1:], sure], -1)))
        both = self.dropout(torch.cat([tokens, self.memory(tokens)[0]], -1))
        return self.out(functional.gelu(self.mixed(both)))[..., 0]


def pack(embedding: FeatureEmbedding, judge: TokenJudge) -> dict[str, Tensor]:
    """As it is stored: the embedding in int8 with a scale for each row, the rest in 16 bits."""
    weight = embedding.weight.detach()
    scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-9) / 127
    tensors = {"features": embedding.features, "usual": embedding.usual, "scales": scales}
    tensors["embedding"] = (weight / scales).round().to(torch.int8)
    tensors |= {f"judge.{name}": own.half() for name, own in judge.state_dict().items()}
    return {name: tensor.cpu() for name, tensor in tensors.items()}


@dataclass(frozen=True, eq=False)
class Locator:
    stored: Mapping[str, Tensor] = field(repr=False)
    """From `pack`."""
    threshold: float = 0.5
    """A step is flagged when its risk is above this."""

    def tensors(self) -> dict[str, Tensor]:
        return dict(self.stored)

    @cached_property
    def modules(self) -> tuple[FeatureEmbedding, TokenJudge]:
        own, width = self.stored, self.stored["embedding"].shape[1]
        with torch.random.fork_rng(devices=[]):
            embedding = FeatureEmbedding(own["features"], own["usual"], width)
            judge = TokenJudge(width, len(own["judge.token.bias"]))
        embedding.weight.data = own["embedding"] * own["scales"]
        judge.load_state_dict({name: own[f"judge.{name}"] for name in judge.state_dict()})
        return embedding.eval(), judge.eval()

    @torch.no_grad()
    def verdict(self, signal: Signal) -> Verdict:
        """From the signal `positions`."""
        embedding, judge = self.modules
        vectors = embedding(signal["indices"], signal["activations"])
        risks = judge(vectors[None], signal["confidence"][None])[0].double().sigmoid()
        if risks.isnan().any():
            return Verdict(
                None, note="failed: the step's features hold a value that is not a number"
            )
        sound = torch.cat([risks.new_ones(1), (1 - risks).cumprod(0)])
        risk, token = 1 - float(sound[-1]), int((sound[:-1] * risks).argmax())
        start, stop = [0, *signal["ends"]][token : token + 2]
        located = (token, (start, stop), tuple(risks.tolist()))
        return Verdict(risk, (), "", risk > self.threshold, *located)
