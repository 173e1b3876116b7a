"""The attribution graph of one step, as tensors.

Nodes are in causal order: the shared prompt, tokens, residues, features (by layer), logits.
A residue is an error node: what the features leave unexplained of an MLP's output.
The *targets* are the nodes with inputs: features, logits, and any residues that were traced, which
stand among the features of their layer. Targets come last, so row `i` of `edges` holds the inputs
of node `first_target + i`. The *roots* are what the graph explains: its logits or, if it has none,
its last feature.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import networkx as nx
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.attribution.difference import Difference
from circuits.attribution.influence import Scores, covering, influence_of, scores_of, shares
from circuits.attribution.paths import Route, predicted_changes, strongest_paths, total_effects
from circuits.attribution.soundness import checksum_of, fault_of
from circuits.display import draw
from circuits.errors import CircuitsError, DamagedError
from circuits.storage import read_tensors, reading, write_tensors
from circuits.trace import Edit, Feature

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
    """A feature's activation before edits, a residue's length, a logit less the mean or a rival."""
    edges: Float[Tensor, "target node"]
    """Direct effects."""
    omitted: Float[Tensor, " target"]
    """The summed effect of sources that the node budget or pruning left out."""
    biases: Float[Tensor, " target"]
    logit_weights: Float[Tensor, " target"]
    """How much each root counts towards influence. They sum to 1; other targets have 0."""
    logprobs: Float[Tensor, " logit"]
    entropies: Float[Tensor, " logit"]
    scales: Float[Tensor, " target"] | None = None
    """What edits multiplied each feature by. `None` if that is not known."""
    suspects: tuple[Feature, ...] = ()
    rival: tuple[int, str] | None = None
    """The id and text of the token whose logit is subtracted, in place of the mean logit."""
    model: str = ""
    bank: str = ""
    """The fingerprint of the transcoders."""
    edits: str = ""
    """A hash of the edits that it was made under."""
    unpruned_sources: tuple[float, ...] | None = None
    """The `source_shares` of the graph that this one was pruned from."""
    suspects_at: int | None = None
    """The position at which the suspects chose a token, if that is known."""
    candidates: tuple[str, ...] = ()
    """The logits' tokens, if all are at one position."""
    gradients: Float[Tensor, "root site"] | None = None
    """The real model's, of the chief roots, for each unit of a feature's activation."""
    gradient_rows: Int[Tensor, " root"] | None = None
    """Which targets those roots are."""
    sites: Int[Tensor, "site 3"] | None = None
    """The layer, position and index of each of the graph's features, wherever it is active."""
    site_sizes: Float[Tensor, "site 2"] | None = None
    """Its activation there, before and after the edits that the graph was made under."""
    curvatures: Float[Tensor, "root site"] | None = None
    """For the chief features, how their gradients change when they are all halved."""
    published: str = ""
    """The transcoders' name on the hub, if they are from there."""
    tolerance: float = 0.0
    """If it is not 0, edges are approximate, as `attention.py` says, and `omitted` has the rest."""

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
        return influence_of(shares(self.edges), self.logit_weights)

    @cached_property
    def signed_influence(self) -> Float[Tensor, " node"]:
        """What each node adds to the weighted sum of the roots, over all paths, in their units."""
        return total_effects(self)

    @cached_property
    def untraced(self) -> "Graph":
        """With no residue's inputs: every residue is where a path starts, as in circuit-tracer."""
        cut = self.kinds[self.first_target :] == RESIDUE
        omitted = self.omitted + self.edges.sum(1) * cut
        return (
            replace(self, edges=self.edges * ~cut[:, None], omitted=omitted) if cut.any() else self
        )

    @cached_property
    def scores(self) -> Scores:
        """Replacement and completeness, as circuit-tracer defines them. Prune a graph afterwards.

        The shared prompt is left out, since what it holds is neither explained nor known not to be.
        """
        edges = self.untraced.edges * (self.kinds != PROMPT)
        return scores_of(edges, self.logit_weights, self.kinds == TOKEN, self.kinds == RESIDUE)

    @property
    def source_shares(self) -> tuple[float, ...]:
        """How much of the influence starts in the shared prompt, in tokens and in residues.

        A pruned graph gives the whole graph's shares, since cutting residues would flatter it.
        """
        if self.unpruned_sources:
            return self.unpruned_sources
        influence, kinds = self.untraced.influence, (PROMPT, TOKEN, RESIDUE)
        return tuple(float(influence[self.kinds == kind].sum()) for kind in kinds)

    @property
    def residue_share(self) -> float:
        """The share of the influence that starts in residues, which no feature explains."""
        return self.source_shares[RESIDUE]

    @property
    def dead_end_share(self) -> float:
        """The share that starts in those residues that were not traced to their inputs."""
        first = self.first_target
        return float(self.influence[:first][self.kinds[:first] == RESIDUE].sum())

    def text_of(self, node: int) -> str:
        """A logit's token, or the token at which any other node stands."""
        kind, position = int(self.kinds[node]), int(self.positions[node])
        if kind == LOGIT and self.candidates:
            return self.candidates[node - len(self)]
        return "" if kind == PROMPT else self.tokens[position + (kind == LOGIT)]

    @property
    def roots(self) -> Bool[Tensor, " node"]:
        weighted = functional.pad(self.logit_weights > 0, (self.first_target, 0))
        return weighted | (self.kinds == LOGIT)

    @cached_property
    def starred(self) -> Bool[Tensor, " node"]:
        """The suspects: where they chose a token or, if that is not known, wherever they are."""
        pairs = zip(self.layers.tolist(), self.indices.tolist(), strict=True)
        named = torch.tensor([pair in self.suspects for pair in pairs]) & (self.kinds == FEATURE)
        return named if self.suspects_at is None else named & (self.positions == self.suspects_at)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of the nodes: `prompt`, `token@3`, `residue:L2@3`, `feature:L12/345@7`, `logit@9`."""
        names: dict[str, None] = {}
        columns = (self.kinds, self.layers, self.positions, self.indices)
        for kind, layer, position, index in torch.stack(columns, 1).tolist():
            what = {FEATURE: f":{Feature(layer, index)}", RESIDUE: f":L{layer}"}.get(kind, "")
            if kind == LOGIT and f"logit@{position}" in names:
                what = f":{index}"
            names["prompt" if kind == PROMPT else f"{KINDS[kind]}{what}@{position}"] = None
        return tuple(names)

    def explains(self, tokens: Sequence[int], last: int, bank: str, edits: str) -> bool:
        """Whether its roots are logits of some of the `last` of these tokens, in their context."""
        read = self.indices[self.kinds == TOKEN].tolist()
        said = self.positions[self.kinds == LOGIT] + 1
        if not len(said) or said.min() < len(tokens) - last:
            return False
        if self.bank and (self.bank, self.edits) != (bank, edits):
            return False
        return [*read, int(self.indices[-1])] == list(tokens[: len(read) + 1])

    def feature_influence(self) -> dict[Feature, float]:
        """Summed over positions, the largest first."""
        totals: dict[Feature, float] = {}
        for node in ((self.kinds == FEATURE) & ~self.roots).nonzero()[:, 0].tolist():
            feature = Feature(int(self.layers[node]), int(self.indices[node]))
            totals[feature] = totals.get(feature, 0) + float(self.influence[node])
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def prune(self, nodes: float = 0.8, edges: float = 0.98) -> "Graph":
        """Keep the fewest nodes, then edges, that hold these shares of the influence.

        The prompt, tokens and roots always stay. What is cut is added to `omitted`.
        """
        if not (0 <= nodes <= 1 and 0 <= edges <= 1):
            raise CircuitsError(f"pruning takes shares from 0 to 1, not {nodes} and {edges}")
        optional = ((self.kinds == FEATURE) | (self.kinds == RESIDUE)) & ~self.roots
        graph = self._keep(covering(self.influence * optional, nodes) | ~optional)
        flows = shares(graph.edges) * graph.influence[graph.first_target :, None]
        kept = graph.edges * covering(flows, edges)
        return replace(graph, edges=kept, omitted=graph.omitted + (graph.edges - kept).sum(1))

    def _keep(self, nodes: Bool[Tensor, " node"]) -> "Graph":
        targets = nodes[self.first_target :]
        rows, chief = self.edges[targets], self.gradient_rows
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
            scales=None if self.scales is None else self.scales[targets],
            unpruned_sources=self.source_shares,
            gradient_rows=None if chief is None else targets.cumsum(0)[chief] - 1,
        )

    def paths(self, source: str, target: str, count: int = 5) -> list[Route]:
        """The paths with the largest effects, from one of the `names` to another."""
        for name in (source, target):
            if name not in self.names:
                raise CircuitsError(f"the graph has no node {name!r}: see graph.names")
        if count < 1:
            raise CircuitsError(f"the count of paths is {count}, and must be at least 1")
        return strongest_paths(self, self.names.index(source), self.names.index(target), count)

    def predict(self, *edits: Edit, frozen: bool = False) -> dict[str, float]:
        """The change in each root that the edits should bring: by the real model's gradient for
        the roots that have one and, for the others or with `frozen`, along the edges.

        A feature that is not among its nodes changes nothing.
        """
        for edit in edits:
            named = isinstance(edit, Edit) and isinstance(edit.feature, tuple)
            if not named or not 0 <= edit.feature[0] < self.n_layers or edit.feature[1] < 0:
                raise CircuitsError(f"{edit!r} is not an edit of one of this model's features")
        changes = predicted_changes(self, edits, frozen)[self.roots[self.first_target :]]
        names = (self.names[node] for node in self.roots.nonzero()[:, 0].tolist())
        return dict(zip(names, changes.tolist(), strict=True))

    def difference(self, after: "Graph") -> Difference:
        """What changed from this graph to `after`."""
        if self.bank and after.bank and self.bank != after.bank:
            raise CircuitsError("the graphs come from different transcoders, so no feature matches")
        return Difference(self, after)

    def to_networkx(self) -> "nx.DiGraph[str]":
        """Nodes have their `names`. An edge's `weight` is its direct effect."""
        digraph: nx.DiGraph[str] = nx.DiGraph(
            residue_share=self.residue_share, tolerance=self.tolerance
        )
        columns = (self.kinds, self.layers, self.positions, self.indices, self.influence)
        values = [None] * self.first_target + self.values.tolist()
        for node, (name, kind, layer, position, index, influence, value) in enumerate(
            zip(self.names, *(column.tolist() for column in columns), values, strict=True)
        ):
            digraph.add_node(
                name,
                kind=KINDS[kind],
                layer=layer,
                position=position,
                index=index,
                token=self.text_of(node),
                influence=influence,
                signed_influence=float(self.signed_influence[node]),
                **({} if value is None else {"value": value}),
            )
        present = self.edges != 0
        digraph.add_weighted_edges_from(
            (self.names[source], self.names[self.first_target + row], weight)
            for (row, source), weight in zip(
                present.nonzero().tolist(), self.edges[present].tolist(), strict=True
            )
        )
        return digraph

    def figure(self, nodes: int = 40, edges: int | None = None) -> Any:
        """A plotly figure of the most influential nodes and edges: by default two edges a node."""
        return draw("graph_figure", self, nodes, edges)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.figure()._repr_mimebundle_(**options)

    def export(
        self, path: str | Path, *, model_id: str | None = None, source_set: str | None = None
    ) -> None:
        """By the suffix: a page to browse (`.html`), Neuronpedia's `.json`, or `.graphml`.

        `model_id` and `source_set` are Neuronpedia's names for the model and the transcoders.
        """
        from circuits.attribution.export import save_graphml, save_neuronpedia

        save_page = partial(draw, "save_graph_page")
        writers: dict[str, Callable[[Graph, Path], None]] = {
            ".html": save_page,
            ".json": partial(save_neuronpedia, model_id=model_id, source_set=source_set),
            ".graphml": save_graphml,
        }
        if (suffix := Path(path).suffix.lower()) not in writers:
            raise CircuitsError(f"{path} must end in one of {', '.join(writers)}")
        writers[suffix](self, Path(path))

    def save(self, path: str | Path) -> None:
        """As one safetensors file."""
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        tensors = {name: parts.pop(name) for name in list(parts) if torch.is_tensor(parts[name])}
        write_tensors(
            Path(path), "graph", tensors, parts | {"checksum": checksum_of(parts, tensors)}
        )

    @classmethod
    def load(cls, path: str | Path) -> "Graph":
        """Needs no model. A file of version 1 lacks the fields that have defaults.

        It is refused if it fails its checksum, or if its edges do not sum to its values.
        """
        tensors, header = read_tensors(Path(path), "graph")
        with reading(Path(path)):
            if header.pop("checksum", None) not in (None, checksum_of(header, tensors)):
                raise DamagedError(f"{path} is damaged: it does not match its checksum")
            parts: dict[str, Any] = {
                name: tuple(part) if isinstance(part, list) else part
                for name, part in header.items()
            }
            parts["suspects"] = tuple(Feature(*pair) for pair in parts.get("suspects", ()))
            parts.update(tensors)
            if fault := fault_of(graph := cls(**parts), LOGIT):
                raise DamagedError(f"{path} is damaged: {fault}")
            return graph
