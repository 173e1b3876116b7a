"""What an explorer or a page can show, and the view of it that is saved."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from circuits.attribution.graph import Graph
from circuits.errors import CircuitsError
from circuits.outputs import check_output
from circuits.steering.kit.feature_cards import FeatureCards
from circuits.steering.kit.files import load_feature_cards
from circuits.storage import read_json, reading, write_json
from circuits.text import as_typed, code
from circuits.trace import Feature, Trace
from circuits.viz.card import card_body, card_figures
from circuits.viz.palette import EDGES, MARKERS
from circuits.viz.scene import EDGES_A_NODE, USUAL_NODES, make_scene, title
from circuits.viz.trace_table import trace_html

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner


_FeatureName = Annotated[str, Field(pattern=r"^L\d+/\d+$")]


@dataclass(frozen=True)
class View:
    subject: str
    """A hash of the traces or graphs that it is a view of."""
    graph: str
    """The key of the graph that is shown."""
    nodes: Annotated[int, Field(ge=0)] = USUAL_NODES
    edges: Annotated[float, Field(ge=0, le=100)] = EDGES_A_NODE
    """For each node that is drawn."""
    zoom: Annotated[float, Field(ge=1, le=8)] = 1
    only_pinned: bool = False
    selected: str | None = None
    pins: dict[str, dict[str, str]] = field(default_factory=dict)
    """By graph and node: the name of its group, which may be empty."""
    labels: dict[_FeatureName, str] = field(default_factory=dict)


def write_view(path: Path, state: dict[str, Any], removed: Collection[str] = ()) -> None:
    """The labels of a view that it replaces are kept, but for those that the user `removed`."""
    check_output(path, "view")
    if path.exists() and path.stat().st_size:
        earlier = read_json(path, "view")
        kept = {name: x for name, x in earlier.get("labels", {}).items() if name not in removed}
        if earlier.get("subject") != state["subject"] and kept.items() - state["labels"].items():
            raise CircuitsError(f"cannot write {path}: it holds the labels of another view")
        state = state | {"labels": kept | state["labels"]}
    write_json(path, "view", state, indent=1)


def read_view(path: Path, subject: str) -> dict[str, Any]:
    stored = read_json(path, "view")
    with reading(path):
        view = TypeAdapter(View).validate_python(stored)
    if view.subject != subject:
        raise CircuitsError(f"{path} is a view of another trace or graph")
    return asdict(view)


Which = Literal["every", "main", "first", "none"]
"""Graphs: of every attempt; of kept steps and first tries; of the attempt that opens; or none."""


@dataclass
class Contents:
    subject: str
    entries: list[dict[str, str]]
    """Each has a `title`, `html` in which `data-graph` marks what can be chosen, and the key of
    the graph to show `first`."""
    builders: Mapping[str, Callable[[], Graph]]
    cards: FeatureCards | None
    attempts: Mapping[str, tuple[Trace, int, int]] = field(default_factory=dict)
    """The trace, step and attempt of each graph that has them."""
    built: dict[str, Graph] = field(default_factory=dict)

    def graph(self, key: str) -> Graph:
        if key not in self.builders:
            raise CircuitsError(f"there is no graph {key!r} here")
        if key not in self.built:
            self.built[key] = self.builders[key]()
        return self.built[key]

    def first_view(self) -> dict[str, Any]:
        labels = {str(f): text for f, text in self.cards.labels.items()} if self.cards else {}
        return asdict(View(self.subject, self.entries[0]["first"], labels=labels))

    def outline(self, keys: Iterable[str], *, live: bool) -> dict[str, Any]:
        """What the browser needs before any graph. `live` is whether a model can be asked."""
        return {
            "entries": self.entries,
            "keys": list(keys),
            "live": live,
            "markers": MARKERS,
            "edges": EDGES,
        }

    def scene(self, key: str) -> dict[str, Any]:
        """A graph for the browser, with the cards of its features."""
        graph = self.graph(key)
        fault = _fault(*self.attempts[key]) if key in self.attempts else None
        scene, cards = make_scene(graph), {}
        if self.cards and self.cards.bank == graph.bank:
            for name in {node.label for node in scene.nodes if node.kind == "feature"}:
                card = self.cards[parse_feature(name)]
                cards[name] = [card_body(card), card_figures(card)]
        nodes = [
            [*map(_short, vars(node).values()), *place]
            for node, place in zip(scene.nodes, scene.layout.places, strict=True)
        ]
        return {
            **{name: getattr(scene, name) for name in ("title", "caption", "fixed")},
            **{
                name: getattr(scene.layout, name) for name in ("width", "height", "labels", "bands")
            },
            "key": key,
            "fault": None if fault is None else f"logit@{fault}",
            "tokens": [as_typed(token) for token in graph.tokens],
            "nodes": nodes,
            "edges": [[a, b, _short(effect), _short(flow)] for a, b, effect, flow in scene.edges],
            "cards": cards,
        }


def _fault(trace: Trace, step: int, attempt: int) -> int | None:
    """The position that predicts a flagged attempt's faulty token."""
    made = (trace.steps[step], *trace.steps[step].rejected)
    verdict = next(other.verdict for other in made if other.attempt == attempt)
    if not verdict.flagged or verdict.token is None:
        return None
    return len(replace(trace, steps=trace.steps[:step]).tokens) - 1 + verdict.token


