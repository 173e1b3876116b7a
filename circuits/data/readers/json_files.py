"""Read JSON Lines or a JSON list record by record, so that a broken one spares the others."""

import json
import re
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass
from decimal import Decimal

from circuits.data.readers.records import (
    Broken,
    Record,
    fault_in,
    field_name,
    has_key,
    key_pattern,
    spanning,
)

DEEPEST = 200

_KEY = r'"([^"\n]{0,100})"\s*:'
_GAP = re.compile(r"(?:[\s,]++|(?://|#)[^\n]*+|```\w*+)*+")
_TITLE = re.compile(r'(?:[^\n"{}\[\]]*+\n){1,20}?(?:[ \t]*+\n|(?=\s*+\[))')
_END_OF_LINE = re.compile(r"[ \t,]*+(?:\n|\Z|[{\[#]|//|```)")
_END_OF_ITEM = re.compile(rf"(?![\s,]*+{_KEY})[ \t]*+(?:[\n,\]{{#]|//|\Z)")
_OBJECT = re.compile(rf"\{{\s*+{_KEY}")
_LIST_OF_OBJECTS = re.compile(r":\s*+(\[)\s*+(\{)")
_TOO_DEEP = f"it is nested more than {DEEPEST} levels deep"

_Found = tuple[int, object]
"""A position in the text, and a value."""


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
    line, counted = 1, 0
    for position, value in _Scanner(text, keys).values():
        line, counted = line + text.count("\n", counted, position), position
        yield line, value


@dataclass(frozen=True)
class _Scanner:
    text: str
    keys: Collection[str]

    def values(self) -> Iterator[_Found]:
        title = _TITLE.match(self.text)
        start = self._skip(title.end() if title else 0)
        if (opening := self._wrapped_list(start)) is not None:
            end = yield from self._items(opening)
            if other := self._first_key(end):
                yield other.start(), Broken("there is a second list of records; give it a file")
            return
        has_lines = re.search(r"^\{", self.text, re.MULTILINE) is not None
        # Among JSON Lines, `[1, 2]` is one bad record and not two.
        opens = re.compile(r"\[[ \t]*[\n{]" if has_lines else r"\[")
        while start < len(self.text):
            if opens.match(self.text, start):
                end = yield from self._items(start)
            else:
                position, value, end = self._read(start, listed=False)
                yield position, value
            start = self._skip(end)

    def _items(self, opening: int) -> Generator[_Found, None, int]:
        start, end = self._skip(opening + 1), opening + 1
        while start < len(self.text) and self.text[start] != "]":
            position, value, end = self._read(start, listed=True)
            yield position, value
            if (start := self._skip(end)) == len(self.text) and isinstance(value, Broken):
                return start
        if start == len(self.text):
            yield end, Broken("broken JSON: the list is never closed; the file may be cut off")
        return min(start + 1, len(self.text))

    def _read(self, start: int, *, listed: bool) -> tuple[int, object, int]:
        """The place to name, the value, and its end."""
        try:
            value, end = _DECODER.raw_decode(self.text, start)
        except json.JSONDecodeError as error:
            return self._broken(start, error.pos, re.sub("( starting)? at$", "", error.msg), listed)
        except RecursionError:
            return self._broken(start, start, _TOO_DEEP, listed)
        except (ValueError, ArithmeticError):
            return self._broken(start, start, "a number is too large", listed)
        if not (_END_OF_ITEM if listed else _END_OF_LINE).match(self.text, end):
            return self._broken(start, end, "there is more after the record's end", listed)
        if isinstance(value, str) and "\n" in self.text[start:end]:
            return self._broken(start, start, "a quote is not closed on its line", listed)
        return start, _fault(self.text[start:end], value) or value, end

    def _broken(self, start: int, fault: int, cause: str, listed: bool) -> tuple[int, Broken, int]:
        end = self._next_record(start, listed)
        own = self.text[start:end].rstrip()
        # An unclosed record is only noticed in the next; the fault is where its text stopped.
        fault = min(fault, start + len(own))
        first = self.text.count("\n", 0, start) + 1
        column = fault - self.text.rfind("\n", 0, fault)
        cause = f"broken JSON: {cause}, at column {column}"
        return fault, fault_in(own) or spanning(cause, first, first + own.count("\n")), end

    def _next_record(self, start: int, listed: bool) -> int:
        """By the indentation, as the brackets and quotes of a broken record cannot be trusted."""
        lead = self.text[self.text.rfind("\n", 0, start) + 1 : start]
        if listed and lead.strip():
            return self._next_within(start, len(self.text), listed)
        margin = rf"\n[ \t]{{0,{len(lead) - len(lead.lstrip())}}}"
        is_spread = re.compile(r"\{[ \t]*\n(?!\{)").match(self.text, start)
        opening = r"(?:\},? *)?(?=\{)" if is_spread else rf"(?=[^\s}}\]])(?!{_KEY})"
        following = re.compile(margin + opening).search(self.text, start)
        end = following.end() if following else len(self.text)
        return end if is_spread else self._next_within(start, end, listed)

    def _next_within(self, start: int, end: int, listed: bool) -> int:
        """The next object that opens as records do, and is no part of the broken one."""
        own = _OBJECT.match(self.text, start)
        openers = {*self.keys, "id", "answer", field_name(own[1]) if own else "id"}
        for found in _OBJECT.finditer(self.text, start + 1, end):
            before = self.text[max(found.start() - 80, 0) : found.start()].rstrip()[-1:]
            if field_name(found[1]) in openers and before not in (":[" if listed else ":[,"):
                value = self._value(found.start())
                if value is None or has_key(value, self.keys):
                    return found.start()
        return end

    def _wrapped_list(self, start: int) -> int | None:
        """Where the records open in `{"name": ..., "examples": [...]}`."""
        if not self.text.startswith("{", start) or not (key := self._first_key(start)):
            return None
        lists = list(_LIST_OF_OBJECTS.finditer(self.text, start, key.start()))
        if not lists or "\n{" in self.text[start : lists[0].start()]:
            return None
        if has_key(self._value(start), self.keys):
            return None
        for found in lists[:20]:
            first = self._value(found.start(2))
            if has_key(first, self.keys):
                return found.start(1)
            if first is None and not re.search(r"\]|\n\{", self.text[found.end() : key.start()]):
                return found.start(1)
        return None

    def _first_key(self, start: int) -> re.Match[str] | None:
        return key_pattern(self.keys).search(self.text, start) if self.keys else None

    def _value(self, start: int) -> object:
        try:
            return _DECODER.raw_decode(self.text, start)[0]
        except (ValueError, RecursionError, ArithmeticError):
            return None

    def _skip(self, position: int) -> int:
        gap = _GAP.match(self.text, position)
        return gap.end() if gap else position


def _fault(text: str, value: object) -> Broken | None:
    if fault := fault_in(text):
        return fault
    level = [value] if text.count("[") + text.count("{") > DEEPEST else []
    for _ in range(DEEPEST + 1):
        if not (nested := [part for part in level if isinstance(part, list | dict)]):
            return None
        level = [x for part in nested for x in (part.values() if isinstance(part, dict) else part)]
    return Broken(f"broken JSON: {_TOO_DEEP}")
