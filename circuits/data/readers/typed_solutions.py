"""Read solutions that were typed or pasted as plain text, each below its problem."""

import re
from collections.abc import Iterator
from itertools import pairwise

from circuits.data.answers.declared import read_answer
from circuits.data.readers.records import Broken, Record, fault_in, spanning
from circuits.data.readers.typed_problems import poses_problem

_PROBLEM = re.compile(
    r"[#* ]*+(problem|question|q|expression)"
    r"(?:(?: ?#?\d++)?[* ]*+:| ?#?\d++(?:[.)]|[* ]*+$))[* ]*+",
    re.IGNORECASE | re.MULTILINE,
)
_SOLUTION = re.compile(r"^[#* ]*+(?:solution|steps|reasoning)[* ]*+(?::\**+|$)\s*+", re.I | re.M)
_REFERENCE = re.compile(r"^ *+(?:reference|target|ground truth) *+:(.*)\n?", re.I | re.M)
_ANSWER = re.compile(r"\W*+(?:(?:final )?answer|a)\W*?:", re.IGNORECASE)
_RULE = re.compile(r"\s*+(?:-{3,}+|={3,}+|\*{3,}+)\s*+")
_SHOWN_RISK = re.compile(r"^ *+(?:[a-z]++ ?[a-z]*+ ++)?(?<= )[01]\.\d\d  \S", re.MULTILINE)
_EXPECTED = (
    "expected JSON, a table with a column headed `problem`, `question` or `input` (or as "
    "--field problem=NAME says), "
    "or text in which each problem begins with `Problem:`"
)


def text_records(text: str) -> Iterator[Record]:
    lines = ["" if _RULE.fullmatch(line) else line for line in text.split("\n")]
    starts, doubts = _labelled_starts(lines), set[int]()
    if not starts:
        starts, doubts = _unlabelled_starts(lines)
    above = [n for n in range(starts[0] if starts else len(lines)) if lines[n].strip()]
    if not starts or len(above) > 3 or any(_is_working(lines[n]) for n in above):
        yield (first := above[0] + 1 if above else 1), spanning(_EXPECTED, first, first)
    for start, end in pairwise([*starts, len(lines)]):
        if doubt := next((n for n in range(start, end) if n in doubts), None):
            cause = (
                f"line {doubt + 1} may be a step or a new problem: "
                "begin each problem with `Problem:`"
            )
            yield start + 1, Broken(cause)
        else:
            yield start + 1, _record("\n".join(lines[start:end]).strip())


def _labelled_starts(lines: list[str]) -> list[int]:
    """Only the first label's word counts, since a step may begin with another."""
    labels = [
        (n, found[1].lower()) for n, line in enumerate(lines) if (found := _PROBLEM.match(line))
    ]
    return [number for number, word in labels if word == labels[0][1]]


def _unlabelled_starts(lines: list[str]) -> tuple[list[int], set[int]]:
    """Where problems start, and the lines that may or may not start one."""
    starts: list[int] = []
    doubts: set[int] = set()
    answered = False
    for number, line in enumerate(lines):
        if not line.strip() or _REFERENCE.match(line):
            continue
        after_gap, poses = not lines[number - 1].strip(), poses_problem(line)
        if poses and (
            answered or not starts or (after_gap and _is_block(lines, starts[-1], number))
        ):
            starts.append(number)
        elif after_gap and starts and (answered or poses_problem(line, surely=True)):
            doubts.add(number)
        answered = _is_answer(line)
        if answered:
            doubts.discard(number)
    return starts, doubts


def _is_block(lines: list[str], last: int, number: int) -> bool:
    """Whether the last problem and this line each have their steps directly below them."""
    below = [line.strip() for line in lines[number + 1 : number + 2]]
    if not any(below) or not lines[last + 1].strip():
        return False
    return poses_problem(lines[number], surely=True)


def _is_answer(line: str) -> bool:
    return bool(_ANSWER.match(line)) or read_answer(line) is not None


def _is_working(line: str) -> bool:
    """Whether a line above the first problem is more than a title."""
    return "=" in line or _is_answer(line) or poses_problem(line, surely=True)


def _record(text: str) -> object:
    if fault := fault_in(text):
        return fault
    if _SHOWN_RISK.search(text):
        return Broken("this is a command's display, with risks beside the steps: save its --json")
    label, references = _PROBLEM.match(text), _REFERENCE.findall(text)
    if len({reference.strip() for reference in references}) > 1:
        return Broken("the problem has two reference answers")
    body = _REFERENCE.sub("", text[label.end() if label else 0 :]).lstrip()
    problem, *rest = _SOLUTION.split(body, 1) if _SOLUTION.search(body) else body.split("\n", 1)
    solution = "".join(rest).strip()
    if not rest or (solution and all(poses_problem(x) for x in solution.split("\n") if x.strip())):
        return Broken("there is no solution below the problem")
    return {"problem": problem, "solution": solution, "reference": "".join(references[:1])}
