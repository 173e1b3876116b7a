"""Read the public word-problem datasets GSM8K and SVAMP from their published files."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path

from circuits.data.answers.declared import answer_value, normalise_answer
from circuits.data.problem import Problem
from circuits.data.readers.json_files import json_records
from circuits.data.readers.records import Broken
from circuits.data.readers.text_files import read_text
from circuits.data.tasks.catalogue import IN_WORDS
from circuits.data.tasks.quantities import quantities_of
from circuits.errors import CircuitsError

_NOTE = re.compile(r"<<([^<>]*)>>")
_RESULT = re.compile(r"####[^#\n]*\Z")
_OPEN_CLAUSE = re.compile(r"(?:^|[.!?] )(?:If|After|When|While|Given)\b(?:[^.!?]|\.\d)*$")

_Record = Mapping[str, object]


def read_gsm8k(path: Path) -> list[Problem]:
    """The problems of a GSM8K file, such as `train.jsonl`, with their worked solutions."""
    return _read(path, "GSM8K", _gsm8k_problem)


def read_svamp(path: Path) -> list[Problem]:
    """The problems of `SVAMP.json`. They have quantities but no worked solutions."""
    return _read(path, "SVAMP", _svamp_problem)


def _read(path: Path, name: str, convert: Callable[[_Record, str], Problem]) -> list[Problem]:
    """A bad record is never skipped, as that would move problems between the seeded splits."""
    problems = []
    for position, (line, record) in enumerate(json_records(read_text(path))):
        if isinstance(record, Broken):
            raise CircuitsError(f"{path}, line {line}: {record.cause}")
        try:
            if not isinstance(record, dict):
                raise CircuitsError("expected an object")
            problems.append(convert(record, f"{path.stem}-{position}"))
        except CircuitsError as error:
            raise CircuitsError(f"{path}, line {line}: not a {name} problem: {error}") from None
    if not problems:
        raise CircuitsError(f"{path}: the file holds no problems")
    return problems


def _gsm8k_problem(record: _Record, place: str) -> Problem:
    working, marker, result = _field(record, "answer").rpartition("####")
    if not marker:
        raise CircuitsError("`answer` has no `####` before its result")
    answer = normalise_answer(result)
    noted = [answer_value(note.rpartition("=")[2]) for note in _NOTE.findall(working)]
    quantities = {value for value in noted if isinstance(value, Fraction)} | {_number(answer)}
    return Problem(
        text=_field(record, "question"),
        id=f"gsm8k-{place}",
        answer=answer,
        task=IN_WORDS,
        solution=worked_lines(working + marker, answer),
        quantities=tuple(sorted(quantities)),
        source="gsm8k",
    )


def worked_lines(text: str, answer: str | None) -> tuple[str, ...]:
    """With no calculator's notes, and with `Answer:` for GSM8K's `####`."""
    text = _NOTE.sub("", text)
    if answer is not None:
        text = _RESULT.sub(lambda _: f"\nAnswer: {answer}", text.rstrip())
    return tuple(line.strip() for line in text.splitlines() if line.strip())


def _svamp_problem(record: _Record, place: str) -> Problem:
    answer = normalise_answer(_field(record, "Answer"))
    quantities = {*quantities_of(_field(record, "Equation")), _number(answer)}
    return Problem(
        text=join_body(_field(record, "Body"), _field(record, "Question")),
        id=f"svamp-{record.get('ID', place)}",
        answer=answer,
        task=IN_WORDS,
        quantities=tuple(sorted(quantities)),
        source="svamp",
    )


def join_body(body: str, question: str) -> str:
    """A third of SVAMP's bodies end without a stop, often in a clause that the question ends."""
    if body.endswith((".", "!", "?")):
        return f"{body} {question}"
    if body.endswith(",") or _OPEN_CLAUSE.search(body):
        return f"{body.rstrip(',')}, {question[0].lower()}{question[1:]}"
    return f"{body}. {question}"


def _field(record: _Record, key: str) -> str:
    value = record.get(key)
    if value is None or isinstance(value, list | dict) or not str(value).strip():
        raise CircuitsError(f"`{key}` is missing or holds no text")
    return str(value).strip()


def _number(answer: str) -> Fraction:
    value = answer_value(answer)
    if not isinstance(value, Fraction):
        raise CircuitsError(f"the answer {answer[:40]!r} is not a number")
    return value
