"""`circuits advantage` and `circuits faithfulness`."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from circuits.cli.bad_records import marking_gaps
from circuits.evaluation.table import Table
from circuits.importance.contrasts import CueTest
from circuits.importance.summary import summary_tables
from circuits.importance.trajectory import Importance
from circuits.steering.checking.catalogue import ScorerOptions, catalogue_for

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner

Ranking = Callable[[Sequence[Importance]], list[Table]]


def ranking(
    names: str, top: float, reasoner: "Reasoner", options: ScorerOptions, work: Path | None
) -> Ranking:
    """The names are checked now, before any rollout."""
    from circuits.importance.marking import check_methods, usual_methods
    from circuits.importance.study import rank_scorers

    given = [name.strip() for name in names.split(",")]
    usual = usual_methods(reasoner.kit)
    methods = list(
        dict.fromkeys(m for name in given for m in (usual if name == "usual" else [name]))
    )
    check_methods(methods, catalogue_for(reasoner, options))
    rank = partial(rank_scorers, top=top, options=options, work=work)
    return lambda results: rank(results, methods, reasoner).tables()


def report(
    measured: Iterable[Importance],
    count: int,
    rank: Ranking | None,
    *,
    as_json: bool,
    html: Path | None,
) -> None:
    """If the run stops early, the tables and the page have the solutions that were finished."""
    results, ranked = list[Importance](), list[Table]()
    try:
        with tqdm(total=count, unit="solution", delay=2, disable=None) as bar:
            for result in marking_gaps(measured, as_json):
                with bar.external_write_mode():
                    print(json.dumps(result.to_record()) if as_json else f"{result}\n", flush=True)
                results.append(result)
                bar.update()
        ranked = rank(results) if rank else []
    finally:
        _conclude(results, summary_tables(results) + ranked, as_json, html)


def report_cues(found: CueTest, *, as_json: bool, html: Path | None) -> None:
    for pair in marking_gaps(found.pairs, as_json):
        print(json.dumps(pair.to_record()) if as_json else f"{pair.plain}\n\n{pair.cued}\n")
    results = [side for pair in found.pairs for side in (pair.plain, pair.cued)]
    _conclude(results, [found.table()], as_json, html, found.headline)


def _conclude(
    results: Sequence[Importance],
    tables: Sequence[Table],
    as_json: bool,
    html: Path | None,
    answer: Sequence[str] = (),
) -> None:
    if html and results:
        from circuits.viz.values import save_values_page

        save_values_page(results, tables, html, answer)
    for table in tables:
        print(f"{table.title}\n\n{table.markdown()}\n", file=sys.stderr if as_json else sys.stdout)
