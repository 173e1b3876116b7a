"""The report's charts, as the JSON that plotly.js draws."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from circuits.evaluation.comparison import Comparison
from circuits.evaluation.samples import Sample, task_name
from circuits.evaluation.scores import Scores
from circuits.evaluation.slices import DETECTORS, Result, Slice
from circuits.statistics import Estimate, Flags, Floats, Ranking, Resamples, risk_bins
from circuits.text import as_typed
from circuits.viz.palette import colour

Json = dict[str, Any]

FEWEST_IN_BIN = 5
FASTEST = 0.01
"""In milliseconds. A logarithmic axis has no zero."""
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
_SHAPES = ("circle", "square", "diamond", "triangle-up", "triangle-down", "star")
_SYMBOLS = (*_SHAPES, *(f"{shape}-open" for shape in _SHAPES))
_CURVES = (
    ("false-positive rate", "recall", "ROC"),
    ("recall", "precision", "Precision and recall"),
    ("mean risk", "share wrong", "Reliability"),
)
_SHARE = {"range": [-0.03, 1.03], "dtick": 0.25}


@dataclass(frozen=True)
class _Entry:
    """A scorer, as it is drawn."""

    name: str
    result: Result
    auroc: Estimate
    place: int
    """Within its family, the best first."""

    @property
    def colour(self) -> str:
        return colour(self.result.family)


def _entries(one: Slice) -> list[_Entry]:
    families = list(dict.fromkeys(result.family for result in one.results.values()))
    ordered = sorted(
        one.results.items(), key=lambda item: (families.index(item[1].family), -item[1].standing)
    )
    entries, seen = [], Counter[str]()
    for name, result in ordered:
        if result.auroc:
            entries.append(_Entry(name, result, result.auroc, seen[result.family]))
            seen[result.family] += 1
    return entries


def _label(words: str) -> str:
    """Plotly reads tags in text, dollar signs as formulas and `%{` as a template."""
    return escape(as_typed(words), quote=False).replace("$", "&#36;").replace("%", "&#37;")


def _rounded(values: Floats) -> list[float]:
    return values.round(3).tolist()


def _axis(title: str, **options: Any) -> Json:
    lines = {"gridcolor": "#eceef0", "linecolor": "#c3c7cd", "zeroline": False}
    return {"title": {"text": title, "standoff": 6}, **lines, **options}


def _layout(height: int, **options: Any) -> Json:
    return {
        "height": height,
        "margin": {"l": 55, "r": 15, "t": 30, "b": 45},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#1c1e21"},
        "hovermode": "closest",
        "hoverlabel": {"namelength": -1},
        **options,
    }


def _panels(titles: Sequence[tuple[str, str, str]], x: Json, y: Json) -> Json:
    """Side by side. Each has the titles of its two axes, and its own."""
    layout: Json = {"annotations": []}
    for n, (across, up, title) in enumerate(titles):
        number, width = _on(n)["xaxis"][1:], 1.06 / len(titles)
        domain = [n * width, min((n + 1) * width - 0.06, 1)]
        layout[f"xaxis{number}"] = _axis(across, domain=domain, anchor=f"y{number}", **x)
        layout[f"yaxis{number}"] = _axis(up, anchor=f"x{number}", **y)
        place = {"x": sum(domain) / 2, "y": 1, "xref": "paper", "yref": "paper"}
        anchors = {"xanchor": "center", "yanchor": "bottom", "showarrow": False}
        layout["annotations"].append({"text": f"<b>{title}</b>", **place, **anchors})
    return layout


def _on(panel: int) -> dict[str, str]:
    number = str(panel + 1) if panel else ""
    return {"xaxis": f"x{number}", "yaxis": f"y{number}"}


def _error_bars(estimates: Sequence[Estimate], shade: str) -> Json:
    above, below = [e.high - e.value for e in estimates], [e.value - e.low for e in estimates]
    return {"array": above, "arrayminus": below, "color": shade, "thickness": 1, "width": 0}


def curves(scores: Scores, one: Slice) -> Json:
    """ROC, precision and recall, and reliability. The best of each family is shown at first."""
    sample, columns = Sample(scores, one.part), {column.name: column for column in scores.columns}
    chance = ([0, 1], [one.base_rate] * 2, [0, 1])
    guide = {"mode": "lines", "line": {"color": "#c3c7cd", "width": 1, "dash": "dot"}}
    data: list[Json] = [
        {"x": [0, 1], "y": y, **guide, **_on(n), "showlegend": False, "hoverinfo": "skip"}
        for n, y in enumerate(chance)
    ]
    for entry in _entries(one):
        data += _scorer_curves(entry, sample.risks(columns[entry.name].risks), sample.wrong)
    legend = {"orientation": "h", "y": -0.17, "yanchor": "top", "tracegroupgap": 0}
    layout = _layout(490, legend=legend, **_panels(_CURVES, _SHARE, _SHARE))
    return {"data": data, "layout": layout}


def _scorer_curves(entry: _Entry, risks: Floats, wrong: Flags) -> list[Json]:
    once = Resamples(np.zeros(len(risks), dtype=np.intp), np.ones((1, 1)))
    ranking = Ranking.of(risks, wrong, once)
    recall, precision = _rounded(ranking.recall()[:, 0]), _rounded(ranking.precision()[:, 0])
    line = {"color": entry.colour, "width": 1.7, "dash": _DASHES[entry.place % len(_DASHES)]}
    shared = {
        "name": f"{_label(entry.name)} {entry.auroc.value:.2f}",
        "legendgroup": _label(entry.name),
        "visible": entry.place == 0 or entry.name == DETECTORS[0] or "legendonly",
        "mode": "lines",
        "line": line,
    }
    drawn: list[Json] = [
        {"x": _rounded(ranking.false_positive_rate()[:, 0]), "y": recall},
        # In steps, so that the area under it is the average precision.
        {"x": recall, "y": [precision[1], *precision[1:]], "line": {**line, "shape": "vh"}},
        _reliability(risks, wrong),
    ]
    return [{**shared, **curve, **_on(n), "showlegend": n == 0} for n, curve in enumerate(drawn)]


def _reliability(risks: Floats, wrong: Flags) -> Json:
    bins = risk_bins(risks)
    sizes = np.bincount(bins)
    kept = sizes >= FEWEST_IN_BIN
    return {
        "x": _rounded(np.bincount(bins, risks)[kept] / sizes[kept]),
        "y": _rounded(np.bincount(bins, wrong)[kept] / sizes[kept]),
        "text": [f"{size} steps" for size in sizes[kept]],
        "mode": "lines+markers",
        "marker": {"size": _rounded(4 + 10 * np.sqrt(sizes[kept] / len(risks)))},
    }


def quality_and_cost(one: Slice) -> Json:
    """A scorer is named if no quicker one beats it."""
    entries = _entries(one)
    frontier: list[_Entry] = []
    for entry in sorted(entries, key=lambda e: (_time(e), -e.auroc.value)):
        if not frontier or entry.auroc.value > frontier[-1].auroc.value:
            frontier.append(entry)
    stairs = {
        "x": [_time(entry) for entry in frontier],
        "y": [entry.auroc.value for entry in frontier],
        "mode": "lines",
        "line": {"color": "#c3c7cd", "width": 1, "shape": "hv"},
        "showlegend": False,
        "hoverinfo": "skip",
    }
    layout = _layout(
        max(420, 100 + 20 * len(entries)),
        xaxis=_axis("milliseconds a step", type="log", dtick=1, exponentformat="none"),
        yaxis=_axis("AUROC"),
        annotations=[_name_tag(entry) for entry in frontier],
    )
    return {"data": [stairs, *map(_point, entries)], "layout": layout}


def _name_tag(entry: _Entry) -> Json:
    """Above its interval and slanted, since neighbours on the frontier are often close."""
    place = {"x": float(np.log10(_time(entry))), "y": entry.auroc.high}
    anchors = {"xanchor": "left", "yanchor": "bottom", "xshift": -6, "showarrow": False}
    return {"text": _label(entry.name), "textangle": -30, **place, **anchors}


def _time(entry: _Entry) -> float:
    return max(entry.result.milliseconds.value, FASTEST)


def _point(entry: _Entry) -> Json:
    result, symbol = entry.result, _SYMBOLS[entry.place % len(_SYMBOLS)]
    cost = f"{result.milliseconds.value:.2f} ms, {result.generated_tokens.value:.1f} tokens"
    return {
        "x": [_time(entry)],
        "y": [entry.auroc.value],
        "error_y": _error_bars([entry.auroc], entry.colour),
        "name": _label(entry.name),
        "mode": "markers",
        "marker": {"color": entry.colour, "size": 10, "symbol": symbol},
        "hovertemplate": f"AUROC {entry.auroc:.3f}<br>{cost}",
    }


def flawless_chains(comparison: Comparison) -> Json:
    data = []
    for panel, task in enumerate(comparison.tasks):
        points = [one for one in comparison.flawless if one.task == task]
        shares = [one.share for one in points]
        data.append(
            {
                "x": [one.length for one in points],
                "y": [share.value for share in shares],
                "error_y": _error_bars(shares, "#555b63"),
                "text": [f"{share.n} chains" for share in shares],
                "name": _label(task_name(task)),
                "mode": "lines+markers",
                "line": {"color": "#1c1e21", "width": 1.5},
                **_on(panel),
            }
        )
    titles = [
        ("steps in the chain", "" if n else "share flawless", _label(task_name(task)))
        for n, task in enumerate(comparison.tasks)
    ]
    ticks = {"dtick": 1 + max(one.length for one in comparison.flawless) // 10}
    return {
        "data": data,
        "layout": _layout(300, showlegend=False, **_panels(titles, ticks, _SHARE)),
    }
