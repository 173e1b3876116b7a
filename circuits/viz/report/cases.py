"""One step on which the scorers disagree: its text, every risk, and its graph."""

import math
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

from circuits.attribution.graph import Graph
from circuits.evaluation.samples import task_name
from circuits.evaluation.scores import Column, ScoredStep, Scores
from circuits.steering.kit.feature_cards import FeatureCards
from circuits.text import as_typed, code, code_element
from circuits.viz.page import save_graph_page
from circuits.viz.palette import colour
from circuits.viz.report.tables import dot, text

_OPENING, _ENDING = 40, 60
"""Characters of a long step that its title keeps. The result is usually at the end."""
_HEADER = ("scorer", "risk", "threshold", "verdict", "it was")
_MOST_ROWS = 8
"""With more scorers, they stand in two tables side by side."""


def case_title(step: ScoredStep) -> str:
    label = f'<b class="{_label(step)}">{_label(step)}</b>'
    words = step.solution.steps[step.step].strip()
    if len(words) > _OPENING + _ENDING:
        words = f"{words[:_OPENING]}…{words[-_ENDING:]}"
    return f"{text(task_name(step.task))} · step {step.step} is {label} · {code(words)}"


def case_html(scores: Scores, row: int, graph: Graph | None, cards: FeatureCards | None) -> str:
    step = scores.steps[row]
    *earlier, last = map(_lines, step.solution.steps[: step.step + 1])
    steps = "".join(f"<li>{one}</li>" for one in earlier) + f'<li class="judged">{last}</li>'
    drawing = _explorer(graph, cards) if graph else '<p class="quiet">This step has no graph.</p>'
    return (
        f'<p>{_lines(step.solution.problem)}</p><ol start="0">{steps}</ol>'
        f'<p class="quiet">{_facts(step)}</p>{_verdicts(scores, row)}{drawing}'
    )


def _label(step: ScoredStep) -> str:
    return "wrong" if step.wrong else "right"


def _lines(words: str) -> str:
    return code_element("\n".join(escape(as_typed(line)) for line in words.strip().splitlines()))


def _facts(step: ScoredStep) -> str:
    solution, source = step.solution, step.solution.labelled_by
    if source.startswith("model:"):
        labelled = f"model-labelled {_label(step)}, by {source.removeprefix('model:')}"
    else:
        labelled = f"labelled {_label(step)}" + f" by {source}" * bool(source)
    grade = {True: " The answer is right.", False: " The answer is wrong.", None: ""}
    return text(f"Step {step.step} is {labelled}.{grade[solution.correct]}")


def _verdicts(scores: Scores, row: int) -> str:
    rows = [_verdict(column, row, scores.steps[row]) for column in scores.columns]
    size = len(rows) if len(rows) <= _MOST_ROWS else math.ceil(len(rows) / 2)
    head = "".join(f'<th class="rc-words">{name}</th>' for name in _HEADER)
    tables = (
        f'<div class="rc-table"><table><thead><tr>{head}</tr></thead>'
        f"<tbody>{''.join(rows[start : start + size])}</tbody></table></div>"
        for start in range(0, len(rows), size)
    )
    return f'<div class="risks">{"".join(tables)}</div>'


def _verdict(column: Column, row: int, step: ScoredStep) -> str:
    risk, flagged = column.risks[row], column.flagged[row]
    if column.costly and not step.in_subset:
        cells = ["", "", '<span class="quiet">not run</span>', ""]
    elif risk is None or math.isnan(risk):
        cells = ["", "", '<span class="quiet">no verdict</span>', ""]
    else:
        bar = f'<i style="width:{risk:.0%};background:{colour(column.family)}"></i>'
        shown, threshold = _figures(risk, column.thresholds[row] if column.thresholds else None)
        if column.thresholds and (risk > column.thresholds[row]) != flagged:
            threshold = "its own rule"
        verdict = "flags" if flagged else "passes"
        cells = [f'<span class="bar">{bar}</span>{shown}', threshold, verdict]
        cells.append(_outcome(flagged, step.wrong))
    name = dot(column.family) + text(column.name)
    return "<tr>" + "".join(f'<td class="rc-words">{c}</td>' for c in (name, *cells)) + "</tr>"


def _figures(risk: float, threshold: float | None) -> tuple[str, str]:
    """With as many decimals as tell the two apart."""
    if threshold is None:
        return f"{risk:.2f}", "unknown"
    spelt = [(f"{risk:.{places}f}", f"{threshold:.{places}f}") for places in range(2, 9)]
    return next((pair for pair in spelt if pair[0] != pair[1]), spelt[0])


def _outcome(flagged: bool, wrong: bool) -> str:
    if flagged == wrong:
        return '<span class="right">right</span>'
    return f'<span class="wrong">wrong: {"a miss" if wrong else "false alarm"}</span>'


def _explorer(graph: Graph, cards: FeatureCards | None) -> str:
    """The graph's own saved page, in a frame that is filled when it is first seen."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "graph.html")
        save_graph_page(graph, path, cards)
        page = path.read_text("utf-8")
    return f'<iframe title="The graph of this step" data-page="{escape(page)}"></iframe>'
