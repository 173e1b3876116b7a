"""Read problems that were typed one a line."""

import json
import re
from contextlib import suppress
from itertools import pairwise

from circuits.data.readers.records import Record, fault_in

_EXPRESSION = re.compile(r"(?:[-\d\s.,()\[\]{}+*/×÷^−$]++|true|false|and|or|not)++=?", re.I)
_OPERATION = re.compile(r"[\d)\]] *[-+*/×÷^−] *[-−\d(\[]|\b(?:and|or|not)\b", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[-/]\d\d?[-/]\d{4}")
_ORDER = re.compile(
    r"(?:^|[.:] )(?:what|how|find|compute|calculate|evaluate|simplify|solve|work out)\b", re.I
)
_ANSWER = re.compile(r"\s*(?:answer|a|target) ?:(.*)", re.IGNORECASE)
_NUMBERED = re.compile(r"\s*(\d{1,6})[.)]\s+(?=\S)")
_BULLET = re.compile(r"\s*[-*•]\s+(?=\S)")
_HEADING = re.compile(r"\s*+(?:#++(?:\s|$)|[-=]{3,}+\s*+$)")
_TITLE = re.compile(r"[^\W\d_][^.!=+*]{0,100}")
_LONGEST_LOOK = 2_000

_Line = tuple[int, str]
"""Its number, and its text."""


def poses_problem(line: str, *, surely: bool = False) -> bool:
    """Whether it is an expression or a question; or, less surely, an order such as "Find x"."""
    line = line.strip()[-_LONGEST_LOOK:]
    if _EXPRESSION.fullmatch(line):
        return bool(_OPERATION.search(line)) and not _DATE.fullmatch(line)
    if surely:
        return line.endswith("?") and bool(re.search(r"\d", line))
    return "?" in line or bool(_ORDER.search(line))


def filled_lines(text: str) -> list[_Line]:
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def problem_lines(lines: list[_Line]) -> list[Record]:
    """A line such as `Answer: 7` belongs to the problem above it."""
    lines = _without_title(lines)
    records: list[tuple[int, dict[str, str]]] = []
    for number, line in _paragraphs(lines) or lines:
        if (answer := _ANSWER.fullmatch(line)) and records and "answer" not in records[-1][1]:
            records[-1][1]["answer"] = answer[1]
        else:
            records.append((number, {"problem": line}))
    texts = _without_list_marks([fields["problem"] for _, fields in records])
    return [
        (number, fault_in("".join(fields.values())) or fields | {"problem": _unquoted(text)})
        for (number, fields), text in zip(records, texts, strict=True)
    ]


def _without_title(lines: list[_Line]) -> list[_Line]:
    """Headings and comments go, and so does a first line that stands apart from a list."""
    lines = [(n, x) for n, x in lines if not _HEADING.match(x) or poses_problem(x, surely=True)]
    if len(lines) < 2:
        return lines
    (number, first), rest = lines[0], lines[1:]
    is_apart = rest[0][0] > number + 1 or first.rstrip().endswith(":")
    if not is_apart or poses_problem(first) or not _TITLE.fullmatch(first.strip()):
        return lines
    # Among orders such as "Name a prime", it is one of them.
    others = [x for _, x in _paragraphs(rest) or rest if not _ANSWER.fullmatch(x)]
    return rest if all(map(poses_problem, _without_list_marks(others))) else lines


def _paragraphs(lines: list[_Line]) -> list[_Line] | None:
    """If blank lines part problems that run over several lines, each ending in its question."""
    blocks: list[list[_Line]] = []
    for (above, _), (number, line) in pairwise([(-1, ""), *lines]):
        if number > above + 1 or _ANSWER.fullmatch(line):
            blocks.append([])
        blocks[-1].append((number, line))
    long = [[line for _, line in block] for block in blocks if len(block) > 1]
    openings = [line for block in long for line in block[:-1]]
    if not long or any("?" in line or poses_problem(line, surely=True) for line in openings):
        return None
    all_ask = len(long) > 1 and all(block[-1].rstrip().endswith("?") for block in long)
    # With less to go on, the other lines must be plain statements.
    are_statements = all(x.rstrip().endswith(".") and not poses_problem(x) for x in openings)
    are_parted = sum(not _ANSWER.fullmatch(block[0][1]) for block in blocks) > 1
    if not (all_ask or (are_statements and are_parted and all(poses_problem(b[-1]) for b in long))):
        return None
    return [(block[0][0], " ".join(line.strip() for _, line in block)) for block in blocks]


def _without_list_marks(texts: list[str]) -> list[str]:
    """Only if every one of several has a mark, since `- 2 + 3` is an expression too."""
    numbers = [mark and int(mark[1]) for mark in map(_NUMBERED.match, texts)]
    if len(texts) > 1 and numbers == list(range(1, len(texts) + 1)):
        return [_NUMBERED.sub("", text, count=1) for text in texts]
    if len(texts) > 1 and all(map(_BULLET.match, texts)):
        return [_BULLET.sub("", text, count=1) for text in texts]
    return texts


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a cell with a comma, and JSON Lines may hold bare strings."""
    if not (quoted := re.fullmatch(r'\s*"((?:[^"\\]++|""|\\.)*+)",?\s*', line)):
        return line
    # In `"2 \times 3"` the backslash is LaTeX's.
    if not re.search(r"\\[bfrt][a-z]", line):
        with suppress(ValueError):
            return str(json.loads(f'"{quoted[1]}"'))
    return quoted[1].replace('""', '"')
