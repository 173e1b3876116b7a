"""The steps that have been written for one problem, each written, scored and repaired once.

What a place holds depends on its tokens and the seed alone, never on what was asked for before.
Several searches can therefore share a tree, and each finds what it would have found alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from circuits.model.branching import Branch, Sampler, branch_out
from circuits.model.choosing import Choice
from circuits.model.editing import without_idle
from circuits.model.engine import Program, Read, Write
from circuits.model.requests import timed
from circuits.model.row import Row, Saved
from circuits.model.writer import seed_for
from circuits.steering.attempts import Attempt, Attempts, Scoring, TaskSetup
from circuits.steering.kit.contents import TaskKit
from circuits.steering.repair import RepairLoop
from circuits.trace import Edit, Step, Trace


class Draw(NamedTuple):
    """Names one continuation of a place."""

    temperature: float
    number: int
    """Of the sample. At temperature 0 it is a rank: 0 is the greedy step, and each later one
    leaves the earlier ones by the likeliest token that is left, and is greedy from there."""


@dataclass(eq=False)
class Place:
    """The state after a step."""

    step: Step
    saved: Saved
    token_seconds: float = 0.0
    """That each of its tokens took to write."""
    scoring_seconds: float = 0.0
    choices: tuple[Choice, ...] = ()
    children: dict[tuple[int, ...], "Place"] = field(default_factory=dict, repr=False)
    drawn: dict[Draw, "Place"] = field(default_factory=dict, repr=False)
    repair: "Repair | None" = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Repair:
    step: Step
    """The attempt that was kept, with the others."""
    place: Place
    seconds: float


@dataclass(eq=False)
class _Drawer(Sampler):
    draw: Draw = Draw(0, 0)


@dataclass(frozen=True)
class Tree:
    setup: TaskSetup
    fitted: TaskKit
    scoring: Scoring | None
    loop: RepairLoop | None
    trace: Trace
    """With no steps."""
    root: Place
    seed: int

    @classmethod
    def plant(
        cls,
        setup: TaskSetup,
        fitted: TaskKit,
        scoring: Scoring | None,
        loop: RepairLoop | None,
        blank: Trace,
        edits: Sequence[Edit],
        seed: int,
        row: Row,
    ) -> Program["Tree"]:
        """Reads the problem. The edits act on all that follows."""
        setup.writer.begin(row, blank.problem_tokens)
        row.cached, note = 0, ""
        began, features_began = row.seconds, row.feature_seconds
        if scoring:
            text = setup.writer.model.decode(blank.problem_tokens)
            note = yield from fitted.familiarity.objection(text, setup.bank, row)
        placed = row.add_edits(replace(edit, start=edit.start or 0) for edit in without_idle(edits))
        yield Read()
        problem = Step(setup.writer.model.decode(blank.problem_tokens), (), 0.0, 0.0)
        features = row.feature_seconds - features_began
        root = Place(problem, row.save(None), row.seconds - began - features, features)
        trace = replace(blank, note=note, edits=placed)
        return cls(setup, fitted, scoring, loop, trace, root, seed)

    @property
    def repairs(self) -> bool:
        """False where the kit leaves the task's steps alone."""
        return bool(self.loop and self.loop.policy)

    def grow(
        self, steps: tuple[Step, ...], place: Place, draws: Sequence[Draw], row: Row
    ) -> Program[list[Place]]:
        """What each draw gives after `steps`. A rank must come after the ranks before it."""
        if crowd := [self._drawer(place, draw) for draw in draws if draw not in place.drawn]:
            row.load(place.saved)
            writer, scoring = self.setup.writer, self.scoring
            limit = writer.limit(len(row.tokens), len(self.trace.problem_tokens))
            request = Write(writer.ends_step, limit, **scoring.keeps if scoring else {})
            finish = partial(self._add, steps, place)
            yield from branch_out(request, Branch(crowd, place.saved), finish, row)
        return [place.drawn[draw] for draw in draws]

    def has_rank(self, place: Place, rank: int) -> bool:
        return rank == 0 or any(_untaken_turns(place, rank))

    def _drawer(self, place: Place, draw: Draw) -> _Drawer:
        tokens, script = place.saved.snapshot.tokens, tuple[int, ...]()
        if draw.number and not draw.temperature:
            script = tokens + max(_untaken_turns(place, draw.number))[1]
        return _Drawer(draw.temperature, seed_for((*tokens, draw.number), self.seed), script, draw)

    def _add(
        self, steps: tuple[Step, ...], place: Place, branch: Branch[_Drawer], row: Row
    ) -> Program[None]:
        tokens = tuple(choice.token for choice in branch.choices)
        if tokens not in place.children:
            written = branch.written(row)
            step, seconds = self.setup.writer.draft(written).step, 0.0
            if self.scoring:
                made, seconds = yield from timed(self._attempts(steps, row).judge(written), row)
                step = made.step
            each = (branch.seconds - branch.feature_seconds) / len(tokens)
            costs = (each, seconds + branch.feature_seconds)
            child = Place(step, row.save(place.saved), *costs, branch.choices)
            place.children.setdefault(tokens, child)
        place.drawn.update((member.draw, place.children[tokens]) for member in branch.crowd)

    def repair(
        self, steps: tuple[Step, ...], place: Place, child: Place, row: Row
    ) -> Program[Repair]:
        """The repair loop of `solve`, from a step that is already written."""
        assert self.loop
        if child.repair is None:
            row.load(child.saved)
            attempts = self._attempts(steps, row)
            improving = self.loop.improve(attempts, Attempt(child.step, child.choices))
            step, seconds = yield from timed(improving, row)
            kept = child
            if step.attempt:
                attempts.go_to(step.tokens, step.edits)
                yield Read()
                kept = Place(step, row.save(place.saved))
            child.repair = child.repair or Repair(step, kept, seconds)
        return child.repair

    def _attempts(self, steps: tuple[Step, ...], row: Row) -> Attempts:
        assert self.scoring
        return Attempts(self.setup, self.scoring, replace(self.trace, steps=steps), row)


def _turns(choices: Sequence[Choice]) -> Iterator[tuple[float, tuple[int, ...]]]:
    """Other ways to begin the step, with their log-probabilities."""
    tokens = [choice.token for choice in choices]
    so_far = accumulate((choice.logprob for choice in choices), initial=0.0)
    for position, (choice, before) in enumerate(zip(choices, so_far, strict=False)):
        for token, logprob in zip(choice.spread.tokens, choice.spread.logprobs, strict=True):
            yield before + logprob, (*tokens[:position], token)


def _untaken_turns(place: Place, rank: int) -> Iterator[tuple[float, tuple[int, ...]]]:
    earlier = [place.drawn[Draw(0, number)] for number in range(rank)]
    taken = {c.step.tokens[: n + 1] for c in earlier for n in range(len(c.step.tokens))}
    return (turn for child in earlier for turn in _turns(child.choices) if turn[1] not in taken)
