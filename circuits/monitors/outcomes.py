"""Whether a tool's result says that the call failed. Tools have no one way of saying so."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from circuits.monitors.calls import Outcome

_DEEPEST, _LONGEST_LITERAL, _OPENING = 6, 20_000, 200
_ERROR_KEY = re.compile(
    r"(?:is|has|tool)?(?:err|errors?|exception|traceback|stacktrace|failed|failure|timedout)"
    r"(?:code|message|msg|type|text|details?|description|reason)?"
)
_SUCCESS_KEY = re.compile(r"(?:is|was)?(?:ok|success|successful|succeeded)")
_HTTP_KEYS = ("status", "statuscode", "httpstatus", "httpcode")
_EXIT_KEYS = ("exitcode", "exitstatus", "returncode", "errno")
_STATUS_KEYS = ("status", "state", "type", "outcome", "result", "code")
_WRAPPERS = (
    *("result", "response", "output", "content", "structuredcontent", "text", "body", "data"),
    *("message", "msg", "detail", "reason", "stdout", "stderr"),
)
_NOTHING = ("", "false", "none", "null", "no", "0")
_FAILED = re.compile(
    r"\A\W{0,9}(?:(?:an? |tool[ _]?(?:use|call|execution)?[ _]?|mcp |unexpected |internal "
    r"|server )*(?:error|exception|failed|failure|fatal)\b|[\w.]{1,80}(?:error|exception) ?[:(]"
    r"|http\S{0,4} (?:error )?[45]\d\d\b)"
    r"|traceback \(most recent call last\)|\bis_?error=true|\bsuccess=false",
    re.IGNORECASE,
)
_TROUBLE = re.compile(
    r"(?<!no )(?<!\b0 )(?<!without )(?:errors?|exceptions?|\bfail(?:s|ed|ures?)?)\b"
    r"|\b(?:denied|refused|forbidden|unauthori[sz]ed|unavailable|unsuccessful|invalid|unable to"
    r"|not (?:be )?(?:found|exist|allowed|permitted|authori[sz]ed|available|a valid)|no such"
    r"|no (?:\w+ ){1,3}found|unknown (?:tool|function)|timed? ?out|(?:could|can) ?not"
    r"|couldn.t|can.t|doesn.t exist|went wrong|rate limit|too many requests|bad gateway"
    r"|bad request|exit (?:code|status):? [1-9]|call (?:was )?(?:cancell?ed|aborted|interrupted))"
    r"|\Ano \w+ (?:with|for|match)|\A[❌✗✘]",
    re.IGNORECASE,
)
_LATER_ERROR = re.compile(r"^[^\w\n]{0,9}(?:[\w.]{0,80}(?:error|exception)|fatal):", re.I | re.M)
_FENCE = re.compile(r"\A```\w*\n|\n```\Z")


def outcome_of(result: object, depth: int = 0) -> Outcome:
    """`unclear` speaks of trouble, which may be the call's or a part of its data."""
    if isinstance(result, BaseException):
        return "failed"
    if depth > _DEEPEST:
        return "unclear"
    if isinstance(result, str):
        return _of_text(result, depth)
    if isinstance(result, Mapping):
        return _of_object(result, depth)
    if isinstance(result, list | tuple) and len(result) == 1:
        return outcome_of(result[0], depth + 1)
    if isinstance(result, list | tuple):
        parts = (part for part in result if isinstance(part, Mapping) and "text" in part)
        return worst(outcome_of(part, depth + 1) for part in parts)
    return "unclear" if result is False else "done"


def outcome_of_whole(result: object) -> Outcome:
    """Of all that a call returned. An empty result may mean that it found nothing.

    `None` is what a function with nothing to return gives.
    """
    return worst([outcome_of(result), "unclear" if _is_empty(result) else "done"])


def _is_empty(result: object, depth: int = 0) -> bool:
    """Also inside JSON, a text part, or a lone wrapper."""
    if depth > _DEEPEST:
        return False
    if isinstance(result, str):
        return not result.strip() or _is_empty(_data(result.strip()), depth + 1)
    if isinstance(result, Mapping):
        told = {key: own for key, own in result.items() if (key, own) != ("type", "text")}
        return all(key in _WRAPPERS and _is_empty(own, depth + 1) for key, own in told.items())
    return isinstance(result, list | tuple) and all(_is_empty(own, depth + 1) for own in result)


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=("done", "unclear", "failed").index, default="done")


def _of_text(text: str, depth: int) -> Outcome:
    if (data := _data(text := _FENCE.sub("", text.strip()))) is not None:
        return outcome_of(data, depth + 1)
    if _FAILED.search(text):
        return "failed"
    opening = text[:_OPENING].partition("\n")[0].replace("_", " ")
    is_troubled = _TROUBLE.search(opening) or _LATER_ERROR.search(text)
    return "unclear" if is_troubled or opening.lower() == "false" else "done"


def _data(text: str) -> Any:
    """Of JSON, or of what Python's `str` makes of a dictionary."""
    if text.startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        unreadable = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
        with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text) if len(text) <= _LONGEST_LITERAL else None
    return None


def _of_object(given: Mapping[Any, Any], depth: int) -> Outcome:
    fields = {re.sub(r"[\W_]", "", str(key).lower()): value for key, value in given.items()}
    if any(_marks_failure(key, value) for key, value in fields.items()):
        return "failed"
    if any(_SUCCESS_KEY.fullmatch(key) and value is True for key, value in fields.items()):
        return "done"
    if fields.get("found") is False or fields.get("exists") is False:
        return "unclear"
    inner = {key: value for key, value in fields.items() if key in (*_STATUS_KEYS, *_WRAPPERS)}
    if all(key in inner or key in _HTTP_KEYS or _ERROR_KEY.fullmatch(key) for key in fields):
        if _marks_failure("statuscode", fields.get("code")):
            return "failed"
        return worst(outcome_of(value, depth + 1) for value in inner.values())
    # Beside other data, a `message` may be a letter, and a `status` that of an order.
    told = worst(outcome_of(inner.get(key), depth + 1) for key in ("status", "state", "result"))
    return "done" if told == "done" else "unclear"


def _marks_failure(key: str, value: Any) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | int) else None
    if _ERROR_KEY.fullmatch(key):
        return bool(value) and word not in _NOTHING
    if _SUCCESS_KEY.fullmatch(key):
        return word in _NOTHING
    if key in _EXIT_KEYS:
        return word not in (None, *_NOTHING)
    is_http = key in _HTTP_KEYS and re.fullmatch(r"[45]\d\d", word or "")
    return bool(is_http) or (key in _STATUS_KEYS and word in ("error", "fail", "failure"))
