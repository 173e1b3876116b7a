"""`circuits solve`."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tqdm import tqdm

import circuits
from circuits.cli.bad_records import marking_gaps
from circuits.cli.options import chosen_fields
from circuits.cli.resuming import Kept, identity
from circuits.data.problem import Problem
from circuits.data.prompt import OWN
from circuits.data.readers.bad_records import sift
from circuits.data.readers.problems import read_problems
from circuits.data.tasks.catalogue import recognise
from circuits.errors import CircuitsError
from circuits.model.ray.running import is_spreading
from circuits.records import summary
from circuits.scorers.scorer import StepScorer
from circuits.solution import Solution
from circuits.steering.options import RepairOptions
from circuits.text import tally
from circuits.trace import Trace
from circuits.viz.terminal import Display

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner

Known = TypeVar("Known", bound=Problem | Solution)


def gather(
    text: str | None,
    file: Path | None,
    task: str | None,
    field: list[str] | None = None,
    *,
    any_task: bool = False,
) -> list[Problem]:
    """The problems, checked as far as they can be before the model is loaded.

    With `any_task` the kit may be for the user's own, in which any text is a problem.
    """
    if field and not file:
        raise CircuitsError("--field chooses among the fields of --problems FILE")
    problems = [Problem(text or "", "0")]
    if file:
        problems = read_problems(file, fields=chosen_fields(field), with_solutions=False)
    problems = [replace(problem, task=task) for problem in problems]
    return sift(problems, lambda problem: recognise(problem.text, OWN if any_task else task))


def answered(given: Sequence[Known]) -> list[Known]:
    """Those with a reference answer. A solution that is known to be right is its own."""

    def check(one: Known) -> None:
        known = one.answer if isinstance(one, Problem) else one.reference or one.correct
        if not known:
            raise CircuitsError("the rollouts need reference answers, and this record has none")

    return sift(given, check)


def admit(reasoner: "Reasoner", problems: Sequence[Problem]) -> list[Problem]:
    """Of the problems from `gather`, those that the kit has a task for and the model room for."""
    # This checks a problem, and solves nothing until it is iterated.
    return sift(problems, lambda problem: reasoner.solve_many([problem]))


def load(
    kit: Path | None,
    model: str | None,
    transcoders: str | None = None,
    chat: bool = False,
    site: str | None = None,
) -> "Reasoner":
    print("Loading the kit and the model. The first run downloads the model.", file=sys.stderr)
    return circuits.load(kit, model, transcoders=transcoders, chat=chat, site=site)


class Unrepaired:
    """Says once for each task that the kit leaves its flagged steps alone, and how to ask."""

    def __init__(self, reasoner: "Reasoner", scorer: StepScorer | None, option: str) -> None:
        """For a run whose steering is `auto`."""
        from circuits.steering.attempts import Scoring
        from circuits.steering.kit.scorers import GraphScorer
        from circuits.steering.solving import loop_for

        scoring, self._option = Scoring(scorer or GraphScorer(reasoner.kit)), option
        loops = {
            t: loop_for(own, scoring, RepairOptions()) for t, own in reasoner.kit.tasks.items()
        }
        self._tasks = {task for task, loop in loops.items() if loop.policy is None}

    def mention(self, trace: Trace) -> None:
        if trace.task in self._tasks and any(step.verdict.flagged for step in trace.steps):
            self._tasks.remove(trace.task)
            print(
                f"On the {trace.task} task this kit flags steps and leaves them alone, since "
                "repair showed no clear gain on its validation problems. "
                f"To repair them anyway, give {self._option}.",
                file=sys.stderr,
            )


def solve(
    reasoner: "Reasoner",
    problems: Sequence[Problem],
    options: RepairOptions,
    batch: int,
    *,
    as_json: bool,
    keep: list[Trace] | None = None,
    scorer: StepScorer | None = None,
    work: Path | None = None,
) -> None:
    """Prints in the order given. If the run stops early, every finished trace is still printed.

    The traces are also added to `keep`.
    """
    problems = admit(reasoner, problems)
    kept = Kept(work, "trace", Trace, problems, lambda: (identity(reasoner, scorer), options))
    display, unprinted, statuses = Display(), dict[str | int, Trace](), Counter[str]()
    unrepaired = Unrepaired(reasoner, scorer, "--repair") if options.steering == "auto" else None
    bar = tqdm(
        total=len(problems),
        initial=len(problems) - len(kept.missing),
        unit="problem",
        disable=len(problems) == 1 or None,
    )

    places = {problem.id: number for number, problem in enumerate(problems)}

    def finished(trace: Trace) -> None:
        kept.save(places[trace.id], trace)
        unprinted[trace.id] = trace
        bar.update()

    def emit(trace: Trace) -> None:
        with bar.external_write_mode():
            if as_json:
                print(json.dumps(summary(trace)), flush=True)
            else:
                display.finish(trace)
            unprinted.pop(trace.id, None)
            if unrepaired:
                unrepaired.mention(trace)
        statuses.update(step.status for step in trace.steps)
        if keep is not None:
            keep.append(trace)

    # Only the earliest unfinished problem streams, so that the steps of a batch do not interleave.
    due = [problem.id for problem in reversed(problems)]

    def stream(trace: Trace) -> None:
        if not as_json and trace.id == due[-1]:
            with bar.external_write_mode():
                display.update(trace)

    try:
        traces = reasoner.solve_many(
            kept.missing,
            options,
            on_step=None if is_spreading() else stream,
            on_trace=finished,
            batch=batch,
            scorer=scorer,
        )
        for trace in marking_gaps(kept.merged(traces), as_json, generated_tokens=0):
            emit(trace)
            due.pop()
    finally:
        for name in reversed(due):
            if name in unprinted:
                emit(unprinted[name])
        bar.close()
    if len(problems) > 1 and any(statuses):
        print(f"{tally(statuses.elements())}.", file=sys.stderr)
