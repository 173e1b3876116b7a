"""Build a whole graph within a node budget.

1. Sweep from the roots, which are usually the logits.
2. Rank the active features by their influence through the nodes swept so far.
3. Sweep from the best of those not yet swept, in batches of neighbouring positions.
4. Repeat 2 and 3 until the budget is spent, and sum the other features into `omitted`.

Memory is the budget times the number of active features, up to a cap. Past the cap, only the
features with the most direct effect on the logits are candidates.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.attribution.graph import FEATURE, PROMPT, RESIDUE, TOKEN, Graph
from circuits.attribution.influence import reaching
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
_MOST_EDGES = 2**27
"""The cap on the edges that are held from candidate features."""
_WAVE = 2**15
"""Targets times positions in one pass over the layers, which bounds a sweep's memory."""
_BATCH = (192, 1536)
"""Targets times positions in one matrix product: enough to be fast, and few enough to cache."""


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
    model: Model, bank: FeatureBank, recording: Recording, logits: Logits, nodes: int
) -> Graph:
    roots, last = logit_roots(model.network, recording, logits), logits.positions.argmax()
    return explain(model, bank, recording, roots, int(logits.tokens[last]), nodes)


@torch.no_grad()
def explain(
    model: Model, bank: FeatureBank, recording: Recording, roots: Roots, following: int, nodes: int
) -> Graph:
    """`following` is the token after the recording."""
    if nodes < 0:
        raise CircuitsError(f"the node budget is {nodes}, and cannot be negative")
    return _Builder(model, bank, recording, roots).build(nodes, following)


def _waves(positions: Sequence[int]) -> Iterator[list[list[int]]]:
    """Targets' numbers in batches that need little padding, and the batches in waves."""
    wave: list[list[int]] = []
    width = held = 0
    for number in sorted(range(len(positions)), key=lambda n: -positions[n]):
        length, count = positions[number] + 1, len(wave[-1]) if wave else 0
        full = count * width >= _BATCH[1] and count >= 4
        if not wave or full or (count * width >= _BATCH[0] and length < 0.95 * width):
            if held >= _WAVE:
                yield wave
                wave, held = [], 0
            wave.append([])
            width = length
        wave[-1].append(number)
        held += width
    yield wave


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
        self.biases[rows], self.feature_sums[rows] = effects.bias, features.sum(1)
        self.sizes[rows] = (features.abs().sum(1) + others.abs().sum(1)).clamp(min=1e-20)

    def influence(self, weights: Float[Tensor, " logit"], chosen: Tensor) -> Tensor:
        """Of every column of `features`. The rows are the roots, then the `chosen` columns."""
        rows = self.features[: len(weights) + len(chosen)]
        sizes = self.sizes[: len(rows)]
        among = functional.pad(rows[:, chosen].abs() / sizes[:, None], (len(weights), 0))
        flows = reaching(among, functional.pad(weights, (0, len(chosen)))) / sizes
        influence = torch.zeros_like(rows[0])
        for flow, part in zip(flows.split(16), rows.split(16), strict=True):
            influence.addmv_(part.abs().T, flow)
        return influence


