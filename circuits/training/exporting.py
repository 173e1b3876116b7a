"""Write verified traces as TRL's supervised and stepwise data sets."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circuits.data.readers.text_files import write_text
from circuits.errors import CircuitsError
from circuits.outputs import DATA_SET, check_output
from circuits.scorers.judge.scorer import Judge
from circuits.scorers.scorer import Scorer, StepScorer
from circuits.solution import Solution
from circuits.steering.checking.catalogue import catalogue_for
from circuits.steering.checking.checker import prepared
from circuits.store import Store, finish, store_beside
from circuits.text import as_typed
from circuits.trace import Verdict
from circuits.training.judging import Judging
from circuits.training.sources import Source, Traces, sources_of
from circuits.training.verifying import (
    KnownErrors,
    answer_fault,
    own_fault,
    step_fault,
    with_labels,
)

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner

_VERSION = 1
_PLACE = "{problem}"
_FORMATS = ("sft", "stepwise")
_NAMED = 10
"""The most ids that a message lists for one reason."""

Dropped = Mapping[str, Sequence[str | int]]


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
    dropped: Dropped = field(default_factory=dict)
    """By the reason, the ids of the solutions and rejected attempts that have no row."""
    partly_checked: int = 0
    """Of `sft` rows, those with a step that has no verdict. Of `stepwise` rows, those that end
    before one."""
    unanswered: tuple[str, ...] = ()
    """Why, for each step on which a judge failed. The same call asks only for those again."""


@dataclass(frozen=True)
class _Candidate:
    solution: Solution
    fault: str = ""
    """Why it has no row."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    rejected: bool = False
    partly_checked: bool = False


def export(
    traces: Traces,
    out: str | Path,
    format: str = "sft",
    scorer: Scorer | None = "z3",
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

    Verdicts are kept in `OUT.work` until all are there, and the same call goes on from them.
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
    with store_beside(out).locked() as store:
        return _write(sources, out, format, template, judging, store)


def _write(
    sources: Sequence[Source],
    out: Path,
    format: str,
    template: str,
    judging: Judging | None,
    store: Store,
) -> Exported:
    sft = format == "sft"
    kept = [prepared(source.solution) for source in sources]
    errors = KnownErrors(kept)
    branches = [] if sft else [prepared(b) for source in sources for b in source.branches()]
    faults = [own_fault(solution, errors) if sft else "" for solution in kept]
    asked = [*(own for own, fault in zip(kept, faults, strict=True) if not fault), *branches]
    found, unanswered = judging.verdicts(asked, store) if judging else ([*map(_own, asked)], [])
    name = _labeller(judging.scorer) if judging else None
    judged = (
        (with_labels(own, verdicts, own.labelled_by if name is None else name, errors), verdicts)
        for own, verdicts in zip(asked, found, strict=True)
    )
    candidates = []
    for source, fault in zip(sources, faults, strict=True):
        if fault:
            candidates.append(_Candidate(source.solution, fault))
        elif sft:
            candidates.append(_supervised(*next(judged), bool(source.rejected)))
        else:
            candidates.append(_stepwise(next(judged)[0], by_scorer=judging is not None))
    candidates += [_rejected(branch) for branch, _ in judged]
    rows, dropped = _distinct(candidates, template)
    if not rows:
        if not (judging and isinstance(judging.scorer, Judge)):  # its replies serve another format
            store.clear()
        causes = [*describe_dropped(dropped), *unanswered[:1]]
        raise CircuitsError(
            "\n".join([f"nothing to write from {len(sources):,} solutions.", *causes])
        )
    write_text(out, "".join(rows))
    finish(store, out, has_gaps=bool(unanswered))
    return Exported(
        len(sources),
        len(rows),
        sum(row.rejected for row in rows.values()),
        tuple(sorted({row.solution.labelled_by for row in rows.values()})),
        dropped,
        sum(row.partly_checked for row in rows.values()),
        tuple(unanswered),
    )


def describe_dropped(dropped: Dropped) -> Iterator[str]:
    yield f"Dropped: {sum(map(len, dropped.values())):,}."
    for reason, ids in sorted(dropped.items(), key=lambda item: -len(item[1])):
        names = [str(name) for name in ids[:_NAMED]] + ["..."] * (len(ids) > _NAMED)
        yield as_typed(f"  {len(ids):,} because {reason} (ids: {', '.join(names)})")


def _distinct(
    candidates: Sequence[_Candidate], template: str
) -> tuple[dict[str, _Candidate], Dropped]:
    """By its line, each that has a row; and the rest."""
    rows, dropped = dict[str, _Candidate](), dict[str, list[str | int]]()
    for number, candidate in enumerate(candidates):
        solution, fault = candidate.solution, candidate.fault
        record = {
            "prompt": template.replace(_PLACE, solution.problem),
            **candidate.columns,
            "problem": solution.problem,
            "labelled_by": solution.labelled_by,
            "format_version": _VERSION,
        }
        if fault or rows.setdefault(json.dumps(record) + "\n", candidate) is not candidate:
            name = number if solution.id == "" else solution.id
            dropped.setdefault(fault or "its row is written already", []).append(name)
    return rows, dropped


def _own(solution: Solution) -> tuple[Verdict, ...]:
    """Its labels, as a scorer would give them."""
    labels = solution.labels or (None,) * len(solution.steps)
    return tuple(Verdict(None if w is None else float(w), flagged=bool(w)) for w in labels)


def _labeller(scorer: StepScorer) -> str:
    from circuits.scorers.formal.checker import FormalScorer

    return f"{'rule' if isinstance(scorer, FormalScorer) else 'model'}:{scorer.name}"


def _supervised(solution: Solution, verdicts: Sequence[Verdict], rejected: bool) -> _Candidate:
    """A line break ends the last step too, as it does when the engine writes one."""
    text = "".join(f"{step.strip()}\n" for step in solution.steps)
    unscored = sum(verdict.risk is None for verdict in verdicts)
    columns = {"completion": text, "unscored": unscored}
    return _Candidate(solution, step_fault(solution, verdicts), columns, rejected, unscored > 0)


def _stepwise(solution: Solution, *, by_scorer: bool) -> _Candidate:
    """The format cannot hold a step with no label, so a row ends before one."""
    labels, fault = solution.labels, answer_fault(solution) if solution.answer else ""
    # Whoever finds no wrong step before a wrong answer has missed one, and nothing tells which.
    if fault and True not in labels and (by_scorer or None not in labels):
        return _Candidate(solution, f"{fault}, and no step was found wrong")
    known = len(list(takewhile(lambda label: label is not None, labels)))
    if not (right := [not wrong for _, wrong in solution.labelled_steps()[:known]]):
        return _Candidate(solution, "its first step has no label")
    steps = [step.strip() for step in solution.steps[: len(right)]]
    cut = right[-1] and len(right) < len(labels)
    return _Candidate(solution, "", {"completions": steps, "labels": right}, partly_checked=cut)


def _rejected(branch: Solution) -> _Candidate:
    if branch.labels != (*[False] * (len(branch.steps) - 1), True):
        return _Candidate(branch, "a rejected attempt is not known to be the first wrong step")
    return replace(_stepwise(branch, by_scorer=True), rejected=True)
