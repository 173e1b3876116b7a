"""Run a program on each problem's own steps, up to its first wrong one, and keep the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from circuits.data.answers.grading import graded
from circuits.data.problem import Problem
from circuits.data.tasks.catalogue import exact_labels, recognise
from circuits.errors import CircuitsError, listed
from circuits.fitting.pieces import Piece, run_saved
from circuits.hashing import digest, source_digest
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.scorers.scorer import Unscored
from circuits.steering.attempts import Attempt, Attempts, Scoring, TaskSetup
from circuits.steering.reasoner import Reasoner
from circuits.store import Store
from circuits.trace import Trace


@dataclass(frozen=True)
class Own:
    """One of the unedited model's steps."""

    problem: Problem
    attempts: Attempts
    """At its place."""
    made: Attempt
    wrong: bool | None

    @property
    def trace(self) -> Trace:
        return replace(self.attempts.trace, steps=(*self.attempts.trace.steps, self.made.step))


def own_steps(setup: TaskSetup, problem: Problem, row: Row) -> Program[list[Own]]:
    """A step that the task's rule cannot judge is right if the answer is."""
    writer, steps = setup.writer, list[Own]()
    tokens = writer.encode(recognise(problem.text, problem.task)[1])
    trace = Trace(problem.id, problem.text, problem.task or "", tokens)
    writer.begin(row, tokens)
    while not (writer.is_over(trace.steps, len(tokens)) or (steps and steps[-1].wrong)):
        attempts = Attempts(setup, Scoring(Unscored("positions")), trace, row)
        made = yield from attempts.write()
        steps.append(Own(problem, attempts, made, exact_labels(problem, [made.step.text])[0]))
        trace = steps[-1].trace
    if graded(replace(trace, answer=writer.answer(trace.steps)), problem.answer).correct:
        return [replace(own, wrong=bool(own.wrong)) for own in steps]
    return steps


def by_task(reasoner: Reasoner, problems: Iterable[Problem | str]) -> dict[str, list[Problem]]:
    """Each distinct problem once, under an id that is made of its content."""
    if not isinstance(reasoner, Reasoner) or isinstance(problems, str | Path | Problem):
        raise CircuitsError("expected a Reasoner and a list of problems, as read_problems gives")
    given = [
        own if isinstance(own, Problem) else Problem(own) for own in listed(problems, "problems")
    ]
    reasoner.solve_many(given)  # checks them, and solves nothing
    found: dict[str, dict[str, Problem]] = {}
    for problem in given:
        task, text = recognise(problem.text, reasoner.kit.task_for(problem.task))
        named = replace(problem, task=task, id=digest(text, problem.answer, problem.quantities))
        found.setdefault(task, {}).setdefault(text, named)
    if not found:
        raise CircuitsError("there are no problems")
    return {task: list(own.values()) for task, own in found.items()}


@contextmanager
def store_for(reasoner: Reasoner, work: str | Path | None) -> Iterator[Store]:
    kit, model = reasoner.kit, reasoner.model
    prompts = [fitted.prompt.settings() for fitted in kit.tasks.values()]
    settings = (model.checkpoint.identity, str(model.network.dtype), kit.bank.fingerprint, prompts)
    with TemporaryDirectory() as scratch:
        yield Store(Path(work or scratch)).under("modes", settings, source_digest("**/*.py"))


def on_own_steps(
    store: Store,
    stage: str,
    setup: TaskSetup,
    problems: Sequence[Problem],
    work: Callable[[list[Own]], Program[dict[str, Any]]],
) -> list[dict[str, Any]]:
    def program(problem: Problem, row: Row) -> Program[Piece]:
        return {}, (yield from work((yield from own_steps(setup, problem, row))))

    return [found for _, found in run_saved(store, stage, setup.writer.engine, problems, program)]
