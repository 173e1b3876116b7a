"""Build a whole graph within a node budget.

1. Sweep from the roots, which are usually the logits.
2. Rank the active features by their influence through the nodes swept so far.
3. Sweep from the best of those not yet swept, in batches of neighbouring positions.
4. Repeat 2 and 3 until the budget is spent, and sum the other features into `omitted`.

Residues may have a budget of their own, and those that it covers are swept in the same rounds.

Memory is the budget times the number of active features, up to a cap. Past the cap, only the
features with the most direct effect on the logits are candidates.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.attribution.graph import FEATURE, PROMPT, RESIDUE, TOKEN, Graph
from circuits.attribution.influence import reaching
from circuits.attribution.residues import residue_readouts
from circuits.attribution.roots import Logits, Roots, logit_roots
from circuits.attribution.sweep import (
    Effects,
    feature_readouts,
    single_targets,
    sweep_batches,
)
from circuits.errors import CircuitsError
from circuits.model.loading import Model
from circuits.model.recording import Recording
from transcoders import FeatureBank

_ROUNDS = 4
MOST_EDGES = 2**27
"""The cap on the edges that are held from candidate features."""
WAVE = 2**15
"""Targets times positions in one pass over the layers, which bounds a sweep's memory."""
_BATCH = (192, 1536)
"""Targets times positions in one matrix product: enough to be fast, and few enough to cache."""
_SPARSER = 3
"""Both are this many times as large where faint paths are skipped."""


@dataclass(frozen=True)
class Budget:
    features: int
    residues: int = 0
    """That are traced to their inputs. For any, the recording needs its hidden states."""
    wanted: Sequence[tuple[int, int, int]] = ()
    """The layer, position and index of features that come first, whatever their influence."""
    tolerance: float = 0.0
    """As a sweep takes it."""

    def __post_init__(self) -> None:
        if not (isinstance(own := self.tolerance, int | float) and 0 <= own < math.inf):
            raise CircuitsError(f"the tolerance is {self.tolerance!r}, and must be a number from 0")
        for count in (self.features, self.residues):
            if not isinstance(count, int) or count < 0:
                raise CircuitsError(f"the node budget is {count!r}, and must be a number from 0")


def build_graph(
    model: Model, bank: FeatureBank, recording: Recording, step: Sequence[int], nodes: int
) -> Graph:
    """`recording` runs from position 0 to the position that predicts the last token of `step`."""
    device = model.network.device
    positions = torch.arange(len(recording) - len(step), len(recording), device=device)
    logits = Logits(positions, torch.tensor(step, device=device))
    return explain_logits(model, bank, recording, logits, nodes)


@torch.no_grad()
def explain_logits(
    model: Model,
    bank: FeatureBank,
    recording: Recording,
    logits: Logits,
    nodes: int,
    tolerance: float = 0.0,
) -> Graph:
    roots, last = logit_roots(model.network, recording, logits), logits.positions.argmax()
    budget = Budget(nodes, tolerance=tolerance)
    return explain(model, bank, recording, roots, int(logits.tokens[last]), budget)


@torch.no_grad()
def explain(
    model: Model,
    bank: FeatureBank,
    recording: Recording,
    roots: Roots,
    following: int,
    budget: Budget,
) -> Graph:
    """`following` is the token after the recording."""
    return _Builder(model, bank, recording, roots, float(budget.tolerance)).build(budget, following)


def _waves(positions: Sequence[int], widened: int) -> Iterator[list[list[int]]]:
    """Targets' numbers in batches that need little padding, and the batches in waves."""
    wave: list[list[int]] = []
    width = held = 0
    for number in sorted(range(len(positions)), key=lambda n: -positions[n]):
        length, count = positions[number] + 1, len(wave[-1]) if wave else 0
        full = count * width >= widened * _BATCH[1] and count >= 4
        if not wave or full or (count * width >= widened * _BATCH[0] and length < 0.95 * width):
            if held >= widened * WAVE:
                yield wave
                wave, held = [], 0
            wave.append([])
            width = length
        wave[-1].append(number)
        held += width
    yield wave


