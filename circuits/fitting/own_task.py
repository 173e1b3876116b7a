"""What fitting needs of the user's own task: a prompt, step labels and right solutions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from circuits.data.problem import Problem
from circuits.data.prompt import Prompt
from circuits.errors import CircuitsError
from circuits.fitting import labellers
from circuits.fitting.labellers import LabelFunction, Labeller, ask, ends_right
from circuits.fitting.pieces import Piece, run_saved
from circuits.fitting.walks import BRANCHES, Branches
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.store import Store

_FEWEST_SOLUTIONS = 2


@dataclass(frozen=True)
class OwnTask:
    prompt: Prompt
    function: LabelFunction | None
    identity: str
    """Of the answers, the solutions and the function. Work that was done with others is refused."""
    problems: Sequence[Problem]
    share_examples: bool = False
    detector_only: bool = False
    labelled_by: str = ""
    """Who labelled the user's solutions, if their file says."""
    repair: bool = False

    @cached_property
    def labeller(self) -> Labeller:
        if self.function:
            return partial(labellers.by_function, self.function)
        if not self._is_arithmetic:
            return labellers.by_rollouts
        return partial(labellers.by_reference, sparing=self.few_rollouts)

    @cached_property
    def _is_arithmetic(self) -> bool:
        return not self.function and labellers.is_ordinary_arithmetic(self.problems)

    @property
    def branches(self) -> Branches:
        """Fewer with rollouts, where each label costs up to four completions."""
        return BRANCHES if self.function else Branches(1, 3, self.few_rollouts, wary=True)

    @cached_property
    def few_rollouts(self) -> bool:
        """Whether it is a chat whose worked solutions label most steps."""
        in_prose = self.prompt.style == "chat" and self._is_arithmetic
        return in_prose and labellers.mostly_worked(self.problems)

    @property
    def description(self) -> str:
        how = "model-labelled by rollouts, where Z3 and the reference solution cannot tell"
        how = "labelled by the user's function" if self.function else how
        return f"the user's problems, with steps {how}"

    def solved(
        self, problems: Sequence[Problem], writer: Writer, store: Store, stage: str, seed: int
    ) -> list[Problem]:
        """Those that came with a solution, and those that the model solves in a few tries."""
        lacking = [problem for problem in problems if not problem.solution]
        pieces = run_saved(store, stage, writer.engine, lacking, partial(self._solve, writer, seed))
        found = {p.id: tuple(own["lines"]) for p, (_, own) in zip(lacking, pieces, strict=True)}
        every = [replace(p, solution=p.solution or found[p.id]) for p in problems]
        if len(solved := [problem for problem in every if problem.solution]) < _FEWEST_SOLUTIONS:
            raise CircuitsError(
                f"the model solves {len(solved)} of {len(problems)} problems, which is too few to "
                "learn from: give worked solutions, easier problems, or a stronger model"
            )
        return solved

    def _solve(self, writer: Writer, seed: int, problem: Problem, row: Row) -> Program[Piece]:
        writer.begin(row, tokens := writer.encode(problem.text), seed)
        for temperature in labellers.TEMPERATURES:
            row.rewind(tokens, ())
            steps = yield from writer.complete(row, len(tokens), temperature)
            ends = range(1, len(steps) + 1)
            if ends_right(writer, problem, steps) and not (
                self.function and any(ask(self.function, problem, steps[:end]) for end in ends)
            ):
                return {}, {"lines": [step.text.removesuffix("\n") for step in steps]}
        return {}, {"lines": []}
