"""A decoder as plain functions of its weights.

The weights are the loaded model's own tensors. Running them here needs no hook, so nothing that
the toolkit does can leave the model changed. If anything else changes it, a run is refused.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.model.architectures import head_width, read_decoder
from circuits.model.checkpoint import checkpoint_of
from circuits.model.parts import Rotation, rotate, soft_cap
from circuits.model.watching import Watch
from transcoders.features import Site
from transcoders.linear import Linear

_EXACT_LOGITS = 8

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""(layer, queries, keys, values) of the new tokens -> what their heads read."""


@dataclass(frozen=True)
class LayerState:
    """What one layer computed for each token."""

    queries: Float[Tensor, "token head d_head"]
    """Rotated and scaled, so that their products with the keys are the scores."""
    attention_scale: Float[Tensor, "token 1"]
    """One over the root mean square that the attention's norm divided by."""
    output_scale: Float[Tensor, "token 1"]
    """The same, of the norm after the attention. It has no width if there is none."""
    mlp_scale: Float[Tensor, "token 1"]
    residual: Float[Tensor, "token d_model"]
    """What the MLP's output is added to."""
    read: Float[Tensor, "token d_model"]
    """What the MLP's norm read. In a parallel block that is the stream before the attention."""
    normalised: Float[Tensor, "token d_model"]
    mlp_in: Float[Tensor, "token d_model"]
    neurons: Float[Tensor, "token d_mlp"]
    mlp_out: Float[Tensor, "token d_model"]
    """After any norm that follows the MLP."""

    def at(self, site: Site) -> Float[Tensor, "token d_model"]:
        return {"residual": self.read, "normalised": self.normalised, "mlp_in": self.mlp_in}[site]


Tap = Callable[[int, LayerState], Tensor]
"""Sees a layer's state and returns what is added to the residual stream for the MLP."""


def real_mlp(layer: int, state: LayerState) -> Tensor:
    """The tap that changes nothing."""
    return state.mlp_out


