"""The work of searches: in a notebook, and as a page that needs no network."""

from collections.abc import Sequence
from pathlib import Path

from circuits.evaluation.table import Row, Table
from circuits.outputs import SEARCH_PAGE, write_bytes
from circuits.steering.search.found import Found, TriedPath
from circuits.text import code, outcome
from circuits.viz.report.frame import document, folded, glossary
from circuits.viz.report.tables import TABLE_STYLE, answer_html, table_html, text
from circuits.viz.trace_table import trace_html

_UNFOLDED = 3
_HOW_TO_READ = (
    "Each path is listed from the step at which it leaves the path above. A risk is the chance "
    "that a step is wrong. Steps and paths are numbered from 0."
)
_STRATEGIES = {
    "majority": "Samples whole solutions, and takes the answer with the most votes.",
    "best-of-n": "Samples whole solutions, and takes the one with the highest chance.",
    "weighted": "Samples whole solutions, and takes the answer whose paths' chances sum highest.",
    "beam": "Goes on from the likeliest few paths at each step, and takes the likeliest to finish.",
    "backtrack": "Tries other steps in place of a flagged one, and goes back from a dead end.",
    "mcts": "Monte Carlo tree search: tries more steps where those so far look wrong.",
}
_WORDS = {
    "path": "A solution, or the start of one, that the search went no further with.",
    "risk, flagged": "The scorer's chance that a step is wrong; above the scorer's threshold.",
    "repaired": "Flagged at first, and written again with a few features switched off.",
    "chance": "That every step of a path is right. A step with no verdict counts as a half.",
    "votes": "How many of the solutions that the choice was made from took a path.",
    "finished": "It reached an answer, and another path was chosen.",
    "refuted": "Its last step's chance of being right is under the bar, --prune.",
    "repeats": "Its last step only says an earlier one again.",
    "set aside": "It was left for a likelier path, or for want of budget.",
    "budget": "The samples or beams that a problem may have, or so many samples' worth of tokens.",
}


def found_html(found: Found) -> str:
    """For a notebook."""
    return (
        f"<style>{TABLE_STYLE}</style>{trace_html(found.trace)}<p>{text(found.account)}</p>"
        + folded("The paths that it tried", table_html(_paths_table(found, [_HOW_TO_READ])))
    )


def save_search_page(results: Sequence[Found], path: str | Path) -> None:
    """Write one HTML file with every path that the searches tried."""
    strategies = {found.strategy: _STRATEGIES[found.strategy] for found in results}
    opening = answer_html([_headline(results), _HOW_TO_READ]) + glossary(strategies | _WORDS)
    sections = "".join(_section(found, n < _UNFOLDED) for n, found in enumerate(results))
    page = document("Searches, path by path", opening + sections)
    write_bytes(Path(path), page.encode(errors="backslashreplace"), SEARCH_PAGE)


def _headline(results: Sequence[Found]) -> str:
    if len(results) == 1:
        return f"{outcome(results[0].trace)}. {results[0].account}"
    grades = [found.trace.correct for found in results if found.trace.correct is not None]
    answered = sum(found.trace.answer is not None for found in results)
    graded = f", and got {sum(grades):,} right of the {len(grades):,} with a reference answer"
    paths = sum(len(found.paths) for found in results)
    tokens = sum(found.generated_tokens for found in results)
    return (
        f"The search answered {answered:,} of {len(results):,} problems{graded * bool(grades)}, "
        f"by trying {paths:,} paths in {tokens:,} generated tokens."
    )


def _section(found: Found, unfolded: bool) -> str:
    trace = found.trace
    title = f"{code(f'{trace.id}: {trace.problem.strip()}')} <b>{text(outcome(trace))}</b>"
    table = _paths_table(found, [f"Note: {trace.note}."] * bool(trace.note))
    return folded(title, f"<p>{text(found.account)}</p>{table_html(table)}", unfolded=unfolded)


def _paths_table(found: Found, notes: Sequence[str]) -> Table:
    rows = []
    for number, path in enumerate(found.paths):
        rows.append(Row([f"path {number}", _verdict(path), "", ""], heading=True))
        for at, step in enumerate(path.steps[path.shared :], path.shared):
            risk = "-" if step.risk is None else f"{step.risk:.2f}"
            rows.append(Row([f"step {at}", step.text, step.status, risk]))
    return Table("", ("", "text", "status", "risk"), rows, notes, labels=3)


def _verdict(path: TriedPath) -> str:
    parts = [
        path.fate,
        "" if path.answer is None else f"answer {path.answer}",
        "" if path.chance is None else f"chance {path.chance:.2f}",
        f"{path.votes} vote{'s' * (path.votes > 1)}" * bool(path.votes),
    ]
    return " · ".join(filter(None, parts))
