"""What a field's value holds: a conversation, options, steps, samples or a worked solution."""

import re
from dataclasses import dataclass

from circuits.data.answers.options import unmarked
from circuits.data.readers.field_names import TEXTS
from circuits.data.readers.fields import Fields, is_list, is_missing, part, unpacked
from circuits.data.readers.records import field_name, has_key, named_fields
from circuits.data.readers.values import first_text
from circuits.errors import CircuitsError

_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_DECLARES = re.compile(
    r"\\boxed|####|<answer>|^A:|\banswer[*_ ]{0,4}(?:is\b|[:=])", re.IGNORECASE | re.MULTILINE
)
_WORKS = re.compile(r"\d[ )]*= ?[-$(\d]|\d.*\n.*\d")
_LONGEST_LOOK = 2_000


@dataclass(frozen=True)
class Conversation:
    system: str
    asked: str
    """With any earlier exchanges."""
    reply: str


def get(fields: Fields, name: str) -> object:
    """`a.b` is the field `b` of the object `a`, and `a.0` the first item of the list."""
    if name in fields or "." not in name:
        return fields.get(name)
    outer, _, inner = name.rpartition(".")
    value = unpacked(get(fields, outer))
    if isinstance(value, list) and inner.isdecimal():
        return value[int(inner)] if int(inner) < len(value) else None
    return part(value, field_name(inner))


def is_filled(value: object) -> bool:
    return not is_missing(value) and value not in ([], {})


def is_conversation(value: object) -> bool:
    turns = unpacked(value)
    return isinstance(turns, list) and bool(turns) and has_key(turns[0], ("role", "from"))


def conversation(value: object) -> Conversation:
    """Of OpenAI's messages or ShareGPT's."""
    items = unpacked(value)
    turns = [_turn(item) for item in items] if isinstance(items, list) else []
    system = [text for speaker, text in turns if speaker == "system"]
    turns, reply = [turn for turn in turns if turn[0] != "system"], list[str]()
    while turns and turns[-1][0] == "assistant":
        reply.insert(0, turns.pop()[1])
    is_dialogue = any(speaker != "user" for speaker, _ in turns)
    asked = (f"{speaker.title()}: {text}" if is_dialogue else text for speaker, text in turns)
    return Conversation("\n\n".join(system), "\n\n".join(asked), "\n\n".join(reply))


def _turn(item: object) -> tuple[str, str]:
    fields = named_fields(item) if isinstance(item, dict) else {}
    speaker = str(fields.get("role") or fields.get("from") or "").casefold()
    content = fields.get("content", fields.get("value"))
    parts = content if isinstance(content, list) else [content or ""]
    texts = [part(one, "text") if isinstance(one, dict) else one for one in parts]
    if not speaker or any(isinstance(text, list | dict | None) for text in texts):
        raise CircuitsError("each turn of a conversation needs a `role`, and text as its `content`")
    return _SPEAKERS.get(speaker, speaker), "".join(map(str, texts))


def options_of(value: object) -> dict[str, str]:
    """By the file's own label for each, or else by its position, with `#` before it."""
    items = unpacked(value)
    if isinstance(items, str):
        items = _marked(items.strip()) or re.split(r"\s*\n\s*", items.strip())
        items = re.split(r"\s*[|;]\s*|,\s+", items[0]) if len(items) == 1 else items
    labels: object = None
    if isinstance(items, dict):
        labels, items = (
            (part(items, "label"), part(items, "text"))
            if has_key(items, ("text",))
            else (list(items), list(items.values()))
        )
    if not isinstance(items, list) or not 1 < len(items) <= 26:
        raise CircuitsError("the options must be a list of 2 to 26 texts")
    if all(has_key(item, ("text",)) for item in items):
        labels, items = [part(x, "label") for x in items], [part(x, "text") for x in items]
    if not isinstance(labels, list) or len({*map(str, labels)} - {"None"}) != len(items):
        labels = [f"#{number}" for number in range(len(items))]
    texts = unmarked([first_text({"option": item}, ("option",)) or "" for item in items])
    return {str(label).casefold(): text for label, text in zip(labels, texts, strict=True)}


def _marked(text: str) -> list[str]:
    """Options in one text, such as `A) 5 B) 6`: each letter is marked as the first is."""
    if (first := re.match(r"(\(?)([Aa])( ?[).:])", text)) is None:
        return []
    options, (opens, letter, closes) = list[str](), first.groups()
    while True:
        mark = re.escape(opens + chr(ord(letter) + len(options) + 1) + closes)
        cut = re.search(rf"\n *(?={mark})", text) or re.search(
            rf"[,;|]? ?(?<=[ ,;|])(?={mark})", text
        )
        if cut is None:
            break
        options.append(text[: cut.start()])
        text = text[cut.end() :]
    return [*options, text] if options else []


def item_text(item: object) -> object:
    if is_conversation(item):
        return conversation(item).reply
    if not isinstance(item, dict):
        return item
    fields = named_fields(item)
    if isinstance(fields.get("message"), dict):
        return part(fields["message"], "content")
    return next((fields[key] for key in TEXTS if fields.get(key) is not None), None)


def texts_in(value: object) -> list[str]:
    """Of a field that may hold solutions: its text, or that of each item."""
    try:
        items = unpacked(value) if is_list(value) and not is_conversation(value) else [value]
        texts = [item_text(item) for item in items] if isinstance(items, list) else []
    except CircuitsError:
        return []
    joined = ("\n".join(map(str, x)) if isinstance(x, list) else x for x in texts)
    return [text for text in joined if isinstance(text, str)]


def gist(value: object) -> str:
    """Its text with no spacing, by which two fields are compared."""
    return "".join("".join(texts_in(value)).split())


def declares(text: str) -> bool:
    return _DECLARES.search(text) is not None


def is_working(value: object) -> bool:
    """Whether it reads as a worked solution, and not as a bare answer, a name or a remark."""
    ends = (text.strip()[-_LONGEST_LOOK:] for text in texts_in(value))
    return any(len(end.split()) > 1 and (declares(end) or _WORKS.search(end)) for end in ends)
