"""Gather right and wrong attempts at the same prefixes: what the detector learns from.

A walk follows the model through a problem. At each step it keeps the model's own attempt, some
that take the alternatives which the repair loop would try, and at times a sampled one. It goes on
from the first attempt that is right, and ends when none is: no step follows a wrong one.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.data.problem import Problem
from circuits.data.tasks.catalogue import label_step
from circuits.data.tasks.equations import values_in
from circuits.fitting.labellers import Labeller, Labelling, Rolled, is_spent
from circuits.fitting.pieces import Piece, run_saved
from circuits.model.engine import Program, Read
from circuits.model.row import Row
from circuits.scorers.familiarity import Familiarity, novelty
from circuits.scorers.scorer import Unscored
from circuits.solution import Solution
from circuits.steering.alternatives import Alternative, Alternatives
from circuits.steering.attempts import Attempt, Scoring, TaskSetup
from circuits.steering.repair import is_new
from circuits.store import Store
from circuits.trace import Step, Trace
from transcoders.codes import alike

_SAMPLED_SHARE = 0.4
_NOVELTY_MARGIN = 0.06
_IN_SUMS = {own: own for own in "0123456789+-*/="} | {"x": "*", "×": "*", "÷": "/"}


class Branches(NamedTuple):
    """How many alternatives are taken where the model's own attempt is right, and where wrong."""

    right: int = 2
    wrong: int = 5
    in_sums: bool = False
    """Only those from one digit or sign to another. In prose, most others change just the words,
    and so does sampling."""
    wary: bool = False
    """Whether a sum with no label may be wrong, and so is treated like a wrong one."""

    def doubts(self, attempt: Attempt, wrong: bool | None) -> bool:
        return self.wary and bool(values_in(attempt.step.text)) if wrong is None else wrong


BRANCHES = Branches()


@dataclass(frozen=True)
class Tried:
    """One attempt."""

    text: str
    tokens: list[int]
    wrong: bool | None
    rows: list[int]
    """Of the walk's tables: the position that predicts each token, and the last token's own."""
    confidence: Float[Tensor, "token 3"]


@dataclass(frozen=True)
class Walk:
    problem: Problem
    problem_length: int
    novelty: float
    steps: list[list[Tried]]
    """For each step, the model's own attempt and then the others."""
    path: list[int]
    """Which attempt it went on from, at each step that had a right one."""
    indices: Int[Tensor, "row layer k"]
    activations: Float[Tensor, "row layer k"]
    """Attempts share the rows of the tokens that they begin with."""

    @property
    def own_steps(self) -> list[Tried]:
        """The first attempts, up to the one at which it leaves the model's own way."""
        count = next((n + 1 for n, kept in enumerate(self.path) if kept), len(self.steps))
        return [made[0] for made in self.steps[:count]]

    def solution(self, task: str | None = None) -> Solution:
        own = ((tried.text, tried.wrong, tried.tokens) for tried in self.own_steps)
        texts, labels, tokens = zip(*own, strict=True)
        return Solution(self.problem.text, texts, labels=labels, task=task, tokens=tokens)

    def active(self, tried: Tried, d_sae: int) -> Tensor:
        """`[layer, d_sae]`: whether each feature is active where the attempt is predicted."""
        parts = (self.indices.long(), (self.activations != 0).float())
        indices, on = (part[tried.rows[:-1]].transpose(0, 1).flatten(1) for part in parts)
        return torch.zeros(len(indices), d_sae).scatter_add_(1, indices, on) > 0


def as_written(walk: Walk) -> Walk:
    """Only those of its own steps that have labels."""
    return replace(walk, steps=[[tried] for tried in walk.own_steps if tried.wrong is not None])


def familiarity_of(walks: Iterable[Walk], *, needs_value: bool = False) -> Familiarity:
    """Limits that these problems are well within."""
    seen = [(walk.novelty, walk.problem_length) for walk in walks]
    highest, longest = map(max, zip(*seen, strict=True))
    return Familiarity(highest + _NOVELTY_MARGIN, 3 * longest, needs_value)


def walk_problems(
    store: Store,
    stage: str,
    setup: TaskSetup,
    problems: Sequence[Problem],
    seed: int,
    labeller: Labeller | None = None,
    branches: Branches = BRANCHES,
) -> Iterator[Walk]:
    """With no labeller, the task's own rule labels the steps."""
    if branches.in_sums:  # reading under the error features would cost as much as the branches
        setup = replace(setup, strengths={})

    def program(problem: Problem, row: Row) -> Program[Piece]:
        setup.writer.begin(row, setup.writer.encode(problem.text), seed)
        return _walk(problem, setup, labeller or _by_rule, branches, row)

    pieces = run_saved(store, stage, setup.writer.engine, problems, program)
    return map(unpack, problems, pieces)


