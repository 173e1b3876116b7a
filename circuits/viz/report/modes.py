"""Error modes as a table for a notebook, and as a page that needs no network."""

from pathlib import Path
from typing import TYPE_CHECKING

from circuits.evaluation.table import Row, Table
from circuits.outputs import MODES_REPORT, write_bytes
from circuits.statistics import Estimate
from circuits.steering.modes import Mode
from circuits.text import code
from circuits.viz.report.frame import document, folded, glossary
from circuits.viz.report.tables import TABLE_STYLE, answer_html, table_html, text

if TYPE_CHECKING:
    from circuits.evaluation.modes import Modes

_WORDS = {
    "feature": "One unit of a transcoder, a sparse stand-in for an MLP layer. L31/921 is feature "
    "921 of layer 31. Its label is a rule for where it fires, or unclear.",
    "mode": "A few features that the diagnoses of several wrong steps share. Its name is the "
    "commonest slip among those, and its edits suppress its features.",
    "fixed": "The share of the model's first wrong steps that it writes right when the edits act "
    "throughout the step. Brackets are 95% intervals.",
    "broken": "The share of right steps, one from a problem, that then go wrong.",
    "random": "The same with each feature replaced by another of its layer, about as active.",
    "holds": "Its lead over random features in steps fixed is beyond chance, at 5% over all of a "
    "task's modes. That does not say that it fixes more than it breaks.",
}


def _percent(share: Estimate | None, sign: str = "") -> str:
    return "none" if share is None else format(share, f"{sign}.1%")


def _figures(found: "Modes") -> Table:
    rows = []
    for mode in found.modes:
        own = mode.trial
        shares = (own.fixed, own.random_fixed, own.lead, own.broken, own.random_broken)
        cells = [_percent(share, "+" * (share is own.lead)) for share in shares]
        rows.append(Row([mode.name, "yes" if own.holds else "no", *cells]))
    header = ("mode", "holds", "fixed", "random fixed", "lead", "broken", "random broken")
    notes = [
        f"{task}: of {own.searched:,} problems, {own.wrong:,} had a wrong step and "
        f"{own.diagnosed:,} of those were diagnosed. Modes were tested on {own.tested:,} others."
        for task, own in found.tasks.items()
    ]
    return Table("", header, rows, notes, labels=2)


def _section(found: "Modes", mode: Mode) -> str:
    features = [Row([str(own), found.shared_labels[own] or "unclear"]) for own in mode.features]
    examples = "".join(
        f'<p>{code(slip.before)}<br><span class="wrong">wrong</span> {code(slip.wrong)}<br>'
        f'<span class="right">edited</span> {code(slip.right)}</p>'
        for slip in mode.examples
    )
    facts = [
        *repr(mode.trial).splitlines(),
        *[f"Found in {mode.cases} diagnoses"] * bool(mode.cases),
    ]
    return table_html(
        Table("", ("feature", "label"), features, [f"{f}." for f in facts], labels=2)
    ) + (f"<h3>The first steps that it fixed</h3>{examples}" if examples else "")


def modes_html(found: "Modes") -> str:
    said = answer_html([found.headline, *found.coverage])
    return f"<style>{TABLE_STYLE}</style>{said}{table_html(_figures(found))}"


def save_modes_report(found: "Modes", path: Path) -> None:
    sections = "".join(
        folded(
            f"<b>{text(mode.name)}</b> {text(mode.task)}",
            _section(found, mode),
            unfolded=mode.trial.holds,
        )
        for mode in found.modes
    )
    body = (
        answer_html([found.headline, *found.coverage])
        + table_html(_figures(found))
        + glossary(_WORDS)
    )
    page = document("Error modes", body + sections)
    write_bytes(path, page.encode(errors="backslashreplace"), MODES_REPORT)
