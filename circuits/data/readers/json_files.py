"""Read JSON Lines or a JSON list record by record, so that a broken one spares the others."""

import json
import re
from collections.abc import Collection, Iterator
from decimal import Decimal

from circuits.data.readers.records import Broken, Record, fault_in, has_key, spanning

DEEPEST = 200

_GAP = re.compile(r"(?:[\s,]++|(?://|#)[^\n]*+|```\w*+)*+")
_TITLE = re.compile(r'(?:[^\n"{}\[\]]*+\n){1,20}?(?:[ \t]*+\n|(?=\s*+\[))|')
_TOO_DEEP = f"it is nested more than {DEEPEST} levels deep"


def _keeping_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """A key's earlier value stays under another spelling, so that `named_fields` sees both."""
    fields = dict(pairs)
    if len(fields) == len(pairs):
        return fields
    return {f"{key} ": value for key, value in pairs if value is not fields[key]} | fields


# Decimal keeps a number's digits as written, where a float would round them.
_DECODER = json.JSONDecoder(parse_float=Decimal, strict=False, object_pairs_hook=_keeping_repeats)


def json_records(text: str, keys: Collection[str] = ()) -> Iterator[Record]:
    """The values in JSON Lines, or the items of a list. A record has one of the `keys`."""
    start = _past(_GAP, text, _past(_TITLE, text, 0))
    # Among JSON Lines, `[1, 2]` is one bad record and not two.
    opens = re.compile(r"\[[ \t]*[\n{]" if re.search(r"^\{", text, re.MULTILINE) else r"\[")
    line, counted, is_listed = 1, 0, False
    while start < len(text):
        line, counted = line + text.count("\n", counted, start), start
        if text[start] == "]" if is_listed else opens.match(text, start):
            end, is_listed = start + 1, not is_listed
        else:
            value, end = _decoded(text, start)
            if isinstance(value, Broken):
                end = _next_record(text, start, keys, is_listed)
                own, is_listed = text[start:end].rstrip(), is_listed and end < len(text)
                value = fault_in(own) or spanning(value.cause, line, line + own.count("\n"))
            yield line, _fault(text[start:end], value) or value
        start = _past(_GAP, text, end)
    if is_listed:
        yield line, Broken("broken JSON: the list is never closed; the file may be cut off")


def _past(pattern: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := pattern.match(text, start)) else start


def _decoded(text: str, start: int) -> tuple[object, int]:
    """A value and its end."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        return Broken(f"broken JSON: {re.sub('( starting)? at$', '', error.msg)}"), start
    except RecursionError:
        return Broken(f"broken JSON: {_TOO_DEEP}"), start
    except (ValueError, ArithmeticError):
        return Broken("broken JSON: a number is too large"), start
    is_cut = isinstance(value, str) and "\n" in text[start:end]
    if is_cut or not re.compile(r'[ \t,]*+(?:[\n{\[\]#/`]|\Z)|(?<![}\]]), *"').match(text, end):
        return Broken("broken JSON: there is more after the record's end"), start
    return value, end


def _next_record(text: str, broken: int, keys: Collection[str], is_listed: bool) -> int:
    """On the next line that is no part of the broken one, or in a list the next whole record."""
    if not is_listed:
        is_spread = re.compile(r"\{ *\n ").match(text, broken)
        found = re.compile(r"\n(?=\{)" if is_spread else r"\n").search(text, broken)
        return found.end() if found else len(text)
    openings = (found.end() for found in re.compile(r",\s*(?=\{)").finditer(text, broken))
    return next((at for at in openings if has_key(_decoded(text, at)[0], keys)), len(text))


def _fault(text: str, value: object) -> Broken | None:
    if fault := fault_in(text):
        return fault
    level = [value] if text.count("[") + text.count("{") > DEEPEST else []
    for _ in range(DEEPEST + 1):
        if not (nested := [part for part in level if isinstance(part, list | dict)]):
            return None
        level = [x for part in nested for x in (part.values() if isinstance(part, dict) else part)]
    return Broken(f"broken JSON: {_TOO_DEEP}")
