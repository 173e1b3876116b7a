"""`circuits rollouts`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from circuits.cli import solving
from circuits.errors import CircuitsError
from circuits.rollouts.labels import label_rollouts
from circuits.rollouts.values import RolloutOptions
from circuits.solution import Solution
from circuits.solutions.files import read_solutions, write_solutions
from circuits.tasks.problem import Problem

if TYPE_CHECKING:
    from circuits.reasoner import Reasoner


def gather(
    traces: Path | None, problems: Path | None, split: Any, task: str | None
) -> Sequence[Problem | Solution]:
    """Each has a reference answer, without which there is no label."""
    given: Sequence[Problem | Solution]
    if traces:
        given = [replace(s, task=task or s.task) for s in read_solutions(traces, split)]
        lacking = [s.id for s in given if s.reference is None and not s.correct]
    else:
        given = solving.gather(None, problems, task)
        lacking = [problem.id for problem in given if problem.answer is None]
    if lacking:
        raise CircuitsError(
            f"rollout labels need reference answers, and {len(lacking):,} of the {len(given):,} "
            f"records in {traces or problems} have none: the first is {lacking[0]!r}"
        )
    return given


def label(
    reasoner: "Reasoner",
    given: Sequence[Problem | Solution],
    options: RolloutOptions,
    bounds: tuple[float, float],
    out: Path,
    work: Path,
) -> None:
    from circuits.rollouts.sampler import draft, roll_out

    solutions = [solution for solution in given if isinstance(solution, Solution)]
    solutions += draft([p for p in given if isinstance(p, Problem)], reasoner, work=work)
    good, bad = bounds
    labelled = []
    for found in tqdm(roll_out(solutions, options, reasoner, work=work), total=len(solutions)):
        if found.note:
            tqdm.write(f"solution {found.solution.id!r}: {found.note}", sys.stderr)
        labelled.append(label_rollouts(found, good=good, bad=bad))
    write_solutions(labelled, out)
    labels = [wrong for solution in labelled for _, wrong in solution.labelled_steps()]
    print(
        f"{out} has {len(labels):,} model-labelled steps of "
        f"{sum(len(solution.steps) for solution in labelled):,}, {sum(labels):,} of them wrong. "
        f"The rollouts in {work} can be deleted.",
        file=sys.stderr,
    )