def _by_rule(problem: Problem, steps: Sequence[Step], _: Labelling) -> Program[bool | None]:
    yield from ()
    return label_step(problem, steps[-1].text)


def _walk(
    problem: Problem, setup: TaskSetup, labeller: Labeller, branches: Branches, row: Row
) -> Program[Piece]:
    trace = Trace(problem.id, problem.text, "", tuple(row.tokens))
    scoring = Scoring(Unscored("positions"))
    length, steps, path = len(row.tokens), list[dict[Attempt, bool | None]](), list[int]()
    measured = novelty(setup.bank, (yield Read(record=True)))
    rolled = Rolled()
    while not setup.writer.is_over(trace.steps, length):
        attempts = Labelling(setup, scoring, trace, row, rolled=rolled)
        made = yield from _try_step(problem, attempts, labeller, branches)
        steps.append(made)
        old_lines = [problem.text, *(step.text for step in trace.steps)]
        leads = [
            (number, attempt.step)
            for number, (attempt, wrong) in enumerate(made.items())
            if not branches.doubts(attempt, wrong)
            and (not number or (wrong is False and is_new(attempt.step.text, old_lines)))
        ]
        if not leads or is_spent(attempts):  # a step that it left unlabelled may be wrong
            break
        path.append(leads[0][0])
        trace = replace(trace, steps=(*trace.steps, leads[0][1]))
    tensors, described = pack(steps)
    return tensors, {"length": length, "novelty": measured, "steps": described, "path": path}


def _try_step(
    problem: Problem, attempts: Labelling, labeller: Labeller, branches: Branches
) -> Program[dict[Attempt, bool | None]]:
    made: dict[Attempt, bool | None] = {}

    def label(attempt: Attempt) -> Program[bool | None]:
        if all(attempt.step.tokens != other.step.tokens for other in made):
            steps = (*attempts.trace.steps, attempt.step)
            made[attempt] = yield from labeller(problem, steps, attempts)
        return made.get(attempt)

    def changes_a_sum(via: Alternative) -> bool:
        tokens = (via.attempt.step.tokens[via.place], via.token)
        old, new = (_IN_SUMS.get(attempts.setup.writer.model.decode([t]).strip()) for t in tokens)
        return None not in (old, new) and old != new

    alternatives = Alternatives(attempts)
    alternatives.add(first := (yield from attempts.write()))
    doubted = branches.doubts(first, (yield from label(first)))
    for _ in range(branches.wrong if doubted else branches.right):
        via = yield from alternatives.best()
        while via and branches.in_sums and not changes_a_sum(via):
            via = yield from alternatives.best()
        if via is None:
            break
        branch = yield from attempts.turn(via.attempt, via.place, (), forced=via.token)
        if (yield from label(branch)) and doubted:  # the loop would go on from it too
            alternatives.add(branch, via._replace(promise=1.0))
    if not branches.in_sums and torch.rand((), generator=attempts.row.generator) < _SAMPLED_SHARE:
        yield from label((yield from attempts.write(temperature=1.0)))
    return made


def pack(steps: Sequence[dict[Attempt, bool | None]]) -> tuple[dict[str, Tensor], list[object]]:
    rows: dict[tuple[int, tuple[int, ...]], int] = {}
    parts: dict[str, list[Tensor]] = {"indices": [], "activations": [], "confidence": []}
    described: list[object] = []
    for number, made in enumerate(steps):
        own = []
        for attempt, wrong in made.items():
            tokens, signal, had = attempt.step.tokens, attempt.signals["positions"], len(rows)
            used = [
                rows.setdefault((number, tokens[:n]), len(rows)) for n in range(len(tokens) + 1)
            ]
            own.append((attempt.step.text, tokens, wrong, used))
            for name in ("indices", "activations"):
                parts[name].append(signal[name][len(used) - (len(rows) - had) :])
            parts["confidence"].append(signal["confidence"])
        described.append(own)
    return {name: torch.cat(alike(own)) for name, own in parts.items()}, described


def unpack(problem: Problem, piece: Piece) -> Walk:
    tensors, header = piece
    ends = accumulate(len(tried[1]) for made in header["steps"] for tried in made)
    confidence = iter(tensors["confidence"].tensor_split(list(ends)))
    steps = [[Tried(*tried, next(confidence)) for tried in made] for made in header["steps"]]  # type: ignore[call-arg]
    tables = (tensors["indices"], tensors["activations"])
    return Walk(problem, header["length"], header["novelty"], steps, header["path"], *tables)
