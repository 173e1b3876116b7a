"""Solutions with their rejected attempts, from objects or from a file."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from circuits.data.answers.conclusions import solution_answer
from circuits.data.answers.declared import same_answer
from circuits.data.readers.entries import Entry
from circuits.data.readers.fields import Fields, as_fields, as_list, as_steps
from circuits.data.readers.formats import record_solutions
from circuits.data.readers.solutions import read_each
from circuits.data.readers.stored import FORMAT
from circuits.data.splitting import check_split
from circuits.errors import CircuitsError
from circuits.solution import Solution
from circuits.trace import Trace

Traces = Iterable[Trace | Solution] | str | Path


@dataclass(frozen=True)
class Source:
    solution: Solution
    rejected: tuple[tuple[int, str], ...] = ()
    """The number of the step that each attempt was for, and its text."""

    def branches(self) -> list[Solution]:
        """For each rejected attempt, the solution as it would have stood with it."""
        kept = self.solution
        return [
            Solution(kept.problem, (*kept.steps[:number], text), kept.id, task=kept.task)
            for number, text in self.rejected
        ]


def sources_of(traces: Traces, split: str) -> list[Source]:
    check_split(split)
    if isinstance(traces, str | Path):
        return _read(Path(traces), split)
    if not isinstance(traces, Iterable):
        raise CircuitsError("export takes a file, or a list of traces or solutions")
    return [_source(item) for item in traces]


def _source(item: Trace | Solution) -> Source:
    if isinstance(item, Solution):
        return Source(_graded(item))
    if not isinstance(item, Trace):
        raise CircuitsError(f"export takes traces or solutions, not {type(item).__name__}")
    rejected = [(n, other.text) for n, step in enumerate(item.steps) for other in step.rejected]
    return Source(Solution.of_trace(item), tuple(rejected))


def _graded(solution: Solution) -> Solution:
    """One that was made in code may have no more than its steps and a reference."""
    answer = solution.answer or solution_answer(solution.steps, solution.problem)
    correct = solution.correct
    if correct is None and solution.reference is not None:
        correct = answer is not None and same_answer(answer, str(solution.reference))
    return replace(solution, answer=answer, correct=correct)


def _read(path: Path, split: str) -> list[Source]:
    """As `read_solutions` does, which leaves the rejected attempts out."""

    def convert(record: Entry, position: int) -> list[Source]:
        solutions = record_solutions(record, position, split)
        fields = as_fields(record, "a record")
        if fields.get("format") == FORMAT:
            solutions = [_graded(solution) for solution in solutions]
        return [Source(solution, _rejected(fields)) for solution in solutions]

    return read_each(path, convert)


def _rejected(fields: Fields) -> tuple[tuple[int, str], ...]:
    steps = fields.get("steps")
    return tuple(
        (number, text)
        for number, step in enumerate(steps if isinstance(steps, list) else ())
        if isinstance(step, dict)
        for text in as_steps(as_list(step.get("rejected"), "rejected"), "rejected")
    )
