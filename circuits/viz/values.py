"""A solution's value from step to step: as a figure, and as a page that needs no network."""

import json
from collections.abc import Sequence
from html import escape
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import plotly.graph_objects as go

from circuits.evaluation.table import Row, Table
from circuits.outputs import VALUES_PAGE, write_bytes
from circuits.text import as_typed, code
from circuits.viz.palette import EDGES
from circuits.viz.report.frame import chart, document, folded
from circuits.viz.report.tables import table_html

if TYPE_CHECKING:
    from circuits.importance.trajectory import Importance

_REWARDS = {"correct": "chance of the right answer", "self": "chance of its own answer"}
_TITLE, _HOVER, _CAPTION = 80, 90, 36
"""Characters."""
_UNFOLDED, _MOST_CAPTIONS = 5, 3


def values_figure(result: "Importance") -> go.Figure:
    """The problem alone stands at -1, so that each step stands at its own number."""
    figure = go.Figure([_levels(result), _values(result), *_jumps(result)])
    count = len(result.steps)
    ticks = range(0, count, count // 20 + 1)
    trials = f", {result.values[0].n} rollouts from each prefix" if result.values else ""
    return figure.update_layout(
        template="simple_white",
        title={
            "text": _label(result.solution.problem, _TITLE),
            "subtitle": {"text": f"{result.shape}{trials}"},
            "font": {"size": 15},
        },
        xaxis={
            "title": "after step",
            "range": [-1.5, count - 0.5],
            "tickvals": [-1, *ticks],
            "ticktext": ["start", *map(str, ticks)],
        },
        yaxis={"title": _REWARDS[result.reward], "range": [-0.06, 1.06], "dtick": 0.25},
        legend={"orientation": "h", "y": -0.22, "traceorder": "normal"},
        annotations=_captions(result),
        margin={"t": 70, "b": 90, "l": 70, "r": 20},
        height=400,
    )


def _label(words: str, most: int) -> str:
    """Plotly reads tags in text, dollar signs as formulas and `%{` as a template."""
    short = words.strip()
    short = as_typed(short if len(short) <= most else f"{short[: most - 1]}…")
    return escape(short, quote=False).replace("$", "&#36;").replace("%", "&#37;")


def _values(result: "Importance") -> go.Scatter:
    values = result.values
    texts = ["the problem alone", *(f"{_label(s.text, _HOVER)}<br>{s.kind}" for s in result.steps)]
    return go.Scatter(
        name="value, with its 95% interval",
        x=list(range(-1, len(values) - 1)),
        y=[one.value for one in values],
        error_y={
            "array": [one.high - one.value for one in values],
            "arrayminus": [one.value - one.low for one in values],
            "thickness": 1,
        },
        hovertext=[f"{text}<br>{one:.2f}" for text, one in zip(texts, values, strict=False)],
        hoverinfo="text",
        mode="lines+markers",
        line={"color": "#1c1e21", "width": 1},
    )


def _levels(result: "Importance") -> go.Scatter:
    x: list[float | None] = []
    y: list[float | None] = []
    for level, members in groupby(enumerate(result.levels, -1), key=lambda pair: pair[1]):
        places = [place for place, _ in members]
        x += [places[0] - 0.4, places[-1] + 0.4, None]
        y += [level, level, None]
    line = {"color": "#c3c7cd", "width": 6}
    return go.Scatter(name="segment", x=x, y=y, mode="lines", line=line, hoverinfo="skip")


def _jumps(result: "Importance") -> list[go.Scatter]:
    traces = []
    for effect, symbol in (("raises", "triangle-up"), ("lowers", "triangle-down")):
        if steps := [n for n in _consequential(result) if _effect(result, n) == effect]:
            colour = EDGES[effect]
            trace = go.Scatter(
                name=f"consequential: {effect} it",
                x=[place for n in steps for place in (n - 1, n, None)],
                y=[y for n in steps for y in (*(v.value for v in result.values[n : n + 2]), None)],
                mode="lines+markers",
                line={"color": colour, "width": 3},
                marker={"symbol": symbol, "size": [0, 14, 0] * len(steps), "opacity": 1},
                hoverinfo="skip",
            )
            traces.append(trace)
    return traces


def _consequential(result: "Importance") -> list[int]:
    return [number for number, step in enumerate(result.steps) if step.consequential]


def _effect(result: "Importance", step: int) -> str:
    return "raises" if result.levels[step + 1] > result.levels[step] else "lowers"


def _captions(result: "Importance") -> list[dict[str, Any]]:
    """The texts of the largest jumps, beside their lines."""
    largest = sorted(_consequential(result), key=lambda n: -abs(result.steps[n].advantage or 0))
    return [
        {
            "text": _label(result.steps[n].text, _CAPTION),
            "x": n - 0.5,
            "y": (result.values[n].value + result.values[n + 1].value) / 2,
            "showarrow": False,
            "bgcolor": "rgba(255, 255, 255, 0.85)",
            "font": {"color": EDGES[_effect(result, n)], "size": 12},
        }
        for n in largest[:_MOST_CAPTIONS]
    ]


def save_values_page(results: Sequence["Importance"], tables: Sequence[Table], path: Path) -> None:
    """The tables come first, and then each solution."""
    summary = "".join(f"<h2>{escape(table.title)}</h2>{table_html(table)}" for table in tables)
    sections = "".join(_section(one, number < _UNFOLDED) for number, one in enumerate(results))
    page = document("Step importance", f"{summary}<h2>Solutions</h2>{sections}")
    write_bytes(path, page.encode(errors="replace"), VALUES_PAGE)


def _section(result: "Importance", unfolded: bool) -> str:
    solution = result.solution
    grade = {True: ", right", False: ", wrong", None: ""}[solution.correct]
    title = f"{code(f'{solution.id}: {solution.problem.strip()}')} <b>{result.shape}{grade}</b>"
    plot = chart(json.loads(values_figure(result).to_json()))
    return folded(title, plot + table_html(_steps_table(result)), unfolded=unfolded)


def _steps_table(result: "Importance") -> Table:
    rows = [Row(["start", "", "", f"{value:.2f}", "", ""]) for value in result.values[:1]]
    for number, step in enumerate(result.steps):
        figures = ["not read", "", ""]
        if step.value is not None:
            value = f"{result.values[number + 1]:.2f}"
            figures = [value, f"{step.advantage:+.2f}", "yes" * bool(step.consequential)]
        rows.append(Row([str(number), step.text, step.kind, *figures]))
    header = ("step", "text", "kind", "value", "advantage", "consequential")
    return Table("", header, rows, [result.note] * bool(result.note), labels=3)
