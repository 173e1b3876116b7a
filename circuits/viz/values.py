"""A solution's value from step to step: as a figure, and as a page that needs no network."""

import json
from collections.abc import Sequence
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any

import plotly.graph_objects as go

from circuits.evaluation.table import Row, Table
from circuits.importance.summary import MEANINGS, decision, headline
from circuits.importance.trajectory import Importance
from circuits.outputs import VALUES_PAGE, write_bytes
from circuits.text import as_typed, code
from circuits.viz.palette import EDGES
from circuits.viz.report.frame import chart, document, folded, glossary
from circuits.viz.report.tables import answer_html, table_html, text

_TITLE, _HOVER, _CAPTION = 80, 90, 36
"""Characters."""
_UNFOLDED, _MOST_CAPTIONS = 5, 3
_METHOD = (
    "The model finished each solution many times from each step on, and a step's value is the "
    "share of those rollouts that reach the answer. Steps are numbered from 0."
)
_WORDS = {
    "rollout, prefix": "One way in which the model finishes a solution, drawn at random; the "
    "problem and the steps that it starts from.",
    "reference": "The right answer, as it was given with the problem.",
    "reward": "Which answer counts: under “correct” the reference, and under “self” the one that "
    "the solution itself gives.",
    "value": "The share of rollouts that give that answer. Brackets and bars hold 95% intervals.",
    "advantage": "The value after a step, less the value before it.",
    "segment": "A run of steps whose values differ only by chance, drawn as a grey bar.",
    "consequential": "A step at which the value jumps by more than 0.1, with a chance of at least "
    "0.95.",
    "deciding step": "The consequential step that moves the value most towards how the solution "
    "ends: down if its own answer does not count, and up if it does.",
    "shape": "How the value runs from start to end. High is 0.8 or more, and a move is sudden if "
    "one step makes two thirds of it.",
    "kind": "Set-up, computation, checking or final answer, by a rule on the step's text.",
}
_RANKING_WORDS = {
    "PR-AUC": "How well a method's scores pick out the consequential steps: its precision, "
    "averaged over thresholds. Higher is better, and the row “chance” is guessing.",
    "split-half ceiling": "The same for half of the rollouts, judged by the other half.",
    "cover": "The share of the steps for which a method has a score.",
}


def values_figure(result: Importance) -> go.Figure:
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
        yaxis={"title": MEANINGS[result.reward], "range": [-0.06, 1.06], "dtick": 0.25},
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


def _values(result: Importance) -> go.Scatter:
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
        hovertext=[f"{words}<br>{one:.2f}" for words, one in zip(texts, values, strict=False)],
        hoverinfo="text",
        mode="lines+markers",
        line={"color": "#1c1e21", "width": 1},
    )


def _levels(result: Importance) -> go.Scatter:
    x: list[float | None] = []
    y: list[float | None] = []
    for level, members in groupby(enumerate(result.levels, -1), key=lambda pair: pair[1]):
        places = [place for place, _ in members]
        x += [places[0] - 0.4, places[-1] + 0.4, None]
        y += [level, level, None]
    line = {"color": "#c3c7cd", "width": 6}
    return go.Scatter(name="segment", x=x, y=y, mode="lines", line=line, hoverinfo="skip")


def _jumps(result: Importance) -> list[go.Scatter]:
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


def _consequential(result: Importance) -> list[int]:
    return [number for number, step in enumerate(result.steps) if step.consequential]


def _effect(result: Importance, step: int) -> str:
    return "raises" if result.levels[step + 1] > result.levels[step] else "lowers"


def _captions(result: Importance) -> list[dict[str, Any]]:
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


def save_values_page(
    results: Sequence[Importance], tables: Sequence[Table], path: Path, answer: Sequence[str] = ()
) -> None:
    """It opens with the sentences of `answer`, by default on the steps that decided."""
    ranks = any("PR-AUC" in table.header for table in tables)
    opening = answer_html([*(answer or headline(results)), _METHOD])
    opening += glossary(_WORDS | _RANKING_WORDS if ranks else _WORDS)
    sections = "".join(_section(one, number < _UNFOLDED) for number, one in enumerate(results))
    summary = "".join(f"<h2>{text(table.title)}</h2>{table_html(table)}" for table in tables)
    body = f"{opening}<h2>Deciding steps</h2>{table_html(_deciding_table(results))}{summary}"
    page = document("Step importance", f"{body}<h2>Solutions</h2>{sections}")
    write_bytes(path, page.encode(errors="replace"), VALUES_PAGE)


def _deciding_table(results: Sequence[Importance]) -> Table:
    rows = []
    for result in results:
        solution, cells = result.solution, ["none", "", ""]
        if (step := result.deciding) is not None:
            before, after = (one.value for one in result.values[step : step + 2])
            cells = [f"step {step}", result.steps[step].text, f"{before:.2f} → {after:.2f}"]
        name = str(solution.id) or solution.problem.strip()
        rows.append(
            Row([name, _answer(result), solution.reference or "none", result.reward, *cells])
        )
    header = ("solution", "its answer", "reference", "reward", "deciding step", "text", "value")
    return Table("", header, rows, labels=6)


def _answer(result: Importance) -> str:
    grade = {True: " (right)", False: " (wrong)", None: ""}[result.solution.correct]
    return (result.solution.answer or "none") + grade


def _section(result: Importance, unfolded: bool) -> str:
    solution = result.solution
    name = f"{solution.id}: " * (solution.id != "") + solution.problem.strip()
    title = f"{code(name)} <b>{text(decision(result))}</b>"
    facts = text(
        f"Its answer: {_answer(result)}. Reference: {solution.reference or 'none'}. "
        f"Shape: {result.shape}, under the reward “{result.reward}”."
    )
    plot = chart(json.loads(values_figure(result).to_json()))
    body = f"<p>{facts}</p>{plot}{table_html(_steps_table(result))}"
    return folded(title, body, unfolded=unfolded)


def _steps_table(result: Importance) -> Table:
    rows = [Row(["start", "", "", f"{value:.2f}", "", ""]) for value in result.values[:1]]
    deciding = result.deciding
    for number, step in enumerate(result.steps):
        figures = ["not read", "", ""]
        if step.value is not None:
            value = f"{result.values[number + 1]:.2f}"
            mark = "yes, deciding" if number == deciding else "yes" * bool(step.consequential)
            figures = [value, f"{step.advantage:+.2f}", mark]
        rows.append(Row([str(number), step.text, step.kind, *figures], heading=number == deciding))
    header = ("step", "text", "kind", "value", "advantage", "consequential")
    return Table("", header, rows, [result.note] * bool(result.note), labels=3)
