"""The completions of every prefix of one solution, as one tree of shared tokens.

A guide follows the solution. At the end of each step that prefix's samplers join it, and they stay
with it, and with the samplers of earlier prefixes, for as long as they draw its tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

from circuits.data.answers.conclusions import solution_answer
from circuits.data.answers.declared import read_answer
from circuits.model.branching import Branch, Sampler, branch_out
from circuits.model.engine import Program, Write
from circuits.model.row import Row
from circuits.model.writer import Writer, seed_for
from circuits.steering.checking.reading import Tokenised
from circuits.trace import Step


@dataclass(eq=False)
class _Rollout(Sampler):
    prefix: int = -1
    """How many steps it begins after. The guide has -1."""
    number: int = 0
    first_line: int = 0
    """The limits on a solution count from here."""


@dataclass
class Completions:
    writer: Writer
    text: Tokenised
    temperatures: Sequence[float]
    """One for each completion of a prefix."""
    seed: int
    answers: list[list[str | None]] = field(init=False)
    generated_tokens: int = 0
    computed: set[int] = field(default_factory=set, repr=False)

    def __post_init__(self) -> None:
        steps, count = list(self.text.steps), len(self.temperatures)
        self._ends = list(accumulate(map(len, steps), initial=len(self.text.problem)))
        self.answers = [[None] * count for _ in self._ends]
        if steps and not self.writer.ends_step(steps[-1]):  # it was cut off, and so is over
            self.answers[-1] = [self.text.solution.answer] * count
            steps.pop()
        self._script = (*self.text.problem, *(token for step in steps for token in step))
        self._outlived = False

    def program(self, row: Row) -> Program[dict[str, Any]]:
        row.rewind(self.text.problem, ())
        yield from self._go_on((), Branch([_Rollout(0.0, script=self._script)], None), row)
        return {
            "answers": self.answers,
            "generated_tokens": self.generated_tokens,
            "computed_tokens": len(self.computed),
        }

    def _go_on(self, lines: tuple[Step, ...], branch: Branch[_Rollout], row: Row) -> Program[None]:
        """From the end of a line."""
        guides = [member for member in branch.crowd if member.prefix < 0]
        crowd = [m for m in branch.crowd if m.prefix >= 0 and not self._finish(m, lines, row)]
        if guides:
            crowd += self._join(lines, row)
            crowd += guides if len(row.tokens) < len(self._script) else []
        if crowd:
            limit = self.writer.limit(len(row.tokens), len(self.text.problem))
            request, after = Write(self.writer.ends_step, limit), partial(self._after, lines)
            yield from branch_out(request, Branch(crowd, branch.saved), after, row)

    def _after(self, lines: tuple[Step, ...], branch: Branch[_Rollout], row: Row) -> Program[None]:
        line = self.writer.draft(branch.written(row)).step
        stops = range(len(row.tokens) - len(line.tokens), len(row.tokens))
        self.computed.update(hash(tuple(row.tokens[:stop])) for stop in stops)
        return self._go_on((*lines, line), branch, row)

    def _join(self, lines: Sequence[Step], row: Row) -> list[_Rollout]:
        """The samplers that begin where the guide stands."""
        over = self.writer.is_over(lines, len(self.text.problem))
        self._outlived |= over
        if len(row.tokens) not in self._ends:
            return []
        prefix, solution = self._ends.index(len(row.tokens)), self.text.solution
        if prefix and prefix == len(solution.steps) and (over or solution.answer is not None):
            self.answers[prefix] = [solution.answer] * len(self.temperatures)
            return []
        # A solution that went on where the model's own would have stopped has its limits anew.
        first, seed = len(lines) * self._outlived, seed_for(row.tokens, self.seed)
        return [
            _Rollout(heat, seed_for((seed, number), 0), (), prefix, number, first)
            for number, heat in enumerate(self.temperatures)
        ]

    def _finish(self, rollout: _Rollout, lines: Sequence[Step], row: Row) -> bool:
        full = len(row.tokens) >= self.writer.engine.room
        own = lines[rollout.first_line :]
        if not (full or self.writer.is_over(own, len(self.text.problem))):
            return False
        self.answers[rollout.prefix][rollout.number] = self._answer(lines)
        self.generated_tokens += len(row.tokens) - self._ends[rollout.prefix]
        return True

    def _answer(self, lines: Sequence[Step]) -> str | None:
        """After a solution that concludes in prose, completions that end by themselves may too."""
        solution, last = self.text.solution, lines[-1]
        if (declared := self.writer.answer(lines)) is not None or solution.answer is None:
            return declared
        ended = not last.text.strip() or last.tokens[-1] in self.writer.model.end_tokens
        if ended and solution.steps and read_answer(solution.steps[-1]) is None:
            return solution_answer([line.text for line in lines], solution.problem)
        return None
