"""Follow a graph's edges: the strongest paths between two nodes, and what an edit would do."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.trace import Edit

if TYPE_CHECKING:
    from circuits.attribution.graph import Graph


@dataclass(frozen=True)
class Route:
    """A path through a graph."""

    nodes: tuple[str, ...]
    effect: float
    """What the first node adds to the last along this path alone."""

    def __str__(self) -> str:
        return f"{self.effect:+.3f}  {' → '.join(self.nodes)}"


def _by_layer(graph: "Graph") -> tuple[Tensor, ...]:
    """The targets' rows. No edge joins two targets of one layer."""
    _, counts = graph.layers[graph.first_target :].unique_consecutive(return_counts=True)
    return torch.arange(len(graph.edges)).split(counts.tolist())


def strongest_paths(graph: "Graph", source: int, target: int, count: int) -> list[Route]:
    """Layer by layer, each node keeps the `count` strongest paths that reach it.

    An edge is its source's activation times a weight, so a path carries on the share of that
    activation that it brought.
    """
    first = graph.first_target
    carried = torch.zeros(len(graph), count)
    carried[source, 0] = 1
    effects, came_from = torch.zeros_like(carried), torch.zeros_like(carried, dtype=torch.long)
    for rows in _by_layer(graph):
        rows = rows[(rows + first > source) & (rows + first <= target)]
        reached = carried[:, 0].nonzero()[:, 0]
        arriving = (graph.edges[rows][:, reached, None] * carried[reached]).flatten(1)
        best = arriving.abs().topk(count).indices
        effects[first + rows] = arriving.gather(1, best)
        came_from[first + rows] = reached[best // count] * count + best % count
        values = graph.values[rows, None]
        carried[first + rows] = effects[first + rows] / values.abs().clamp(min=1e-20).copysign(
            values
        )
    routes = []
    for rank in effects[target].nonzero()[:, 0].tolist():
        nodes, place = [target], rank
        while nodes[-1] != source:
            node, place = divmod(int(came_from[nodes[-1], place]), count)
            nodes.append(node)
        names = tuple(graph.names[node] for node in reversed(nodes))
        routes.append(Route(names, float(effects[target, rank])))
    return routes


def predicted_changes(graph: "Graph", edits: Iterable[Edit]) -> Float[Tensor, " target"]:
    """Of each target's value. Features follow their inputs, and stop at zero unless signed."""
    first, count = graph.first_target, len(graph.edges)
    layers, positions, indices = (c[first:] for c in (graph.layers, graph.positions, graph.indices))
    old = torch.ones(count) if graph.scales is None else graph.scales
    new, is_feature = old.clone(), layers < graph.n_layers
    for edit in edits:
        named = (layers == edit.feature[0]) & (indices == edit.feature[1]) & is_feature
        named &= positions >= (edit.start or 0)
        new[named if edit.stop is None else named & (positions < edit.stop)] = edit.scale
    signed = bool((graph.values[is_feature] < 0).any())
    changes, growth = torch.zeros(count), torch.zeros(count)
    for rows in _by_layer(graph):
        changes[rows] = graph.edges[rows, first:] @ growth
        rows = rows[is_feature[rows]]
        if not signed:
            changes[rows] = changes[rows].maximum(-graph.values[rows])
        before, after = old[rows] * graph.values[rows], new[rows] * (graph.values + changes)[rows]
        growth[rows] = torch.where(before != 0, after / before - 1, 0)
    return changes
