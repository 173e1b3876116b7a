"""The attribution graph of one step, as tensors.

Nodes are in causal order: the shared prompt, tokens, residues, features (by layer), logits.
Features and logits are the *targets*, the only nodes with inputs. They come last, so row `i` of
`edges` holds the inputs of node `first_target + i`.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import networkx as nx
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.attribution.influence import covering, reaching, shares
from circuits.errors import CircuitsError
from circuits.storage import read_tensors, reading, write_tensors
from circuits.trace import Feature

KINDS = ("prompt", "token", "residue", "feature", "logit")
PROMPT, TOKEN, RESIDUE, FEATURE, LOGIT = range(len(KINDS))


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """For each target, `edges.sum(1) + omitted + biases` is its value."""

    tokens: tuple[str, ...]
    """The text at each position, from the end of the shared prompt to the end of the step."""
    n_layers: int
    active_features: int
    """How many (feature, position) pairs were active, of which the feature nodes are some."""
    kinds: Int[Tensor, " node"]
    """Indices into `KINDS`."""
    layers: Int[Tensor, " node"]
    """-1 for the prompt and tokens, and `n_layers` for logits."""
    positions: Int[Tensor, " node"]
    """A logit is at the position that predicts its token. The prompt is at -1."""
    indices: Int[Tensor, " node"]
    """A feature's index, or the id of a token or of a logit's token; otherwise -1."""
    values: Float[Tensor, " target"]
    """A feature's activation before edits; a logit less the mean logit."""
    edges: Float[Tensor, "target node"]
    """Direct effects."""
    omitted: Float[Tensor, " target"]
    """The summed effect of sources that the node budget or pruning left out."""
    biases: Float[Tensor, " target"]
    logit_weights: Float[Tensor, " target"]
    """How much each logit counts towards influence. They sum to 1; features have 0."""
    logprobs: Float[Tensor, " logit"]
    entropies: Float[Tensor, " logit"]

    def __len__(self) -> int:
        return len(self.kinds)

    def __repr__(self) -> str:
        counts = ", ".join(f"{self.count(k)} {kind}" for k, kind in enumerate(KINDS))
        return f"Graph(nodes: {counts}; edges: {int(self.edges.count_nonzero())})"

    @property
    def first_target(self) -> int:
        return len(self) - len(self.edges)

    def count(self, kind: int) -> int:
        return int((self.kinds == kind).sum())

    @cached_property
    def influence(self) -> Float[Tensor, " node"]:
        """The share of the logits' input that passes through each node, over all paths."""
        strengths = shares(self.edges)
        on_targets = reaching(strengths[:, self.first_target :], self.logit_weights)
        return torch.cat([on_targets @ strengths[:, : self.first_target], on_targets])

    def feature_influence(self) -> dict[Feature, float]:
        """Summed over positions, the largest first."""
        totals: dict[Feature, float] = {}
        for node in (self.kinds == FEATURE).nonzero()[:, 0].tolist():
            feature = Feature(int(self.layers[node]), int(self.indices[node]))
            totals[feature] = totals.get(feature, 0) + float(self.influence[node])
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def prune(self, nodes: float = 0.8, edges: float = 0.98) -> "Graph":
        """Keep the fewest nodes, then edges, that hold these shares of the influence.

        The prompt, tokens and logits always stay. What is cut is added to `omitted`.
        """
        if not (0 <= nodes <= 1 and 0 <= edges <= 1):
            raise CircuitsError(f"pruning takes shares from 0 to 1, not {nodes} and {edges}")
        optional = (self.kinds == FEATURE) | (self.kinds == RESIDUE)
        graph = self._keep(covering(self.influence * optional, nodes) | ~optional)
        flows = shares(graph.edges) * graph.influence[graph.first_target :, None]
        kept = graph.edges * covering(flows, edges)
        return replace(graph, edges=kept, omitted=graph.omitted + (graph.edges - kept).sum(1))

    def _keep(self, nodes: Bool[Tensor, " node"]) -> "Graph":
        targets = nodes[self.first_target :]
        rows = self.edges[targets]
        return replace(
            self,
            kinds=self.kinds[nodes],
            layers=self.layers[nodes],
            positions=self.positions[nodes],
            indices=self.indices[nodes],
            values=self.values[targets],
            edges=rows[:, nodes],
            omitted=self.omitted[targets] + rows[:, ~nodes].sum(1),
            biases=self.biases[targets],
            logit_weights=self.logit_weights[targets],
        )

    def to_networkx(self) -> "nx.DiGraph[str]":
        """Nodes are named like `feature:L12/345@7`. An edge's `weight` is its direct effect."""
        digraph: nx.DiGraph[str] = nx.DiGraph()
        columns = (self.kinds, self.layers, self.positions, self.indices, self.influence)
        values = [None] * self.first_target + self.values.tolist()
        for kind, layer, position, index, influence, value in zip(
            *(column.tolist() for column in columns), values, strict=True
        ):
            what = {FEATURE: f":{Feature(layer, index)}", RESIDUE: f":L{layer}"}.get(kind, "")
            if kind == LOGIT and f"logit@{position}" in digraph:
                what = f":{index}"
            digraph.add_node(
                "prompt" if kind == PROMPT else f"{KINDS[kind]}{what}@{position}",
                kind=KINDS[kind],
                layer=layer,
                position=position,
                index=index,
                token="" if kind == PROMPT else self.tokens[position + (kind == LOGIT)],
                influence=influence,
                **({} if value is None else {"value": value}),
            )
        names, present = list(digraph), self.edges != 0
        digraph.add_weighted_edges_from(
            (names[source], names[self.first_target + row], weight)
            for (row, source), weight in zip(
                present.nonzero().tolist(), self.edges[present].tolist(), strict=True
            )
        )
        return digraph

    def save(self, path: str | Path) -> None:
        """As one safetensors file."""
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        tensors = {name: parts.pop(name) for name in list(parts) if torch.is_tensor(parts[name])}
        write_tensors(Path(path), "graph", tensors, parts)

    @classmethod
    def load(cls, path: str | Path) -> "Graph":
        """Needs no model."""
        tensors, header = read_tensors(Path(path), "graph")
        with reading(Path(path)):
            header.update(tensors, tokens=tuple(header["tokens"]))
            return cls(**header)
