"""Edit features and write a trace again from one of its steps, beside the same run unedited."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from circuits.display import draw
from circuits.model.engine import Program, Read
from circuits.model.recording import Recording
from circuits.model.row import Row
from circuits.steering.attempts import Attempts
from circuits.steering.solving import Solving
from circuits.trace import Edit, Feature, Step, Trace

if TYPE_CHECKING:
    from circuits.attribution.graph import Graph


@dataclass(frozen=True)
class LogitChange:
    """What the edits did to a token of the old step, with the text before it left as it was."""

    token: str
    position: int
    weight: float
    """How much it counts in the graph."""
    predicted: float
    """By `Graph.predict`."""
    measured: float
    """In the real model."""


@dataclass(frozen=True, repr=False)
class Intervention:
    """From `step` on, neither trace has any new repair, so they differ by the edits alone."""

    step: int
    edits: tuple[Edit, ...]
    before: Trace
    after: Trace
    logits: tuple[LogitChange, ...]
    untraced: tuple[Feature, ...]
    """Edited features that have no edge in the graph, and so no part in the predictions."""

    def __repr__(self) -> str:
        return f"before:\n{self.before}\nafter:\n{self.after}"

    def _repr_html_(self) -> str:
        return draw("intervention_html", self)


def edits_hash(path: Trace) -> str:
    facts = [
        (
            *map(int, e.feature),
            float(e.scale) if e.value is None else [float(e.value)],
            e.start,
            e.stop,
        )
        for e in path.all_edits
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _read_again(path: Trace, edits: Sequence[Edit], row: Row) -> Program[Recording]:
    """All of `path`, under the edits that it was written with and then `edits`."""
    row.tokens = list(path.tokens)
    row.add_edits([*path.all_edits, *edits])
    recording: Recording = yield Read(record=True)
    return recording


def intervene(
    solving: Solving, path: Trace, edits: tuple[Edit, ...], graph: "Graph"
) -> Intervention:
    """`path` ends with the attempt that is written again, and `graph` explains its logits."""
    engine = solving.setup.writer.engine
    sides = dict(engine.run([partial(_rewrite, solving, path, own) for own in ((), edits)]))
    (old, before), (new, after) = sides[0], sides[1]
    roots, rival, logits_of = graph.roots, graph.rival, engine.network.uncapped_logits
    positions, tokens = graph.positions[roots].tolist(), graph.indices[roots].tolist()
    moved = logits_of(new.final[positions]) - logits_of(old.final[positions])
    measured = moved[range(len(tokens)), tokens] - (moved[:, rival[0]] if rival else moved.mean(1))
    texts = [graph.tokens[at + 1] + (f" against {rival[1]}" if rival else "") for at in positions]
    weights, predicted = (
        graph.logit_weights[-len(tokens) :].tolist(),
        graph.predict(*edits).values(),
    )
    logits = map(LogitChange, texts, positions, weights, predicted, measured.tolist())
    traced, edited = graph.feature_influence(), dict.fromkeys(Feature(*e.feature) for e in edits)
    untraced = tuple(feature for feature in edited if not traced.get(feature))
    return Intervention(len(path.steps) - 1, edits, before, after, tuple(logits), untraced)


def _rewrite(
    solving: Solving, path: Trace, edits: tuple[Edit, ...], row: Row
) -> Program[tuple[Recording, Trace]]:
    recording = yield from _read_again(path, edits, row)
    *earlier, old = path.steps
    trace = replace(path, steps=tuple(earlier), edits=path.edits + edits, answer=None, correct=None)
    if old.edits:
        trace = replace(trace, steps=(*earlier, (yield from _retry(solving, trace, old, row))))
    trace = yield from solving.go_on(trace, row)
    # A trace does not hold the reference answer, so only the old answer's grade is known.
    return recording, replace(trace, correct=path.correct if trace.answer == path.answer else None)


def _retry(solving: Solving, trace: Trace, old: Step, row: Row) -> Program[Step]:
    """A repaired step keeps its suppression. An edit by hand of the same feature comes later, and
    so wins."""
    made = yield from Attempts(solving.setup, solving.scoring, trace, row).write(edits=old.edits)
    stop = len(trace.tokens) + len(made.step.tokens) - 1
    acted = tuple(
        replace(edit, stop=min(edit.stop or stop, stop))
        for edit in old.edits
        if (edit.start or 0) < stop
    )
    return replace(made.step, edits=acted, hand_edits=len(trace.edits))
