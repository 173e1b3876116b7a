"""Other attempts at a generated step: the runner-up token at a close call, then greedy tokens."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from circuits.model.engine import Program, Write, Written
from circuits.model.row import Row
from circuits.solution import Solution
from circuits.model.writer import Writer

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
            if writer.ends_line(tokens) and label(lines) == (not wrong):
                found.append((step, tokens))
                break
    return found


def _finish(writer: Writer, start: list[int], limit: int, row: Row) -> Program[list[int]]:
    if len(start) >= limit or writer.ends_line(start):
        return start
    row.tokens += start
    written = yield Write(lambda rest: writer.ends_line([*start, *rest]), limit - len(start))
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
