"""Write verified traces as TRL's supervised and stepwise data sets."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circuits.checking.catalogue import catalogue_for
from circuits.checking.checker import prepared
from circuits.errors import CircuitsError
from circuits.outputs import DATA_SET, check_output
from circuits.scorers.scorer import StepScorer
from circuits.solution import Solution
from circuits.tasks.text_files import write_text
from circuits.training.credit import closing_step, labels_of, step_credit
from circuits.training.judging import Judging
from circuits.training.sources import Source, Traces, sources_of

if TYPE_CHECKING:
    from circuits.reasoner import Reasoner

_VERSION = 1
_PLACE = "{problem}"
_FORMATS = {
    "sft": "none has an answer that is not wrong, some working, and a pass on every step",
    "stepwise": "none has a first step with a label",
}
"""With why a data set may come out empty."""

_Row = dict[str, Any]


@dataclass(frozen=True)
class Exported:
    solutions: int
    """How many were given."""
    rows: int
    """How many were written. Rows that are alike are written once."""
    with_rejected: int
    """Of `sft` rows, those whose trace had an attempt rejected. Of `stepwise` rows, those that end
    in a rejected attempt."""
    labelled_by: tuple[str, ...]


def export(
    traces: Traces,
    out: str | Path,
    format: str = "sft",
    scorer: StepScorer | str | None = "z3",
    reasoner: "Reasoner | None" = None,
    *,
    template: str = "{problem}\n",
    split: str = "auto",
    anyway: bool = False,
) -> Exported:
    """Write JSON Lines, whole or not at all. `traces` may be a file that `read_solutions` reads.

    `sft` holds the solutions that pass verification. `stepwise` holds each up to its first wrong
    step, and the rejected attempts that `scorer` flags. With no scorer, the solutions' own labels
    are used. A row's prompt is `template` with the problem in place of `{problem}`.
    """
    sources = admit(traces, out := Path(out), format, template, split)
    if scorer is None:
        return write_data_set(sources, out, format, template, None)
    with closing(Judging(scorer, catalogue_for(reasoner), anyway)) as judging:
        return write_data_set(sources, out, format, template, judging)


def admit(traces: Traces, out: Path, format: str, template: str, split: str) -> list[Source]:
    """Checks all that can be checked before a scorer is loaded."""
    if format not in _FORMATS:
        raise CircuitsError(f"there is no format {format!r}: choose from {', '.join(_FORMATS)}")
    if _PLACE not in template:
        raise CircuitsError(f"the template has no {_PLACE}")
    if out.is_dir() or (isinstance(traces, str | Path) and out.resolve() == Path(traces).resolve()):
        raise CircuitsError(f"cannot write {out}: it is a folder, or the file of traces itself")
    check_output(out, DATA_SET)
    if not (sources := sources_of(traces, split)):
        raise CircuitsError("there are no solutions to export")
    return sources


def write_data_set(
    sources: Sequence[Source], out: Path, format: str, template: str, judging: Judging | None
) -> Exported:
    if judging is None and not any(source.solution.labelled_steps() for source in sources):
        raise CircuitsError("no step has a label of its own: name a scorer to judge them")
    lines: dict[str, tuple[str, bool]] = {}
    for solution, row, rejected in _rows(sources, format, judging):
        record = _record(solution, row, template)
        lines.setdefault(json.dumps(record) + "\n", (record["labelled_by"], rejected))
    if not lines:
        raise CircuitsError(f"nothing to write from {len(sources):,} solutions: {_FORMATS[format]}")
    write_text(out, "".join(lines))
    labellers, marks = zip(*lines.values(), strict=True)
    return Exported(len(sources), len(lines), sum(marks), tuple(sorted(set(labellers))))


def _record(solution: Solution, row: _Row, template: str) -> _Row:
    return {
        "prompt": template.replace(_PLACE, solution.problem),
        **row,
        "problem": solution.problem,
        "labelled_by": solution.labelled_by,
        "format_version": _VERSION,
    }


def _rows(
    sources: Sequence[Source], format: str, judging: Judging | None
) -> list[tuple[Solution, _Row, bool]]:
    """Each with its solution, and whether a rejected attempt lies behind it."""
    kept = _labelled([source.solution for source in sources], judging)
    if format == "sft":
        return [
            (solution, {"completion": _text(solution.steps)}, bool(source.rejected))
            for solution, source in zip(kept, sources, strict=True)
            if _is_verified(solution)
        ]
    # A scorer that passes every step of a wrong answer has missed one, and nothing tells which.
    kept = [s for s in kept if not (judging and _is_contradicted(s))]
    branches = _labelled([b for source in sources for b in source.branches()], judging)
    refuted = [b for b in branches if b.labels == (*[False] * (len(b.steps) - 1), True)]
    return [*_stepwise(kept, rejected=False), *_stepwise(refuted, rejected=True)]


def _labelled(solutions: Sequence[Solution], judging: Judging | None) -> list[Solution]:
    if judging is None:
        return [replace(prepared(s), labels=s.labels or (None,) * len(s.steps)) for s in solutions]
    name = _labeller(judging.scorer)
    return [
        replace(checked.solution, labels=labels_of(checked.verdicts), labelled_by=name)
        for checked in judging.check(solutions)
    ]


def _labeller(scorer: StepScorer) -> str:
    from circuits.formal.checker import FormalScorer

    return f"{'rule' if isinstance(scorer, FormalScorer) else 'model'}:{scorer.name}"


def _is_verified(solution: Solution) -> bool:
    """A reference that agrees vouches for a closing step with no verdict."""
    closing = closing_step(solution.steps) if solution.correct else None
    labels = [bool(wrong) if n == closing else wrong for n, wrong in enumerate(solution.labels)]
    return solution.correct is not False and step_credit(solution, labels) == 1


def _is_contradicted(solution: Solution) -> bool:
    wrong_answer = solution.correct is False and solution.answer is not None
    return wrong_answer and True not in solution.labels


def _stepwise(
    solutions: Sequence[Solution], *, rejected: bool
) -> Iterator[tuple[Solution, _Row, bool]]:
    """The format cannot hold a step with no label, so a row ends before one."""
    for solution in solutions:
        known = len(list(takewhile(lambda label: label is not None, solution.labels)))
        if right := [not wrong for _, wrong in solution.labelled_steps()[:known]]:
            steps = [step.strip() for step in solution.steps[: len(right)]]
            yield solution, {"completions": steps, "labels": right}, rejected


def _text(steps: Sequence[str]) -> str:
    """A line break ends the last step too, as it does when the engine writes one."""
    return "".join(f"{step.strip()}\n" for step in steps)
