"""Causes in words and in tables: of a graph, a diagnosis and a causal test."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from circuits.attribution.graph import FEATURE, Graph
from circuits.text import cause_sentence, code, labelled, quoted
from circuits.trace import Feature, Verdict
from circuits.viz.report.tables import text
from circuits.viz.trace_table import linked, marked, table

if TYPE_CHECKING:
    from circuits.steering.causal import CausalTest
    from circuits.steering.diagnosis import Diagnosis


def chief_root(graph: Graph) -> int:
    return graph.first_target + int(graph.logit_weights.argmax())


def sentence(
    graph: Graph, judged: tuple[Verdict, str] | None, meaning: Callable[[Feature], str | None]
) -> str:
    """What a trial showed, if the verdict has suspects and a mode; or else what the graph says."""
    if judged and judged[0].suspects and judged[0].instead and graph.suspects_at is not None:
        (verdict, mode), wrote = judged, graph.tokens[graph.suspects_at + 1]
        return cause_sentence(
            wrote, verdict.instead, {f: meaning(f) for f in verdict.suspects}, mode
        )
    chief = chief_root(graph)
    effects = replace(
        graph, logit_weights=(graph.logit_weights == graph.logit_weights.max()).float()
    )
    pushing = effects.signed_influence * (graph.kinds == FEATURE) * ~graph.roots
    what = "this feature" if graph.kinds[chief] == FEATURE else quoted(graph.text_of(chief))
    if pushing.max() <= 0:
        return f"No feature in this graph adds to {what}."
    node = int(pushing.argmax())
    feature = Feature(int(graph.layers[node]), int(graph.indices[node]))
    named = f"{labelled(feature, meaning(feature))} at {quoted(graph.text_of(node))}"
    caution = " Labels come from the kit's own tasks." * bool(graph.candidates and meaning(feature))
    return f"By the graph's edges, the feature that adds most to {what} is {named}.{caution}"


def diagnosis_html(found: "Diagnosis") -> str:
    heading = f"<b>{code(found.trace.problem)}</b><p>{text(found.sentence)}</p>"
    wrong = f"<div>step {found.step}: {marked(found.trace.steps[-1])}</div>" * bool(found.right)
    return f"<div>{heading}{wrong}{causes_html(found)}{text(' '.join(found.remarks()))}</div>"


def causes_html(found: "Diagnosis") -> str:
    if not found.right:
        return ""
    right = f"<div>right: {code(found.right)} ({found.origin})</div>"
    rows = [
        [kind, linked(str(cause.edit)), f"{cause.effect:+.2f}", text(cause.label or "unclear")]
        for kind, causes in (("cause", found.causes), ("random", found.random))
        for cause in causes
    ]
    header = ["", "edit", "effect on the lead, nats", "label"]
    return right + table(header, rows) * bool(rows)


def causal_test_html(test: "CausalTest", edits: Sequence[str]) -> str:
    verdict = "cannot be told from matched random features"
    if test.lead.low > 0 or test.lead.high < 0:
        likelier = "likelier" if test.lead.low > 0 else "less likely"
        verdict = f"makes right solutions {likelier} than matched random features do"
    sides = (
        ("the edit", test.effect),
        ("matched random features", test.control),
        ("difference", test.lead),
    )
    rows = [[name, f"{own:+.2f}"] for name, own in sides]
    return (
        f"<div><b>{', '.join(edits)} {verdict}.</b>"
        f"{table(['', 'change in log-probability, nats [95% interval]'], rows)}"
        f"It acts on the solutions' tokens, and was active in {test.active} of {test.lead.n} "
        "validation problems.</div>"
    )
