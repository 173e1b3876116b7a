"""Keys and values: one copy for the shared prompt, and a slot for each sequence after it."""

import math
import mmap
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.model.network import Network, Tap, real_mlp
from circuits.model.parts import Reach

_GROWTH = 32
"""Positions at the least. A long cache grows by a share, so that copying it takes linear time."""
_CALL = 20_000
"""On a CPU, a call for one row takes as long as attention does over so many numbers of keys."""


@dataclass(frozen=True)
class Prefix:
    """The shared prompt, computed once."""

    tokens: tuple[int, ...]
    keys: Float[Tensor, "layer group position d_head"]
    values: Float[Tensor, "layer group position d_head"]

    def __len__(self) -> int:
        return len(self.tokens)

    @classmethod
    def compute(cls, network: Network, tokens: Sequence[int]) -> "Prefix":
        nothing = network.zeros(network.n_layers, network.n_groups, 0, network.d_head)
        empty = cls((), nothing, nothing)
        if not tokens:
            return empty
        cache = Cache(network, empty, slots=1)
        cache.forward([Chunk(0, 0, tokens)])
        keys, values = (own[:, 0, :, : len(tokens)] for own in (cache._keys, cache._values))
        return cls(tuple(tokens), keys, values)


@dataclass(frozen=True)
class Chunk:
    """New tokens for one slot. `start` counts from the end of the shared prompt."""

    slot: int
    start: int
    tokens: Sequence[int]


class Layout:
    """Where the tokens of some chunks lie in a padded grid of (row, column).

    Only attention sees the grid. Every matrix product runs on the flat list, with no padding.
    On a CPU, rows attend one by one, each as far as its own length, where the grid would waste
    more: in padding for rows that decode, and in copying for those that read.
    """

    def __init__(self, chunks: Sequence[Chunk], network: Network) -> None:
        slots, device = [chunk.slot for chunk in chunks], network.device
        width = max(len(chunk.tokens) for chunk in chunks)
        ends = [chunk.start + len(chunk.tokens) for chunk in chunks]
        wasted = len(slots) * max(ends) if width > 1 else (max(slots) + 1) * max(ends) - sum(ends)
        apart = wasted * network.n_groups * network.d_head > _CALL * len(slots)
        apart &= device.type == "cpu" and not torch.is_grad_enabled()
        self._apart = list(zip(slots, ends, strict=True)) * apart
        self._sizes = [len(chunk.tokens) for chunk in chunks]
        # Decoding reads a whole range of slots in place, which is cheaper than copying some out.
        in_place = bool(self._apart) or (width == 1 and 3 * len(slots) > max(slots))
        rows = slots if in_place else range(len(chunks))
        self.slots = slice(0, max(slots) + 1) if in_place else torch.tensor(slots, device=device)
        places = [
            (token, chunk.slot, row, column, chunk.start + column)
            for row, chunk in zip(rows, chunks, strict=True)
            for column, token in enumerate(chunk.tokens)
        ]
        table = torch.tensor(places, device=device).T
        self.tokens, self.slot, self.row, self.column, self.position = table
        self.length = max(ends)
        self.grid = (max(rows) + 1, width)
        reach = table.new_zeros(self.grid).index_put((self.row, self.column), self.position)
        self.hidden = torch.arange(self.length, device=device) > reach[..., None]

    def attend(
        self,
        queries: Float[Tensor, "token head d_head"],
        shared: tuple[Tensor, Tensor],
        keys: Float[Tensor, "row group position d_head"],
        values: Float[Tensor, "row group position d_head"],
        reach: Reach,
    ) -> Float[Tensor, "token head d_head"]:
        """Each query reads the shared prompt and its own row, under one softmax."""
        grouped = queries.unflatten(1, (keys.shape[1], -1))
        if self._apart and self.grid[1] > 1:
            chunks = zip(self._apart, grouped.split(self._sizes), strict=True)
            rows = (
                (own, keys[slot, :, :end], values[slot, :, :end]) for (slot, end), own in chunks
            )
            return torch.cat([_attend_alone(*row, shared, reach) for row in rows])
        own = self._scores(grouped, keys).masked_fill(
            self.hidden[self.row, self.column][:, None, None], -torch.inf
        )
        by_group = grouped.transpose(0, 1)
        prompt = (by_group.flatten(1, 2) @ shared[0].mT).unflatten(1, by_group.shape[1:3])
        scores = torch.cat([prompt, own.transpose(0, 1)], -1)
        pattern = reach(scores, self.position[:, None] + prompt.shape[-1]).softmax(-1)
        on_prompt, on_own = pattern.split([prompt.shape[-1], self.length], -1)
        read = (on_prompt.flatten(1, 2) @ shared[1]).view(by_group.shape).transpose(0, 1)
        return (read + self._read(on_own.transpose(0, 1), values)).flatten(1, 2)

    def _scores(self, queries: Tensor, keys: Tensor) -> Float[Tensor, "token group head position"]:
        if not self._apart:
            return self._in_grid(queries, keys.mT)
        scores = queries.new_zeros(*queries.shape[:-1], self.length)
        for (slot, end), query, own in zip(self._apart, queries.mT, scores.mT, strict=True):
            own[:, :end] = keys[slot, :, :end].bmm(query)
        return scores

    def _read(self, pattern: Tensor, values: Tensor) -> Float[Tensor, "token group head d_head"]:
        if not self._apart:
            return self._in_grid(pattern, values)
        rows = zip(self._apart, pattern, strict=True)
        return torch.stack([own[..., :end].bmm(values[slot, :, :end]) for (slot, end), own in rows])

    def _in_grid(
        self, left: Float[Tensor, "token group head n"], right: Float[Tensor, "row group n m"]
    ) -> Float[Tensor, "token group head m"]:
        rows, width = self.grid
        padded = left.new_zeros(rows, left.shape[1], width, *left.shape[2:])
        padded[self.row, :, self.column] = left
        product = (padded.flatten(2, 3) @ right).unflatten(2, (width, -1))
        return product[self.row, :, self.column]

    def write(self, store: Float[Tensor, "slot group position d_head"], new: Tensor) -> Tensor:
        """Put new keys or values in `store`, and return the rows that attention reads."""
        store[self.slot, :, self.position] = new.detach()
        rows = store[:, :, : self.length][self.slots]
        if new.requires_grad:
            rows = rows.clone()
            rows[self.row, :, self.position] = new
        return rows


