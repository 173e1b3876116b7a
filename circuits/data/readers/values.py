"""A field's value as text, as an id and as an answer, however a spreadsheet spelled it."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal

from circuits.data.answers.declared import NUMERAL, read_answer
from circuits.data.readers.tables import DECIMAL_COMMA
from circuits.errors import CircuitsError

_GROUPED = re.compile(r"-?\d{1,3}(?:(?:[ \u202f'’]\d{3})+(?:[.,]\d+)?|(?:\.\d{3})+,\d+)")
_LIST = re.compile(r"-?\d++(?:(?:(?:, ?| )-?\d++){2,}+|,(?: -?|-)\d++)")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－", "0123456789.-")
_NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
_FAILED_FORMULA = re.compile(r"#(?:NAME\?|VALUE!|REF!|NUM!|DIV/0!|ERROR!)")
_MADE_A_DATE = re.compile(r"\d\d?-(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)")
# JSON takes the backslash of a typed `\times` for the start of an escape.
_LATEX_ESCAPES = {"\times": r"\times", "\text{": r"\text{", "\frac": r"\frac", "\boxed": r"\boxed"}
_LARGEST_EXPONENT = 400


def is_list_answer(answer: object) -> bool:
    """Where one answer is `1,2,3` or `1,-2`, another such as `3,4` is no decimal."""
    if not isinstance(answer, str) or not _LIST.fullmatch(answer):
        return False
    return not _GROUPED.fullmatch(answer) and not re.fullmatch(f"-?{NUMERAL}", answer)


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
    answer = re.sub(r"\A(-?\d+)\.0\Z", r"\1", answer.translate(_FULL_WIDTH))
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
