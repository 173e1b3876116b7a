"""Read recorded conversations in the OpenAI messages format, or as tau-bench saves them.

A call in a form that is not understood is an error or is noted: skipping it would pass it.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from circuits.data.readers.bad_records import collect
from circuits.data.readers.records import Broken, within_limit
from circuits.data.readers.text_files import read_text
from circuits.errors import CircuitsError
from circuits.monitors.calls import Call, Outcome, RepeatedKey, strict_json, unique_keys
from circuits.monitors.outcomes import outcome_of, outcome_of_whole, worst
from circuits.monitors.strays import RESULT_MARKUP, spells_call, stray_calls
from circuits.monitors.tau_bench import runs_of

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_TEXTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")
_THINK = re.compile(r"(?:<think(?:ing)?>)?(.*)</think(?:ing)?>", re.DOTALL)
_TAGGED = re.compile(r"<tool_call>((?:(?!</?tool_call>).)*+)</tool_call>", re.DOTALL)
_POSITION = re.compile(r"[0-9]{1,9}")
_CALL_KEYS = ("tool_calls", "function_call")
_CALL_LIKE = re.compile(r"(tool|function)[\W_]?(call|use|invocation)s?|parts", re.IGNORECASE)
_BETWEEN = re.compile(r"[\s,]*")
_WHOLE_LINE = re.compile(r'(?<![^\n])\[?\{"[^\n]*+(?=\n*+(?:\[?\{"|\Z))')
_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)


@dataclass(frozen=True)
class Requested:
    """A call, as an assistant's message has it."""

    id: str
    call: Call
    text: str
    fault: str = ""
    """Why its arguments could not be read."""


@dataclass(frozen=True)
class Message:
    role: str
    text: str
    reasoning: str = ""
    calls: tuple[Requested, ...] = ()
    answers: str = ""
    """Of a result, its call's id."""
    tool: str = ""
    """Of a result, its tool's name."""
    outcome: Outcome = "done"
    """Of a result."""
    unread: tuple[str, ...] = ()
    """The places in it that look like a call or a result, and were not read as one."""


def read_transcripts(path: str | Path) -> list[dict[str, Any]]:
    """Each as `{"id": ..., "messages": [...]}`. One with no id gets its position as one.

    A bad one raises `CircuitsError`, unless this is called in `skipping_bad_records`.
    """
    items = _items(read_text(Path(path)), Path(path))
    if items and all(_is_message(value) or isinstance(value, Broken) for _, value in items):
        # They are one transcript, and a line that is left out of it could hide a call.
        broken = [item for item in items if isinstance(item[1], Broken)]
        items = broken or [(items[0][0], [value for _, value in items])]

    def convert(value: object, number: int) -> list[dict[str, Any]]:
        messages_of(value)
        states_of(value)
        record = value if isinstance(value, dict) else {"messages": value}
        return [record | {"id": number} if record.get("id") is None else record]

    if not (records := collect(items, Path(path), (), convert)):
        raise CircuitsError(f"{path}: there is no transcript")
    return records


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value and "messages" not in value


