"""Tables as HTML, for the report and for notebooks."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from circuits.evaluation.table import Row, Table
from circuits.text import as_typed, code
from circuits.viz.palette import colour

TABLE_STYLE = """
.rc-table { overflow-x: auto; background: #fff; color: #1c1e21; }
.rc-table table { border-collapse: collapse; font: 13px/1.35 system-ui, sans-serif; }
.rc-table :is(td, th) {
  padding: 3px 9px; text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums;
  border-bottom: 1px solid #eceef0; background: #fff; color: #1c1e21;
}
.rc-table .rc-words { text-align: left; }
.rc-table .rc-long { white-space: normal; overflow-wrap: anywhere; min-width: 22em; }
.rc-table thead th { border-bottom: 1.5px solid #1c1e21; }
.rc-table tbody tr:hover td { background: #f3f7fa; }
.rc-table .rc-group td { background: #eceef0; font-weight: 600; }
.rc-table small { color: #555b63; font-size: 11px; }
.rc-stacked td small { display: block; }
.rc-dot { display: inline-block; width: 9px; height: 9px; border-radius: 50%; margin-right: 6px; }
.rc-answer p { margin: 4px 0; overflow-wrap: anywhere; }
.rc-answer p:first-child { font-size: 1.15em; font-weight: 600; }
.rc-notes { font: 12px/1.5 system-ui, sans-serif; opacity: 0.8; padding-left: 18px; }
"""
_INTERVAL = re.compile(r"\[[-+\d.%]+, [-+\d.%]+\]")
_MOST_INTERVALS = 5
"""With more of them in a row, each goes under its figure."""
_LONG = 40
"""Characters. A longer cell of words wraps."""


def text(words: str) -> str:
    """Dollar signs go where a notebook does not take them for a formula."""
    return code(words) if "$" in words else escape(as_typed(words))


def dot(family: str) -> str:
    style = f"background:{colour(family)}"
    return f'<span class="rc-dot" title="{escape(family)}" style="{style}"></span>'


def notes_html(notes: Iterable[str]) -> str:
    return f'<ul class="rc-notes">{"".join(f"<li>{text(note)}</li>" for note in notes)}</ul>'


def answer_html(sentences: Sequence[str]) -> str:
    """What a page opens with. The first sentence answers its question."""
    return f'<div class="rc-answer">{"".join(f"<p>{text(one)}</p>" for one in sentences)}</div>'


def table_html(table: Table) -> str:
    """With its notes and without its title."""
    if not table.rows:
        return notes_html(table.notes)
    head = _row(Row(table.header), table.labels, "th")
    body = "".join(_row(row, table.labels, "td") for row in table.rows)
    intervals = max(len(_INTERVAL.findall(" ".join(row.cells))) for row in table.rows)
    return (
        f'<div class="rc-table{" rc-stacked" * (intervals > _MOST_INTERVALS)}">'
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table></div>{notes_html(table.notes)}"
    )


def _row(row: Row, labels: int, tag: str) -> str:
    words = [text(cell) for cell in row.cells[:labels]]
    if row.family:
        words[0] = dot(row.family) + words[0]
    figures = [_INTERVAL.sub(r"<small>\g<0></small>", text(cell)) for cell in row.cells[labels:]]
    cells = [
        f'<{tag} class="rc-words{" rc-long" * (len(cell) > _LONG)}">{markup}</{tag}>'
        for cell, markup in zip(row.cells, words, strict=False)
    ]
    cells += [f"<{tag}>{cell}</{tag}>" for cell in figures]
    return ('<tr class="rc-group">' if row.heading else "<tr>") + "".join(cells) + "</tr>"


def comparison_html(headline: Sequence[str], main: Table, pairs: Table) -> str:
    """For a notebook."""
    tables = f"{table_html(main)}<b>{pairs.title}</b>{table_html(pairs)}"
    return f"<style>{TABLE_STYLE}</style>{answer_html(headline)}{tables}"
