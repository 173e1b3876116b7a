"""Read problems that were typed one a line."""

import json
import re
from contextlib import suppress

from circuits.tasks.records import Record, fault_in

_EXPRESSION = re.compile(r"(?:[-\d\s.,()\[\]{}+*/×÷^−$]++|true|false|and|or|not)++=?", re.I)
_OPERATION = re.compile(r"[\d)\]] *[-+*/×÷^−] *[-−\d(\[]|\b(?:and|or|not)\b", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[-/]\d\d?[-/]\d{4}")
_ORDER = re.compile(
    r"(?:^|[.:] )(?:what|how|find|compute|calculate|evaluate|simplify|solve|work out)\b", re.I
)
_ANSWER = re.compile(r"\s*(?:answer|a|target) ?:(.*)", re.IGNORECASE)
_NUMBERED = re.compile(r"\s*(\d{1,6})[.)]\s+(?=\S)")
_LONGEST_LOOK = 2_000


def poses_problem(line: str, *, surely: bool = False) -> bool:
    """Whether it is an expression or a question; or, less surely, an order such as "Find x"."""
    line = line.strip()[-_LONGEST_LOOK:]
    if _EXPRESSION.fullmatch(line):
        return bool(_OPERATION.search(line)) and not _DATE.fullmatch(line)
    if surely:
        return line.endswith("?") and bool(re.search(r"\d", line))
    return "?" in line or bool(_ORDER.search(line))


def filled_lines(text: str) -> list[tuple[int, str]]:
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def problem_lines(lines: list[tuple[int, str]]) -> list[Record]:
    """A line such as `Answer: 7` belongs to the problem above it."""
    records: list[tuple[int, dict[str, str]]] = []
    for number, line in lines:
        if (answer := _ANSWER.fullmatch(line)) and records and "answer" not in records[-1][1]:
            records[-1][1]["answer"] = answer[1]
        else:
            records.append((number, {"problem": line}))
    marks = [_NUMBERED.match(fields["problem"]) for _, fields in records]
    if len(marks) > 1 and all(mark and int(mark[1]) == n for n, mark in enumerate(marks, 1)):
        for _, fields in records:
            fields["problem"] = _NUMBERED.sub("", fields["problem"], count=1)
    return [
        (
            n,
            fault_in("".join(fields.values()))
            or fields | {"problem": _unquoted(fields["problem"])},
        )
        for n, fields in records
    ]


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a cell with a comma, and JSON Lines may hold bare strings."""
    if not (quoted := re.fullmatch(r'\s*"((?:[^"\\]++|""|\\.)*+)",?\s*', line)):
        return line
    # In `"2 \times 3"` the backslash is LaTeX's.
    if not re.search(r"\\[bfrt][a-z]", line):
        with suppress(ValueError):
            return str(json.loads(f'"{quoted[1]}"'))
    return quoted[1].replace('""', '"')