def _in_round(budget: int, number: int) -> int:
    each = -(-budget // _ROUNDS)
    return max(min(each, budget - number * each), 0)


class _Rows:
    """The inputs of the targets swept so far. A slot is a (layer, position, k) of the recording."""

    def __init__(self, count: int, shape: torch.Size, like: Tensor, pool: Tensor | None) -> None:
        """`pool` has the slots whose edges are kept. `None` is all of them."""
        self._shape, self._pool = shape, pool
        self.features = like.new_zeros(count, shape.numel() if pool is None else len(pool))
        self.others = like.new_zeros(count, 1 + shape[1] + shape[0] * shape[1])
        """The prompt, tokens and residues."""
        self.biases, self.feature_sums, self.sizes = like.new_zeros(3, count)
        """`sizes` sums the sizes of all of a target's inputs."""

    def put(self, rows: Tensor, effects: Effects) -> None:
        short = self._shape[1] - effects.tokens.shape[1]
        features = functional.pad(effects.features, (0, 0, 0, short)).flatten(1)
        self.features[rows] = features if self._pool is None else features[:, self._pool]
        padded = (
            functional.pad(e, (0, short)).flatten(1) for e in (effects.tokens, effects.residues)
        )
        self.others[rows] = others = torch.cat([effects.prompt.sum(1, keepdim=True), *padded], 1)
        self.biases[rows], self.feature_sums[rows] = effects.bias, features.sum(1) + effects.skipped
        self.sizes[rows] = (features.abs().sum(1) + others.abs().sum(1)).clamp(min=1e-20)

    def influence(self, weights: Float[Tensor, " logit"], swept: Tensor) -> Tensor:
        """Of every column: those of `features`, and then those of `others`.

        The rows are the roots, and then the `swept` columns.
        """
        count = len(weights) + len(swept)
        sizes, parts = self.sizes[:count], (self.features[:count], self.others[:count])
        among = functional.pad(self.columns(swept)[:count].abs(), (len(weights), 0))
        flows = reaching(among / sizes[:, None], functional.pad(weights, (0, len(swept)))) / sizes
        influence = [torch.zeros_like(rows[0]) for rows in parts]
        for total, rows in zip(influence, parts, strict=True):
            for flow, some in zip(flows.split(16), rows.split(16), strict=True):
                total.addmv_(some.abs().T, flow)
        return torch.cat(influence)

    def columns(self, chosen: Int[Tensor, " column"]) -> Float[Tensor, "row column"]:
        width = self.features.shape[1]
        features = self.features[:, chosen.clamp(max=width - 1)]
        return features.where(chosen < width, self.others[:, (chosen - width).clamp(min=0)])


class _Builder:
    def __init__(
        self, model: Model, bank: FeatureBank, recording: Recording, roots: Roots, tolerance: float
    ) -> None:
        self.model, self.network, self.bank, self.recording = model, model.network, bank, recording
        self.roots, self.weights, self.tolerance = roots, roots.weights, tolerance
        self.activations = recording.activity.activations.flatten()
        upstream = recording.activity.activations != 0
        upstream[int(roots.layers.max()) :] = False
        self.active = upstream.flatten()

    def build(self, budget: Budget, following: int) -> Graph:
        n_roots, active, length = len(self.weights), self.active, len(self.recording)
        features = min(budget.features, int(active.sum()))
        upstream = 0 if self.bank.cross_layer else int(self.roots.layers.max()) * length
        residues, wanted = min(budget.residues, upstream), self._slots(budget.wanted)
        count = n_roots + features + residues
        room = min(max(MOST_EDGES // count, features), len(active))
        rows, pool = self._start(count, room, wanted)
        swept, lengths, first = pool[:0], self.weights[:0], len(pool) + 1 + length
        for number in range(_ROUNDS):
            influence = rows.influence(self.weights, swept)
            influence[: len(pool)][torch.isin(pool, wanted)] = torch.inf
            influence[: len(pool)][~active[pool]] = influence[swept] = -1
            best = influence[: len(pool)].topk(_in_round(features, number)).indices
            left = influence[first : first + upstream].topk(_in_round(residues, number)).indices
            traced = self._sweep_targets(pool[best], left, rows, n_roots + len(swept))
            swept, lengths = torch.cat([swept, best, first + left]), torch.cat([lengths, traced])
        return self._graph(rows, swept, lengths, pool, following)

    def _slots(self, features: Sequence[tuple[int, int, int]]) -> Int[Tensor, " slot"]:
        indices = self.recording.activity.indices
        named = torch.zeros_like(indices, dtype=torch.bool)
        for layer, position, index in features:
            named[layer, position : position + 1] |= (
                indices[layer, position : position + 1] == index
            )
        return (named.flatten() & self.active).nonzero()[:, 0]

    def _features(self, slots: Int[Tensor, " feature"]) -> Int[Tensor, "feature 3"]:
        """Layer, position and index."""
        indices = self.recording.activity.indices
        _, length, k = indices.shape
        return torch.stack(
            [slots // (length * k), slots // k % length, indices.flatten()[slots]], 1
        )

    def _start(self, count: int, room: int, wanted: Tensor) -> tuple[_Rows, Tensor]:
        """`count` rows, with the roots' filled in, and the `room` slots that are candidates."""
        shape, slots = self.recording.activity.indices.shape, len(self.activations)
        every, numbers = (
            torch.arange(n, device=self.weights.device) for n in (slots, len(self.weights))
        )
        pool = None
        if room < slots:
            direct = torch.zeros_like(self.activations).masked_fill(~self.active, -1)
            for some in numbers.split(max(MOST_EDGES // slots, 1)):
                rows = self._sweep_roots(some, _Rows(len(some), shape, direct, None))
                direct += rows.influence(self.weights[some], every[:0])[:slots]
                del rows
            pool = (
                direct.index_fill(0, wanted, torch.inf)
                .topk(room, sorted=False)
                .indices.sort()
                .values
            )
        rows = self._sweep_roots(numbers, _Rows(count, shape, self.activations, pool))
        return rows, every if pool is None else pool

    def _sweep_roots(self, which: Tensor, rows: _Rows) -> _Rows:
        roots = self.roots
        self._sweep(roots.directions[which], roots.layers[which], roots.positions[which], rows, 0)
        rows.biases[: len(which)] += roots.biases[which]
        return rows

    def _sweep_targets(self, slots: Tensor, residues: Tensor, rows: _Rows, first: int) -> Tensor:
        """Some features, and then some residues by their numbers. Gives those residues' lengths."""
        setting, length = (self.network, self.bank, self.recording), len(self.recording)
        features, cells = (
            self._features(slots),
            torch.stack([residues // length, residues % length], 1),
        )
        *theirs, lengths = residue_readouts(*setting, cells)
        directions, biases = map(
            torch.cat, zip(feature_readouts(*setting, features), theirs, strict=True)
        )
        layers, positions = torch.cat([features[:, :2], cells]).T
        if len(layers):
            self._sweep(directions, layers, positions, rows, first)
            rows.biases[first : first + len(layers)] += biases
        return lengths

    def _sweep(
        self, directions: Tensor, layers: Tensor, positions: Tensor, rows: _Rows, first: int
    ) -> None:
        """Fills in `rows`, from the row `first` on."""
        for wave in _waves(positions.tolist(), _SPARSER if self.tolerance else 1):
            batches = [positions.new_tensor(batch) for batch in wave]
            targets = (single_targets(directions[b], layers[b], positions[b]) for b in batches)
            swept = sweep_batches(self.network, self.bank, self.recording, targets, self.tolerance)
            for batch in batches:
                rows.put(first + batch, swept.pop(0))

    def _graph(
        self, rows: _Rows, swept: Tensor, lengths: Tensor, pool: Tensor, following: int
    ) -> Graph:
        """`swept` has the columns that became targets, and `lengths` the residues' values."""
        roots, n_roots, is_feature = self.roots, len(self.weights), swept < len(pool)
        slots, traced = pool[swept[is_feature]], swept[~is_feature] - len(pool)
        sources, features, last = self._nodes(slots)
        targets, values = sources.new_zeros(4, len(swept)), self.weights.new_zeros(len(swept))
        targets[:, is_feature], targets[:, ~is_feature] = features, sources[:, traced]
        values[is_feature], values[~is_feature] = self.activations[slots], lengths
        scales = torch.ones_like(values)
        scales[is_feature] = self.recording.activity.edited.flatten()[slots] / values[is_feature]
        order = (targets[1] * (int(swept.max()) + 1 if len(swept) else 0) + swept).argsort()
        by_row = torch.cat([order + n_roots, torch.arange(n_roots, device=order.device)])
        among = rows.columns(swept)
        stay = torch.ones_like(sources[0], dtype=torch.bool).index_fill(0, traced, False)
        edges = [rows.others[:, stay], functional.pad(among[:, order], (0, n_roots))]
        numbers = {
            "values": torch.cat([values[order], roots.values]),
            "edges": torch.cat(edges, 1)[by_row],
            "omitted": (rows.feature_sums - among[:, is_feature].sum(1))[by_row],
            "biases": rows.biases[by_row],
            "logit_weights": functional.pad(self.weights, (len(swept), 0)),
            "logprobs": roots.logprobs,
            "entropies": roots.entropies,
            "scales": functional.pad(scales[order], (0, n_roots), value=1),
        }
        ids, every = (
            (*self.recording.tokens, following),
            [sources[:, stay], targets[:, order], last],
        )
        nodes = zip(("kinds", "layers", "positions", "indices"), torch.cat(every, 1), strict=True)
        tensors: dict[str, Any] = {name: part.cpu() for name, part in (*nodes, *numbers.items())}
        return Graph(
            tuple(self.model.tokenizer.decode([token]) for token in ids),
            self.network.n_layers,
            int(self.activations.count_nonzero()),
            model=self.model.checkpoint.name,
            bank=self.bank.fingerprint,
            published="" if Path(source := self.bank.source or ".").is_dir() else source,
            tolerance=self.tolerance,
            **tensors,
        )

    def _nodes(self, slots: Int[Tensor, " feature"]) -> list[Int[Tensor, "4 node"]]:
        """Kind, layer, position and index: of the sources, of the features and of the roots."""
        n_layers, device = self.network.n_layers, slots.device
        positions = torch.arange(len(self.recording), device=device)
        grid = torch.cartesian_prod(torch.arange(n_layers, device=device), positions)
        groups = [
            (PROMPT, -1, -1, [-1]),
            (TOKEN, -1, positions, self.recording.tokens),
            (RESIDUE, *grid.T, -1),
            (FEATURE, *self._features(slots).T),
            (self.roots.kind, self.roots.layers, self.roots.positions, self.roots.indices),
        ]
        columns = [[torch.as_tensor(part, device=device) for part in group] for group in groups]
        *sources, features, roots = (torch.stack(torch.broadcast_tensors(*own)) for own in columns)
        return [torch.cat(sources, 1), features, roots]
