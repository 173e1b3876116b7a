"""Find the expression in a question, however it was typed."""

import re

from circuits.data.tasks.expressions import (
    Node,
    parse,
)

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


def only_symbols(text: str) -> bool:
    """Whether it can only have been meant as an expression."""
    return not re.search(r"[^\W\d_]", re.sub(r"(?i)true|false|and|or|not", "", _bare(text)))
