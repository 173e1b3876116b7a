"""The state of one sequence in the engine: its tokens, its edits and how much is cached."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.cache import Cache
from circuits.model.editing import Schedule, check_edits
from circuits.model.recording import Activity, Part, Recording
from circuits.trace import Edit
from transcoders import FeatureBank


@dataclass(frozen=True)
class Snapshot:
    """A state that a row can return to."""

    tokens: tuple[int, ...]
    edits: tuple[Edit, ...]
    start: int
    keys: Float[Tensor, "layer group position d_head"]
    values: Float[Tensor, "layer group position d_head"]


@dataclass(frozen=True)
class Saved:
    """A state that any row can take up. It holds only the cache that `before` does not."""

    snapshot: Snapshot
    before: "Saved | None"

    @property
    def cached(self) -> int:
        return self.snapshot.start + self.snapshot.keys.shape[2]


class Row:
    """One sequence after the shared prompt, with its edits and its random generator."""

    def __init__(self, cache: Cache, slot: int, bank: FeatureBank | None) -> None:
        self.slot, self._cache, self._bank = slot, cache, bank
        self.tokens: list[int] = []
        self.edits: tuple[Edit, ...] = ()
        self.generator = torch.Generator()
        self.cached = 0
        """How many positions have valid keys and values."""
        self.schedule: Schedule | None = None
        self.seconds = 0.0
        """Its share, by tokens, of the time of the forward passes."""
        self.feature_seconds = 0.0
        """The part of that in which the transcoders ran."""

    def add_edits(self, edits: Iterable[Edit]) -> tuple[Edit, ...]:
        """Returns them with their `start` set. Positions already read are read again."""
        if not (edits := tuple(edits)):
            return ()
        if self._bank is None:
            raise CircuitsError("edits need transcoders, and this engine has none")
        placed = tuple(
            replace(edit, start=min(self.cached, self.cached if edit.stop is None else edit.stop))
            if edit.start is None
            else edit
            for edit in check_edits(edits, self._bank)
        )
        self.cached = min(self.cached, *(edit.start or 0 for edit in placed))
        self._set_edits(self.edits + placed)
        return placed

    def _set_edits(self, edits: tuple[Edit, ...]) -> None:
        if edits != self.edits:
            self.edits = edits
            self.schedule = Schedule(edits) if edits and self._bank else None

    def rewind(self, tokens: Sequence[int], edits: tuple[Edit, ...]) -> None:
        """Go to another state. What it shares with this one stays in the cache."""
        self.cached = min(self.cached, len(tokens) - 1, self._shared(tokens, edits))
        self.tokens = list(tokens)
        self._set_edits(edits)

    def _shared(self, tokens: Sequence[int], edits: tuple[Edit, ...]) -> int:
        """How many positions are computed alike in this state and in another."""
        pairs = zip(self.tokens, tokens, strict=False)
        differing = (position for position, (old, new) in enumerate(pairs) if old != new)
        other = set() if edits == self.edits else set(self.edits) ^ set(edits)
        return min(len(self.tokens), len(tokens), *differing, *(e.start or 0 for e in other))

    def borrow(self, snapshot: Snapshot) -> None:
        """Take from another state's cache what holds for this one too."""
        held = snapshot.start + snapshot.keys.shape[2]
        stop = min(held, len(self.tokens) - 1, self._shared(snapshot.tokens, snapshot.edits))
        if snapshot.start <= self.cached < stop:
            part = slice(self.cached - snapshot.start, stop - snapshot.start)
            keys, values = snapshot.keys[:, :, part], snapshot.values[:, :, part]
            self._cache.write(self.slot, self.cached, keys, values)
            self.cached = stop

    def snapshot(self, start: int) -> Snapshot:
        """The present state, with its cache from `start` on."""
        saved = self._cache.read(self.slot, start, self.cached)
        return Snapshot(tuple(self.tokens), self.edits, start, *saved)

    def restore(self, snapshot: Snapshot) -> None:
        """Return to a state without reading its tokens again."""
        self.rewind(snapshot.tokens, snapshot.edits)
        if self.cached >= snapshot.start:
            self._cache.write(self.slot, snapshot.start, snapshot.keys, snapshot.values)
            self.cached = snapshot.start + snapshot.keys.shape[2]

    def save(self, before: Saved | None) -> Saved:
        """The present state, which went on from `before`."""
        return Saved(self.snapshot(before.cached if before else 0), before)

    def load(self, saved: Saved) -> None:
        """Take up a state, and copy in the part of its cache that this row lacks."""
        self.rewind(saved.snapshot.tokens, saved.snapshot.edits)
        lacking, link = [], saved
        while link.cached > self.cached:
            lacking.append(link.snapshot)
            if link.before is None:
                break
            link = link.before
        for part in lacking:
            self._cache.write(self.slot, part.start, part.keys, part.values)
        self.cached = max(self.cached, saved.cached)

    def clear(self) -> None:
        self.tokens, self.cached = [], 0
        self._set_edits(())

    def recording(self, start: int, parts: Sequence[Part]) -> Recording | None:
        """Of the positions from `start` to the last that was read."""
        if not parts:
            return None
        activities, finals = zip(*parts, strict=True)
        activity, fixed = Activity.join(activities), self._bank and self._bank.k
        return Recording(
            start,
            tuple(self.tokens[start : self.cached]),
            activity if fixed else activity.trimmed(),
            torch.cat(finals),
            self._cache.prefix,
            *self._cache.read(self.slot, 0, self.cached),
        )
