"""`circuits search`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from circuits.cli.bad_records import marking_gaps
from circuits.cli.resuming import Kept, identity
from circuits.cli.solving import Unrepaired, admit
from circuits.data.problem import Problem
from circuits.scorers.scorer import StepScorer
from circuits.steering.search.found import Found
from circuits.steering.search.options import SearchOptions
from circuits.viz.terminal import Display

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner


def search(
    reasoner: "Reasoner",
    problems: Sequence[Problem],
    options: SearchOptions,
    scorer: StepScorer,
    batch: int,
    *,
    as_json: bool,
    work: Path | None = None,
    html: Path | None = None,
) -> None:
    """Prints in the order given. If the run stops early, every finished result is still printed,
    and is on the page.
    """
    problems = admit(reasoner, problems)
    kept = Kept(work, "found", Found, problems, lambda: (identity(reasoner, scorer), options))
    places = {problem.id: number for number, problem in enumerate(problems)}
    display, unprinted = Display(), dict[str | int, Found]()
    printed = list[Found]()
    is_auto = options.resolved().steer and not options.steer
    unrepaired = Unrepaired(reasoner, scorer, "--steer") if is_auto else None
    bar = tqdm(
        total=len(problems),
        initial=len(problems) - len(kept.missing),
        unit="problem",
        disable=len(problems) == 1 or None,
    )

    def finished(found: Found) -> None:
        kept.save(places[found.trace.id], found)
        unprinted[found.trace.id] = found
        bar.update()

    def emit(found: Found) -> None:
        with bar.external_write_mode():
            if as_json:
                print(json.dumps(found.to_record()), flush=True)
            else:
                _show(found, display)
            if html:
                printed.append(found)
            unprinted.pop(found.trace.id, None)
            if unrepaired:
                unrepaired.mention(found.trace)

    with bar:
        try:
            results = reasoner.search(
                kept.missing, options, scorer=scorer, on_found=finished, batch=batch
            )
            for found in marking_gaps(kept.merged(results), as_json, generated_tokens=0, paths=[]):
                emit(found)
        finally:
            for problem in problems:
                if problem.id in unprinted:
                    emit(unprinted[problem.id])
            if html and printed:
                _write_page(printed, html)


def _show(found: Found, display: Display) -> None:
    display.update(found.trace)
    if len(found.paths) > 1:
        for line in found.path_lines():
            display.line(line, "dim")
    display.finish(found.trace, f". {found.account}")


def _write_page(results: Sequence[Found], path: Path) -> None:
    from circuits.viz.searches import save_search_page

    save_search_page(results, path)
    tqdm.write(f"The page is in {path}.", file=sys.stderr)