class _Builder:
    def __init__(self, model: Model, bank: FeatureBank, recording: Recording, roots: Roots) -> None:
        self.model, self.network, self.bank, self.recording = model, model.network, bank, recording
        self.roots, self.weights = roots, roots.weights
        self.activations = recording.activity.activations.flatten()
        upstream = recording.activity.activations != 0
        upstream[int(roots.layers.max()) :] = False
        self.active = upstream.flatten()

    def build(self, budget: int, following: int) -> Graph:
        n_roots, active = len(self.weights), self.active
        budget = min(budget, int(active.sum()))
        room = min(max(_MOST_EDGES // (n_roots + budget), budget), len(active))
        rows, pool = self._start(n_roots + budget, room)
        chosen = pool[:0]
        while len(chosen) < budget:
            count = min(-(-budget // _ROUNDS), budget - len(chosen))
            influence = rows.influence(self.weights, chosen).masked_fill(~active[pool], -1)
            best = influence.index_fill(0, chosen, -1).topk(count).indices
            self._sweep_features(pool[best], rows, n_roots + len(chosen))
            chosen = torch.cat([chosen, best])
        return self._graph(rows, chosen, pool, following)

    def _features(self, slots: Int[Tensor, " feature"]) -> Int[Tensor, "feature 3"]:
        """Layer, position and index."""
        indices = self.recording.activity.indices
        _, length, k = indices.shape
        return torch.stack(
            [slots // (length * k), slots // k % length, indices.flatten()[slots]], 1
        )

    def _start(self, count: int, room: int) -> tuple[_Rows, Tensor]:
        """`count` rows, with the roots' filled in, and the `room` slots that are candidates."""
        shape, slots = self.recording.activity.indices.shape, len(self.activations)
        every, numbers = (
            torch.arange(n, device=self.weights.device) for n in (slots, len(self.weights))
        )
        pool = None
        if room < slots:
            direct = torch.zeros_like(self.activations).masked_fill(~self.active, -1)
            for some in numbers.split(max(_MOST_EDGES // slots, 1)):
                rows = self._sweep_roots(some, _Rows(len(some), shape, direct, None))
                direct += rows.influence(self.weights[some], every[:0])
                del rows
            pool = direct.topk(room, sorted=False).indices.sort().values
        rows = self._sweep_roots(numbers, _Rows(count, shape, self.activations, pool))
        return rows, every if pool is None else pool

    def _sweep_roots(self, which: Tensor, rows: _Rows) -> _Rows:
        roots = self.roots
        self._sweep(roots.directions[which], roots.layers[which], roots.positions[which], rows, 0)
        rows.biases[: len(which)] += roots.biases[which]
        return rows

    def _sweep_features(self, slots: Int[Tensor, " feature"], rows: _Rows, first: int) -> None:
        features = self._features(slots)
        directions, biases = feature_readouts(self.network, self.bank, self.recording, features)
        self._sweep(directions, features[:, 0], features[:, 1], rows, first)
        rows.biases[first : first + len(slots)] += biases

    def _sweep(
        self, directions: Tensor, layers: Tensor, positions: Tensor, rows: _Rows, first: int
    ) -> None:
        """Fills in `rows`, from the row `first` on."""
        for wave in _waves(positions.tolist()):
            batches = [positions.new_tensor(batch) for batch in wave]
            targets = (single_targets(directions[b], layers[b], positions[b]) for b in batches)
            swept = sweep_batches(self.network, self.bank, self.recording, targets)
            for batch in batches:
                rows.put(first + batch, swept.pop(0))

    def _graph(self, rows: _Rows, chosen: Tensor, pool: Tensor, following: int) -> Graph:
        chosen, order = chosen.sort()
        roots, n_roots, slots = self.roots, len(self.weights), pool[chosen]
        order = torch.cat([order + n_roots, torch.arange(n_roots, device=order.device)])
        among = rows.features[:, chosen]
        scales = self.recording.activity.edited.flatten()[slots] / self.activations[slots]
        numbers = {
            "values": torch.cat([self.activations[slots], roots.values]),
            "edges": torch.cat([rows.others, functional.pad(among, (0, n_roots))], 1)[order],
            "omitted": (rows.feature_sums - among.sum(1))[order],
            "biases": rows.biases[order],
            "logit_weights": functional.pad(self.weights, (len(chosen), 0)),
            "logprobs": roots.logprobs,
            "entropies": roots.entropies,
            "scales": functional.pad(scales, (0, n_roots), value=1),
        }
        ids = (*self.recording.tokens, following)
        nodes = zip(("kinds", "layers", "positions", "indices"), self._nodes(slots), strict=True)
        tensors: dict[str, Any] = {name: part.cpu() for name, part in (*nodes, *numbers.items())}
        return Graph(
            tuple(self.model.tokenizer.decode([token]) for token in ids),
            self.network.n_layers,
            int(self.activations.count_nonzero()),
            model=self.model.checkpoint.name,
            bank=self.bank.fingerprint,
            **tensors,
        )

    def _nodes(self, slots: Int[Tensor, " feature"]) -> Int[Tensor, "4 node"]:
        """Kind, layer, position and index."""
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
        return torch.cat([torch.stack(torch.broadcast_tensors(*group)) for group in columns], 1)
