"""Run the kit and its controls on unseen problems. Every benchmark reads these runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from circuits.data.answers.grading import graded
from circuits.data.problem import Problem, unit_of
from circuits.data.readers.datasets import read_svamp
from circuits.data.tasks import catalogue
from circuits.data.tasks.catalogue import generate_problems, recognise
from circuits.errors import CircuitsError
from circuits.fitting.pieces import Piece, run_saved
from circuits.model.engine import Program
from circuits.model.requests import timed
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.records import from_record, to_record
from circuits.steering.attempts import TaskSetup
from circuits.store import Store
from circuits.trace import Edit, Trace

SETS = {name: task.name for name, task in catalogue.SETS.items()} | {"svamp": catalogue.IN_WORDS}
"""Each test set's task."""

Condition = Callable[[Problem, Trace, Row], Program[Trace]]
"""Solves a problem, from a trace of it that has no steps."""


def unseen_problems(name: str, count: int, seed: int, data: Path | None) -> list[Problem]:
    """Generated problems of the test split, or a seeded sample of SVAMP."""
    if name != "svamp":
        return generate_problems(name, count, seed, "test")
    if data is None:
        raise CircuitsError("SVAMP needs --data, a folder with svamp/SVAMP.json")
    problems = read_svamp(data / "svamp" / "SVAMP.json")
    order = torch.randperm(len(problems), generator=torch.Generator().manual_seed(seed))
    return [problems[number] for number in order[:count].tolist()]


@dataclass(frozen=True)
class Run:
    """One problem under one condition."""

    problem: Problem
    trace: Trace
    seconds: float
    """Its own work, and its share of the batches that it was in."""

    @property
    def unit(self) -> str | int:
        return unit_of(self.problem)


def blank_trace(problem: Problem, setup: TaskSetup) -> Trace:
    task, text = recognise(problem.text, problem.task)
    return Trace(problem.id, problem.text, task, setup.writer.encode(text))


def run_condition(
    store: Store,
    stage: str,
    setup: TaskSetup,
    condition: Condition,
    problems: Sequence[Problem],
) -> list[Run]:
    def program(problem: Problem, row: Row) -> Program[Piece]:
        solving = condition(problem, blank_trace(problem, setup), row)
        trace, seconds = yield from timed(solving, row)
        return {}, {"trace": to_record(trace), "seconds": seconds}

    pieces = run_saved(store, stage, setup.writer.engine, problems, program)
    return [
        Run(problem, graded(from_record(header["trace"]), problem.answer), header["seconds"])
        for problem, (_, header) in zip(problems, pieces, strict=True)
    ]


def unwatched(writer: Writer, edits: Sequence[Edit] = ()) -> Condition:
    """Greedy, with no detector. The edits act on the whole solution."""

    def solve(_: Problem, blank: Trace, row: Row) -> Program[Trace]:
        length = len(blank.problem_tokens)
        writer.begin(row, blank.problem_tokens)
        row.add_edits(replace(edit, start=length - 1) for edit in edits)
        steps = yield from writer.complete(row, length)
        return replace(blank, steps=tuple(steps), answer=writer.answer(steps))

    return solve
