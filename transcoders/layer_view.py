"""One layer of any bank, under the names that a SAELens transcoder has."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from transcoders.codes import Code, from_dense, to_dense
from transcoders.errors import TranscoderError
from transcoders.features import FeatureBank


@dataclass(frozen=True)
class LayerView:
    """Inputs are from the bank's site. The matrices are read whole each time, so keep them."""

    bank: FeatureBank
    layer: int

    def code(self, x: Float[Tensor, "... d_model"]) -> Code:
        return self.bank.code(self.layer, x)

    def encode(self, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_sae"]:
        return to_dense(self.code(x), self.bank.d_sae)

    def output(self, code: Code) -> Float[Tensor, "... d_model"]:
        """What these features write at their own layer, with the bias and no skip path."""
        return self.bank.write(self.layer, code, self.layer) + self.b_dec

    def decode(self, activations: Float[Tensor, "... d_sae"]) -> Float[Tensor, "... d_model"]:
        return self.output(from_dense(activations))

    def __call__(self, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]:
        """What stands in for the MLP's output, with any skip path."""
        if len(self.bank.sources(self.layer)) > 1:
            raise TranscoderError("a cross-layer output needs the earlier layers too: use splice")
        return self.bank.output({self.layer: self.code(x)}, self.layer, x)

    @property
    def W_enc(self) -> Float[Tensor, "d_model d_sae"]:
        return self._encoders(self._every)[0].T

    @property
    def b_enc(self) -> Float[Tensor, " d_sae"]:
        return torch.cat([self._encoders(some)[1] for some in self._every.split(4096)])

    @property
    def W_dec(self) -> Float[Tensor, "d_sae d_model"]:
        return self.bank.decoders(self.layer, self._every, self.layer)

    @property
    def b_dec(self) -> Float[Tensor, " d_model"]:
        return self.bank.bias(self.layer)

    @property
    def _every(self) -> Tensor:
        return torch.arange(self.bank.d_sae, device=self.bank.device)

    def _encoders(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        if not self.bank.has_encoders:
            raise TranscoderError("neurons have no encoder: their weights are the model's")
        return self.bank.encoders(self.layer, indices, torch.empty(0))
