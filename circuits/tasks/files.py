"""Read a user's file of problems: JSON Lines, a JSON array, a table, or one problem a line."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

from circuits.errors import CircuitsError
from circuits.tasks.answers import NUMERAL, read_answer
from circuits.tasks.bad_records import collect
from circuits.tasks.datasets import join_body
from circuits.tasks.json_files import json_records
from circuits.tasks.layouts import file_records
from circuits.tasks.plain_text import filled_lines, poses_problem, problem_lines
from circuits.tasks.problem import Problem
from circuits.tasks.records import Record, field_name, named_fields
from circuits.tasks.tables import DECIMAL_COMMA, has_columns
from circuits.tasks.text_files import read_despite_damage

PROBLEM_KEYS = ("problem", "question", "input")
_KEYS_NEEDED = "`problem`, `question` or `input`"

_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_GROUPED = re.compile(r"-?\d{1,3}(?:(?:[ \u202f'’]\d{3})+(?:[.,]\d+)?|(?:\.\d{3})+,\d+)")
_LIST = re.compile(r"-?\d++(?:(?:, ?| )-?\d++){2,}+")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－", "0123456789.-")
_NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
_FAILED_FORMULA = re.compile(r"#(?:NAME\?|VALUE!|REF!|NUM!|DIV/0!|ERROR!)")
_MADE_A_DATE = re.compile(r"\d\d?-(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)")
# JSON takes the backslash of a typed `\times` for the start of an escape.
_LATEX_ESCAPES = {"\times": r"\times", "\text{": r"\text{", "\frac": r"\frac", "\boxed": r"\boxed"}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_LARGEST_EXPONENT = 400


def read_problems(path: str | Path, *, with_solutions: bool = False) -> list[Problem]:
    """The problems in a file, in order. One without an id gets its position, from 0.

    `with_solutions` takes a record's `solution` or `steps` for its reference steps.
    A bad record raises `CircuitsError`, unless this is called in `skipping_bad_records`.
    """
    path = Path(path)
    text = read_despite_damage(path)
    records = file_records(text, path, PROBLEM_KEYS, lambda plain: _lines(plain, path))
    lines_by_id: dict[str | int, int] = {}
    lists = any(_answers_with_a_list(record) for _, record in records)

    def convert(record: object, position: int) -> list[Problem]:
        problem = _problem(record, position, lists)
        if with_solutions and isinstance(record, dict):
            problem = replace(problem, solution=_solution(named_fields(record)))
        if (line := lines_by_id.get(problem.id)) is not None:
            raise CircuitsError(f"the id {problem.id!r} is already used on line {line}")
        lines_by_id[problem.id] = records[position][0]
        return [problem]

    if not (problems := collect(records, path, PROBLEM_KEYS, convert)):
        raise CircuitsError(f"{path}: the file holds no problems")
    return problems


def _lines(text: str, path: Path) -> Iterable[Record]:
    if not (lines := filled_lines(_FENCE.sub("", text))):
        return []
    if has_columns([line for _, line in lines]):
        raise CircuitsError(
            f"{path}, line {lines[0][0]}: no column is headed {_KEYS_NEEDED}; add a header"
        )
    # The name only decides whether to refuse text in which nothing looks like a problem.
    is_named_json = path.suffix.lower() in _JSON_SUFFIXES
    if is_named_json and not any(poses_problem(x) or re.search(r"\d", x) for _, x in lines):
        return json_records(text, PROBLEM_KEYS)
    return problem_lines(lines)


def _answers_with_a_list(record: object) -> bool:
    """Where one answer is `1,2,3`, another such as `3,4` is no decimal."""
    if not isinstance(record, dict):
        return False
    answers = (value for key, value in record.items() if field_name(key) in ("target", "answer"))
    return any(
        isinstance(x, str)
        and _LIST.fullmatch(x)
        and not _GROUPED.fullmatch(x)
        and not re.fullmatch(f"-?{NUMERAL}", x)
        for x in answers
    )


def _problem(record: object, position: int, lists: bool) -> Problem:
    if isinstance(record, str):
        record = {"problem": record}
    if not isinstance(record, dict):
        raise CircuitsError(f"expected an object with {_KEYS_NEEDED}")
    fields = named_fields(record)
    if not any(key in fields for key in PROBLEM_KEYS):
        raise CircuitsError(f"there is no {_KEYS_NEEDED}; found {', '.join(fields) or 'nothing'}")
    text = first_text(fields, PROBLEM_KEYS)
    if text is None:
        raise CircuitsError("the problem is empty")
    if body := first_text(fields, ("body",)):
        text = join_body(body, text)
    # Where a file has both, as BIG-Bench's do, `answer` is a model's and `target` the reference.
    # It is a model's in our own commands' output too.
    is_output = {"format_version", "steps"} <= fields.keys()
    keys = ("reference",) if is_output else ("target", "answer")
    return Problem(text, record_id(fields, position), answer_field(fields, keys, lists))


def _solution(fields: Mapping[str, object]) -> tuple[str, ...]:
    given = fields.get("solution") or fields.get("steps") or []
    parts = [given] if isinstance(given, str) else given
    if not isinstance(parts, list) or not all(isinstance(part, str) for part in parts):
        raise CircuitsError("a worked solution is text, or a list of lines")
    return tuple(line.strip() for line in as_meant("\n".join(parts)).split("\n") if line.strip())


def record_id(fields: Mapping[str, object], position: int, key: str = "id") -> str | int:
    """The record's id, or else its position. A whole number stays one, so that results join."""
    name = fields.get(key)
    return name if isinstance(name, int) else first_text(fields, (key,)) or str(position)


