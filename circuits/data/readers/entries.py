"""A file's records, each read through the file's mapping of fields."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from circuits.data.answers.conclusions import solution_answer
from circuits.data.answers.options import letter_of, listed
from circuits.data.readers import field_names as names
from circuits.data.readers.bad_records import Item, collect
from circuits.data.readers.datasets import join_body
from circuits.data.readers.fields import Fields, as_whole, is_list, is_whole, mended, unpacked
from circuits.data.readers.mapping import (
    Chosen,
    FieldMap,
    Names,
    is_our_output,
    is_worked_answer,
    map_fields,
    record_options,
)
from circuits.data.readers.other_fields import other_fields
from circuits.data.readers.records import Record, field_name, named_fields, printable
from circuits.data.readers.shapes import (
    conversation,
    get,
    gist,
    is_conversation,
    is_filled,
    texts_in,
)
from circuits.data.readers.text_files import FIELDS_READ
from circuits.data.readers.values import answer_field, first_text, record_id
from circuits.errors import CircuitsError

_ASKS_FOR_SEVERAL = re.compile(
    r"\b(?:(?:find|give|enter|list) all|roots|solutions|zeros|values of|by (?:a )?commas?)\b", re.I
)
_MOST_NAMED = 20


class Entry(dict[str, object]):
    """A record's fields, under the names that readers look for."""

    def __init__(self, fields: Fields, mapping: FieldMap, record: object = None) -> None:
        """`record` has the fields under the file's own names."""
        super().__init__(fields)
        self.map, self._record = mapping, record if isinstance(record, dict) else {}

    def others(self) -> dict[str, Any]:
        own = self.map
        read = (*own.problem, *own.solution, *own.worked, *own.answer, *own.labels, *own.correct)
        return other_fields(self._record, (*read, *own.id))

    def has(self, name: str) -> bool:
        return name in self or get(self, name) is not None

    def id(self, position: int) -> str | int:
        key = next((key for key in self.map.id if is_filled(get(self, key))), "")
        return record_id({key: get(self, key) if key else None}, position, key)

    def problem(self) -> str:
        """The question, below its instruction or passage and above its options."""
        keys = (*self.map.problem, *self.map.setting)
        if not any(map(self.has, keys)):
            wanted = f"`{keys[0]}`" if "problem" in self.map.chosen and keys else ""
            raise CircuitsError(
                f"there is no {wanted or '`problem`, `question` or `input`'}; found "
                f"{', '.join(self) or 'nothing'}. Choose another with --field problem=NAME"
            )
        text = next(filter(None, map(self._text, self.map.problem)), "")
        for key in reversed(self.map.setting):
            if not (above := self._text(key)) or (len(above) > 20 and gist(above) in gist(text)):
                continue
            text = join_body(above, text) if key == "body" and text else f"{above}\n\n{text}"
        if not (text := text.strip()):
            raise CircuitsError("the problem is empty")
        options = list(record_options(self, self.map.options).values())
        is_listed = re.search(r"\bA[.):].*\bB[.):]", text, re.DOTALL) and all(
            option in text for option in options
        )
        return mended(f"{text}\n{listed(options)}" if options and not is_listed else text)

    def _text(self, key: str) -> str:
        value = get(self, key)
        if is_conversation(value):
            turns = conversation(value)
            return f"{turns.system}\n\n{turns.asked}".strip() if self.map.system else turns.asked
        if key in self.map.setting and isinstance(value, list):
            rows = (" | ".join(map(str, x)) if isinstance(x, list) else str(x) for x in value)
            return "\n".join(rows)
        return first_text({key: value}, (key,)) or ""

    def reference(self, given: str | None = None) -> str | None:
        """The right answer. `given`, a solution's, only tells the list `3,4` from a decimal."""
        keys = self.map.answer
        if is_our_output(self) and "answer" not in self.map.chosen:
            keys = tuple(key for key in keys if key not in names.ANSWERS)
        for key in keys:
            if (answer := self._answer(key, given)) is not None:
                return answer
        if "answer" in self.map.chosen:
            return None
        return next(filter(None, (self._result(key, given) for key in self.map.worked)), None)

    def _result(self, key: str, given: str | None) -> str | None:
        """Of a reference solution, which may be no more than its answer."""
        value = get(self, key)
        text = "\n".join(texts_in(value)) or first_text({key: value}, (key,)) or ""
        is_bare = not re.search(r"^=|\n|[^\W\d]+ [^\W\d]+ ", text.strip())
        return solution_answer([mended(text)]) or (self._answer(key, given) if is_bare else None)

    def _answer(self, key: str, given: str | None) -> str | None:
        value = get(self, key)
        if isinstance(items := unpacked(value), list) and is_list(value) and len(items) == 1:
            value = items[0]
        if options := record_options(self, self.map.options):
            return self._option(key, value, options)
        if isinstance(value, str) and "####" not in value and is_worked_answer(value):
            return solution_answer([mended(value)])
        is_several = self.map.lists or "," in (given or "") or self._asks_for_several()
        return answer_field({key: value}, (key,), is_several and _is_short_list(value, self.map))

    def _asks_for_several(self) -> bool:
        return any(_ASKS_FOR_SEVERAL.search(str(get(self, key))) for key in self.map.problem)

    def _option(self, key: str, value: object, options: dict[str, str]) -> str | None:
        """The letter under which the problem lists it."""
        text, first = first_text({key: value}, (key,)), self.map.first_option
        if text is None:
            return None
        if text.casefold() in options:
            return ascii_uppercase[list(options).index(text.casefold())]
        if first is not None and is_whole(text):
            if not 0 <= (place := (as_whole(text, key) or 0) - first) < len(options):
                raise CircuitsError(f"`{key}` is {text}, and there are {len(options)} options")
            return ascii_uppercase[place]
        if text in (texts := list(options.values())) and not letter_of(text, len(texts)):
            return ascii_uppercase[texts.index(text)]
        return letter_of(text, len(texts)) or answer_field({key: value}, (key,))


