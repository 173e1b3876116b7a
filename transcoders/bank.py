"""One transcoder for each MLP of a model."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from transcoders.codes import Code, combine, sites, top_k
from transcoders.errors import TranscoderError
from transcoders.features import FeatureBank
from transcoders.linear import Linear
from transcoders.storage import Weights, check_replaceable, load_weights, save_transcoder

if TYPE_CHECKING:
    from transcoders.topk import TopKTranscoder


def _folded(transcoder: "TopKTranscoder") -> "TopKTranscoder":
    from transcoders.topk import TopKTranscoder

    return TopKTranscoder.folded(transcoder)


class Bank(FeatureBank):
    """`bank[layer]` is that layer's transcoder. All have the same shape."""

    k: int

    def __init__(
        self, transcoders: Sequence["TopKTranscoder | Weights"], dtype: torch.dtype = torch.float32
    ) -> None:
        """`dtype` is the number type of the encoders' products in `code`.

        SAELens's own TopK transcoders will do. Decoder norms that rescale are folded into a copy.
        """
        self._layers = [own if isinstance(own, Weights) else _folded(own) for own in transcoders]
        configs = [
            own.config if isinstance(own, Weights) else own.cfg.to_dict() for own in self._layers
        ]
        if len({(c["d_in"], c["d_out"], c["d_sae"], c["k"]) for c in configs}) != 1:
            raise TranscoderError("a bank needs at least one transcoder, and all of one shape")
        for layer, config in enumerate(configs):
            stored = tuple(map(config["metadata"].get, ("hook_name", "hook_name_out")))
            if stored != sites(layer):
                raise TranscoderError(f"layer {layer} needs the sites {sites(layer)}, not {stored}")
        self._encoders = [Linear(own.W_enc.T, dtype) for own in self._layers]
        (self.d_model, self.d_sae), self.k = self._layers[0].W_enc.shape, configs[0]["k"]
        self.device, self.dtype = self._layers[0].W_enc.device, dtype

    def __len__(self) -> int:
        return len(self._layers)

    def __getitem__(self, layer: int) -> "TopKTranscoder":
        if isinstance(own := self._layers[layer], Weights):
            own = self._layers[layer] = own.transcoder()
        return own

    def __iter__(self) -> Iterator["TopKTranscoder"]:
        return (self[layer] for layer in range(len(self)))

    @cached_property
    def fingerprint(self) -> str:
        """Tells one training's features from another's, by a hash of the encoders' biases."""
        biases = torch.cat([transcoder.b_enc.detach().cpu() for transcoder in self._layers])
        return hashlib.sha256(biases.float().numpy().tobytes()).hexdigest()

    def code(self, layer: int, x: Float[Tensor, "... d_model"]) -> Code:
        """`bank[layer].code(x)` on the fast routine, with the weights of when the bank was made."""
        return top_k(self._encoders[layer](x) + self._layers[layer].b_enc, self.k)

    def encoders(self, layer: int, indices: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self._layers[layer].W_enc.T[indices], self._layers[layer].b_enc[indices]

    def decoders(self, layer: int, indices: Tensor, to: int) -> Tensor:
        return functional.embedding(indices, self._layers[layer].W_dec)

    def write(self, layer: int, code: Code, to: int) -> Tensor:
        return combine(code, self._layers[layer].W_dec)

    def bias(self, layer: int) -> Tensor:
        return self._layers[layer].b_dec

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "Bank":
        """Moves the transcoders. Use the bank that this returns."""
        for transcoder in self._layers:
            transcoder.to(device)
        moved = Bank(self._layers, dtype or self.dtype)
        moved.source = self.source
        return moved

    @staticmethod
    def file(folder: Path, layer: int) -> Path:
        return folder / f"layer_{layer:02d}.safetensors"

    def save(self, folder: Path | str, *, int8: bool = False) -> None:
        for layer in range(len(self)):
            check_replaceable(self.file(Path(folder), layer))
        for layer, transcoder in enumerate(self):
            save_transcoder(transcoder, self.file(Path(folder), layer), int8=int8)

    @classmethod
    def load(cls, folder: Path | str) -> "Bank":
        count = len(list(Path(folder).glob("layer_*.safetensors")))
        if not count:
            raise TranscoderError(f"there are no transcoders in {folder}")
        return cls([load_weights(cls.file(Path(folder), layer)) for layer in range(count)])
