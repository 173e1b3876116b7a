"""Tell which task a problem belongs to, and put it in the form that the prompt's examples have."""

import re

from circuits.errors import CircuitsError
from circuits.data.tasks.expressions import (
    ExpressionError,
    ExpressionTooLargeError,
    Node,
    check_types,
    is_boolean,
    parse,
    render,
)
from circuits.data.tasks.names import OWN, TASKS

_OPENING = re.compile(
    r"(?:(?:q(?:uestion)?(?=:)|problem|please|what(?:['’]?s)?|is|does|how much|calculate|compute"
    r"|evaluate|simplify|solve|work out|find|the|this|value of|result of|answer to|following"
    r"|arithmetic|boolean|expression)(?![a-z])[:, ]*)*",
    re.IGNORECASE,
)
_CLOSING = re.compile(
    r" ?= ?x$| (?:is|equals?|equal to)$|(?:(?<=true)|(?<=false)|(?<=\))) true$", re.IGNORECASE
)
_FULL_WIDTH = {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}
_RESPELLINGS = _FULL_WIDTH | str.maketrans({"²": "^2", "³": "^3", "\u200b": "", "\ufeff": ""})
_WRAPPING = re.compile(r"\\[()\[\]]|[$`\"“”]")


def _bare(text: str) -> str:
    plain = text.translate(_RESPELLINGS)
    plain = " ".join(_WRAPPING.sub(" ", plain).split()).rstrip("=?._ ")
    return _CLOSING.sub("", _OPENING.sub("", plain, count=1), count=1)


def parse_question(text: str) -> Node:
    """The expression in "What is 2×(3+4)?", "2 * (3 + 4) =" and the like."""
    return parse(_bare(text))


def recognise(text: str, task: str | None = None) -> tuple[str, str]:
    """The task, and the text that the model is given.

    An expression is respelled with full brackets; no part of it is worked out.
    """
    if task not in (None, OWN, *TASKS):
        raise CircuitsError(f"there is no task {task!r}: choose from {', '.join(TASKS)}")
    if not text.strip():
        raise CircuitsError("the problem is empty")
    if re.search("[\ud800-\udfff]", text):
        raise CircuitsError("the problem holds bytes that are not text: check its encoding")
    if task == OWN:
        return OWN, text.strip()
    if task != "word":
        try:
            node = parse_question(text)
            check_types(node)
        except ExpressionError as error:
            if task or isinstance(error, ExpressionTooLargeError) or _only_symbols(text):
                raise
        else:
            found = "boolean" if is_boolean(node) else "arithmetic"
            if task not in (None, found):
                raise CircuitsError(f"the task is {task}, but the expression is {found}")
            return found, render(node)
    return "word", " ".join(text.split())


def recognise_leniently(text: str, task: str | None = None) -> tuple[str, str]:
    """For a solution that exists already: a problem that is no expression is taken as words.

    A task that is none of `TASKS` is left as it is.
    """
    try:
        return recognise(text, task)
    except CircuitsError:
        return task or "word", " ".join(text.split())


def _only_symbols(text: str) -> bool:
    """Whether it can only have been meant as an expression."""
    return not re.search(r"[^\W\d_]", re.sub(r"(?i)true|false|and|or|not", "", _bare(text)))
