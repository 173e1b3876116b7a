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


def case_title(step: ScoredStep) -> str:
    label = f'<b class="{_label(step)}">{_label(step)}</b>'
    words = step.solution.steps[step.step].strip()
    short = words if len(words) <= 100 else words[:99] + "…"
    return f"{text(task_name(step.task))} · {label} · {code(short)}"


def case_html(scores: Scores, row: int, graph: Graph | None, cards: FeatureCards | None) -> str:
    step = scores.steps[row]
    *earlier, last = map(_lines, step.solution.steps[: step.step + 1])
    steps = "".join(f"<li>{one}</li>" for one in earlier) + f'<li class="judged">{last}</li>'
    risks = "".join(_risk(column, row, step) for column in scores.columns)
    drawing = _explorer(graph, cards) if graph else '<p class="quiet">This step has no graph.</p>'
    return (
        f'<p>{_lines(step.solution.problem)}</p><ol>{steps}</ol><p class="quiet">{_facts(step)}</p>'
        f'<div class="risks">{risks}</div>{drawing}'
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
    return text(
        f"Step {step.step + 1} of {len(solution.steps)} is {labelled}.{grade[solution.correct]}"
    )


def _risk(column: Column, row: int, step: ScoredStep) -> str:
    name, risk = f"<span>{dot(column.family)}{text(column.name)}</span>", column.risks[row]
    if column.costly and not step.in_subset:
        return f'<div>{name}<span class="quiet">not run</span></div>'
    if risk is None or math.isnan(risk):
        return f'<div>{name}<span class="quiet">no verdict</span></div>'
    bar = f'<i style="width:{risk:.0%};background:{colour(column.family)}"></i>'
    mistake = "" if column.flagged[row] == step.wrong else "missed" if step.wrong else "false alarm"
    return (
        f'<div>{name}<span class="bar">{bar}</span><span>{risk:.2f}</span>'
        f'<span class="wrong">{mistake}</span></div>'
    )


def _explorer(graph: Graph, cards: FeatureCards | None) -> str:
    """The graph's own saved page, in a frame that is filled when it is first seen."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "graph.html")
        save_graph_page(graph, path, cards)
        page = path.read_text("utf-8")
    return f'<iframe title="The graph of this step" data-page="{escape(page)}"></iframe>'
