"""The bytes that a model and its features take, at rest and at work."""

from dataclasses import dataclass

import torch

from circuits.attribution.attention import BLOCK
from circuits.attribution.building import MOST_EDGES, WAVE
from circuits.model.engine import PASS_TOKENS
from circuits.model.network import Network
from transcoders import Bank, FeatureBank
from transcoders.linear import LARGE
from transcoders.published import LazyBank

LIBRARIES = 1.0e9
_FLOAT = 4


@dataclass(frozen=True)
class Footprint:
    layers: int
    d_model: int
    d_mlp: int
    heads: int
    d_keys: int
    """Of all of a layer's groups together."""
    vocabulary: int
    weights: int
    """In the matrices that a token goes through."""
    model: float
    d_sae: int
    k: int
    features: float
    """The bytes that their matrices hold in memory."""
    has_encoders: bool = True

    @classmethod
    def of(cls, network: Network, bank: FeatureBank | tuple[int, int]) -> "Footprint":
        """`bank` may be the `d_sae` and the `k` of one that is still to be trained."""
        block, layers, width = network.blocks[0], network.n_layers, network.d_model
        d_sae, k = bank if isinstance(bank, tuple) else (bank.d_sae, bank.k or 0)
        features = 3 * _FLOAT * layers * d_sae * width * isinstance(bank, Bank | tuple)
        if isinstance(bank, LazyBank):
            skips = layers * width**2 * bank.dtype.itemsize * (bank.skip(0) is not None)
            features, k = bank.held * bank.encoder_bytes + skips, bank.widest
        weight = block.up.weight
        untied = network.unembed.weight.data_ptr() != network.embedding.data_ptr()
        copies = 4 * (weight.numel() < LARGE and weight.device.type == "cpu")
        copies += 2 * (network.dtype not in (weight.dtype, torch.float32))
        model = (weight.itemsize + copies) * network.n_weights
        model += weight.itemsize * network.embedding.numel() * untied
        sizes = (len(weight), network.n_heads, len(block.key.weight), len(network.embedding))
        encoded = isinstance(bank, tuple) or bank.has_encoders
        return cls(layers, width, *sizes, network.n_weights, model, d_sae, k, features, encoded)

    @property
    def resting(self) -> float:
        return self.model + self.features

    def cache(self, tokens: float) -> float:
        """While it grows, half of it is there twice."""
        return 3 * _FLOAT * self.layers * self.d_keys * tokens

    def encoding(self, tokens: float) -> float:
        """What the features read, twice, and one layer's products."""
        return _FLOAT * (2 * tokens * self.layers * self.d_model + 2 * tokens * self.d_sae)

    def recording(self, tokens: float) -> float:
        """Queries and outputs: as the layers give them, stacked, and joined."""
        return 6 * _FLOAT * self.layers * self.d_model * tokens + self.encoding(tokens)

    def solving(self, rows: int, asked: float, length: float, shared: int) -> float:
        """So many problems of `asked` tokens at once, that come to `length` with their steps."""
        return self.cache(shared + rows * length) + self.recording(min(rows * asked, PASS_TOKENS))

    def gradient(self, tokens: float, context: float) -> float:
        """What autograd keeps of a pass over `tokens`, which each attend to `context`."""
        a_layer = 3 * self.d_mlp + 8 * self.d_model + 2 * self.heads * context
        return _FLOAT * tokens * (self.layers * a_layer + 3 * self.vocabulary)

    def graph(self, length: int, nodes: int, shared: int) -> float:
        slots = self.layers * length * self.k
        wave = min(nodes * length, WAVE) * (self.d_model + 2 * self.layers * self.k)
        sweeping = _FLOAT * (wave + min(nodes * slots, MOST_EDGES) + BLOCK * self.k * self.d_model)
        return self.recording(length) + max(sweeping, self.gradient(length, shared + length))
