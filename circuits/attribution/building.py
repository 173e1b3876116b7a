"""Build a step's whole graph within a node budget.

1. Sweep from the logit of each of the step's tokens.
2. Rank the active features by their influence through the nodes swept so far.
3. Sweep from the best of those not yet swept, in batches of neighbouring positions.
4. Repeat 2 and 3 until the budget is spent, and sum the other features into `omitted`.

Memory is the budget times the number of active features.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.attribution.graph import FEATURE, LOGIT, PROMPT, RESIDUE, TOKEN, Graph
from circuits.attribution.influence import propagate, shares
from circuits.attribution.sweep import feature_directions, logit_directions, single_targets, sweep
from circuits.errors import CircuitsError
from circuits.model.loading import Model
from circuits.model.recording import Recording
from transcoders import Bank

_ROUNDS = 4
_BATCH = 8
_CERTAIN_TOKEN_WEIGHT = 0.1
"""A logit's weight is this plus the chance of any other token, so that the budget goes to the
tokens that the model had to decide, and not to those that it only copied."""


@torch.no_grad()
def build_graph(
    model: Model, bank: Bank, recording: Recording, step: Sequence[int], nodes: int
) -> Graph:
    """`recording` runs from position 0 to the position that predicts the last token of `step`."""
    if nodes < 0:
        raise CircuitsError(f"the node budget is {nodes}, and cannot be negative")
    return _Builder(model, bank, recording, step).build(nodes)


class _Builder:
    """A row holds a target's inputs: every (layer, position, k) slot, then the other sources."""

    def __init__(self, model: Model, bank: Bank, recording: Recording, step: Sequence[int]) -> None:
        self.model, self.network, self.bank, self.recording = model, model.network, bank, recording
        self.step = torch.tensor(step, device=self.network.device)
        self.positions = torch.arange(len(recording), device=self.network.device)
        self.step_positions = self.positions[-len(step) :]
        self.activations = recording.activity.activations.flatten()
        self.logits = self.network.logits(recording.final[-len(step) :])

    def build(self, budget: int) -> Graph:
        said = [*self.recording.tokens[1:], int(self.step[-1])]
        directions = logit_directions(self.network, self.recording, said)[self.step_positions]
        last = torch.full_like(self.step, self.network.n_layers)
        rows, biases = self._sweep(directions, last, self.step_positions)
        logprobs = self.logits.log_softmax(-1).gather(1, self.step[:, None])[:, 0]
        weights = 1 - logprobs.exp() + _CERTAIN_TOKEN_WEIGHT
        weights /= weights.sum()
        chosen = self.step.new_zeros(0)
        budget = min(budget, int(self.activations.count_nonzero()))
        while len(chosen) < budget:
            count = min(-(-budget // _ROUNDS), budget - len(chosen))
            best = self._most_influential(rows, chosen, weights, count)
            new_rows, new_biases = self._sweep_features(best)
            chosen = torch.cat([best, chosen])
            rows, biases = torch.cat([new_rows, rows]), torch.cat([new_biases, biases])
        chosen, order = chosen.sort()
        order = torch.cat([order, torch.arange(len(chosen), len(rows), device=order.device)])
        return self._graph(chosen, rows[order], biases[order], weights, logprobs)

    def _most_influential(self, rows: Tensor, chosen: Tensor, weights: Tensor, n: int) -> Tensor:
        strengths = shares(rows)
        direct = weights @ strengths[len(chosen) :]
        influence = direct + propagate(strengths[: len(chosen)], chosen, direct[chosen])
        candidates = influence[: len(self.activations)].masked_fill(self.activations == 0, -1)
        return candidates.index_fill(0, chosen, -1).topk(n).indices

    def _features(self, slots: Int[Tensor, " feature"]) -> Int[Tensor, "feature 3"]:
        """Layer, position and index."""
        indices = self.recording.activity.indices
        layers, positions, _ = torch.unravel_index(slots, indices.shape)
        return torch.stack([layers, positions, indices.flatten()[slots]], 1)

    def _sweep_features(self, slots: Int[Tensor, " feature"]) -> tuple[Tensor, Tensor]:
        features = self._features(slots)
        directions = feature_directions(self.network, self.bank, self.recording, features)
        rows, biases = self._sweep(directions, features[:, 0], features[:, 1])
        own = [self.bank[layer].b_enc[index] for layer, _, index in features.tolist()]
        return rows, biases + torch.stack(own)

    def _sweep(
        self, directions: Float[Tensor, "target d_model"], layers: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each target's row, and the effect of the decoders' biases on it."""
        shape = self.recording.activity.indices.shape
        sizes = [shape.numel(), 1, shape[1], shape[0] * shape[1]]
        rows = directions.new_zeros(len(directions), sum(sizes))
        features, prompt, tokens, residues = rows.split(sizes, 1)
        biases = directions.new_zeros(len(directions))
        for batch in positions.argsort().split(_BATCH):
            targets = single_targets(directions[batch], layers[batch], positions[batch])
            effects = sweep(self.network, self.bank, self.recording, targets)
            reach = effects.tokens.shape[1]
            features.unflatten(1, shape)[batch, :, :reach] = effects.features
            residues.unflatten(1, shape[:2])[batch, :, :reach] = effects.residues
            tokens[batch, :reach] = effects.tokens
            prompt[batch, 0], biases[batch] = effects.prompt.sum(1), effects.bias
        return rows, biases

    def _graph(
        self, chosen: Tensor, rows: Tensor, biases: Tensor, weights: Tensor, logprobs: Tensor
    ) -> Graph:
        slots, n_layers = len(self.activations), self.network.n_layers
        tokens = self.step.new_tensor(self.recording.tokens)
        grid = torch.cartesian_prod(torch.arange(n_layers).to(tokens), self.positions)
        groups = [  # kind, layer, position, index
            (PROMPT, -1, -1, [-1]),
            (TOKEN, -1, self.positions, tokens),
            (RESIDUE, *grid.T, -1),
            (FEATURE, *self._features(chosen).T),
            (LOGIT, n_layers, self.step_positions, self.step),
        ]
        columns = [[torch.as_tensor(column).cpu() for column in group] for group in groups]
        table = torch.cat([torch.stack(torch.broadcast_tensors(*group)) for group in columns], 1)
        centred = self.logits.gather(1, self.step[:, None])[:, 0] - self.logits.mean(-1)
        no_outputs = rows.new_zeros(len(rows), len(self.step))
        numbers = {
            "values": torch.cat([self.activations[chosen], centred]),
            "edges": torch.cat([rows[:, slots:], rows[:, chosen], no_outputs], 1),
            "omitted": rows[:, :slots].sum(1) - rows[:, chosen].sum(1),
            "biases": biases,
            "logit_weights": torch.cat([weights.new_zeros(len(chosen)), weights]),
            "logprobs": logprobs,
            "entropies": torch.special.entr(self.logits.softmax(-1)).sum(-1),
        }
        ids = (*self.recording.tokens, int(self.step[-1]))
        return Graph(
            tuple(self.model.tokenizer.decode([token]) for token in ids),
            n_layers,
            int(self.activations.count_nonzero()),
            *table,
            **{name: tensor.cpu() for name, tensor in numbers.items()},
        )
