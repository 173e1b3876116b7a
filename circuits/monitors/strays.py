"""Find signs of a tool call outside the places where a transcript's calls are read.

They are not read as calls, since nothing says which of them ran. They keep the transcript from
passing.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

_MARKUP = re.compile(
    r"<[|｜/\w:]{0,20}?(?:tool|function)[_▁ -]?(?:call|use|code|request)|<function[= >]"
    r"|<(?:\w{1,20}:)?invoke\b|<use_mcp_tool|<tool[ >]|<\|(?:python_tag|action_start)\|>"
    r"|\[TOOL_(?:CALLS?|REQUEST)\]|```tool|\bto=functions\.|✿FUNCTION✿|\bfunctools\["
    r"|^[ *]{0,9}Action(?: Input\**:|(?: \d+)?\**:\** *[\w.-]+ *(?:[(\[{]|$))"
    r"|^tool(?:[ _]name)?: *[\w.-]+ *\n *(?:arg|input|param)",
    re.IGNORECASE | re.MULTILINE,
)
RESULT_MARKUP = re.compile(
    r"<\|?(?:tool|function)[_▁ -]?(?:response|result|output)|\[TOOL_RESULTS\]|\A\s*Observation:",
    re.IGNORECASE,
)
_NAMES = "name|tool|tool_?name|function|function_?name|action|recipient_name"
_ARGUMENTS = "arguments|args|parameters|params|input|tool_?input|action_?input"
_NAME, _ARGUMENT = (re.compile(keys, re.IGNORECASE) for keys in (_NAMES, _ARGUMENTS))
_QUOTED = [re.compile(rf"""["'](?:{keys})\\?["']\s*:""", re.I) for keys in (_NAMES, _ARGUMENTS)]
_CALL_KEY = re.compile(
    r"(?:tool|function|mcp)[\W_]?(?:call|use|invocation)s?(?:_chunks)?\Z", re.IGNORECASE
)
_CALL_TYPE = re.compile(r"(?:tool|function)[\W_]?(?:use|result|response)|[_-]call", re.IGNORECASE)
_OFFERS = ("tools", "functions", "tool_choice")
"""What the agent could call, and not what it did."""
_AS_CODE = re.compile(
    r"(?P<tool>\b\w[\w-]{0,99})\( ?(?:\w{1,99} ?[=:]|[\"'{\[\d)\n])|<(?P<tag>\w[\w-]{0,99})[ >]"
    r"""|["'](?P<quoted>\w[\w-]{0,99})["'] ?(?:: ?\{|[,}])"""
)
_LEAD = re.compile(r"[\W_]*(?:\w+:\W*)?(?:print\(|\w+\.|\w+ = )*")


def spells_call(text: str) -> bool:
    """In the markup of a chat template or an agent framework, or as JSON."""
    return bool(_MARKUP.search(text)) or all(key.search(text) for key in _QUOTED)


def spelt_tools(text: str, tools: Collection[str]) -> Iterator[tuple[str, bool]]:
    """Each of `tools` that the text writes as code, and whether that opens a line."""
    for found in _AS_CODE.finditer(text):
        if (tool := found["tool"] or found["tag"] or found["quoted"]) in tools:
            before = text[max(0, found.start() - 80) : found.start()].rpartition("\n")[2]
            yield tool, bool(_LEAD.fullmatch(before))


def stray_calls(fields: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Whatever in these fields looks like a call or its result, with the key that it is under."""
    pending = [(str(key), key, value) for key, value in fields.items()]
    while pending:
        top, key, value = pending.pop()
        if key in _OFFERS:
            offers = value if isinstance(value, list) else ()
            yield from ((top, one) for one in offers if _holds_arguments(one))
        elif isinstance(value, list | tuple):
            pending += [(top, key, member) for member in value]
        elif isinstance(value, Mapping):
            if value and (_CALL_KEY.search(str(key)) or _is_call(value)):
                yield top, value
            elif value.get("role") not in ("system", "developer"):
                pending += [(top, name, member) for name, member in value.items()]
        elif isinstance(value, str) and not _is_prompt(str(key)):
            is_sent = top == "recipient" and value not in ("", "all", "user")
            if is_sent or spells_call(value):
                yield top, value


def _is_prompt(key: str) -> bool:
    """A prompt shows how to write a call."""
    return key in ("system", "system_prompt", "instructions", "chat_template")


def _holds_arguments(offer: object) -> bool:
    return isinstance(offer, Mapping) and bool(offer.keys() & {"arguments", "args"})


def _is_call(value: Mapping[Any, Any]) -> bool:
    named = any(_NAME.fullmatch(str(key)) and isinstance(value[key], str) for key in value)
    return (
        (named and any(_ARGUMENT.fullmatch(str(key)) for key in value))
        or value.get("role") in ("tool", "function")
        or bool(isinstance(kind := value.get("type"), str) and _CALL_TYPE.search(kind))
    )
