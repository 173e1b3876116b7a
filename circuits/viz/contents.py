"""What an explorer or a page can show, and the view of it that is saved."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from circuits.attribution.graph import Graph
from circuits.data.tasks.catalogue import exact_labels
from circuits.errors import CircuitsError
from circuits.outputs import check_output
from circuits.steering.diagnosis import Diagnosis
from circuits.steering.kit.feature_cards import UNCLEAR, FeatureCards
from circuits.steering.kit.files import load_feature_cards
from circuits.steering.makers import problem_of
from circuits.storage import read_json, reading, write_json
from circuits.text import as_typed, code
from circuits.trace import Feature, Step, Trace, Verdict
from circuits.viz.card import card_body, card_figures
from circuits.viz.causes import causes_html, chief_root, sentence
from circuits.viz.overview import overview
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
    grouped: bool = False
    """Whether the picture is of supernodes."""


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
    sentences: Mapping[str, str] = field(default_factory=dict)
    """On the cause, for the graphs whose attempts do not tell it."""

    def graph(self, key: str) -> Graph:
        if key not in self.builders:
            raise CircuitsError(f"there is no graph {key!r} here")
        if key not in self.built:
            self.built[key] = self.builders[key]()
        return self.built[key]

    @property
    def labels(self) -> dict[str, str]:
        """The user's own."""
        return {str(f): text for f, text in self.cards.labels.items()} if self.cards else {}

    def first_view(self) -> dict[str, Any]:
        return asdict(
            View(self.subject, self.entries[0]["first"], labels=self.labels, grouped=True)
        )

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
        """A graph for the browser, with the cards and the labels of its features."""
        graph, attempt = self.graph(key), self.attempts.get(key)
        known = self.cards if self.cards and self.cards.bank == graph.bank else None
        scene, cards, meanings = make_scene(graph), {}, {}
        for name in {node.label for node in scene.nodes if node.kind == "feature" and known}:
            card = known[Feature.parse(name)]  # type: ignore[index]
            cards[name] = [card_body(card), card_figures(card)]
            meanings[name] = known.meaning(card.feature, own=False) or UNCLEAR  # type: ignore[union-attr]
        meaning, topic = (
            (known.meaning, known.topic) if known else (lambda _: None, lambda _: UNCLEAR)
        )
        nodes = [
            [*map(_short, vars(node).values()), *place]
            for node, place in zip(scene.nodes, scene.layout.places, strict=True)
        ]
        fault = _fault(*attempt) if attempt else None
        return {
            **{name: getattr(scene, name) for name in ("title", "caption", "fixed")},
            **{
                name: getattr(scene.layout, name) for name in ("width", "height", "labels", "bands")
            },
            "key": key,
            "fault": fault if fault in graph.names else None,
            "opening": fault if fault in graph.names else graph.names[chief_root(graph)],
            "sentence": self.sentences.get(key)
            or sentence(graph, attempt and _suspected(*attempt), meaning),
            "overview": overview(graph, topic, lambda feature: meaning(feature) or UNCLEAR),
            "tokens": [as_typed(token) for token in graph.tokens],
            "nodes": nodes,
            "edges": [[a, b, _short(effect), _short(flow)] for a, b, effect, flow in scene.edges],
            "cards": cards,
            "meanings": meanings,
        }


def _made(trace: Trace, step: int, attempt: int) -> Step:
    kept = trace.steps[step]
    return next(made for made in (kept, *kept.rejected) if made.attempt == attempt)


def _suspected(trace: Trace, step: int, attempt: int) -> tuple[Verdict, str]:
    """The attempt's verdict, and the mode of the retry that suppressed its suspects."""
    verdict, kept = _made(trace, step, attempt).verdict, trace.steps[step]
    turns = (turn for made in (kept, *kept.rejected) for turn in made.turns)
    return verdict, next((turn.mode for turn in turns if turn.features == verdict.suspects), "")


def _fault(trace: Trace, step: int, attempt: int) -> str | None:
    """The logit of a flagged attempt's faulty token."""
    verdict = _made(trace, step, attempt).verdict
    at = verdict.suspects_token if verdict.token is None else verdict.token
    if not verdict.flagged or at is None:
        return None
    return f"logit@{len(replace(trace, steps=trace.steps[:step]).tokens) - 1 + at}"


def _short(value: object) -> object:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def of_graphs(graphs: Sequence[Graph], cards: FeatureCards | None = None) -> Contents:
    """By default with the default kit's cards, which are shown only for its own graphs."""
    keyed = {str(number): graph for number, graph in enumerate(graphs)}
    choices = "".join(
        f'<div data-graph="{key}" role="button" tabindex="0">{code(title(graph))}</div>'
        for key, graph in keyed.items()
    )
    entry = {"title": title(graphs[0]), "html": choices * (len(graphs) > 1), "first": "0"}
    subject = _digest([(graph.bank, graph.tokens, title(graph)) for graph in graphs])
    builders = {key: partial(keyed.__getitem__, key) for key in keyed}
    cards = cards or load_feature_cards()
    fitting = cards if any(graph.bank == cards.bank for graph in graphs) else None
    return Contents(subject, [entry], builders, fitting, built=dict(keyed))


def of_traces(
    subjects: Sequence[Trace | Diagnosis],
    reasoner: "Reasoner",
    nodes: int | None = None,
    which: Which = "every",
) -> Contents:
    """A diagnosis has one graph: of its token."""
    entries, attempts, builders, sentences, traces = [], {}, {}, {}, []
    for number, subject in enumerate(subjects):
        shared = reasoner.kit.shared_meaning
        found = subject.labelled_by(shared) if isinstance(subject, Diagnosis) else None
        traces.append(trace := subject.trace if isinstance(subject, Diagnosis) else subject)
        chosen = (
            [(len(trace.steps) - 1, trace.steps[-1].attempt)] if found else _chosen(trace, which)
        )
        keys = {at: f"{number}.{at[0]}.{at[1]}" for at in chosen}
        for (step, attempt), key in keys.items():
            attempts[key] = (trace, step, attempt)
            builders[key] = partial(reasoner.graph, subject, step, attempt=attempt, nodes=nodes)
        name = f"{trace.id}: {as_typed(' '.join(trace.problem.split()))}"
        first = keys.get(_opening(trace), next(iter(keys.values()))) if keys else ""
        html = trace_html(trace, keys, _checked(trace), end=causes_html(found) if found else None)
        if found:
            sentences[first] = " ".join([found.sentence, *found.remarks()])
        entries.append({"title": name[:100], "html": html, "first": first})
    name = _digest([reasoner.kit.bank.fingerprint, *(trace.tokens for trace in traces)])
    return Contents(
        name, entries, builders, reasoner.kit.feature_cards, attempts, sentences=sentences
    )


def _checked(trace: Trace) -> dict[tuple[int, int], bool | None]:
    """Whether each attempt is wrong, up to the first step whose kept attempt is."""
    problem, found = problem_of(trace), {}
    for number, step in enumerate(trace.steps):
        for made in (step, *step.rejected):
            (found[number, made.attempt],) = exact_labels(problem, [made.text])
        if found[number, step.attempt]:
            break
    return found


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
