"""The labelled solutions of a comparison: the unsteered model's, or the user's."""

import math
import random
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from circuits.data.answers.declared import same_answer
from circuits.data.problem import Problem, unit_of
from circuits.data.tasks import planning
from circuits.data.tasks.catalogue import (
    generate_problems,
    label_step,
    label_steps,
    recognise_leniently,
)
from circuits.data.tasks.planning import PLANNING
from circuits.data.tasks.task import Split
from circuits.errors import CircuitsError
from circuits.fitting.pieces import Piece, run_saved
from circuits.hashing import digest
from circuits.model.engine import Program, Write, Written
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.solution import Solution
from circuits.steering.checking.checker import prepared
from circuits.steering.checking.reading import Reader
from circuits.store import Store
from circuits.trace import Step

Call = Sequence[int]
"""A token's place in its step, and the runner-up there."""
Label = Callable[[Sequence[str]], bool | None]
"""Whether the last of some steps is wrong."""


def closest_calls(written: Written) -> list[Call]:
    """The closest first."""
    margins = [a - b for a, b in zip(written.logprobs, written.rival_logprobs, strict=True)]
    return [(at, written.rivals[at]) for at in sorted(range(len(margins)), key=margins.__getitem__)]


def opposites(
    writer: Writer, solution: Solution, calls: Sequence[Sequence[Call]], label: Label, row: Row
) -> Program[list[tuple[int, list[int]]]]:
    """By labelled step, the first attempt at its `calls` that has the other label, if any has."""
    problem, found = writer.encode(solution.problem), []
    for step, wrong in solution.labelled_steps():
        before = [*problem, *(token for own in solution.tokens[:step] for token in own)]
        for at, rival in calls[step]:
            row.rewind(before, ())
            limit = writer.limit(len(before), len(problem))
            tokens = yield from _finish(writer, [*solution.tokens[step][:at], rival], limit, row)
            lines = [*solution.steps[:step], writer.model.decode(tokens)]
            if writer.ends_step(tokens) and label(lines) == (not wrong):
                found.append((step, tokens))
                break
    return found


def _finish(writer: Writer, start: list[int], limit: int, row: Row) -> Program[list[int]]:
    if len(start) >= limit or writer.ends_step(start):
        return start
    row.tokens += start
    written = yield Write(lambda rest: writer.ends_step([*start, *rest]), limit - len(start))
    return [*start, *written.tokens]


def as_solution(solution: Solution, step: int, tokens: Sequence[int], text: str) -> Solution:
    """It ends at the alternative, which alone has a label."""
    return replace(
        solution,
        steps=(*solution.steps[:step], text),
        tokens=(*solution.tokens[:step], tuple(tokens)),
        labels=(*[None] * step, not solution.labels[step]),
        answer=None,
        correct=None,
    )


_SEEDS = {"train": 2, "validation": 3}
"""Those from which the default kit's detector drew its problems."""
_FIRST_ROUND = 4
"""Steps that a problem is taken to give, until some are solved."""
_VALIDATION_SHARE = 0.2
_FEWEST_PROBLEMS, _DRAWS = 5, 20


@dataclass(frozen=True)
class TestSet:
    solutions: Sequence[Solution]
    """Each has a labelled step."""
    units: Sequence[str]
    """For each, what a bootstrap resamples."""
    subset: int
    """The costly scorers see the first so many."""
    alternatives: Sequence[tuple[int, Solution]] = ()
    """Other attempts at their steps, in their order, each after the number of its solution."""

    def alternatives_of(self, count: int) -> list[Solution]:
        """Of the first so many solutions."""
        return [solution for number, solution in self.alternatives if number < count]


class _Solved(NamedTuple):
    solution: Solution
    problem: Problem
    calls: Sequence[Sequence[Call]]
    """Of each step, the closest first."""


def enough(solutions: Sequence[Solution], steps: int) -> int:
    """How many of the first solutions it takes to have so many labelled steps."""
    for count, solution in enumerate(solutions, start=1):
        if (steps := steps - len(solution.labelled_steps())) <= 0:
            return count
    return len(solutions)


