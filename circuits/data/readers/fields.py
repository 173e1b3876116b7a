"""The values of a record, whether they come typed from JSON or as the text of a table's cells."""

import ast
import json
import re
from collections.abc import Mapping
from decimal import Decimal

from circuits.data.readers.records import named_fields
from circuits.data.readers.values import as_meant
from circuits.errors import CircuitsError

Fields = Mapping[str, object]

_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_ITEM = re.compile(rf"{_QUOTED}|True|False|None|-?\d{{1,9}}(?:\.\d*)?")
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?>{_ITEM.pattern})[\s,]*+)*+\]")
_MISSING = ("", "null", "none", "nan", "na", "n/a")
_TRUTHS = {"true": True, "yes": True, "1": True, "+": True}
_TRUTHS |= {"false": False, "no": False, "0": False, "-": False}
_TRUTHS |= dict.fromkeys(("correct", "right", "good", "positive"), True)
_TRUTHS |= dict.fromkeys(("incorrect", "wrong", "bad", "negative"), False)


def as_fields(value: object, what: str) -> Fields:
    if not isinstance(value, dict):
        raise CircuitsError(f"{what} must be an object")
    return named_fields(value)


def is_missing(value: object) -> bool:
    """pandas writes NaN for a missing value, and JSON's other fractions are read as `Decimal`."""
    if isinstance(value, str):
        return value.strip().casefold() in _MISSING
    return value is None or isinstance(value, float)


def is_list(value: object) -> bool:
    """Whether it is a list, or a cell that sets out to be one, as `[2 + 3] * 4` does not."""
    if isinstance(value, str):
        return re.match(r"""\s*\[[\s\[]*+(?:["']|\{\s*["']|\]\s*\Z)""", value) is not None
    return isinstance(value, list)


def unpacked(value: object) -> object:
    """The list that a cell holds, or else the value itself."""
    items = _parsed(value.strip()) if isinstance(value, str) and value.lstrip()[:1] == "[" else None
    return items if isinstance(items, list) else value


def as_list(value: object, key: str) -> list[object]:
    """A cell may hold a list in JSON, or as Python and NumPy print one."""
    if is_missing(value):
        return []
    items = _parsed(value.strip()) if isinstance(value, str) else value
    if not isinstance(items, list):
        raise CircuitsError(f"`{key}` must be a list; in a table, write it as JSON")
    return items


def _parsed(cell: str) -> object:
    try:
        return json.loads(cell, parse_float=Decimal, strict=False)
    except (ValueError, RecursionError, ArithmeticError):
        if not _PRINTED_LIST.fullmatch(cell):
            return None
    try:
        # One at a time, because NumPy prints no commas and Python would join the strings.
        return [_literal(item) for item in _ITEM.findall(cell)]
    except (ValueError, SyntaxError):
        return None


def _literal(item: str) -> object:
    return Decimal(item) if item[-1] in "0123456789." else ast.literal_eval(item)


def as_truth(value: object, key: str) -> bool | None:
    if is_missing(value):
        return None
    word = str(value).strip().casefold().removesuffix(".0").removesuffix(".")
    if word not in _TRUTHS:
        raise CircuitsError(f"`{key}` must be true, false or null, not {_shown(value)}")
    return _TRUTHS[word]


def is_truth(value: object) -> bool:
    return str(value).strip().casefold().removesuffix(".0").removesuffix(".") in _TRUTHS


def is_whole(value: object) -> bool:
    return re.fullmatch(r"[-+−]?\d{1,9}(?:[.,]0{1,2})?", str(value).strip()) is not None


def as_whole(value: object, key: str) -> int | None:
    if is_missing(value):
        return None
    if not is_whole(value):
        raise CircuitsError(f"`{key}` must be a whole number, not {_shown(value)}")
    return int(re.split("[.,]", str(value).replace("−", "-"))[0])


def part(item: object, key: str) -> object:
    """A field of an item of a list, which need not be an object."""
    return named_fields(item).get(key) if isinstance(item, dict) else None


def as_steps(items: list[object], key: str) -> tuple[str, ...]:
    """The text of each item, as it is. None is dropped, so that labels keep their places."""
    texts = [part(item, "text") if isinstance(item, dict) else item for item in items]
    for number, text in enumerate(texts):
        if not isinstance(text, str | int | Decimal):
            raise CircuitsError(f"step {number} of `{key}` must be text, or an object with `text`")
    return tuple(mended(str(text)) for text in texts)


def mended(text: str) -> str:
    """Output cut off inside an emoji leaves half of it in JSON, which no tokenizer accepts."""
    return re.sub("[\ud800-\udfff]", "\ufffd", as_meant(text))


def _shown(value: object) -> str:
    return repr(str(value)[:40])
