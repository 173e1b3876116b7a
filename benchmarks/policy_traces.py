"""The problems of `policy_training.py`, and the model-written traces that it fine-tunes on."""

import json
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import circuits
from circuits import Problem, Trace
from circuits.data.answers.grading import graded
from circuits.data.readers.text_files import write_text
from circuits.data.tasks import arithmetic
from circuits.data.tasks.task import Split
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.records import summary

TASK = "arithmetic"
_SHAPE = arithmetic.Shape(operators=(2, 3))


def draw(count: int, split: Split, seed: int = 0) -> list[Problem]:
    return arithmetic.generate(count, seed, split, _SHAPE)


def solve(writer: Writer, problems: Sequence[Problem]) -> list[Trace]:
    """Greedily, with no scoring and no repair."""

    def program(problem: Problem, row: Row) -> Program[Trace]:
        writer.begin(row, tokens := writer.encode(problem.text))
        steps = yield from writer.complete(row, len(tokens))
        trace = Trace(problem.id, problem.text, TASK, tokens, tuple(steps), writer.answer(steps))
        return graded(trace, problem.answer)

    done = dict(writer.engine.run([partial(program, problem) for problem in problems], 64))
    return [done[number] for number in range(len(problems))]


def save(traces: Sequence[Trace], path: Path) -> None:
    """As `circuits solve --json` prints them."""
    write_text(path, "".join(json.dumps(summary(trace)) + "\n" for trace in traces))


def write_traces(folder: Path, problems: int, repairs: int) -> Path:
    """The default kit's model solves train problems. The first that it fails are solved again."""
    plain, repaired = folder / "unrepaired.jsonl", folder / "repaired.jsonl"
    teacher, drawn = cache(lambda: circuits.load(dtype="float32")), draw(problems, "train")
    if not plain.exists():
        writer = Writer(teacher().model, None, teacher().kit.tasks[TASK].prompt)
        save(solve(writer, drawn), plain)
    if not repaired.exists():
        wrong = {s.id for s in circuits.read_solutions(plain) if not s.correct}
        failed = [problem for problem in drawn if problem.id in wrong]
        save(list(teacher().solve_many(failed[:repairs])), repaired)
    write_text(both := folder / "traces.jsonl", plain.read_text() + repaired.read_text())
    return both
