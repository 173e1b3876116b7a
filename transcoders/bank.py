"""One transcoder for each MLP of a model."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from transcoders.errors import TranscoderError
from transcoders.features import FeatureBank
from transcoders.linear import Linear
from transcoders.storage import check_replaceable, load_transcoder, save_transcoder
from transcoders.topk import Code, TopKTranscoder, combine, sites, top_k


class Bank(FeatureBank):
    """`bank[layer]` is that layer's transcoder. All have the same shape."""

    k: int

    def __init__(
        self, transcoders: Sequence[TopKTranscoder], dtype: torch.dtype = torch.float32
    ) -> None:
        """`dtype` is the number type of the encoders' products in `code`.

        SAELens's own TopK transcoders will do. Decoder norms that rescale are folded into a copy.
        """
        transcoders = [TopKTranscoder.folded(transcoder) for transcoder in transcoders]
        if len({(t.cfg.d_in, t.cfg.d_out, t.cfg.d_sae, t.cfg.k) for t in transcoders}) != 1:
            raise TranscoderError("a bank needs at least one transcoder, and all of one shape")
        for layer, transcoder in enumerate(transcoders):
            stored = (transcoder.cfg.metadata.hook_name, transcoder.cfg.metadata.hook_name_out)
            if stored != sites(layer):
                raise TranscoderError(f"layer {layer} needs the sites {sites(layer)}, not {stored}")
        self._transcoders, self.dtype = list(transcoders), dtype
        self._encoders = [Linear(transcoder.W_enc.T, dtype) for transcoder in transcoders]
        self.d_model: int = transcoders[0].cfg.d_in
        self.d_sae: int = transcoders[0].cfg.d_sae
        self.k, self.device = transcoders[0].cfg.k, transcoders[0].W_enc.device

    def __len__(self) -> int:
        return len(self._transcoders)

    def __getitem__(self, layer: int) -> TopKTranscoder:
        return self._transcoders[layer]

    def __iter__(self) -> Iterator[TopKTranscoder]:
        return iter(self._transcoders)

    @cached_property
    def fingerprint(self) -> str:
        """Tells one training's features from another's, by a hash of the encoders' biases."""
        biases = torch.cat([transcoder.b_enc.detach().cpu() for transcoder in self])
        return hashlib.sha256(biases.float().numpy().tobytes()).hexdigest()

    def code(self, layer: int, x: Float[Tensor, "... d_model"]) -> Code:
        """`bank[layer].code(x)` on the fast routine, with the weights of when the bank was made."""
        return top_k(self._encoders[layer](x) + self[layer].b_enc, self.k)

    def encoders(self, layer: int, indices: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self[layer].W_enc.T[indices], self[layer].b_enc[indices]

    def decoders(self, layer: int, indices: Tensor, to: int) -> Tensor:
        return functional.embedding(indices, self[layer].W_dec)

    def write(self, layer: int, code: Code, to: int) -> Tensor:
        return combine(code, self[layer].W_dec)

    def bias(self, layer: int) -> Tensor:
        return self[layer].b_dec

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "Bank":
        """Moves the transcoders. Use the bank that this returns."""
        for transcoder in self:
            transcoder.to(device)
        moved = Bank(self._transcoders, dtype or self.dtype)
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
        return cls([load_transcoder(cls.file(Path(folder), layer)) for layer in range(count)])
