"""`circuits rollouts` and `circuits label`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from circuits.cli import solving
from circuits.cli.checking import report_gaps
from circuits.cli.options import chosen_fields
from circuits.cli.scorer_commands import check_new
from circuits.data.problem import Problem
from circuits.data.readers.solutions import read_solutions, write_solutions
from circuits.fitting.rollouts.labels import label_rollouts
from circuits.fitting.rollouts.values import RolloutOptions
from circuits.solution import Solution
from circuits.store import finish, has_gaps, store_beside

if TYPE_CHECKING:
    from circuits.scorers.judge.scorer import Judge
    from circuits.steering.reasoner import Reasoner


def gather(
    traces: Path | None,
    problems: Path | None,
    split: Any,
    task: str | None,
    field: list[str] | None,
    *,
    any_task: bool,
) -> Sequence[Problem | Solution]:
    """Each has a reference answer, without which there is no label."""
    if traces:
        read = read_solutions(traces, split, fields=chosen_fields(field))
        return solving.answered([replace(s, task=task or s.task) for s in read])
    return solving.answered(solving.gather(None, problems, task, field, any_task=any_task))


def label(
    reasoner: "Reasoner",
    given: Sequence[Problem | Solution],
    options: RolloutOptions,
    bounds: tuple[float, float],
    out: Path,
    work: Path,
) -> None:
    from circuits.fitting.rollouts.sampler import draft, roll_out

    solutions = [solution for solution in given if isinstance(solution, Solution)]
    if problems := [problem for problem in given if isinstance(problem, Problem)]:
        solutions += draft(solving.admit(reasoner, problems), reasoner, work=work)
    good, bad = bounds
    labelled = []
    for found in tqdm(roll_out(solutions, options, reasoner, work=work), total=len(solutions)):
        if found.note:
            tqdm.write(f"solution {found.solution.id!r}: {found.note}", sys.stderr)
        labelled.append(label_rollouts(found, good=good, bad=bad))
    write_solutions(labelled, out)
    print(f"{_summary(labelled, out)} The rollouts in {work} can be deleted.", file=sys.stderr)


def label_by_judge(
    solutions: Sequence[Solution], judge: "Judge", out: Path, with_reference: bool
) -> None:
    with store_beside(out).locked() as store, judge, judge.keeping(store) as unanswered:
        check_new_or_unfinished(out)  # another run may have finished meanwhile
        labelled = list(
            tqdm(judge.label(solutions, with_reference), total=len(solutions), disable=None)
        )
        write_solutions(labelled, out)
        finish(store, out, has_gaps=bool(unanswered))
    print(_summary(labelled, out), file=sys.stderr)
    report_gaps(unanswered, out)


def _summary(labelled: Sequence[Solution], out: Path) -> str:
    labels = [wrong for solution in labelled for _, wrong in solution.labelled_steps()]
    return (
        f"{out} has {len(labels):,} model-labelled steps of "
        f"{sum(len(solution.steps) for solution in labelled):,}, {sum(labels):,} of them wrong."
    )


def check_new_or_unfinished(out: Path) -> None:
    if out.is_dir() or not has_gaps(out):
        check_new(out)
