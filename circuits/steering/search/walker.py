"""One search's way through a tree, and what it has spent."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from circuits.model.engine import Program
from circuits.model.requests import together
from circuits.model.row import Row
from circuits.steering.repair import is_new
from circuits.steering.search.options import SearchOptions
from circuits.steering.search.tree import Draw, Place, Tree
from circuits.trace import Step

_UNKNOWN = 0.5
"""The chance that is given to a step with no verdict. It is neither passed nor refuted."""


def chance_of(step: Step) -> float:
    """That it is right."""
    return _UNKNOWN if step.risk is None else 1 - step.risk


@dataclass(frozen=True, eq=False)
class Path:
    """A solution so far."""

    steps: tuple[Step, ...]
    place: Place
    over: bool = False
    answer: str | None = None

    @property
    def chance(self) -> float:
        """That every step is right. Scorers learn a step's risk given that none before is wrong."""
        return math.prod(map(chance_of, self.steps))

    @property
    def merit(self) -> tuple[bool, float, float]:
        """What paths are ranked by. One that ended with no answer comes last."""
        return not self.failed, self.chance, sum(step.logprob for step in self.steps)

    @property
    def failed(self) -> bool:
        return self.over and self.answer is None

    @property
    def length(self) -> int:
        return sum(len(step.tokens) for step in self.steps)

    @property
    def stalls(self) -> bool:
        """Whether its last step only repeats an earlier one, which is true but no progress."""
        return not is_new(self.steps[-1].text, (step.text for step in self.steps[:-1]))


@dataclass(frozen=True)
class Explored:
    """What a strategy found."""

    paths: list[Path]
    """The solutions to choose from."""
    stopped: str
    """Why it went no further, as a clause."""


class Walker:
    """A search pays once for each draw that it asks for, whether or not the tree had it."""

    def __init__(self, tree: Tree, options: SearchOptions) -> None:
        self.tree, self.options, self.start = tree, options, Path((), tree.root)
        self.temperature = options.temperature or tree.fitted.sampling_temperature
        self.generated_tokens = 0
        """As if every draw had been written, scored and repaired on its own."""
        self.computed_tokens = 0
        """Less those that draws made together had in common."""
        self.scoring_seconds = tree.root.scoring_seconds * options.scores
        self.seconds = tree.root.token_seconds + self.scoring_seconds
        self.taken: dict[Place, dict[Place, Path]] = {}
        """Every step that it asked for, by the places before and after it."""
        self._paid: set[Hashable] = set()

    def refutes(self, path: Path) -> bool:
        """Whether its last step has a verdict, and that is damning."""
        risk = path.steps[-1].risk if path.steps else None
        return risk is not None and 1 - risk < self.options.prune

    def samples(self, path: Path, numbers: Sequence[int], row: Row) -> Program[list[Path]]:
        return self._extend(path, [Draw(self.temperature, number) for number in numbers], row)

    def ranked(self, path: Path, rank: int, row: Row) -> Program[Path | None]:
        """The greedy step, or a later alternative to it. `None` if there is none left."""
        if rank >= self.options.continuations or not self.tree.has_rank(path.place, rank):
            return None
        return (yield from self._extend(path, [Draw(0, rank)], row))[0]

    def finish(self, path: Path, row: Row, *, stop_early: bool = False) -> Program[Path]:
        """Go on greedily."""
        while not path.over and not (stop_early and self.refutes(path)):
            (path,) = yield from self._extend(path, [Draw(0, 0)], row)
        return path

    def _extend(self, path: Path, draws: Sequence[Draw], row: Row) -> Program[list[Path]]:
        children = yield from self.tree.grow(path.steps, path.place, draws, row)
        distinct = list(dict.fromkeys(children))
        settled = yield from together(row, [partial(self._settle, path, c) for c in distinct])
        paths, written = dict(zip(distinct, settled, strict=True)), set[tuple[int, ...]]()
        self.taken.setdefault(path.place, {}).update((own.place, own) for own in settled)
        for draw, child in zip(draws, children, strict=True):
            if self._first_time(path.place, draw):
                self.generated_tokens += paths[child].steps[-1].generated_tokens
                tokens = child.step.tokens
                new = {tokens[:stop] for stop in range(len(tokens))} - written
                written |= new
                self.computed_tokens += len(new)
                self.seconds += len(new) * child.token_seconds
        return [paths[child] for child in children]

    def _settle(self, path: Path, child: Place, row: Row) -> Program[Path]:
        """The path with the step, or with its repair."""
        step, place = child.step, child
        if self.options.scores and self._first_time(child):
            self.computed_tokens += step.scoring_tokens
            self.seconds += child.scoring_seconds
            self.scoring_seconds += child.scoring_seconds
        loop = self.tree.loop if self.options.steer and self.tree.repairs else None
        if loop and (step := loop.flag(step)).verdict.flagged:
            repair = yield from self.tree.repair(path.steps, path.place, child, row)
            step, place = repair.step, repair.place
            if self._first_time(repair):
                self.computed_tokens += step.generated_tokens - child.step.generated_tokens
                self.seconds += repair.seconds
        writer, trace = self.tree.setup.writer, self.tree.trace
        steps = (*path.steps, replace(step, hand_edits=len(trace.edits)))
        over = writer.is_over(steps, len(trace.problem_tokens))
        return Path(steps, place, over, writer.answer(steps) if over else None)

    def _first_time(self, *key: Hashable) -> bool:
        new = key not in self._paid
        self._paid.add(key)
        return new
