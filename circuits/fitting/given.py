"""Learn from solutions that are written already. The model reads them, and writes nothing.

Each becomes a walk. Its first attempt at a prefix is the given step, and beside a right one stands
a slip that was planted in it, so that the detector has pairs to compare here too.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from statistics import fmean
from textwrap import shorten

from circuits.data.problem import Problem
from circuits.data.prompt import OWN, Prompt
from circuits.data.tasks.slips import slips
from circuits.errors import CircuitsError
from circuits.fitting.cases import agreement
from circuits.fitting.own_prompt import Trial, reading_rate
from circuits.fitting.pieces import Piece, run_saved
from circuits.fitting.walks import Walk, pack, unpack
from circuits.hashing import digest
from circuits.model.engine import Follow, Program, Read, Written, rows_for
from circuits.model.loading import Model
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.scorers.familiarity import novelty
from circuits.scorers.scorer import Unscored
from circuits.solution import Solution
from circuits.steering.attempts import Attempt, Attempts, Scoring, TaskSetup
from circuits.store import Store
from circuits.trace import Trace

_BATCH = 16
"""Whole steps are read at once, so few rows fill a pass."""


def labelled(solutions: Iterable[Solution]) -> list[Problem]:
    """Each that has a label, once, as far as its first wrong step or else its last label."""
    found = []
    for solution in solutions:
        if marked := solution.labelled_steps():
            end = marked[-1][0] + 1
            found.append(_given(solution.problem, solution.steps, solution.labels[:end]))
    return list({problem.id: problem for problem in found}.values())


def references(problems: Iterable[Problem]) -> list[Problem]:
    """Their worked solutions, in which every step is right."""
    return [_given(p.text, p.solution, [False] * len(p.solution)) for p in problems if p.solution]


def _given(text: str, steps: Sequence[str], labels: Sequence[bool | None]) -> Problem:
    """Only the steps that `labels` covers are read. All tell what would be no slip."""
    text, *lines = (own.strip().encode(errors="replace").decode() for own in (text, *steps))
    name = digest(text, lines, labels)
    fields = {"labels": tuple(labels), "whole": tuple(lines)}
    return Problem(text, name, task=OWN, solution=tuple(lines[: len(labels)]), fields=fields)


def tokens_of(writer: Writer, given: Problem) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
    """The problem's, and those of each step that the model's context has room for."""
    name, steps = f"the solution of {shorten(given.text, 60)!r}", list[tuple[int, ...]]()
    try:
        asked = writer.encode(given.text)
    except CircuitsError as error:
        raise CircuitsError(f"{name}: {error}") from error
    room = writer.engine.room - len(asked)
    for text in given.solution:
        tokens = writer.encode_solution([text[: 100 * (room + 1)]])
        if (room := room - len(tokens)) < 0:
            break
        steps.append(tokens)
    if not steps:
        raise CircuitsError(f"{name}: its first step is too long for the model's context")
    return asked, steps


def time_reading(model: Model, prompt: Prompt, given: Sequence[Problem]) -> Trial:
    """For the estimate, where the model is to write nothing."""
    writer = Writer(model, None, prompt)
    texts = [tokens_of(writer, problem) for problem in given]

    rate = reading_rate(writer, [[*chain(asked, *steps)] for asked, steps in texts])
    sizes = ((len(asked), sum(map(len, steps)), len(steps)) for asked, steps in texts)
    asked, written, steps = map(fmean, zip(*sizes, strict=True))
    costs = (rate * (asked + written), len(writer.engine.prefix))
    return Trial("", prompt, len(texts), 0, asked, written, steps, *costs)


def walk_given(
    store: Store, stage: str, setup: TaskSetup, given: Sequence[Problem], seed: int, *, plant: bool
) -> Iterator[Walk]:
    """Solutions of one problem share an id in the walks, since intervals resample problems.

    Novelty is measured only without `plant`, on the solutions that set a kit's limits.
    """
    texts = (tokens_of(setup.writer, problem) for problem in given)
    longest = max((len(asked) + sum(map(len, steps)) for asked, steps in texts), default=1)
    program, batch = partial(_read, setup, seed, plant), rows_for(_BATCH, longest)
    pieces = run_saved(store, stage, setup.writer.engine, given, program, batch)
    return map(unpack, (replace(p, id=digest(p.text.split())) for p in given), pieces)


def _read(setup: TaskSetup, seed: int, plant: bool, given: Problem, row: Row) -> Program[Piece]:
    writer, rng = setup.writer, random.Random(f"{seed} {given.id}")
    asked, steps = tokens_of(writer, given)
    whole = given.fields["whole"]
    writer.begin(row, asked)
    trace, scoring = Trace(given.id, given.text, OWN, asked), Scoring(Unscored("positions"))
    of_problem = 0.0 if plant else novelty(setup.bank, (yield Read(record=True)))
    every, path, of_steps = list[dict[Attempt, bool | None]](), list[int](), 0.0
    for number, (tokens, wrong) in enumerate(zip(steps, given.fields["labels"], strict=False)):
        attempts, others = Attempts(setup, scoring, trace, row), dict[Attempt, bool | None]()
        planted = slips(given.text, whole, number, rng) if plant and wrong is False else {}
        slip = writer.encode_solution([rng.choice(list(planted.values()))]) if planted else ()
        if slip and len(trace.tokens) + len(slip) <= writer.engine.room:
            first = yield from attempts.follow(slip)
            others[(yield from attempts.judge(first))] = True
            read = yield from _beside(first, tokens, attempts)
        elif (read := (yield from attempts.follow(tokens, record=not plant))).recording:
            of_steps += novelty(setup.bank, read.recording) * len(tokens)
        own = yield from attempts.judge(replace(read, recording=None))
        every.append({own: wrong} | others)
        path += [0] * (not wrong)
        trace = replace(trace, steps=(*trace.steps, own.step))
    tensors, described = pack(every)
    highest = max(of_problem, of_steps / (len(trace.tokens) - len(asked)))
    return tensors, {"length": len(asked), "novelty": highest, "steps": described, "path": path}


def _beside(other: Written, tokens: Sequence[int], attempts: Attempts) -> Program[Written]:
    """Read a step from where it leaves the one that the row has just read."""
    assert other.code
    shared = agreement(other.tokens, tokens[:-1])
    attempts.go_to(tokens)
    rest: Written = yield Follow(len(tokens) - shared, code=True)
    return rest.after(other.choices[:shared], other.code)
