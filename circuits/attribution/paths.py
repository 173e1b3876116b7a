"""Follow a graph's edges: the strongest paths between two nodes, and what an edit would do."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.trace import Edit

if TYPE_CHECKING:
    from circuits.attribution.graph import Graph

_TINY = 1e-9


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


def total_effects(graph: "Graph") -> Float[Tensor, " node"]:
    """A target passes on, for each unit of its input, its own effect over its value."""
    first, weights = graph.first_target, graph.logit_weights
    effects = torch.zeros(len(graph))
    for rows in reversed(_by_layer(graph)):
        values = graph.values[rows]
        passed = torch.where(values != 0, effects[first + rows] / values, 0) + weights[rows]
        effects += passed @ graph.edges[rows]
    effects[first:] += weights * graph.values
    return effects


def _scaled(edits: Iterable[Edit], sites: Tensor, sizes: Tensor, old: Tensor) -> Tensor:
    """What the edits make of each site's scale. A site is a layer, a position and an index."""
    (layers, positions, indices), new = sites.T, old.clone()
    for edit in edits:
        named = (layers == edit.feature[0]) & (indices == edit.feature[1])
        named &= positions >= (edit.start or 0)
        named &= positions < (math.inf if edit.stop is None else edit.stop)
        new[named] = edit.scale if edit.value is None else edit.value / sizes[named]
    return new


def predicted_changes(
    graph: "Graph", edits: Sequence[Edit], frozen: bool
) -> Float[Tensor, " target"]:
    changes = _along_edges(graph, edits)
    if not frozen and graph.sites is not None and graph.site_sizes is not None:
        before, after = graph.site_sizes.T
        sizes = before.where(before != 0, _TINY)  # so that only a value can switch a feature on
        moved = _scaled(edits, graph.sites, sizes, after / sizes) * sizes - after
        changes[graph.gradient_rows] = graph.gradients @ moved
        if graph.curvatures is not None:  # the other features' halving bends it too, so half counts
            removed = (-moved / after).nan_to_num(0, 0, 0).clamp(0, 1)
            changes[graph.gradient_rows] += graph.curvatures @ (moved * removed / 2)
    return changes


def _along_edges(graph: "Graph", edits: Sequence[Edit]) -> Float[Tensor, " target"]:
    """Features follow their inputs, and stop at zero unless signed."""
    first, count = graph.first_target, len(graph.edges)
    sites = torch.stack([graph.layers, graph.positions, graph.indices], 1)[first:]
    old = torch.ones(count) if graph.scales is None else graph.scales
    new, is_feature = _scaled(edits, sites, graph.values, old), sites[:, 0] < graph.n_layers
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