def answer_field(
    fields: Mapping[str, object], keys: tuple[str, ...], lists: bool = False
) -> str | None:
    """The answer under the first of the keys that is filled. It may end a worked solution."""
    answer = first_text(fields, keys)
    if answer is None or answer in _NO_VALUE:
        return None
    if _MADE_A_DATE.fullmatch(answer):
        raise CircuitsError(
            f"the answer {answer!r} may be a fraction that a spreadsheet took for a date: "
            "format the column as text, and type it again"
        )
    answer = answer.translate(_FULL_WIDTH)
    if lists and re.fullmatch(r"[-\d, ]+", answer):
        return answer
    if _GROUPED.fullmatch(answer):  # 1 250, 1'250.5 or 1.250,5
        return re.sub(r"[^-\d.,]|\.(?=.*,)", "", answer).replace(",", ".")
    if DECIMAL_COMMA.fullmatch(answer):
        return answer.replace(",", ".")
    return read_answer(answer[max(answer.rfind("####"), 0) :]) or answer


def first_text(fields: Mapping[str, object], keys: tuple[str, ...]) -> str | None:
    """The value of the first of the keys that is filled."""
    texts = (_as_text(key, fields.get(key)) for key in keys)
    return next(filter(None, texts), None)


def _as_text(key: str, value: object) -> str:
    # The only floats are NaN and the infinities, and pandas writes NaN for a missing value.
    if value is None or isinstance(value, float):
        return ""
    if isinstance(value, Decimal) and abs(value.adjusted()) < _LARGEST_EXPONENT:
        return f"{value:f}"
    if not isinstance(value, str | int | Decimal):
        raise CircuitsError(f"`{key}` must be text or a number, not a list or an object")
    text = as_meant(str(value)).replace("\xa0", " ").strip()
    if _FAILED_FORMULA.fullmatch(text):
        raise CircuitsError(f"`{key}` is {text}, a spreadsheet's error: format the column as text")
    return text


def as_meant(text: str) -> str:
    """With accents joined to their letters, and the backslashes of LaTeX put back."""
    for escaped, command in _LATEX_ESCAPES.items():
        text = text.replace(escaped, command)
    return unicodedata.normalize("NFC", text)
