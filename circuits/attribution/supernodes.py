"""Gather a graph's nodes into the few groups that a first picture can hold.

Features form a group if they stand at one token, push the roots the same way, and share a topic:
the leading term of their labels. So do a token's residues, and the suspects. The groups with the
most influence are kept.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from circuits.attribution.graph import FEATURE, KINDS, RESIDUE, Graph
from circuits.trace import Feature

_ROOTS = 3
_PER_KIND = {"token": 3, "residue": 3}
"""The most groups of these kinds, which would otherwise crowd the features out."""


@dataclass(frozen=True)
class Supernode:
    kind: str
    """A kind of node, or `suspect`."""
    topic: str
    position: int
    nodes: tuple[int, ...]
    """By their numbers in the graph, the most influential first."""
    influence: float
    effect: float
    """The members' signed influence, summed."""


def supernodes(graph: Graph, topic: Callable[[Feature], str], count: int = 15) -> list[Supernode]:
    """The chief roots come first, then the suspects, and then the others by influence."""
    members: dict[tuple[str, str, int, object], list[int]] = {}
    influence, signed = graph.influence.tolist(), graph.signed_influence.tolist()
    roots, starred = graph.roots.tolist(), graph.starred.tolist()
    columns = torch.stack([graph.kinds, graph.layers, graph.positions, graph.indices], 1).tolist()
    for node in graph.influence.argsort(descending=True, stable=True).tolist():
        kind, layer, position, index = columns[node]
        about = topic(Feature(layer, index)) if kind == FEATURE else ""
        if roots[node] or starred[node]:
            members[KINDS[kind] if roots[node] else "suspect", about, position, node] = [node]
        elif influence[node] > 0 and position >= 0:
            side = kind != RESIDUE and signed[node] > 0
            members.setdefault((KINDS[kind], about, position, side), []).append(node)
    groups = [
        Supernode(*key[:3], tuple(own), *(sum(of[n] for n in own) for of in (influence, signed)))
        for key, own in members.items()
    ]
    groups.sort(key=lambda group: (group.kind != "suspect", -group.influence))
    tops = [group for group in groups if roots[group.nodes[0]]]
    kept = [top for top in tops if top.influence >= tops[0].influence / 10][:_ROOTS]
    limits = _PER_KIND | {"suspect": count // 3}
    for group in groups:
        alike = sum(other.kind == group.kind for other in kept)
        if len(kept) < count and group not in tops and alike < limits.get(group.kind, count):
            kept.append(group)
    return kept
