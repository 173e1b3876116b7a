"""The explorer as a notebook widget. Browsing is done in the browser, and the model's work here."""

import json
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets

from circuits.attribution.graph import Graph
from circuits.data.tasks.catalogue import generate_problems
from circuits.errors import CircuitsError
from circuits.outputs import PAGE, check_output
from circuits.steering.diagnosis import Diagnosis
from circuits.steering.kit.feature_cards import FeatureCards
from circuits.steering.makers import maker_of
from circuits.steering.reasoner import Reasoner
from circuits.trace import Edit, Feature, Trace
from circuits.viz.causes import causal_test_html
from circuits.viz.contents import (
    Contents,
    of_graphs,
    of_traces,
    read_view,
    write_view,
)
from circuits.viz.page import SCRIPTS, assets, save_page
from circuits.viz.trace_table import intervention_html

if TYPE_CHECKING:
    from circuits.steering.intervening import Intervention

_TEST_PROBLEMS = 12


def explore(
    subject: Trace | Diagnosis | Graph | Sequence[Trace | Diagnosis] | Sequence[Graph],
    reasoner: Reasoner | None = None,
    *,
    nodes: int | None = None,
    view: str | Path | None = None,
    cards: FeatureCards | None = None,
) -> "Explorer":
    """Browse and edit the graphs of a trace or a diagnosis, or browse graphs with no model.

    `reasoner` is by default the one that wrote the trace. `nodes` is each graph's budget, `view` a
    saved view, and `cards` those of the kit that bare graphs came from, if not the default kit.
    """
    items: list[Any] = list(subject) if isinstance(subject, Sequence) else [subject]
    if items and all(isinstance(item, Graph) for item in items):
        kit_cards = reasoner.kit.feature_cards if reasoner else None
        return Explorer(of_graphs(items, cards or kit_cards), None, view)
    if not items or not all(isinstance(item, Trace | Diagnosis) for item in items):
        raise CircuitsError("explore takes a trace, a diagnosis, a graph, or a list of one kind")
    makers = {maker_of(getattr(item, "trace", item)) for item in items}
    if reasoner is None and len(makers) == 1:
        reasoner = makers.pop()
    if not isinstance(reasoner, Reasoner):
        raise CircuitsError("graphs need the model that wrote the trace: explore(trace, reasoner)")
    return Explorer(of_traces(items, reasoner, nodes), reasoner, view)


class Explorer(anywidget.AnyWidget):
    """Made by `explore`. `graph` is the graph on show, and `intervention` the last regeneration."""

    _esm = assets(*SCRIPTS) + "\nexport default { render };"
    _css = assets("explorer.css")
    _outline: Any = traitlets.Dict().tag(sync=True)
    _view: Any = traitlets.Dict().tag(sync=True)
    _scene: Any = traitlets.Unicode("null").tag(sync=True)
    _status: Any = traitlets.Unicode().tag(sync=True)
    _results: Any = traitlets.Dict().tag(sync=True)
    """By graph."""
    _answered: Any = traitlets.Unicode().tag(sync=True)
    """The id of the last request that is over."""

    def __init__(
        self, contents: Contents, reasoner: Reasoner | None, view: str | Path | None
    ) -> None:
        self._contents, self._reasoner = contents, reasoner
        self._removed, self._keeping = set[str](), False
        self.intervention: Intervention | None = None
        state = self._read(view) if view else contents.first_view()
        scene = json.dumps(contents.scene(state["graph"]) if state["graph"] else None)
        super().__init__(
            _outline=contents.outline(contents.builders, live=bool(reasoner)),
            _view=state,
            _scene=scene,
        )
        self._shown = state["graph"]
        self._keep_labels({}, state["labels"])
        self.observe(self._follow, "_view")
        self.on_msg(self._answer)
        if contents.cards:
            contents.cards.on_label.append(weakref.WeakMethod(self._relabel))

    def __repr__(self) -> str:
        return "Explorer: run the notebook to use it"

    @property
    def graph(self) -> Graph:
        return self._contents.graph(self._view["graph"])

    def save_view(self, path: str | Path) -> None:
        """The chosen step and node, the thresholds, pins, groups and labels."""
        removed = self._removed | set(
            map(str, cards.removed if (cards := self._contents.cards) else ())
        )
        write_view(Path(path), self._view, removed)

    def load_view(self, path: str | Path) -> None:
        self._view = self._read(path)

    def save_html(self, path: str | Path, *, examples: bool = False) -> None:
        """One file that opens offline at this view, with the graph of every attempt.

        With `examples`, the cards of a kit for your own task quote its training problems.
        """
        check_output(Path(path), PAGE)
        save_page(
            self._contents, Path(path), self._contents.builders, self._view, examples=examples
        )

    def _read(self, path: str | Path) -> dict[str, Any]:
        """Loading a view loses no label that it lacks."""
        contents = self._contents
        view = read_view(Path(path), contents.subject)
        if view["graph"]:
            contents.graph(view["graph"])
        for name in view["labels"] if contents.cards else ():
            contents.cards[Feature.parse(name)]  # type: ignore[index]
        return view | {"labels": contents.labels | view["labels"]}

    def _relabel(self) -> None:
        """Shows the labels that were set on the cards."""
        if not self._keeping:
            self._view = self._view | {"labels": self._contents.labels}

    def _keep_labels(self, old: dict[str, str], new: dict[str, str]) -> None:
        self._removed |= old.keys() - new.keys()
        cards, self._keeping = self._contents.cards, True
        try:
            for name in old | new:
                if cards and new.get(name) not in (old.get(name), self._contents.labels.get(name)):
                    cards.label(Feature.parse(name), new.get(name, ""))
        finally:
            self._keeping = False

    @contextmanager
    def _working(self, doing: str) -> Iterator[None]:
        """An error in a callback would go unseen, so it is shown in the widget."""
        self._status, end = doing, "Stopped."
        try:
            yield
            end = ""
        except Exception as error:
            end = f"Failed: {error}"
            if not isinstance(error, CircuitsError):
                raise
        finally:
            self._status = end

    def _follow(self, change: Any) -> None:
        self._keep_labels(change.old["labels"], change.new["labels"])
        if (key := change.new["graph"]) == self._shown:
            return
        try:
            with self._working("Building the graph…"):
                self._scene = json.dumps(self._contents.scene(key) if key else None)
                self._shown = key
        finally:
            if self._shown != key:  # so that the same choice can be made again
                self._view = self._view | {"graph": self._shown}

    def _answer(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        try:
            with self._working("Running the model…"):
                self._results = self._results | {request["graph"]: self._result_of(request)}
        finally:
            self._answered = request.get("id", "")

    def _result_of(self, request: dict[str, Any]) -> str:
        if self._reasoner is None:
            raise CircuitsError("there is no model to ask")
        key = request["graph"]
        graph, (trace, step, attempt) = self._contents.graph(key), self._contents.attempts[key]
        edits = [Edit(Feature.parse(name), request["scale"]) for name in request["features"]]
        if request["ask"] == "regenerate":
            made = self._reasoner.intervene(trace, step, *edits, attempt=attempt, graph=graph)
            self.intervention = made
            return intervention_html(made)

        def show(done: int) -> None:
            self._status = f"Tested on {done} of {_TEST_PROBLEMS} problems…"

        show(0)
        problems = generate_problems(trace.task, _TEST_PROBLEMS, 0, "validation")
        test = self._reasoner.causal_test(edits, problems, on_problem=show)
        return causal_test_html(test, list(map(str, edits)))
