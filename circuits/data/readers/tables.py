"""Read a delimited table whose delimiter, and the place of whose header, are unknown."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from circuits.data.readers.field_names import ANSWERS, REFERENCES
from circuits.data.readers.records import (
    Broken,
    Record,
    fault_in,
    field_name,
    spanning,
    within_limit,
)
from circuits.data.readers.typed_problems import poses_problem
from circuits.errors import CircuitsError

LONGEST_TITLE = 20
# `2,5` can only be a decimal. `1,200` is left to mean twelve hundred, as it does in every step.
DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d{1,2}|\d{4,})|\d{4,},\d+)")

_DELIMITERS = ",\t;|"
_LONGEST_HEADER = 100_000
_COMPANIONS = ("id", "answer", "target", "steps", "solution", "response")
_ANSWERS = (*ANSWERS, *REFERENCES)
_QUOTE_IT = "put quotes around text that contains the delimiter"
_ACCOUNTING = re.compile(r"\(\d+(?:\.\d+)?\)|\d[\d,.]*-")
_TWO_WAYS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_BARE_HEADER = re.compile(r"[^\W\d]\w*+([,;|])\w++(?:\1\w++)*+")
_RULE = re.compile(r"\s*:?-{3,}:?\s*")
_VALUE = r'"?(?:[-−]?\$?\d[\d.,/]*|true|false)"?'
# A comma before a space or three digits is taken to be part of a problem.
_SEAM = r'(?:[;\t|] ?|(?<=[?"]), ?|(?<!\d),|,(?!\d{3}\b))'
_ROW = re.compile(rf"\S\t+\S|\S{_SEAM}{_VALUE}\s*\Z|\A[\w-]+{_SEAM}[^\s]", re.IGNORECASE)


def table_records(text: str, path: Path, headings: Collection[str]) -> Iterable[Record] | None:
    """The rows below the header that has one of the headings. None if there is no such header."""
    lines = text.split("\n")
    filled = (index for index, line in enumerate(lines) if line.strip(_DELIMITERS + " "))
    tables = [
        _Table(lines, index, delimiter)
        for index in islice(filled, LONGEST_TITLE + 1)
        if (delimiter := _delimiter(lines[index], headings))
    ]
    if not tables:
        return None
    # A title may be the one word "Problem".
    table = tables[0]
    if sum(map(bool, table.names())) == 1:
        table = next((other for other in tables if set(other.names()) & {*_COMPANIONS}), table)
    # A long solution outgrows the default limit on a cell, and the text is in memory already.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return _doubting_numbers(within_limit(table.records(path, headings), path))


def has_columns(lines: list[str]) -> bool:
    """Whether lines with no known header are rows, which must not be read as problems."""
    for line in lines[: LONGEST_TITLE + 1]:
        cells = {_heading(cell) for cell in re.split(r"[,;\t|]", line[:_LONGEST_HEADER])}
        if len(cells) > 1 and cells & {*_COMPANIONS} and not poses_problem(line):
            return True
    if (
        len(lines) > 1
        and (header := _BARE_HEADER.fullmatch(lines[0].strip()[:_LONGEST_HEADER]))
        and all(header[1] in line for line in lines[:100])
    ):
        return True
    rows = [_ROW.search(line.strip()[:_LONGEST_HEADER]) for line in lines[:100]]
    return sum(map(bool, rows)) > len(rows) / 2


def _doubting_numbers(records: list[Record]) -> Iterator[Record]:
    """`(3)` can be read in two ways, and so can `1,200` in a sheet with decimal commas."""
    has_commas = any(DECIMAL_COMMA.fullmatch(x) for _, row in records for x in _answers(row))
    for line, row in records:
        if has_commas and (doubt := next(filter(_TWO_WAYS.fullmatch, _answers(row)), None)):
            row = Broken(
                f"other answers have decimal commas, so {doubt} may be a decimal or a whole "
                f"number: write {re.sub('[.,]', ',', doubt)}0 or {re.sub('[.,]', '', doubt)}"
            )
        elif doubt := next(filter(_ACCOUNTING.fullmatch, _answers(row)), None):
            number = doubt.strip("()-")
            row = Broken(
                f"the answer {doubt} may be a negative amount: write -{number} or {number}"
            )
        yield line, row


def _answers(row: object) -> list[str]:
    return [row[key].strip() for key in _ANSWERS if key in row] if isinstance(row, dict) else []


def _heading(cell: str) -> str:
    return field_name(cell.strip().strip("\"'*"))


def _delimiter(line: str, headings: Collection[str]) -> str | None:
    """The delimiter under which the line is a header."""
    if len(line) > _LONGEST_HEADER:
        return None
    for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
        cells = [_heading(cell) for cell in line.split(delimiter)]
        # A problem such as "Question, part two: what is 3 + 4?" is not a header.
        is_prose = any(re.search(r"\?$|\d ?[-+*/] ?\(?\d", cell) for cell in cells)
        if any(cell in headings for cell in cells) and not (is_prose and ", " in line):
            return delimiter
    return None


@dataclass(frozen=True)
class _Table:
    lines: list[str]
    header: int
    delimiter: str

    def names(self) -> list[str]:
        cells, _ = self._row(self.header)
        return list(map(_heading, cells or self.lines[self.header].split(self.delimiter)))

    def records(self, path: Path, headings: Collection[str]) -> Iterator[Record]:
        names = self.names()
        for name, count in Counter(filter(None, names)).items():
            if count > 1:
                where = f"{path}, line {self.header + 1}"
                raise CircuitsError(f"{where}: two columns are named {name!r}")
        yield from self._above([n for n, name in enumerate(names) if name in headings])
        start = self.header + 1
        while start < len(self.lines):
            cells, end = self._row(start)
            if cells is None:
                end = self._next_row(start, len(names))
                last = start + "\n".join(self.lines[start:end]).rstrip().count("\n") + 1
                cause = "broken table: a quote is not closed, or one in a cell is not doubled"
                yield start + 1, spanning(cause, start + 1, last)
            elif not _is_filler(cells, names):
                yield start + 1, self._value("\n".join(self.lines[start:end]), cells, names)
            start = end

    def _above(self, columns: list[int]) -> Iterator[Record]:
        """Sorting a sheet moves rows above its header, where they would pass for a title."""
        for index in range(self.header):
            cells = self._row(index)[0] or []
            if any(poses_problem(cells[n], surely=True) for n in columns if n < len(cells)):
                yield index + 1, Broken(f"it stands above the header on line {self.header + 1}")

    def _value(self, text: str, cells: list[str], names: list[str]) -> object:
        if fault := fault_in(text):
            return fault
        if len(names) == 1 < len(cells) and not re.search(r'^\s*"|,(?! |\d{3}\b)', text):
            cells = [text]  # In a single column, people do not quote their commas.
        width = max(index for index, name in enumerate(names) if name) + 1
        if any(cell.strip() for cell in cells[width:]):
            return Broken(f"more cells than the header's {width}; {_QUOTE_IT}")
        row = dict(zip(names, cells, strict=False))
        if '"' not in text and any(re.search(r" \S+\?\Z", x[-100:]) for x in _answers(row)):
            return Broken(f"the answer is the end of a question; {_QUOTE_IT}")
        return row

    def _row(self, start: int) -> tuple[list[str] | None, int]:
        """The cells of the row that starts on a line, if it can be read, and the line after it."""
        rest = (self.lines[n].rstrip(" ") + "\n" for n in range(start, len(self.lines)))
        reader = csv.reader(rest, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            return next(reader), start + reader.line_num
        except csv.Error:
            # Most writers of tab-separated files give quotes no meaning.
            line = self.lines[start]
            is_literal = self.delimiter == "\t" and line.count('"') % 2 == 0
            return line.split("\t") if is_literal else None, start + 1

    def _next_row(self, broken: int, width: int) -> int:
        """The first line after a broken row's that is not more of one of its cells."""
        for index in range(self._end_of_cell(broken) + 1, len(self.lines)):
            cells, _ = self._row(index)
            unquoted = re.sub(r'"[^"]*"?', "", self.lines[index])
            spaced = f"{self.delimiter} "
            is_prose = spaced in unquoted and spaced not in self.lines[self.header]
            if cells is None or (len(cells) >= width and not is_prose):
                return index
        return len(self.lines)

    def _end_of_cell(self, broken: int) -> int:
        """The line on which a broken row's open cell is closed, or else the row's own."""
        edge = re.escape(self.delimiter)
        opens, closes = re.compile(rf'(?:^|{edge}) *"'), re.compile(rf'" *(?:$|{edge})')
        for index in range(broken + 1, len(self.lines)):
            line = self.lines[index].replace('""', "")
            opening, closing = opens.search(line), closes.search(line)
            if closing and not (opening and opening.end() <= closing.start()):
                return index
            if opening:
                break
        return broken


def _is_filler(cells: list[str], names: list[str]) -> bool:
    """A blank row, the rule under a Markdown header, or the header of a table that was appended."""
    is_empty = all(not cell.strip() or _RULE.fullmatch(cell) for cell in cells)
    return is_empty or [_heading(cell[:100]) for cell in cells] == names
