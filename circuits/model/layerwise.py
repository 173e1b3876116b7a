"""Run a whole corpus through the model one layer at a time.

Only the residual stream and one layer's MLP inputs and outputs are ever held, so memory does not
depend on the model's depth and nothing is written to disk.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.model.cache import Chunk, Layout, Prefix
from circuits.model.network import LayerState, Network
from transcoders.features import Site

_ROWS = 8


@dataclass(frozen=True)
class Passage:
    """A sequence of tokens, and the shared prompt that it follows."""

    prefix: Prefix
    tokens: Sequence[int]


class _Batch:
    def __init__(self, network: Network, passages: Sequence[Passage]) -> None:
        self.network, self.prefix = network, passages[0].prefix
        chunks = [Chunk(slot, 0, passage.tokens) for slot, passage in enumerate(passages)]
        self.layout = Layout(chunks, network)
        positions = self.layout.position + len(self.prefix)
        self.residual = network.embed(self.layout.tokens, positions)
        self.rotations = network.rotations(positions)

    def attend(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        at = self.layout
        stores = keys.new_zeros(2, at.grid[0], keys.shape[1], at.length, keys.shape[2])
        shared = self.prefix.keys[layer], self.prefix.values[layer]
        own = at.write(stores[0], keys), at.write(stores[1], values)
        return at.attend(queries, shared, *own, self.network.blocks[layer].reach)

    def advance(self, layer: int, tap: Callable[[int, LayerState], Tensor]) -> None:
        rotation = self.rotations[layer]
        self.residual = self.network.layer(layer, self.residual, rotation, self.attend, tap)


def harvest(
    network: Network, passages: Sequence[Passage], site: Site = "mlp_in"
) -> Iterator[tuple[Float[Tensor, "token d_model"], Float[Tensor, "token d_model"]]]:
    """Each layer's MLP inputs and outputs, in the order of the passages.

    The two tensors are overwritten for the next layer.
    """
    groups: list[list[Passage]] = []
    for passage in passages:
        if not groups or len(groups[-1]) == _ROWS or groups[-1][0].prefix is not passage.prefix:
            groups.append([])
        groups[-1].append(passage)
    batches = [_Batch(network, group) for group in groups]
    sizes = [len(batch.residual) for batch in batches]
    harvested = network.zeros(2, sum(sizes), network.d_model)
    for layer in range(network.n_layers):
        for batch, part in zip(batches, harvested.split(sizes, dim=1), strict=True):

            def keep(_layer: int, state: LayerState, part: Tensor = part) -> Tensor:
                torch.stack([state.at(site), state.mlp_out], out=part)
                return state.mlp_out

            batch.advance(layer, keep)
        yield harvested[0], harvested[1]
