"""A graph's opening picture: its supernodes as labelled boxes in rows, the roots on top."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import torch

from circuits.attribution.graph import Graph
from circuits.attribution.influence import shares
from circuits.attribution.supernodes import Supernode, supernodes
from circuits.text import as_typed, quoted
from circuits.trace import Feature

_WIDTH, _BOX, _ROW, _IN_A_ROW = 800, (184, 48), 78, 4
_CHARACTERS, _LINES = 30, 2
_LINKS = 2
"""The strongest outputs of each box that are drawn."""


def overview(
    graph: Graph, topic: Callable[[Feature], str], label: Callable[[Feature], str]
) -> dict[str, Any]:
    groups, boxes = supernodes(graph, topic), {}
    for level, row in enumerate(rows := _rows(graph, groups)):
        for place, group in enumerate(sorted(row, key=lambda own: own.position)):
            heading, words = _words(graph, group, label)
            boxes[group] = {
                "kind": group.kind,
                "heading": heading,
                "words": words,
                "lines": textwrap.wrap(words, _CHARACTERS, max_lines=_LINES, placeholder="…"),
                "members": [graph.names[node] for node in group.nodes],
                "effect": None if graph.roots[group.nodes[0]] else group.effect,
                "x": _WIDTH * (place + 0.5) / len(row),
                "y": _ROW * level + _BOX[1] / 2 + 4,
            }
    size = {"width": _WIDTH, "height": _ROW * (len(rows) - 1) + _BOX[1] + 8, "box": _BOX}
    held = sum(group.influence for group in groups if not graph.roots[group.nodes[0]])
    whole = float(graph.influence[~graph.roots & (graph.positions >= 0)].sum())
    drawn = {"boxes": [boxes[group] for group in groups], "links": _links(graph, groups)}
    return size | drawn | {"share": held / (whole or 1)}


def _rows(graph: Graph, groups: Sequence[Supernode]) -> list[list[Supernode]]:
    def depth(group: Supernode) -> float:
        nodes = list(group.nodes)
        return float(graph.layers[nodes].float() @ graph.influence[nodes]) / (group.influence or 1)

    roots = [group for group in groups if graph.roots[group.nodes[0]]]
    tokens = [group for group in groups if group.kind == "token"]
    middle = sorted((g for g in groups if g not in (*roots, *tokens)), key=depth, reverse=True)
    count = -(-len(middle) // _IN_A_ROW)
    rows = [middle[n * len(middle) // count : (n + 1) * len(middle) // count] for n in range(count)]
    return [row for row in (roots, *rows, tokens) if row]


def _words(graph: Graph, group: Supernode, label: Callable[[Feature], str]) -> tuple[str, str]:
    node, count = group.nodes[0], len(group.nodes)
    at, said = quoted(graph.text_of(node)), as_typed("".join(graph.tokens[: group.position + 1]))
    if group.kind == "logit":
        chance = float(graph.logprobs[node - len(graph)].exp())
        against = f" rather than {quoted(graph.rival[1])}" if graph.rival else ""
        return f"writes {at}{against}", f"p = {chance:.2f}, after …{said[-8:]}"
    if group.kind == "token":
        return f"token {at}", f"…{said[-_CHARACTERS + 1 :]}"
    if group.kind == "residue":
        return f"{count} residue{'s' * (count > 1)} at {at}", "what no feature explains"
    feature = Feature(int(graph.layers[node]), int(graph.indices[node]))
    if count > 1:
        return f"{count} features at {at}", as_typed(group.topic)
    return f"{'★ ' * (group.kind == 'suspect')}{feature} at {at}", as_typed(label(feature))


def _links(graph: Graph, groups: Sequence[Supernode]) -> list[tuple[int, int, float, float]]:
    """Source, target, summed effect and the influence that they carry."""
    first, members = graph.first_target, torch.zeros(len(groups), len(graph))
    for number, group in enumerate(groups):
        members[number, list(group.nodes)] = 1
    carried = shares(graph.edges) * graph.influence[first:, None]
    effects, flows = (members[:, first:] @ own @ members.T for own in (graph.edges, carried))
    strongest = flows.fill_diagonal_(0).topk(min(_LINKS, len(groups)), 0).indices
    pairs = {(source, target) for row in strongest.tolist() for source, target in enumerate(row)}
    links = ((s, t, float(effects[t, s]), float(flows[t, s])) for s, t in sorted(pairs))
    return [link for link in links if link[3] > 0]
