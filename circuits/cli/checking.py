"""`circuits check`."""

import json
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from tqdm import tqdm

from circuits.cli import solving
from circuits.cli.bad_records import marking_gaps
from circuits.cli.resuming import Kept, identity
from circuits.errors import CircuitsError
from circuits.scorers.judge.scorer import Judge
from circuits.scorers.scorer import StepScorer
from circuits.solution import Solution
from circuits.steering.checking.catalogue import Catalogue, ScorerOptions
from circuits.steering.checking.checker import Checked, check_all
from circuits.store import Store
from circuits.trace import INSTEAD

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def open_catalogue(
    kit: Path | None, model: str | None, options: ScorerOptions, *features: Any
) -> Catalogue:
    """`features` are the further arguments of `solving.load`."""
    return Catalogue(lambda: solving.load(kit, model, *features), options)


def references(solutions: Sequence[Solution]) -> dict[str, str]:
    if not (known := {s.problem: s.reference for s in solutions if s.reference is not None}):
        raise CircuitsError("--with-reference needs reference answers, and the file has none")
    return known


def check(
    solutions: Sequence[Solution],
    scorer: StepScorer,
    catalogue: Catalogue,
    *,
    anyway: bool,
    as_json: bool,
    work: Path | None = None,
) -> None:
    def settings() -> object:
        return identity(catalogue.reasoner() if scorer.needs else None, scorer), anyway

    results, kept = [], Kept(work, "checked", Checked, solutions, settings)
    with (
        scorer,
        _keeping_replies(scorer, work) as unanswered,
        tqdm(total=len(solutions), unit="solution", delay=2, disable=None) as bar,
    ):
        found = kept.merged(check_all(kept.missing, scorer, catalogue.reasoner, anyway=anyway))
        # -1 would say that the record was checked, and has no error.
        for checked in marking_gaps(found, as_json, first_error=None):
            shown = json.dumps(checked.to_record()) if as_json else _CONTROL.sub("", f"{checked}\n")
            with bar.external_write_mode():
                print(shown, flush=True)
            results.append(checked)
            bar.update()
    print("\n".join(_summary(results, scorer.name)), file=sys.stderr)
    report_gaps(unanswered)


def _keeping_replies(scorer: StepScorer, work: Path | None) -> AbstractContextManager[list[str]]:
    """A judge is paid by the step, so a failure must not cost the rest of its batch."""
    if work and isinstance(scorer, Judge):
        return scorer.keeping(Store(work).under("replies"))
    return nullcontext([])


def report_gaps(unanswered: Sequence[str], out: Path | None = None) -> None:
    if unanswered:
        completes = f", and completes {out}" if out else ""
        raise CircuitsError(
            f"the judge gave no reply on {len(unanswered):,} of the steps, and the rest is done. "
            f"The same command asks only for those{completes}. The first: {unanswered[0]}"
        )


def _summary(results: Sequence[Checked], name: str) -> list[str]:
    verdicts = [verdict for checked in results for verdict in checked.verdicts]
    scored, flagged = (
        sum(v.risk is not None for v in verdicts),
        sum(c.first_error >= 0 for c in results),
    )
    lines = [
        f"{name} gave a verdict on {scored:,} of {len(verdicts):,} steps, and flagged a step in "
        f"{flagged:,} of {len(results):,} solutions."
    ]
    judged = [c for c in results if any(verdict.risk is not None for verdict in c.verdicts)]
    if right := [checked for checked in judged if checked.correct]:
        unsound = sum(checked.first_error >= 0 for checked in right)
        lines.append(
            f"Of {len(right):,} right answers with a verdict, {unsound:,} rest on a flagged step."
        )
    if any(checked.solution.labelled_steps() for checked in judged):
        from circuits.evaluation.agreement import agreement

        lines += agreement(results)
    if conflicts := sum(checked.conflict is not None for checked in results):
        lines.append(
            f"In {conflicts:,} of the records `correct` contradicts the reference, which was "
            "followed. Each of them says so under `conflict`."
        )
    if any(v.risk is None and v.note.startswith("unlike") for v in verdicts):
        lines.append(
            "Some text is unlike what the scorer was fitted on. --anyway scores it too. Better, "
            f"{INSTEAD}. `circuits fit --solutions` makes a kit."
        )
    return lines
