"""What is drawn of a graph, in what order, and where. The figure and the explorer share this.

Nodes and edges are ranked once, so a threshold is only a count. Every node has a fixed place, so
none moves when the threshold does.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.attribution.graph import FEATURE, KINDS, LOGIT, PROMPT, TOKEN, Graph
from circuits.attribution.influence import shares
from circuits.text import as_typed, token_label
from circuits.trace import Feature
from circuits.viz.layout import Layout, Spot, lay_out

USUAL_NODES = 40
EDGES_A_NODE = 2
_NEIGHBOURS = 6
"""Each node keeps this many of its strongest inputs and outputs."""
_DENSE_NODES, _DENSE_EDGES = 300, 3000
"""Among so many of the strongest nodes, so many more edges are kept."""
_NAMED = 8


@dataclass(frozen=True)
class Node:
    name: str
    kind: str
    layer: int
    position: int
    label: str
    """A feature's name, or a token."""
    influence: float
    value: float | None
    omitted: float | None
    """Its input from features that were not traced, or were pruned."""
    suspect: bool
    effect: float
    """Its signed influence."""


@dataclass(frozen=True)
class Scene:
    title: str
    caption: str
    nodes: list[Node]
    """The prompt and the roots, which are always drawn; suspects; the others, by influence."""
    fixed: int
    edges: list[tuple[int, int, float, float]]
    """Source, target, direct effect and the influence that it carries, in order of drawing."""
    layout: Layout

    def drawn_edges(self, nodes: int, edges: int) -> list[tuple[int, int, float, float]]:
        """The shared prompt reaches every node, so its edges would only hide the others."""
        end = self.fixed + nodes
        return [edge for edge in self.edges if 0 < edge[0] < end and edge[1] < end][:edges]


def make_scene(graph: Graph, nodes: int = USUAL_NODES) -> Scene:
    """Laid out to be read with `nodes` nodes besides the prompt and the roots.

    Suspects are starred where they chose a token, and drawn first. If that position is not known,
    they are starred wherever they are active.
    """
    fixed, starred = graph.roots | (graph.kinds == PROMPT), graph.starred
    ranks = graph.influence + starred * (graph.suspects_at is not None)
    others = ranks.masked_fill(fixed, 0).sort(descending=True, stable=True)
    order = torch.cat([fixed.nonzero()[:, 0], others.indices[others.values > 0]])
    listed, n_fixed = _nodes(graph, order, starred.tolist()), int(fixed.sum())
    drawn = listed[: n_fixed + nodes]
    named = [node.name for node in drawn if node.kind == "feature"][:_NAMED]
    spots = [
        Spot(
            n.layer,
            n.position,
            n.influence,
            n.label if n.kind == "logit" or n.name in named else "",
        )
        for n in listed
    ]
    tokens = [token_label(token) for token in graph.tokens[:-1]]
    layout = lay_out(spots, len(drawn), tokens, graph.n_layers)
    return Scene(
        title(graph), caption(graph), listed, n_fixed, _edges(graph, order, len(drawn)), layout
    )


def title(graph: Graph) -> str:
    roots = graph.roots.nonzero()[:, 0]
    first, last = (int(graph.positions[roots[end]]) for end in (0, -1))
    if graph.kinds[-1] == FEATURE:
        feature = Feature(int(graph.layers[-1]), int(graph.indices[-1]))
        return f"Why {feature} fires at “{as_typed(graph.tokens[last])}”"
    if graph.candidates:
        text = as_typed("".join(graph.tokens[:-1]))
        return f"What follows “{text if len(text) <= 80 else '…' + text[-79:]}”"
    said = as_typed("".join(graph.tokens[first + 1 : last + 2]).removesuffix("\n") or "\n")
    return f"Why “{said}”" + (f" rather than “{as_typed(graph.rival[1])}”" if graph.rival else "")


def caption(graph: Graph) -> str:
    prompt, tokens, residue = graph.source_shares
    left = graph.dead_end_share
    untraced = f" ({left:.0%} once the chief residues are traced)" * (graph.untraced is not graph)
    return (
        f"{residue:.0%} of the influence starts in unexplained residue{untraced}, {tokens:.0%} in "
        f"tokens{f', {prompt:.0%} in the shared prompt' * (prompt > 0)}. "
        f"{graph.count(FEATURE):,} of {graph.active_features:,} active features traced."
        + " Replacement {:.2f}, completeness {:.2f}.".format(*graph.scores)
        * (not graph.unpruned_sources)
        + f" Edges are approximate (tolerance {graph.tolerance:g})." * bool(graph.tolerance)
    )


def _nodes(graph: Graph, order: Int[Tensor, " node"], starred: list[bool]) -> list[Node]:
    values, signed = (
        [None] * graph.first_target + graph.values.tolist(),
        graph.signed_influence.tolist(),
    )
    columns = (graph.kinds, graph.layers, graph.positions, graph.indices, graph.influence)
    omitted, nodes = [None] * graph.first_target + graph.omitted.tolist(), []
    for node, kind, layer, position, index, influence in zip(
        order.tolist(), *(column[order].tolist() for column in columns), strict=True
    ):
        label = str(Feature(layer, index)) if kind == FEATURE else KINDS[kind]
        if kind in (TOKEN, LOGIT):
            label = token_label(graph.text_of(node))
        numbers = (influence, values[node], omitted[node], starred[node], signed[node])
        nodes.append(Node(graph.names[node], KINDS[kind], layer, position, label, *numbers))
    return nodes


def _edges(graph: Graph, order: Tensor, drawn: int) -> list[tuple[int, int, float, float]]:
    """Each drawn node's strongest output comes first, so that none floats free."""
    first = graph.first_target
    flows = shares(graph.edges).mul_(graph.influence[first:, None])
    rank = torch.full((len(graph),), -1).index_put((order,), torch.arange(len(order)))

    def among(count: int) -> tuple[Tensor, Tensor, Float[Tensor, "target node"]]:
        sources = order[:count]
        rows = sources[sources >= first] - first
        return rows, sources, flows[rows][:, sources]

    rows, sources, block = among(drawn)
    anchors = rows[block.argmax(0)] * len(graph) + sources
    rows, sources, block = among(max(drawn, _DENSE_NODES))
    dense = block.flatten().topk(min(_DENSE_EDGES, block.numel())).indices
    inputs, outputs = (flows.topk(min(_NEIGHBOURS, flows.shape[d]), d).indices for d in (1, 0))
    places = [
        rows[dense // len(sources)] * len(graph) + sources[dense % len(sources)],
        torch.arange(len(flows))[:, None] * len(graph) + inputs,
        outputs * len(graph) + torch.arange(len(graph)),
    ]
    chosen = torch.cat([anchors, *(part.flatten() for part in places)]).unique()
    chosen = chosen[flows.flatten()[chosen] > 0]
    chosen = chosen[
        (flows.flatten()[chosen] + torch.isin(chosen, anchors)).argsort(descending=True)
    ]
    ends = (rank[chosen % len(graph)], rank[first + chosen // len(graph)])
    columns = (*ends, graph.edges.flatten()[chosen], flows.flatten()[chosen])
    return [edge for edge in zip(*(c.tolist() for c in columns), strict=True) if min(edge[:2]) >= 0]
