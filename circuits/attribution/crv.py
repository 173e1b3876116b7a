"""The whole-graph signature of CRV (Zhao et al., 2025, arXiv 2510.09312)."""

import rustworkx as rx
import torch
from torch import Tensor

from circuits.attribution.graph import FEATURE, LOGIT, RESIDUE, TOKEN, Graph
from circuits.attribution.signature import Signature


def crv_signature(graph: Graph) -> Signature:
    """Counts, confidence, influence and activation, and the shape of the pruned graph."""
    pruned = graph.prune(nodes=0.8, edges=0.98)
    features = pruned.kinds == FEATURE
    weights = pruned.edges[pruned.edges != 0]
    counts = [graph.active_features, pruned.count(FEATURE), pruned.count(RESIDUE), len(weights)]
    parts = [
        torch.tensor([*counts, len(weights) / len(pruned) / (len(pruned) - 1), weights.sum()]),
        torch.stack([graph.logprobs.min().exp(), graph.logprobs.sum()]),
        *map(_summary, (graph.entropies, weights, pruned.values[: pruned.count(FEATURE)])),
        *(_summary(pruned.influence[pruned.kinds == kind]) for kind in (FEATURE, RESIDUE)),
        pruned.influence[pruned.kinds == RESIDUE].sum()[None],
        torch.bincount(pruned.layers[features], minlength=graph.n_layers),
        _topology(pruned),
    ]
    return Signature(torch.cat([part.float() for part in parts]))


def _summary(values: Tensor) -> Tensor:
    """Mean, maximum and spread; zeros for no values."""
    values = values.float() if len(values) else torch.zeros(1)
    return torch.stack([values.mean(), values.max(), values.std(correction=0)])


def _topology(graph: Graph) -> Tensor:
    """Paths are counted in edges, since a signed weight is not a length."""
    digraph: rx.PyDiGraph[int, None] = rx.PyDiGraph()
    digraph.add_nodes_from(range(len(graph)))
    pairs = graph.edges.nonzero().tolist()
    digraph.add_edges_from_no_data([(source, graph.first_target + row) for row, source in pairs])
    present = graph.edges != 0
    degrees = present.sum(0)
    degrees[graph.first_target :] += present.sum(1)
    betweenness = torch.tensor(list(rx.digraph_betweenness_centrality(digraph).values()))
    hops = torch.from_numpy(rx.digraph_distance_matrix(digraph))
    across = hops[graph.kinds == TOKEN][:, graph.kinds == LOGIT]
    return torch.cat(
        [
            torch.tensor([rx.number_weakly_connected_components(digraph)]),
            *map(_summary, (degrees / (len(graph) - 1), betweenness)),
            *map(_summary, (hops[hops > 0], across[across > 0])),
        ]
    )
