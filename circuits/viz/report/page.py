"""The report's sections, in order."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from circuits.attribution.graph import Graph
from circuits.errors import CircuitsError
from circuits.evaluation.comparison import Comparison, circuit_detector, disagreements
from circuits.evaluation.comparison_tables import (
    POOLED,
    further_tables,
    main_table,
    pairs_table,
    slice_name,
)
from circuits.evaluation.samples import tasks_of
from circuits.evaluation.scores import Scores
from circuits.evaluation.slices import DETECTORS, Slice
from circuits.evaluation.table import Table
from circuits.outputs import REPORT, write_bytes
from circuits.steering.kit.feature_cards import FeatureCards
from circuits.viz.report import charts
from circuits.viz.report.cases import case_html, case_title
from circuits.viz.report.frame import chart, document, folded, glossary
from circuits.viz.report.tables import answer_html, dot, notes_html, table_html, text
from circuits.viz.report.words import AUROC, words_of

_FEWEST_CASES = 8


def save_report(
    comparison: Comparison,
    scores: Scores,
    graphs: Mapping[int, Graph],
    path: str | Path,
    cards: FeatureCards | None = None,
) -> None:
    """Write one HTML file that needs no network.

    `graphs` are by index in `scores.steps`. Their steps are shown, and so are as many of the
    `disagreements`, or eight if that is more, with or without a graph.
    """
    if strays := [row for row in graphs if row not in range(len(scores.steps))]:
        raise CircuitsError(f"there is a graph for step {strays[0]!r}, which was not scored")
    tables = further_tables(comparison)
    sections = {
        "Results": _families(scores) + table_html(main_table(comparison)),
        "Pairs in the right order": table_html(pairs_table(comparison)),
        "Paired differences": (
            _titled(tables, ["circuit against probe", "fusion against learned"])
            + _folded(tables, [f"against {name}" for name in DETECTORS])
        ),
        "By task and by answer": (
            _titled(tables, ["auroc by task", "auroc on new steps"])
            + _folded(tables, ["auroc on the subset", *map(slice_name, comparison.distinct_slices)])
        ),
        "Curves": _curves(comparison, scores),
        "Quality against cost": _costs(comparison),
        "Transfer": _titled(tables, ["transfer"]),
        "Whole chains": _chains(comparison, tables),
        "Disagreements": _cases(scores, graphs, cards),
        "Method": "".join(f"<p>{text(sentence)}</p>" for sentence in comparison.method),
    }
    first, *others = comparison.headline
    opening = answer_html([first, AUROC, *others]) + glossary(words_of(comparison, scores))
    page = document("Step scorers compared", opening + _with_contents(sections))
    write_bytes(Path(path), page.encode(errors="backslashreplace"), REPORT)


def _with_contents(sections: Mapping[str, str]) -> str:
    anchors = {title: title.lower().replace(" ", "-") for title in sections if sections[title]}
    links = "".join(f'<a href="#{anchor}">{title}</a>' for title, anchor in anchors.items())
    return f"<nav>{links}</nav>" + "".join(
        f'<section id="{anchor}"><h2>{title}</h2>{sections[title]}</section>'
        for title, anchor in anchors.items()
    )


def _families(scores: Scores) -> str:
    families = dict.fromkeys(column.family for column in scores.columns)
    keys = "".join(f"<span>{dot(family)}{text(family)}</span>" for family in families)
    return f'<div class="families">{keys}</div>'


def _titled(tables: Mapping[str, Table], names: Iterable[str]) -> str:
    found = [tables[name] for name in names if name in tables]
    return "".join(f"<h3>{text(table.title)}</h3>{table_html(table)}" for table in found)


def _folded(tables: Mapping[str, Table], names: Iterable[str]) -> str:
    found = [tables[name] for name in names if name in tables]
    return "".join(folded(text(table.title), table_html(table)) for table in found)


def _caption(one: Slice) -> str:
    return f"<b>{text(str(one.part))}</b> · {one.steps} steps, {one.wrong} wrong"


def _curves(comparison: Comparison, scores: Scores) -> str:
    detector = f", and so is {DETECTORS[0]}" * any(c.name == DETECTORS[0] for c in scores.columns)
    notes = [
        f"At first each family's best on these steps is drawn{detector}. Click a name to show or "
        "hide it. Beside each name is its AUROC.",
        "ROC sets recall, the share of wrong steps that are flagged, against the share of right "
        "ones that are, as the threshold falls. Reliability sets risks against the share wrong.",
        "Dotted grey is chance, or perfect calibration. Reliability leaves out bins of under "
        f"{charts.FEWEST_IN_BIN} steps, and a larger marker holds more steps.",
    ]
    return notes_html(notes) + "".join(
        folded(
            _caption(one),
            chart(charts.curves(scores, one)) if one.results else _no_metrics(one),
            unfolded=not one.part.subset,
        )
        for one in comparison.slices
        if one.part.task is not None and not one.part.new
    )


def _no_metrics(one: Slice) -> str:
    return f'<p class="quiet">No metrics: {text(one.message or "no scorer saw these steps")}.</p>'


def _costs(comparison: Comparison) -> str:
    """The subset comes first, since every scorer is in it."""
    slices = comparison.distinct_slices
    whole = [one for one in slices if one.part.correct is None and not one.part.new]
    pooled = [one for one in whole if one.part.task is None]
    notes = [
        "The line joins the scorers that no quicker one beats. Bars are 95% intervals. A time "
        f"under {charts.FASTEST} ms is drawn at that.",
        *[POOLED] * (len(comparison.tasks) > 1),
    ]
    return notes_html(notes) + "".join(
        folded(
            _caption(one),
            chart(charts.quality_and_cost(one)) if one.results else _no_metrics(one),
            unfolded=one is pooled[-1],
        )
        for one in (*reversed(pooled), *(s for s in whole if s.part.task and s.part.subset))
    )


def _chains(comparison: Comparison, tables: Mapping[str, Table]) -> str:
    table = tables["flawless chains"]
    return (
        f"<h3>{table.title}</h3>{chart(charts.flawless_chains(comparison))}"
        + folded("The figures, and what they mean", table_html(table))
        + _titled(tables, ["right answers on faulty steps"])
    )


def _cases(scores: Scores, graphs: Mapping[int, Graph], cards: FeatureCards | None) -> str:
    rows = dict.fromkeys([*disagreements(scores, max(len(graphs), _FEWEST_CASES)), *graphs])
    if not rows:
        return (
            '<p class="quiet">There is no step on which the risks of two cheap scorers differ.</p>'
        )
    note = _how_chosen(scores)
    return notes_html([note]) + "".join(
        folded(
            case_title(scores.steps[row]),
            case_html(scores, row, graphs.get(row), cards),
            unfolded=place == 0,
        )
        for place, row in enumerate(rows)
    )


def _how_chosen(scores: Scores) -> str:
    left_out = [c.name for c in scores.columns if c.costly or c.family == "floor"]
    note = "Steps on which the scorers' risks spread most"
    note += f", leaving out {', '.join(left_out)}." if left_out else "."
    note += " Tasks take turns." * (len(tasks_of(scores)) > 1)
    if detector := circuit_detector(scores):
        note += f" Steps that {detector.name} gets wrong take turns with the others."
    return f"{note} They are no fair sample, and say nothing of how often a scorer errs."
