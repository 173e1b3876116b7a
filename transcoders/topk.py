"""SAELens's TopK transcoder, with sparse codes."""

from dataclasses import dataclass, fields
from typing import Any

import torch
from jaxtyping import Float
from sae_lens.saes import transcoder as saelens
from sae_lens.saes.sae import SAEMetadata
from torch import Tensor, nn

from transcoders.codes import Code, combine, sites, top_k
from transcoders.errors import TranscoderError


@dataclass
class TopKTranscoderConfig(saelens.TopKTranscoderConfig):
    k: int = 32
    """How many features may be active at a token."""
    apply_b_dec_to_input: bool = False

    @classmethod
    def for_layer(cls, layer: int, d_model: int, d_sae: int, k: int) -> "TopKTranscoderConfig":
        reads, writes = sites(layer)
        metadata = SAEMetadata(hook_name=reads, hook_name_out=writes)
        return cls(d_in=d_model, d_out=d_model, d_sae=d_sae, k=k, metadata=metadata)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any]) -> "TopKTranscoderConfig":
        """Unlike SAELens, refuse a field that would be dropped."""
        settings = dict(config_dict)
        architecture = settings.pop("architecture", cls.architecture())
        if architecture != cls.architecture():
            raise TranscoderError(f"expected a TopK transcoder, not {architecture!r}")
        if unknown := settings.keys() - {field.name for field in fields(cls)}:
            raise TranscoderError(f"unknown transcoder fields: {', '.join(sorted(unknown))}")
        settings["metadata"] = SAEMetadata(**settings.get("metadata", {}))
        return cls(**settings)


class TopKTranscoder(saelens.TopKTranscoder):
    """`relu(topk(x @ W_enc + b_enc)) @ W_dec + b_dec`, with no skip path.

    `encode` and `decode` are SAELens's, on dense activations. `code` and `output` are the same
    maps on a sparse `Code`. With `rescale_acts_by_decoder_norm`, each preactivation is multiplied
    by the length of its decoder row, and the row is divided by it.
    """

    cfg: TopKTranscoderConfig

    def initialize_weights(self) -> None:
        """Zeros, since training and loading both overwrite them."""
        d_in, d_sae, d_out = self.cfg.d_in, self.cfg.d_sae, self.cfg.d_out
        self.W_enc, self.b_enc, self.W_dec, self.b_dec = (
            nn.Parameter(torch.zeros(shape, dtype=self.dtype, device=self.device))
            for shape in ((d_in, d_sae), (d_sae,), (d_sae, d_out), (d_out,))
        )

    def code(self, x: Float[Tensor, "... d_in"]) -> Code:
        preactivations = x @ self.W_enc + self.b_enc
        if self.cfg.rescale_acts_by_decoder_norm:
            preactivations = preactivations * self.get_W_dec_norm()
        return top_k(preactivations, self.cfg.k)

    def output(self, code: Code) -> Float[Tensor, "... d_out"]:
        if self.cfg.rescale_acts_by_decoder_norm:
            code = Code(code.activations / self.get_W_dec_norm()[code.indices], code.indices)
        return combine(code, self.W_dec) + self.b_dec

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any]) -> "TopKTranscoder":
        return cls(TopKTranscoderConfig.from_dict(config_dict))

    @classmethod
    def folded(cls, transcoder: saelens.TopKTranscoder) -> "TopKTranscoder":
        """Itself or a copy, with the same codes and outputs and no rescaling left to do."""
        if isinstance(transcoder, cls) and not transcoder.cfg.rescale_acts_by_decoder_norm:
            return transcoder
        copy = cls.from_dict(transcoder.cfg.to_dict())
        copy.requires_grad_(False).load_state_dict(transcoder.state_dict())
        if copy.cfg.rescale_acts_by_decoder_norm:
            copy.fold_W_dec_norm()
        return copy
