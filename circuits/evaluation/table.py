"""A table of plain text, which is written as Markdown here and as HTML in the report."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from circuits.text import as_typed

_MARKUP = re.compile(r"[\\|<$*`&]|(?<=\])\(|(?<!\w)_")


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    family: str = ""
    """Of the scorer that it is about."""
    heading: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Row]
    notes: Sequence[str] = ()
    labels: int = 1
    """So many columns hold words. The rest hold figures, and are aligned to the right."""

    def markdown(self) -> str:
        """Aligned, so that it reads in a terminal too. The title is left to the caller."""
        notes = "\n".join(
            textwrap.fill(_text(note), 100, initial_indent="- ", subsequent_indent="  ")
            for note in self.notes
        )
        return "\n\n".join(filter(None, [self._grid() if self.rows else "", notes]))

    def _grid(self) -> str:
        lines = [_cells(row) for row in (Row(self.header), *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        rule = ["-" * (width - 1) + "-:"[n >= self.labels] for n, width in enumerate(widths)]
        return "\n".join(self._line(cells, widths) for cells in (lines[0], rule, *lines[1:]))

    def _line(self, cells: Sequence[str], widths: Sequence[int]) -> str:
        padded = [
            cell.ljust(width) if n < self.labels else cell.rjust(width)
            for n, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ]
        return f"| {' | '.join(padded)} |"


def spell_cost(value: float) -> str:
    return f"{value:.0f}" if value >= 10 or not value else f"{value:.{1 if value >= 1 else 2}f}"


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", as_typed(text))


def _cells(row: Row) -> list[str]:
    first, *others = map(_text, row.cells)
    return [f"**{first}**" if row.heading else first, *others]
