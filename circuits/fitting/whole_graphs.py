"""CRV's detector. Whole graphs are costly, so it sees one random step of each problem."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_curve

from circuits.attribution.building import build_graph
from circuits.attribution.crv import crv_signature
from circuits.attribution.signature import Signature
from circuits.data.problem import Problem
from circuits.fitting.pieces import Piece, run_saved
from circuits.fitting.walks import Walk
from circuits.model.engine import Program, Read
from circuits.model.row import Row
from circuits.scorers.graph import Classifier, Detector
from circuits.steering.attempts import TaskSetup
from circuits.store import Store


@dataclass(frozen=True)
class Pick:
    """One of the unsteered model's steps."""

    problem: Problem
    step: int
    tokens: Sequence[Sequence[int]]
    """Of each step up to this one."""
    wrong: bool


def pick_step(
    problem: Problem, tokens: Sequence[Sequence[int]], labels: Sequence[bool | None]
) -> list[Pick]:
    """One labelled step, if there is any. `labels` has none after the first wrong step."""
    labelled = [step for step, label in enumerate(labels) if label is not None]
    steps = random.Random(str(problem.id)).sample(labelled, min(len(labelled), 1))
    return [Pick(problem, step, tokens[: step + 1], bool(labels[step])) for step in steps]


def pick_from_walks(walks: Iterable[Walk]) -> list[Pick]:
    picks = []
    for walk in walks:
        firsts = [step[0] for step in walk.steps]
        end = next((n + 1 for n, first in enumerate(firsts) if first.wrong), len(firsts))
        picks += pick_step(
            walk.problem, [f.tokens for f in firsts], [f.wrong for f in firsts[:end]]
        )
    return picks


def whole_signatures(
    store: Store, stage: str, setup: TaskSetup, picks: Sequence[Pick], nodes: int
) -> list[Signature]:
    writer, steps = setup.writer, {pick.problem.id: pick.tokens for pick in picks}

    def program(problem: Problem, row: Row) -> Program[Piece]:
        row.tokens = [
            *writer.encode(problem.text),
            *(t for step in steps[problem.id] for t in step),
        ]
        recording = yield Read(record=True)
        graph = build_graph(writer.model, setup.bank, recording, steps[problem.id][-1], nodes)
        return {"statistics": crv_signature(graph).statistics}, {}

    problems = [pick.problem for pick in picks]
    pieces = run_saved(store, stage, writer.engine, problems, program, batch=4)
    return [Signature(tensors["statistics"]) for tensors, _ in pieces]


def with_threshold(
    classifier: Classifier, signatures: Sequence[Signature], wrong: Sequence[bool]
) -> Detector:
    pairs = zip(map(classifier.risk, signatures), wrong, strict=True)
    risks, labels = zip(*(pair for pair in pairs if pair[0] is not None), strict=True)
    return Detector(classifier, balanced_threshold(risks, labels))


def balanced_threshold(risks: Sequence[float], wrong: Sequence[bool]) -> float:
    """The one with the best balanced accuracy on these validation steps."""
    false_alarms, hits, thresholds = roc_curve(wrong, risks)
    best = thresholds[np.argmax(hits - false_alarms)]
    return min(float(np.nextafter(best, 0)), 1.0)
