"""Tell which task a problem belongs to, and put it in the form that the prompt's examples have."""

import re

from circuits.errors import CircuitsError
from circuits.tasks.expressions import (
    ExpressionError,
    ExpressionTooLargeError,
    Node,
    is_boolean,
    parse,
    render,
)

TASKS = ("arithmetic", "boolean", "word")

_OPENING = re.compile(
    r"(?:please )?(?:(?:what(?: is|['’]?s)|how much is|calculate|compute|evaluate|simplify"
    r"|solve|work out|find|is) ?)?(?:the (?:value|result) of|the expression)?[: ]*",
    re.IGNORECASE,
)
_CLOSING = re.compile(r"(?: (?:is|equals|equal to))?$", re.IGNORECASE)


def parse_question(text: str) -> Node:
    """The expression in "What is 2×(3+4)?", "2 * (3 + 4) =" and the like."""
    bare = " ".join(text.split()).rstrip("=?._ ")
    return parse(_CLOSING.sub("", _OPENING.sub("", bare, count=1), count=1).strip("$` "))


def recognise(text: str, task: str | None = None) -> tuple[str, str]:
    """The task, and the text that the model is given.

    An expression is respelled with full brackets; no part of it is worked out.
    """
    if task is not None and task not in TASKS:
        raise CircuitsError(f"there is no task {task!r}: choose from {', '.join(TASKS)}")
    if not text.strip():
        raise CircuitsError("the problem is empty")
    if re.search("[\ud800-\udfff]", text):
        raise CircuitsError("the problem holds bytes that are not text: check its encoding")
    if task != "word":
        try:
            node = parse_question(text)
        except ExpressionError as error:
            if task or isinstance(error, ExpressionTooLargeError) or _only_symbols(text):
                raise
        else:
            found = "boolean" if is_boolean(node) else "arithmetic"
            if task not in (None, found):
                raise CircuitsError(f"the task is {task}, but the expression is {found}")
            return found, render(node)
    return "word", " ".join(text.split())


def _only_symbols(text: str) -> bool:
    """Whether it can only have been meant as an expression."""
    return not re.search(r"[^\W\d_]", re.sub(r"(?i)true|false|and|or|not|what is", "", text))
