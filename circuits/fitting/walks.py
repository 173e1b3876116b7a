"""Gather labelled attempts: the detector's training data, and the evidence for its settings.

A walk follows the model through a problem. At each step it keeps the model's own attempt and some
retries like those of the repair loop, so that the detector learns to judge those too. It goes on
from the first attempt that is right, and ends when none is: no step follows a wrong one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from circuits.attribution.live import LiveGraph
from circuits.fitting.labellers import Labeller
from circuits.fitting.workshop import Piece, Workshop
from circuits.model.engine import Program, Read
from circuits.model.row import Row
from circuits.scorers.familiarity import novelty
from circuits.steering.attempts import Attempt, Attempts, Watcher
from circuits.steering.retries import matched_random, suppression
from circuits.tasks.catalogue import label_step
from circuits.tasks.problem import Problem
from circuits.trace import Step

TEMPERATURES = (0.5, 0.8, 1.1)
_RETRIED_WHEN_RIGHT = 0.2


@dataclass(frozen=True)
class Tried:
    """One attempt. `kind` is `first`, `repair`, `random`, or a temperature."""

    kind: str | float
    text: str
    tokens: list[int]
    wrong: bool | None
    graph: LiveGraph


@dataclass(frozen=True)
class Walk:
    problem: Problem
    problem_length: int
    novelty: float
    steps: list[list[Tried]]
    """For each step, the first attempt and then the retries."""
    path: list[str]
    """The attempts that it went on from."""


def walk_problems(
    workshop: Workshop,
    stage: str,
    watcher: Watcher,
    problems: Sequence[Problem],
    seed: int,
    *,
    thorough: bool,
    labeller: Labeller | None = None,
) -> Iterator[Walk]:
    """A `thorough` walk repairs every step, and tries every control on the wrong ones.

    With no labeller, the task's own rule labels the steps.
    """

    def program(problem: Problem, row: Row) -> Program[Piece]:
        watcher.writer.begin(row, watcher.writer.encode(problem.text), seed)
        return _walk(
            problem, Attempts(watcher, row, len(row.tokens)), thorough, labeller or _by_rule
        )

    pieces = workshop.gather(stage, watcher.writer.engine, problems, program)
    return map(_unpack, problems, pieces)


def _by_rule(problem: Problem, steps: Sequence[Step], _: Attempts) -> Program[bool | None]:
    yield from ()
    return label_step(problem, steps[-1].text)


def _walk(
    problem: Problem, attempts: Attempts, thorough: bool, labeller: Labeller
) -> Program[Piece]:
    row, watcher = attempts.row, attempts.watcher
    measured = novelty(watcher.bank, (yield Read(record=True)))
    path: list[Step] = []
    tensors, steps = dict[str, torch.Tensor](), list[object]()
    known: dict[tuple[int, ...], bool | None] = {}

    def label(attempt: Attempt) -> Program[bool | None]:
        if attempt.end.tokens not in known:
            known[attempt.end.tokens] = yield from labeller(
                problem, (*path, attempt.step), attempts
            )
        return known[attempt.end.tokens]

    while not watcher.writer.is_over(path, attempts.problem_length):
        made = yield from _try_step(attempts, thorough, label)
        labels = {kind: known[attempt.end.tokens] for kind, attempt in made.items()}
        for number, attempt in enumerate(made.values()):
            tensors |= attempt.graph.tensors(f"{len(steps)}.{number}")
        steps.append([(kind, a.step.text, a.step.tokens, labels[kind]) for kind, a in made.items()])
        # The controls never lead, so that the walk stays on paths that a repaired run takes.
        leads = [made[kind] for kind in ("first", "repair") if not labels.get(kind, True)]
        if not leads:
            break
        row.restore(leads[0].end)
        path.append(leads[0].step)
    summary = {"length": attempts.problem_length, "novelty": measured}
    return tensors, summary | {"steps": steps, "path": [step.text for step in path]}


def _try_step(
    attempts: Attempts, thorough: bool, label: Callable[[Attempt], Program[bool | None]]
) -> Program[dict[str | float, Attempt]]:
    row, watcher = attempts.row, attempts.watcher
    before = (tuple(row.tokens), row.edits)
    first = yield from attempts.make()
    wrong = yield from label(first)
    chance, pick = torch.rand(2, generator=row.generator).tolist()
    kinds: list[str | float] = []
    if thorough:
        kinds = ["repair", "random", *TEMPERATURES] if wrong else ["repair"]
    elif wrong or chance < _RETRIED_WHEN_RIGHT:
        kinds = ["repair", *TEMPERATURES[int(2 * pick * len(TEMPERATURES)) :][:1]]
    made: dict[str | float, Attempt] = {"first": first}
    for kind in kinds:
        row.rewind(*before)
        if kind == "repair":
            made[kind] = yield from attempts.make(suppression([first], watcher.strengths))
        elif kind == "random":
            edits = matched_random([first], watcher.strengths, watcher.bank.d_sae, row.generator)
            made[kind] = yield from attempts.make(edits)
        else:
            made[kind] = yield from attempts.make(temperature=float(kind))
        yield from label(made[kind])
    return made


def _unpack(problem: Problem, piece: Piece) -> Walk:
    tensors, header = piece

    def tried(step: int, number: int) -> Tried:
        kind, text, tokens, wrong = header["steps"][step][number]
        return Tried(kind, text, tokens, wrong, LiveGraph.from_tensors(tensors, f"{step}.{number}"))

    steps = [[tried(s, n) for n in range(len(made))] for s, made in enumerate(header["steps"])]
    return Walk(problem, header["length"], header["novelty"], steps, header["path"])
