"""The search benchmark's picture."""

import re
from typing import Any

import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.subplots import make_subplots

_COSTS = {"generated_tokens": "generated tokens a problem", "seconds": "CPU seconds a problem"}
_TICKS = [digit * 10**power for power in range(-1, 5) for digit in (1, 2, 5)]


def draw(figures: dict[str, Any]) -> go.Figure:
    """A line joins one strategy's budgets. The bounds stand at the cost of so many samples."""
    conditions, chart = figures["conditions"], make_subplots(1, 2, shared_yaxes=True)
    lines: dict[tuple[str, bool], list[dict[str, Any]]] = {}
    for title, found in conditions.items():
        strategy = re.sub(r" \d+| \+ repair", "", title)
        lines.setdefault((strategy, title.endswith("repair")), []).append(found)
    colours = dict(zip(dict.fromkeys(name for name, _ in lines), qualitative.D3, strict=False))
    for column, (cost, label) in enumerate(_COSTS.items(), start=1):
        shown, place = column == 1, {"row": 1, "col": column}
        counts = [n for n in figures["pass"] if n != "1"]
        chart.add_scatter(
            x=[conditions[f"majority {n}"][cost] for n in counts],
            y=[100 * figures["pass"][n]["value"] for n in counts],
            **{"name": "pass@N", "mode": "lines", "line": {"color": "black", "dash": "dash"}},
            showlegend=shown,
            **place,
        )
        costs = [found[cost] for found in conditions.values()]
        chart.add_scatter(
            x=[min(costs), max(costs)],
            y=[100 * figures["pass"]["1"]["value"]] * 2,
            **{"name": "pass@1", "mode": "lines", "line": {"color": "black", "dash": "dot"}},
            showlegend=shown,
            **place,
        )
        for (strategy, repair), points in lines.items():
            chart.add_scatter(
                x=[found[cost] for found in points],
                y=[100 * found["accuracy"]["value"] for found in points],
                name=strategy + " + repair" * repair,
                mode="lines+markers",
                line={"color": colours[strategy], "width": 1.5},
                marker={"symbol": "diamond" if repair else "circle-open", "size": 10},
                showlegend=shown,
                **place,
            )
        chart.update_xaxes(title=label, type="log", tickvals=_TICKS, **place)
    chart.update_yaxes(title=f"right, % of {figures['problems']} problems", row=1, col=1)
    margin = {"l": 60, "r": 10, "t": 10, "b": 50}
    return chart.update_layout(template="plotly_white", width=1050, height=480, margin=margin)