def _short(value: object) -> object:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def parse_feature(name: str) -> Feature:
    return Feature(*map(int, name.removeprefix("L").split("/")))


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def of_graphs(graphs: Sequence[Graph], cards: FeatureCards | None = None) -> Contents:
    """By default with the default kit's cards, which are shown only for its own graphs."""
    keyed = {str(number): graph for number, graph in enumerate(graphs)}
    choices = "".join(
        f'<div data-graph="{key}" role="button" tabindex="0">{code(title(graph))}</div>'
        for key, graph in keyed.items()
    )
    entry = {"title": "", "html": choices * (len(graphs) > 1), "first": "0"}
    subject = _digest([(graph.bank, graph.tokens, title(graph)) for graph in graphs])
    builders = {key: partial(keyed.__getitem__, key) for key in keyed}
    cards = cards or load_feature_cards()
    fitting = cards if any(graph.bank == cards.bank for graph in graphs) else None
    return Contents(subject, [entry], builders, fitting, built=dict(keyed))


def of_traces(
    traces: Sequence[Trace],
    reasoner: "Reasoner",
    nodes: int | None = None,
    which: Which = "every",
) -> Contents:
    entries, attempts, builders = [], {}, {}
    for number, trace in enumerate(traces):
        keys = {at: f"{number}.{at[0]}.{at[1]}" for at in _chosen(trace, which)}
        for (step, attempt), key in keys.items():
            attempts[key] = (trace, step, attempt)
            builders[key] = partial(reasoner.graph, trace, step, attempt=attempt, nodes=nodes)
        name = f"{trace.id}: {as_typed(' '.join(trace.problem.split()))}"
        first = keys[_opening(trace)] if keys else ""
        entries.append({"title": name[:100], "html": trace_html(trace, keys), "first": first})
    subject = _digest([reasoner.kit.bank.fingerprint, *(t.tokens for t in traces)])
    return Contents(subject, entries, builders, reasoner.kit.feature_cards, attempts)


def _opening(trace: Trace) -> tuple[int, int]:
    """The first try at the first step that was flagged, or else at the riskiest."""
    tries = [min((step, *step.rejected), key=lambda made: made.attempt) for step in trace.steps]
    flagged = (number for number, first in enumerate(tries) if first.verdict.flagged)
    return next(flagged, max(range(len(tries)), key=lambda n: tries[n].risk or 0)), 0


def _chosen(trace: Trace, which: Which) -> Collection[tuple[int, int]]:
    if which == "none" or not trace.steps:
        return []
    if which == "first":
        return [_opening(trace)]
    return [
        (number, made.attempt)
        for number, step in enumerate(trace.steps)
        for made in (step, *step.rejected)
        if which == "every" or made is step or made.attempt == 0
    ]