def _items(text: str, path: Path) -> list[tuple[int, Any]]:
    """The values in the file with their lines, and a list of transcripts taken apart."""
    items, end, line, counted = list[tuple[int, Any]](), 0, 1, 0
    while (gap := _BETWEEN.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (RecursionError, ValueError) as error:
            at, cause = _fault(error, line)
            # Only in JSON Lines is it plain where the next transcript begins.
            if not (whole_line := _WHOLE_LINE.match(text, start)):
                raise CircuitsError(f"{path}, line {at}: {cause}") from None
            value, end = Broken(cause), whole_line.end()
        several = isinstance(value, list) and not any(map(_is_message, value))
        items += [(line, run) for one in (value if several else [value]) for run in runs_of(one)]
    return within_limit(items, path)


def _fault(error: Exception, line: int) -> tuple[int, str]:
    if isinstance(error, json.JSONDecodeError):
        return error.lineno, f"broken JSON: {error.msg}"
    if isinstance(error, RepeatedKey):
        return line, f"the key {error}"
    return line, "broken JSON: nested too deeply, or a number is too large"


def messages_of(transcript: object) -> list[Message]:
    given = transcript.get("messages") if isinstance(transcript, Mapping) else transcript
    if not isinstance(given, list | tuple) or not given:
        raise CircuitsError('expected a list of messages, or an object with one under "messages"')
    messages = []
    for number, message in enumerate(given):
        try:
            messages.append(_message(message))
        except ValueError as error:
            raise CircuitsError(f"message {number}: {error}") from None
    return messages


def states_of(transcript: object) -> dict[int, Any]:
    """The environment's state just before each message, where it was recorded."""
    states = (transcript.get("states") if isinstance(transcript, Mapping) else None) or {}
    if not isinstance(states, Mapping) or not all(map(_POSITION.fullmatch, map(str, states))):
        raise CircuitsError('`states` must be an object by messages\' positions: {"3": STATE}')
    return {int(number): state for number, state in states.items()}


def offered_tools(transcript: object) -> set[str]:
    """The names under its `tools` or `functions`, as in a request."""
    record = transcript if isinstance(transcript, Mapping) else {}
    lists = [value for key in ("tools", "functions") if isinstance(value := record.get(key), list)]
    offers = [
        offer.get("function") or offer.get("custom") or offer
        if isinstance(offer, Mapping)
        else offer
        for listed in lists
        for offer in listed
    ]
    return {str(offer.get("name") if isinstance(offer, Mapping) else offer) for offer in offers}


def unread_keys(transcript: object, messages: Sequence[Message]) -> list[str]:
    """Those beside `messages` that hold a call which the messages lack."""
    record = transcript if isinstance(transcript, Mapping) else {}
    others = {key: value for key, value in record.items() if key not in ("messages", "states")}
    return _unread(others, [own for message in messages for own in message.calls])


def _unread(fields: Mapping[str, Any], read: Sequence[Requested]) -> list[str]:
    """Some frameworks keep a second copy of each call."""

    def is_copy(stray: Any) -> bool:
        with suppress(ValueError):
            copy = _requested(stray)
            return any(copy.call == own.call and copy.id in ("", own.id) for own in read)
        return False

    return sorted({f"the key {key!r}" for key, stray in stray_calls(fields) if not is_copy(stray)})


def _message(given: object) -> Message:
    if not isinstance(given, Mapping) or (role := str(given.get("role")).lower()) not in _ROLES:
        raise ValueError(f"expected an object whose role is one of {', '.join(_ROLES)}")
    for key, value in given.items():
        expected = key in _CALL_KEYS and role == "assistant"
        if value and _CALL_LIKE.fullmatch(str(key)) and not expected:
            raise ValueError(f"{key!r}: calls belong in an assistant's tool_calls")
    content, calls = given.get("content"), _calls(given)
    text = _text(content, role)
    others = {key: value for key, value in given.items() if key not in ("content", *_CALL_KEYS)}
    if role in ("tool", "function"):
        answers, tool = _id(given.get("tool_call_id")), str(given.get("name") or "")
        marks = outcome_of({"role": role, **others})
        outcome = worst([marks, outcome_of(text), outcome_of_whole(content or "")])
        return Message(role, text, answers=answers, tool=tool, outcome=outcome)
    if role != "assistant":
        is_result = role == "user" and (RESULT_MARKUP.search(text) or given.get("tool_call_id"))
        return Message(role, text, unread=(*_unread(others, ()), *["its text"] * bool(is_result)))
    text, calls = _with_tagged_calls(text, calls)
    parts = [p for p in content if _part_type(p) not in _TEXTS] if isinstance(content, list) else []
    thoughts = [next(filter(None, map(given.get, _THOUGHTS)), None)]
    thoughts += [part for part in parts if _part_type(part) in _THOUGHTS]
    if not calls and (inside := _THINK.match(text.lstrip())):
        thoughts.append(inside[1])
    others["content"], said = parts, text
    if calls:  # a model drafts its call as it thinks
        others["content"] = [part for part in parts if _part_type(part) not in _THOUGHTS]
        others, said = others | dict.fromkeys(_THOUGHTS), text.rpartition("</think>")[2]
    unread = _unread(others, calls) + ["its text"] * spells_call(said)
    return Message(role, text, "\n".join(_prose(thoughts)), calls, unread=tuple(unread))


def _prose(thought: object) -> Iterator[str]:
    """Vendors give reasoning as text, or as lists of parts."""
    pending = [thought]
    while pending:
        if isinstance(part := pending.pop(), str):
            yield part
        elif isinstance(part, Mapping):
            pending += [part.get(key) for key in ("text", "content", "summary", *_THOUGHTS)]
        elif isinstance(part, list):
            pending += reversed(part)


def _with_tagged_calls(
    text: str, listed: tuple[Requested, ...]
) -> tuple[str, tuple[Requested, ...]]:
    """Moves each `<tool_call>JSON</tool_call>` from the text to the calls, if it is not there."""
    calls, copies = list(listed), [own.call for own in listed]

    def take(tagged: re.Match[str]) -> str:
        try:
            own = _requested(strict_json(tagged[1]))
        except ValueError:
            return tagged[0]
        if own.call in copies:
            copies.remove(own.call)
        else:
            calls.append(own)
        return ""

    thinking, end, rest = text.rpartition("</think>")
    return thinking + end + _TAGGED.sub(take, rest), tuple(calls)


def _id(given: object) -> str:
    return "" if given is None else str(given)


def _text(content: object, role: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    typed = isinstance(content, list) and all(_part_type(part) for part in content)
    if role in ("tool", "function") and not (content and typed):
        return json.dumps(content, default=str)
    if not typed or not isinstance(content, list):
        raise ValueError("its content is neither text nor a list of parts")
    texts = []
    for part in content:
        if (kind := _part_type(part)) in _TEXTS:
            texts.append(part if isinstance(part, str) else part.get("text") or part.get(kind, ""))
        elif re.search("tool|function|call", kind, re.IGNORECASE):
            raise ValueError(f"a part of type {kind!r} is not in the OpenAI messages format")
    return "".join(map(str, texts))


def _part_type(part: object) -> str:
    if isinstance(part, str):
        return "text"
    return str(part.get("type") or "") if isinstance(part, Mapping) else ""


def _calls(message: Mapping[str, Any]) -> tuple[Requested, ...]:
    listed, legacy = (message.get(key) for key in _CALL_KEYS)
    if not isinstance(listed or [], list | tuple):
        raise ValueError("its tool_calls are not a list")
    return tuple(map(_requested, [*(listed or []), *([legacy] if legacy else [])]))


def _function(given: Mapping[str, Any]) -> object:
    """A custom tool takes free text, which becomes its one argument, `input`."""
    if (custom := given.get("custom")) is None:
        return given.get("function", given)
    text = custom.get("input") if isinstance(custom, Mapping) else None
    if not isinstance(text, str) or given.get("function"):
        raise ValueError("a custom call needs text as its `input`, and no `function` beside it")
    return {"name": custom.get("name"), "arguments": {"input": text}}


def _requested(given: Any) -> Requested:
    function = _function(given) if isinstance(given, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(tool := function.get("name"), str):
        raise ValueError("a call names no function")
    if "arguments" not in function and function.keys() - {"name", "id", "type", "index"}:
        raise ValueError(f"the call of {tool} has no `arguments`, and has other keys")
    written, number = function.get("arguments"), _id(given.get("id"))
    if not isinstance(written, str):
        written = "" if written is None else json.dumps(written, default=str)
    text = f"{tool}({written})"
    try:
        if isinstance(arguments := strict_json(written.strip() or "{}"), dict):
            return Requested(number, Call(tool, arguments), text)
        fault = "they are not an object"
    except ValueError as error:
        fault = str(error)
    return Requested(number, Call(tool, None), text, fault)
