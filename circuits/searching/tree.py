"""The steps that have been written for one problem, each written, scored and repaired once.

What a place holds depends on its tokens and the seed alone, never on what was asked for before.
Several searches can therefore share a tree, and each finds what it would have found alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple, NoReturn

from circuits.kit.contents import TaskKit
from circuits.model.branching import Branch, Sampler, branch_out
from circuits.model.engine import Program, Read, Write, Written
from circuits.model.requests import timed
from circuits.model.row import Row, Saved
from circuits.steering.attempts import Attempt, Watcher
from circuits.steering.repair import RepairLoop
from circuits.steering.scored import ScoredAttempts, Scoring
from circuits.steering.steps import seed_for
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
    turns: Sequence[tuple[float, tuple[int, ...]]] = ()
    """Other ways to begin the step, with their log-probabilities."""
    children: dict[tuple[int, ...], "Place"] = field(default_factory=dict, repr=False)
    drawn: dict[Draw, "Place"] = field(default_factory=dict, repr=False)
    repairs: dict[int, "Repair"] = field(default_factory=dict, repr=False)
    """By the number of retries that were allowed."""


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
    watcher: Watcher
    fitted: TaskKit
    scoring: Scoring | None
    trace: Trace
    """With no steps."""
    root: Place
    seed: int

    @classmethod
    def plant(
        cls,
        watcher: Watcher,
        fitted: TaskKit,
        scoring: Scoring | None,
        blank: Trace,
        edits: Sequence[Edit],
        seed: int,
        row: Row,
    ) -> Program["Tree"]:
        """Reads the problem. The edits act on all that follows."""
        watcher.writer.begin(row, blank.problem_tokens)
        row.cached, note = 0, ""
        began, features_began = row.seconds, row.feature_seconds
        if scoring:
            text = watcher.writer.model.decode(blank.problem_tokens)
            note = yield from fitted.familiarity.objection(text, watcher.bank, row)
        placed = row.add_edits(replace(edit, start=edit.start or 0) for edit in edits)
        yield Read()
        problem = Step(watcher.writer.model.decode(blank.problem_tokens), (), 0.0, 0.0)
        features = row.feature_seconds - features_began
        root = Place(problem, row.save(None), row.seconds - began - features, features)
        return cls(watcher, fitted, scoring, replace(blank, note=note, edits=placed), root, seed)

    def grow(
        self, steps: tuple[Step, ...], place: Place, draws: Sequence[Draw], row: Row
    ) -> Program[list[Place]]:
        """What each draw gives after `steps`. A rank must come after the ranks before it."""
        if crowd := [self._drawer(place, draw) for draw in draws if draw not in place.drawn]:
            row.load(place.saved)
            writer, scoring = self.watcher.writer, self.scoring
            request = Write(writer.ends_line, writer.limit(row, len(self.trace.problem_tokens)))
            if scoring:
                request = replace(request, record=scoring.records, hidden=scoring.reads_hidden)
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
            draft = self.watcher.writer.draft(branch.written(row))
            step, seconds = draft.step, 0.0
            if self.scoring:
                judging = self.scoring.judge(self.watcher, self._with(steps), draft, row)
                step, seconds = yield from timed(judging, row)
            each = (branch.seconds - branch.feature_seconds) / len(tokens)
            costs = (each, seconds + branch.feature_seconds)
            child = Place(step, row.save(place.saved), *costs, list(_turns(draft.written)))
            place.children.setdefault(tokens, child)
        place.drawn.update((member.draw, place.children[tokens]) for member in branch.crowd)

    def repair(
        self, steps: tuple[Step, ...], place: Place, child: Place, row: Row
    ) -> Program[Repair]:
        """The repair loop of `solve`, from a step that is already written."""
        assert self.scoring
        options = self.scoring.loop_options() if self.trace.note else self.scoring.options
        left = options.trace_retries - sum(len(step.rejected) for step in steps)
        retries = min(options.retries, left)
        if retries not in child.repairs:
            row.load(place.saved)
            length, trace = len(self.trace.problem_tokens), self._with(steps)
            attempts = ScoredAttempts(self.watcher, row, length, scoring=self.scoring, trace=trace)
            loop = RepairLoop(
                attempts, replace(options, retries=retries), 0, self.fitted.retry_rule
            )
            first = Attempt(child.step, _no_graph, child.saved.snapshot)
            reserved = {edit.feature for edit in trace.edits if edit.scale != 1}
            before = (tuple(row.tokens), row.edits)
            step, seconds = yield from timed(
                loop.improve(first, before, place.step.text, reserved), row
            )
            kept = Place(step, row.save(place.saved)) if step.attempt else child
            child.repairs.setdefault(retries, Repair(step, kept, seconds))
        return child.repairs[retries]

    def _with(self, steps: tuple[Step, ...]) -> Trace:
        return replace(self.trace, steps=steps)


def _no_graph() -> NoReturn:
    raise ValueError("only the random control reads an attempt's graph again")


def _turns(written: Written) -> Iterator[tuple[float, tuple[int, ...]]]:
    so_far = accumulate(written.logprobs, initial=0.0)
    for position, (spread, before) in enumerate(zip(written.spreads, so_far, strict=False)):
        for token, logprob in zip(spread.tokens, spread.logprobs, strict=True):
            yield before + logprob, (*written.tokens[:position], token)


def _untaken_turns(place: Place, rank: int) -> Iterator[tuple[float, tuple[int, ...]]]:
    earlier = [place.drawn[Draw(0, number)] for number in range(rank)]
    taken = {c.step.tokens[: n + 1] for c in earlier for n in range(len(c.step.tokens))}
    return (turn for child in earlier for turn in child.turns if turn[1] not in taken)