class SolutionMaker:
    """Has the model solve generated problems greedily, and labels the steps by rule."""

    def __init__(self, reader: Reader, store: Store) -> None:
        self.reader, self.store = reader, store

    def to_learn_from(self, task: str, split: Split, steps: int) -> list[Solution]:
        """Each ends at its first wrong step, since nothing after that is used."""
        return [one.solution for one in self._draw(task, split, steps, _SEEDS[split])]

    def test_set(self, task: str, steps: int, subset: int, seed: int, calls: int) -> TestSet:
        """Alternatives are sought at so many `calls` of each step."""
        drawn = self._draw(task, "test", steps, seed)
        solutions, units = (
            [one.solution for one in drawn],
            [str(unit_of(one.problem)) for one in drawn],
        )
        alternatives = self._alternatives(task, drawn, calls) if calls else []
        return TestSet(solutions, units, enough(solutions, subset), alternatives)

    def _alternatives(
        self, task: str, drawn: Sequence[_Solved], count: int
    ) -> list[tuple[int, Solution]]:
        writer = self.reader.writer(task)
        named = [
            replace(one.problem, id=digest(n, one.solution, count)) for n, one in enumerate(drawn)
        ]
        by_id = {problem.id: one for problem, one in zip(named, drawn, strict=True)}

        def program(problem: Problem, row: Row) -> Program[Piece]:
            solution, _, calls = by_id[problem.id]
            closest, label = [own[:count] for own in calls], partial(_last_label, problem)
            return {}, {"found": (yield from opposites(writer, solution, closest, label, row))}

        pieces = run_saved(self.store, f"alternatives/{task}", writer.engine, named, program)
        return [
            (number, as_solution(drawn[number].solution, step, tokens, writer.model.decode(tokens)))
            for number, (_, header) in enumerate(pieces)
            for step, tokens in header["found"]
        ]

    def _draw(self, task: str, split: Split, steps: int, seed: int) -> list[_Solved]:
        """The first problems that give so many labelled steps, less those that give none."""
        count = math.ceil(steps / _FIRST_ROUND)
        while True:
            if task == PLANNING:
                problems = planning.generate(count, seed)
            else:
                problems = generate_problems(task, count, seed, split)
            solved = self._solve(task, split, problems)
            solutions = [one.solution for one in solved]
            found = sum(len(solution.labelled_steps()) for solution in solutions)
            if found >= steps or count > 4 * steps:
                break
            count = math.ceil(count * min(steps / max(found, 1), 4)) + 2
        return [one for one in solved[: enough(solutions, steps)] if one.solution.labelled_steps()]

    def _solve(self, task: str, split: str, problems: Sequence[Problem]) -> list[_Solved]:
        writer = self.reader.writer(task)

        def program(problem: Problem, row: Row) -> Program[Piece]:
            writer.begin(row, tokens := writer.encode(problem.text))
            steps, calls = list[Step](), []
            while not writer.is_over(steps, len(tokens)):
                draft = yield from writer.write(row, len(tokens))
                steps.append(draft.step)
                calls.append(closest_calls(draft.written))
                if split != "test" and label_step(problem, steps[-1].text):
                    break
            written = [step.tokens for step in steps]
            return {}, {"tokens": written, "answer": writer.answer(steps), "calls": calls}

        by_text = [
            replace(problem, id=digest(n, problem.text)) for n, problem in enumerate(problems)
        ]
        pieces = run_saved(self.store, f"solutions/{task}/{split}", writer.engine, by_text, program)
        return [
            _Solved(self._solution(problem, own["tokens"], own["answer"]), problem, own["calls"])
            for problem, (_, own) in zip(problems, pieces, strict=True)
        ]

    def _solution(self, problem: Problem, tokens: list[list[int]], answer: str | None) -> Solution:
        texts = tuple(map(self.reader.model.decode, tokens))
        labels = _labels(problem, texts)
        correct = answer is not None and same_answer(answer, problem.answer or "")
        return Solution(
            *(problem.text, texts, problem.id, tuple(labels), "rule", problem.answer),
            *(answer, correct, problem.task, tuple(map(tuple, tokens))),
        )


def _labels(problem: Problem, steps: Sequence[str]) -> list[bool | None]:
    return (planning.label_steps if problem.task == PLANNING else label_steps)(problem, steps)


def _last_label(problem: Problem, steps: Sequence[str]) -> bool | None:
    return _labels(problem, steps)[-1]


def own_test_set(solutions: Sequence[Solution], subset: int, seed: int) -> TestSet:
    """Shuffled, since files often list their wrong solutions first."""
    labelled = [prepared(solution) for solution in solutions if solution.labelled_steps()]
    random.Random(seed).shuffle(labelled)
    return TestSet(labelled, [as_read(s) for s in labelled], enough(labelled, subset))


def as_read(solution: Solution) -> str:
    """Its problem as the model gets it, so that `3+4` and `3 + 4` are one."""
    return recognise_leniently(solution.problem)[1]


def split_by_problem(
    solutions: Sequence[Solution], seed: int = 0
) -> dict[str, tuple[list[Solution], list[Solution]]]:
    """For each task, the solutions to train on and those to validate on.

    A task with too few right or wrong steps is left out, with a warning.
    """
    labelled = [prepared(solution) for solution in solutions if solution.labelled_steps()]
    splits, lacking = {}, []
    for task in dict.fromkeys(str(solution.task) for solution in labelled):
        own = [(as_read(solution), solution) for solution in labelled if solution.task == task]
        problems = list(dict.fromkeys(problem for problem, _ in own))
        count = math.ceil(_VALIDATION_SHARE * len(problems))
        for draw in range(seed, seed + _DRAWS):  # one may put all wrong steps on one side
            apart = set(random.Random(draw).sample(problems, count))
            train, held = ([s for p, s in own if (p in apart) == side] for side in (False, True))
            if _fewest_problems(train) >= _FEWEST_PROBLEMS and _fewest_problems(held):
                splits[task] = (train, held)
                break
        else:
            lacking.append(f"{task} ({len(problems)} problems)")
    message = (
        f"there are too few labelled steps to train on in {', '.join(lacking) or 'the solutions'}: "
        f"a task needs right and wrong steps from {_FEWEST_PROBLEMS} problems each, "
        "and more to validate"
    )
    if not splits:
        raise CircuitsError(message)
    if lacking:
        warnings.warn(f"{message}. It is left out.", stacklevel=2)
    return splits


def _fewest_problems(solutions: Sequence[Solution]) -> int:
    """That have a right step, or that have a wrong one."""
    pairs = {(s.problem, wrong) for s in solutions for _, wrong in s.labelled_steps()}
    return min(sum(wrong == side for _, wrong in pairs) for side in (False, True))
