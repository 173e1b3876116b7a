"""The problems of `policy_training.py`, and the model-written traces that it fine-tunes on."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import circuits
from circuits import Problem, Trace
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.records import summary
from circuits.steering.steps import Writer
from circuits.tasks import arithmetic
from circuits.tasks.grading import graded
from circuits.tasks.simplification import Split
from circuits.tasks.text_files import write_text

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


def write_traces(path: Path, count: int, repairs: int) -> None:
    """The default kit's model solves train problems. The first that it fails are solved again."""
    reasoner, problems = circuits.load(), draw(count, "train")
    traces = solve(Writer(reasoner.model, None, reasoner.kit.tasks[TASK].prompt), problems)
    save(traces, path.with_name("unrepaired.jsonl"))
    failed = [number for number, trace in enumerate(traces) if not trace.correct][:repairs]
    repaired = reasoner.solve_many([problems[number] for number in failed])
    for number, trace in zip(failed, repaired, strict=True):
        traces[number] = trace
    save(traces, path)
