"""Graphs, their differences and sweeps as plotly figures."""

import html
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import plotly.graph_objects as go

from circuits.attribution.graph import Graph
from circuits.errors import CircuitsError
from circuits.text import quoted
from circuits.viz.layout import CHARACTER, FONT
from circuits.viz.palette import EDGES, MARKERS
from circuits.viz.scene import EDGES_A_NODE, Scene, make_scene, title

if TYPE_CHECKING:
    from circuits.attribution.difference import Difference
    from circuits.steering.texts import Sweep

_HEAD, _FOOT, _LEAST_WIDTH = 72, 34, 820
_WIDTHS = (0.6, 1.1, 1.8, 2.8)
_SIZES = {"star": 2.4, "triangle-up": 2.8, "square": 1.7}
"""Diameters over radii, so that shapes of one influence look alike in weight."""
_HALO = ", ".join(f"{x}px {y}px 1px white" for x in (-1, 1) for y in (-1, 1))
_STRENGTHS = {
    "scale": "1 is the unedited model.",
    "multiple": "0 is no edit, and 1 the edit as given.",
}
_MONOSPACE = "DejaVu Sans Mono, Menlo, Consolas, monospace"


def _plain(text: str) -> str:
    """Plotly reads tags and dollar signs in text."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def _heading(head: str, below: str, width: int) -> dict[str, Any]:
    room = int(width / (CHARACTER + 1))
    head = head if len(head) <= room else f"{head[: room - 1]}…"
    subtitle = {"text": below, "font": {"size": 12, "color": "#444"}}
    return {"text": _plain(head), "subtitle": subtitle, "font": {"size": 15}, "x": 0.01}


def graph_figure(graph: Graph, nodes: int, edges: int | None) -> go.Figure:
    """Its size is fixed in pixels, which is what keeps the labels apart."""
    edges = EDGES_A_NODE * nodes if edges is None else edges
    if min(nodes, edges) < 0:
        raise CircuitsError(f"a figure cannot have {nodes} nodes and {edges} edges")
    scene = make_scene(graph, nodes)
    layout, width = scene.layout, max(scene.layout.width, _LEAST_WIDTH)
    labels = go.Scatter(
        x=[label.x for label in layout.labels],
        y=[label.y for label in layout.labels],
        text=[_plain(label.text) for label in layout.labels],
        textfont={"family": _MONOSPACE, "size": FONT, "color": "#222", "shadow": _HALO},
        mode="text",
        name="labels",
        hoverinfo="skip",
        showlegend=False,
    )
    band = {"type": "rect", "y0": 8, "y1": layout.height - 4, "layer": "below"}
    shade = {"fillcolor": "#f3f4f6", "line": {"width": 1, "color": "white"}}
    return go.Figure(
        [*_lines(scene, nodes, edges), *_markers(scene, nodes), labels],
        {
            "template": "none",
            "title": _heading(scene.title, scene.caption.replace(". ", ".<br>", 1), width),
            "width": width,
            "height": layout.height + _HEAD + _FOOT,
            "margin": {"l": 0, "r": 0, "t": _HEAD, "b": _FOOT, "autoexpand": False},
            "xaxis": {"visible": False, "range": [0, width]},
            "yaxis": {"visible": False, "range": [layout.height, 0]},
            "legend": {"orientation": "h", "x": 0.01, "y": 0, "itemsizing": "constant"},
            "shapes": [band | shade | {"x0": left, "x1": right} for left, right in layout.bands],
        },
    )


def _lines(scene: Scene, nodes: int, edges: int) -> list[go.Scatter]:
    """A plotly line has one width, so the edges are put in a few classes."""
    drawn, places = scene.drawn_edges(nodes, edges), np.array(scene.layout.places)
    most = max((flow for *_, flow in drawn), default=1)
    classes: dict[tuple[str, int], list[Any]] = {}
    t = np.linspace(0, 1, 12)[:, None]
    for source, target, effect, flow in drawn:
        start, end = places[source, :2], places[target, :2]
        bend = np.array([0.25 * start[0] + 0.75 * end[0], 0.6 * start[1] + 0.4 * end[1]])
        bend[0] += 0.06 * (start[1] - end[1]) * (-1 if source % 2 else 1)
        curve = ((1 - t) ** 2 * start + 2 * t * (1 - t) * bend + t**2 * end).round(1)
        size = min(int(len(_WIDTHS) * (flow / most) ** 0.5), len(_WIDTHS) - 1)
        points = classes.setdefault(("raises" if effect > 0 else "lowers", size), [])
        points += [*curve.tolist(), [None, None]]
    widest = dict(sorted(classes))
    return [
        go.Scatter(
            x=[x for x, _ in points],
            y=[y for _, y in points],
            mode="lines",
            line={"color": EDGES[sign], "width": _WIDTHS[size], "shape": "spline"},
            opacity=0.3 + 0.18 * size,
            name=sign,
            legendgroup=sign,
            showlegend=size == widest[sign],
            hoverinfo="skip",
        )
        for (sign, size), points in sorted(classes.items())
    ]


def _markers(scene: Scene, nodes: int) -> list[go.Scatter]:
    drawn = list(zip(scene.nodes[: scene.fixed + nodes], scene.layout.places, strict=False))
    traces = []
    for kind, (symbol, colour) in MARKERS.items():
        own = [(n, place) for n, place in drawn if ("suspect" if n.suspect else n.kind) == kind]
        sizes, rim = (
            [_SIZES.get(symbol, 2) * radius for _, (*_, radius) in own],
            {"color": "white", "width": 0.7},
        )
        traces.append(
            go.Scatter(
                x=[place[0] for _, place in own],
                y=[place[1] for _, place in own],
                mode="markers",
                marker={
                    "symbol": symbol,
                    "color": colour,
                    "size": sizes,
                    "line": rim,
                    "opacity": 1,
                },
                name=kind,
                hovertext=[f"{n.name}<br>influence {n.influence:.3f}" for n, _ in own],
                hoverinfo="text",
            )
        )
    return traces


def difference_figure(difference: "Difference", count: int) -> go.Figure:
    changes = dict(islice(difference.features().items(), max(count, 0)))
    names, graphs = list(map(str, changes)), (difference.before, difference.after)
    bars = [
        go.Bar(
            y=names,
            x=[change[side] for change in changes.values()],
            orientation="h",
            marker_color=colour,
            name=_plain(f"{name}: {title(graphs[side]).removeprefix('Why ')[:70]}"),
        )
        for side, (name, colour) in enumerate([("before", "#e69f00"), ("after", "#0072b2")])
    ]
    below = (
        f"Residue: {graphs[0].residue_share:.0%} of the influence before, "
        f"{graphs[1].residue_share:.0%} after. No bar: not among that graph's nodes."
    )
    return go.Figure(
        bars,
        {
            "template": "none",
            "title": _heading("The features whose influence changed most", below, _LEAST_WIDTH),
            "width": _LEAST_WIDTH,
            "height": _HEAD + 110 + 22 * len(names),
            "margin": {"l": 80, "r": 20, "t": _HEAD, "b": 100, "autoexpand": False},
            "xaxis": {"title": "influence, summed over positions"},
            "yaxis": {"autorange": "reversed", "type": "category"},
            "legend": {"x": 0, "y": 0, "yref": "container", "yanchor": "bottom"},
        },
    )


def sweep_figure(sweep: "Sweep") -> go.Figure:
    order = sorted(range(len(sweep.strengths)), key=sweep.strengths.__getitem__)
    lines = [
        go.Scatter(
            x=[sweep.strengths[n] for n in order],
            y=[chances[n] for n in order],
            hovertext=[_plain(f"writes {quoted(sweep.texts[n])}") for n in order],
            name=_plain(quoted(token)),
            mode="lines+markers",
        )
        for token, chances in sweep.probabilities.items()
    ]
    below = _STRENGTHS.get(sweep.kind, "")
    return go.Figure(
        lines,
        {
            "template": "simple_white",
            "title": _heading(
                f"The next token, as {sweep.features} is edited", below, _LEAST_WIDTH
            ),
            "width": _LEAST_WIDTH,
            "height": 360,
            "margin": {"l": 70, "r": 20, "t": _HEAD, "b": 50},
            "xaxis": {"title": sweep.kind},
            "yaxis": {"title": "probability", "range": [0, 1.03]},
            "showlegend": True,
        },
    )
