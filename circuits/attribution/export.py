"""A graph for other programs and for people: GraphML, and a plotly page that opens offline."""

import html
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import networkx as nx
import plotly.graph_objects as go

from circuits.attribution.graph import Graph
from circuits.storage import write_bytes
from circuits.trace import Feature

_DRAWN_EDGES = 300
_MARKERS = {  # colours that colour-blind readers can tell apart
    "prompt": ("hexagon", "#000000"),
    "token": ("square", "#000000"),
    "residue": ("diamond", "#999999"),
    "feature": ("circle", "#009e73"),
    "suspect": ("star", "#cc79a7"),
    "logit": ("triangle-up", "#e69f00"),
}


def _as_typed(token: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in token)


def save_graphml(graph: Graph, path: Path) -> None:
    digraph = graph.to_networkx()
    for _, node in digraph.nodes(data=True):
        node["token"] = _as_typed(node["token"])  # XML cannot hold control characters
    write_bytes(path, "\n".join(nx.generate_graphml(digraph)).encode())


def _label(token: str) -> str:
    """Plotly reads tags and dollar signs in labels."""
    return html.escape(_as_typed(token), quote=False).replace("$", "&#36;").replace(" ", "␣")


def figure(graph: Graph, suspects: Collection[Feature] = ()) -> go.Figure:
    """The pruned graph and its strongest edges: tokens across, layers up, size for influence."""
    digraph = graph.prune().to_networkx()
    nodes = dict(digraph.nodes(data=True))
    places = _places(nodes)
    edges = sorted(
        digraph.edges(data="weight"), key=lambda edge: -abs(edge[2]) * _reach(digraph, edge[1])
    )
    drawing = go.Figure()
    for name, sign, colour in (("raises", 1, "#0072b2"), ("lowers", -1, "#d55e00")):
        pairs = [(a, b) for a, b, weight in edges[:_DRAWN_EDGES] if sign * weight > 0]
        points = [point for a, b in pairs for point in (places[a], places[b], (None, None))]
        line = {"color": colour, "width": 1}
        drawing.add_scatter(**_xy(points), name=name, mode="lines", line=line, opacity=0.4)
    for node in nodes.values():
        if node["kind"] == "feature" and (node["layer"], node["index"]) in suspects:
            node["kind"] = "suspect"
    for kind, (symbol, colour) in _MARKERS.items():
        names = [name for name, node in nodes.items() if node["kind"] == kind]
        sizes = [4 + 40 * nodes[name]["influence"] ** 0.5 for name in names]
        drawing.add_scatter(
            **_xy([places[name] for name in names]),
            name=kind,
            mode="markers+text" if kind == "logit" else "markers",
            marker={"symbol": symbol, "color": colour, "size": sizes},
            text=[_label(nodes[name]["token"]) for name in names],
            textposition="top center",
            hovertext=[f"{name}<br>influence {nodes[name]['influence']:.3f}" for name in names],
            hoverinfo="text",
        )
    ticks = ["prompt", *map(_label, graph.tokens[:-1])]
    return drawing.update_layout(
        template="simple_white",
        xaxis={"tickvals": list(range(-1, len(ticks) - 1)), "ticktext": ticks, "tickangle": 0},
        yaxis={"title": "layer"},
    )


def _reach(digraph: "nx.DiGraph[str]", target: str) -> float:
    """The influence that passes into `target` for each unit of an edge's weight."""
    node = digraph.nodes[target]
    if "inflow" not in node:
        node["inflow"] = sum(abs(w) for _, _, w in digraph.in_edges(target, data="weight"))
    return float(node["influence"] / node["inflow"])


def _places(nodes: dict[str, Any]) -> dict[str, tuple[float, float]]:
    """Nodes that share a layer and a position stand side by side."""
    cells = {name: (node["position"], node["layer"]) for name, node in nodes.items()}
    crowds, seen, places = Counter(cells.values()), Counter[tuple[int, int]](), {}
    for name, cell in cells.items():
        seen[cell] += 1
        places[name] = (cell[0] + seen[cell] / (crowds[cell] + 1) - 0.5, cell[1])
    return places


def _xy(points: list[Any]) -> dict[str, list[Any]]:
    return {"x": [x for x, _ in points], "y": [y for _, y in points]}


def save_page(graph: Graph, suspects: Collection[Feature], path: Path) -> None:
    write_bytes(path, figure(graph, suspects).to_html(include_plotlyjs=True).encode())
