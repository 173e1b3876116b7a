"""`circuits diagnose` and `circuits modes`."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from circuits.cli.bad_records import marking_gaps
from circuits.cli.resuming import Kept, identity
from circuits.data.problem import Problem
from circuits.data.readers.bad_records import sift
from circuits.data.readers.entries import Entry
from circuits.data.readers.formats import record_solutions
from circuits.data.readers.solutions import read_each
from circuits.errors import CircuitsError
from circuits.solution import Solution
from circuits.trace import Edit

if TYPE_CHECKING:
    from circuits.evaluation.modes import Modes
    from circuits.steering.diagnosis import Diagnosis
    from circuits.steering.reasoner import Reasoner

_GAP: dict[str, object] = dict.fromkeys(("step", "token", "instead")) | {
    "fixed": False,
    "edits": [],
}


@dataclass(frozen=True)
class Given:
    solution: Solution
    right: str | None

    @property
    def id(self) -> str | int:
        return self.solution.id


def read_cases(path: Path, split: str, task: str | None, fields: Mapping[str, str]) -> list[Given]:
    def convert(entry: Entry, place: int) -> list[Given]:
        right = entry.get("right")
        if not isinstance(right, str | None):
            raise CircuitsError(f"`right` holds {right!r}, and must be the text of a step")
        text = right if right and right.strip() else None
        return [
            Given(replace(own, task=task or own.task), text)
            for own in record_solutions(entry, place, split)
        ]

    return read_each(path, convert, fields)


def diagnose(
    reasoner: "Reasoner", cases: Sequence[Given], *, as_json: bool, work: Path | None
) -> list["Diagnosis"]:
    from circuits.steering.diagnosis import Diagnosis

    cases = sift(cases, lambda case: reasoner.diagnose_many([(case.solution, case.right, None)]))
    kept = Kept(work, "diagnosis", Diagnosis, cases, lambda: identity(reasoner, None))
    fresh, found = reasoner.diagnose_many((c.solution, c.right, None) for c in kept.missing), []
    with tqdm(total=len(cases), unit="solution", delay=2, disable=None) as bar:
        for one in marking_gaps(kept.merged(fresh), as_json, **_GAP):
            with bar.external_write_mode():
                print(json.dumps(one.to_record()) if as_json else f"{one}\n", flush=True)
            found.append(one)
            bar.update()
    fixed, tried = sum(one.fixed for one in found), sum(one.token is not None for one in found)
    print(
        f"Edits were found for {fixed:,} of {tried:,} wrong steps, in {len(found):,} solutions.",
        file=sys.stderr,
    )
    return found


def survey(
    reasoner: "Reasoner",
    problems: Sequence[Problem],
    edits: Sequence[Edit],
    most: int,
    seed: int,
    work: Path | None,
) -> "Modes":
    """With edits, they stand as the one mode, and are tried on all the problems."""
    from circuits.evaluation.edit_trials import examples_of, trial_of, tried_with
    from circuits.evaluation.modes import find_modes, with_labels
    from circuits.steering.modes import Mode

    if not edits:
        return find_modes(reasoner, problems, most=most, seed=seed, work=work)
    tried, features = (
        tried_with(reasoner, edits, problems, seed, work),
        tuple(e.feature for e in edits),
    )
    figures = (0, examples_of(tried, 0), trial_of(tried, [0]))
    return with_labels(reasoner, [Mode(", ".join(map(str, edits)), "", "", features, *figures)], {})


def print_modes(found: "Modes", out: Path, *, as_json: bool) -> None:
    for line in map(json.dumps, found.records()) if as_json else [found]:
        print(line)
    print(f"{found.headline * as_json} The report is in {out}.".strip(), file=sys.stderr)