class Network:
    """The forward pass over a flat list of tokens from any number of sequences."""

    def __init__(
        self,
        module: Any,
        dtype: torch.dtype = torch.float32,
        name: str = "",
        revision: str | None = None,
    ) -> None:
        """`dtype` is the number type of the products with weights. All else is in float32."""
        self._decoder = decoder = read_decoder(module, dtype)
        self.dtype, config = dtype, module.config.get_text_config()
        self.checkpoint = checkpoint_of(decoder, module.config, name, revision)
        self.watch = Watch(module)
        self.d_head, self.d_model = head_width(config), decoder.embedding.shape[1]
        self.n_heads: int = config.num_attention_heads
        self.n_groups = len(decoder.blocks[0].key.weight) // self.d_head
        self.context: int = config.max_position_embeddings
        self.embedding, self.blocks = decoder.embedding, decoder.blocks
        self.final_norm, self.parallel = decoder.final_norm, decoder.parallel
        self.unembed = Linear(decoder.unembedding, dtype)
        sums = [rows.float().sum(0) for rows in self.unembed.weight.split(1024)]
        self.mean_unembedding = torch.stack(sums).sum(0) / len(self.unembed.weight)
        self.device = self.embedding.device

    @property
    def n_layers(self) -> int:
        return len(self.blocks)

    @property
    def n_weights(self) -> int:
        """In the matrices that a token goes through."""
        b = self.blocks[0]
        products = (b.query, b.key, b.value, b.out, b.gate, b.up, b.down)
        return self.embedding.numel() + self.n_layers * sum(p.weight.numel() for p in products if p)

    def zeros(self, *shape: int) -> Tensor:
        """In float32, on its device."""
        return self.mean_unembedding.new_zeros(shape)

    def embed(self, tokens: Tensor, positions: Tensor) -> Float[Tensor, "token d_model"]:
        self.watch.glance()
        embedded = self.embedding[tokens].float() * self._decoder.embedding_scale
        learned = self._decoder.position_embedding
        return embedded if learned is None else embedded + learned[positions]

    def rotations(self, positions: Int[Tensor, " token"]) -> list[Rotation | None]:
        """For each layer."""
        made = {own: own.at(positions) for own in {block.rotary for block in self.blocks} if own}
        return [made[block.rotary] if block.rotary else None for block in self.blocks]

    def layer(
        self,
        layer: int,
        residual: Float[Tensor, "token d_model"],
        rotation: Rotation | None,
        attend: Attend,
        tap: Tap = real_mlp,
    ) -> Float[Tensor, "token d_model"]:
        """Advance the residual stream by one layer."""
        block = self.blocks[layer]
        attention_scale = block.attention_norm.scale(residual)
        normed = block.attention_norm(residual, attention_scale)
        queries, keys, values = (
            product(normed).unflatten(-1, (-1, self.d_head))
            for product in (block.query, block.key, block.value)
        )
        if block.query_norm and block.key_norm:
            queries, keys = block.query_norm(queries), block.key_norm(keys)
        queries = rotate(queries, rotation) * block.score_scale
        attended = block.out(attend(layer, queries, rotate(keys, rotation), values).flatten(1))
        output_scale = attention_scale[:, :0]
        if block.after_attention:
            output_scale = block.after_attention.scale(attended)
            attended = block.after_attention(attended, output_scale)
        after = residual + attended
        read = residual if self.parallel else after
        mlp_scale = block.mlp_norm.scale(read)
        normalised = block.mlp_norm.centred(read) * mlp_scale
        mlp_in = block.mlp_norm.gained(normalised)
        frozen = (queries, attention_scale, output_scale, mlp_scale)
        state = LayerState(*frozen, after, read, normalised, mlp_in, *block.mlp(mlp_in))
        return after + tap(layer, state)

    def forward(
        self,
        tokens: Int[Tensor, " token"],
        positions: Int[Tensor, " token"],
        attend: Attend,
        tap: Tap = real_mlp,
    ) -> Float[Tensor, "token d_model"]:
        """The residual stream after the last layer."""
        residual = self.embed(tokens, positions)
        for layer, rotation in enumerate(self.rotations(positions)):
            residual = self.layer(layer, residual, rotation, attend, tap)
        return residual

    def logits(self, final: Float[Tensor, "token d_model"]) -> Float[Tensor, "token vocabulary"]:
        return self.capped(self.uncapped_logits(final))

    def capped(self, logits: Tensor) -> Tensor:
        return soft_cap(logits, self._decoder.logit_cap)

    def uncapped_logits(self, final: Float[Tensor, "token d_model"]) -> Tensor:
        """Before any soft cap. These are what a graph explains."""
        normed = self.final_norm(final)
        logits = self.unembed(normed)
        if self.dtype == torch.float32:
            return logits
        # bfloat16 has steps of 0.125 at a usual top logit, which would turn close calls into ties.
        top = logits.topk(min(_EXACT_LOGITS, logits.shape[-1])).indices
        exact = self.unembed.weight[top].float() @ normed[..., None]
        return logits.scatter(-1, top, exact[..., 0])

    def leads(
        self,
        final: Float[Tensor, "token d_model"],
        tokens: Sequence[int],
        rivals: Sequence[int] | None,
    ) -> Float[Tensor, " token"]:
        """Each token's logit less its rival's or the mean logit, before any soft cap."""
        rows = self._rows(tokens) - (self._rows(rivals) if rivals else 0)
        return torch.linalg.vecdot(self.final_norm(final), rows)

    def logit_directions(
        self, tokens: Sequence[int] | Tensor, final: Float[Tensor, "token d_model"]
    ) -> Float[Tensor, "token d_model"]:
        """With the norm's scale frozen, the read-out of each token's logit less the mean logit."""
        return self.final_norm.back(self._rows(tokens), self.final_norm.scale(final))

    def logit_offsets(self, tokens: Sequence[int] | Tensor) -> Float[Tensor, " token"]:
        """What the final norm's bias adds to those."""
        return self.final_norm.offset(self._rows(tokens))

    def _rows(self, tokens: Sequence[int] | Tensor) -> Tensor:
        rows = self.unembed.weight[torch.as_tensor(tokens, device=self.device)]
        return rows - self.mean_unembedding

    def site_back(
        self, layer: int, site: Site, directions: Tensor, scales: Float[Tensor, "... 1"]
    ) -> tuple[Tensor, Tensor]:
        """Read-outs of an MLP's site, as read-outs of the residual stream and as constants."""
        norm = self.blocks[layer].mlp_norm
        if site == "mlp_in":
            return norm.back(directions, scales), norm.offset(directions)
        moved = directions if site == "residual" else norm.centred(directions * scales)
        return moved, directions.new_zeros(directions.shape[:-1])