def _attend_alone(
    queries: Float[Tensor, "token group head d_head"],
    keys: Float[Tensor, "group position d_head"],
    values: Float[Tensor, "group position d_head"],
    shared: tuple[Tensor, Tensor],
    reach: Reach,
) -> Float[Tensor, "token heads d_head"]:
    """For the last tokens of one row."""
    count, by_group = len(queries), queries.permute(1, 2, 0, 3)
    flat = by_group.flatten(1, 2)
    scores = torch.cat([flat @ shared[0].mT, flat @ keys.mT], -1).unflatten(1, (-1, count))
    places = torch.arange(scores.shape[-1])[-count:]
    scores[..., -count:].masked_fill_(places > places[:, None], -torch.inf)
    pattern = reach(scores, places).softmax(-1).flatten(1, 2)
    on_prompt, on_own = pattern.split([shared[1].shape[1], values.shape[1]], -1)
    read = (on_prompt @ shared[1] + on_own @ values).view(by_group.shape)
    return read.flatten(0, 1).transpose(0, 1)


class Cache:
    """Slots that grow as needed. To rewind a slot, write again from an earlier position."""

    def __init__(self, network: Network, prefix: Prefix, slots: int) -> None:
        network.watch.check()
        self.network, self.prefix = network, prefix
        shape = (network.n_layers, slots, network.n_groups, 0, network.d_head)
        self._keys = self._values = network.zeros(*shape)
        self._used = [0] * slots

    def forward(
        self, chunks: Sequence[Chunk], tap: Tap = real_mlp
    ) -> Float[Tensor, "token d_model"]:
        """The final residual stream of the chunks' tokens, in the order given."""
        layouts = [
            Layout(list(run), self.network)
            for _, run in groupby(chunks, key=lambda chunk: len(chunk.tokens) == 1)
        ]
        self._reserve({chunk.slot: chunk.start + len(chunk.tokens) for chunk in chunks})
        sizes = [len(layout.tokens) for layout in layouts]

        def attend(layer: int, *new: Tensor) -> Tensor:
            shared = self.prefix.keys[layer], self.prefix.values[layer]
            parts = zip(layouts, *(tensor.split(sizes) for tensor in new), strict=True)
            keys, values = self._keys[layer], self._values[layer]
            reach = self.network.blocks[layer].reach
            return torch.cat(
                [
                    at.attend(q, shared, at.write(keys, k), at.write(values, v), reach)
                    for at, q, k, v in parts
                ]
            )

        tokens = torch.cat([layout.tokens for layout in layouts])
        positions = torch.cat([layout.position for layout in layouts]) + len(self.prefix)
        return self.network.forward(tokens, positions, attend, tap)

    def read(self, slot: int, start: int, stop: int) -> tuple[Tensor, Tensor]:
        """Copies of a slot's keys and values, each `[layer, group, position, d_head]`."""
        span = (slice(None), slot, slice(None), slice(start, stop))
        return self._keys[span].clone(), self._values[span].clone()

    def write(self, slot: int, start: int, keys: Tensor, values: Tensor) -> None:
        """Put back what `read` gave."""
        self._reserve({slot: start + keys.shape[2]})
        for store, saved in ((self._keys, keys), (self._values, values)):
            store[:, slot, :, start : start + saved.shape[2]] = saved

    def _reserve(self, lengths: Mapping[int, int]) -> None:
        """By slot."""
        if (length := max(lengths.values())) > self._keys.shape[3]:
            self._keys = self._grown(self._keys, length)
            self._values = self._grown(self._values, length)
        for slot, length in lengths.items():
            self._used[slot] = max(self._used[slot], length)

    def _grown(self, old: Tensor, length: int) -> Tensor:
        """On a CPU only the pages that are written take memory, so one long sequence does not make
        every slot as costly."""
        on_cpu = old.device.type == "cpu"
        length += max(_GROWTH, length // (2 if on_cpu else 8))
        shape = (*old.shape[:3], length, old.shape[4])
        if on_cpu:
            pages = mmap.mmap(-1, math.prod(shape) * old.itemsize, access=mmap.ACCESS_COPY)
            if sys.platform == "linux":
                with suppress(OSError):  # a kernel without huge pages
                    pages.madvise(mmap.MADV_NOHUGEPAGE)
            new = torch.frombuffer(pages, dtype=old.dtype).view(shape)
        else:
            new = old.new_zeros(shape)
        for slot, used in enumerate(self._used):
            new[:, slot, :, :used] = old[:, slot, :, :used]
        return new