def _is_short_list(value: object, mapping: FieldMap) -> bool:
    """With no sure list in the file, `1 250` stays a number."""
    return mapping.lists or re.fullmatch(r"-?\d+,\d+", str(value).strip()) is not None


def problem_keys(chosen: Chosen) -> tuple[str, ...]:
    """A table's header, and each record, has one of these."""
    wish = chosen.get("problem", "")
    own = (field_name(name) for name in (wish, *wish.split("+"), wish.partition(".")[0]) if name)
    return (*own, *(name for name in names.PROBLEMS if "." not in name))


def read_entries(
    records: Sequence[Record],
    path: Path,
    chosen: Chosen,
    convert: Callable[[Entry, int], Sequence[Item]],
    *,
    scored: bool,
    solutions: bool = True,
) -> list[Item]:
    """What `convert` makes of each record, given with its position."""
    named = dict[int, Fields]()
    for position, (_, record) in enumerate(records):
        with suppress(CircuitsError):
            named[position] = _fields(record, scored)
    try:
        mapping = map_fields(list(named.values()), chosen, scored=scored, solutions=solutions)
    except CircuitsError as error:
        raise CircuitsError(f"{path}: {printable(str(error))}") from None

    def converted(record: object, position: int) -> Sequence[Item]:
        fields = named.get(position) or _fields(record, scored)
        return convert(Entry(fields, mapping, record), position)

    items = collect(records, path, mapping.problem, converted, mapping.id)
    # What `write_solutions` wrote has no choice of fields in it.
    if items and (chosen or any(fields.get("format") != "solutions" for fields in named.values())):
        FIELDS_READ.info("%s: %s", path, printable(_account(mapping, named.values())))
    return items


def _fields(record: object, scored: bool) -> Fields:
    if isinstance(record, str) and not scored:
        return {"problem": record}
    if not isinstance(record, dict):
        raise CircuitsError(
            "a record with a problem and its `steps` or `solution` must be an object"
            if scored
            else "expected an object with `problem`, `question` or `input`"
        )
    return named_fields(record)


def _account(mapping: FieldMap, records: Iterable[Fields]) -> str:
    records = list(records)
    keys = dict.fromkeys(key for record in records for key in record)
    question = [key for key in mapping.problem if _is_read(key, mapping.problem, records)]
    roles = {
        "problem": (*mapping.setting, *question, *mapping.options),
        "solution": mapping.solution,
        "reference solution": mapping.worked,
        "reference answer": mapping.answer,
        "labels": mapping.labels,
        "correct": mapping.correct,
        "id": mapping.id,
    }
    if mapping.layout in ("one", "samples"):
        roles["solution"] = tuple(
            k for k in roles["solution"] if _is_read(k, mapping.solution, records)
        )
    read = [f"{role} from {_quoted(own)}" for role, own in roles.items() if own]
    used = {name.partition(".")[0] for own in roles.values() for name in own}
    left = [key for key in keys if key and not {key, key.partition(".")[0]} & used]
    notes = [_quoted(left)] * bool(left)
    chats = (get(record, key) for record in records[:1] for key in question)
    if not mapping.system and any(is_conversation(x) and "'system'" in repr(x) for x in chats):
        notes.append("the system turn, which sets no task")
    return f"read {'; '.join(read)}. Left: {'; '.join(notes) or 'nothing'}."


def _is_read(key: str, alternatives: Names, records: Sequence[Fields]) -> bool:
    earlier = alternatives[: alternatives.index(key)]
    return not earlier or any(
        is_filled(get(record, key)) and not any(is_filled(get(record, x)) for x in earlier)
        for record in records
    )


def _quoted(keys: Sequence[str]) -> str:
    more = f" and {len(keys) - _MOST_NAMED:,} more" * (len(keys) > _MOST_NAMED)
    return ", ".join(f"`{key[:60]}`" for key in keys[:_MOST_NAMED]) + more
