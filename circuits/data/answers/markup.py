"""Take LaTeX, Markdown and currency signs off a text, and find its boxes."""

import re
from collections import deque
from dataclasses import dataclass
from fractions import Fraction

LONGEST = 400
"""No answer is this long, and the limit keeps every pattern quick on runaway output."""

NUMERAL = r"(?:(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)"
NUMBERING = re.compile(r"\bstep \d+|^\W*\d+[.)]\s", re.IGNORECASE)
"""The number of a step, which is no value."""
BOX = r"\\(?:boxed|fbox) ?\{"

_MOST_BOXES = 12
_DRESSING = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[−–]", "-"),
        (r"\{,\}|,\\! ?", ","),
        (r"(?<=\d)(?:\\,|[\u2009\u202f])(?=\d{3}(?!\d))", ""),
        (r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox) ?\{([^{}]*)\}", r" \1 "),
        (r"\^\{ *(st|nd|rd|th) *\}", r"\1"),
        (r"\\%", "%"),
        (r"\^ ?(?:\\circ|\{\\circ\})|\\degree\b", "°"),
        (r"\\?[$€£¥₹]|\\(?:left|right|displaystyle)\b|(?<!\\)\\[()\[\]!]", ""),
        (r"(?<![\d)])\*\*|\*\*(?![\d(])|__|`", ""),
        (r"(?:(?<!\\)\\[,;: ]|\\q?quad\b|(?<=\S)~|[^\S\n])+", " "),
    )
)
_NOTATION = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)(?=\\[dt]?frac|[½⅓⅔¼¾])", " "),
        (r"\\[dt]?frac ?(?:\{(-?[\d.]+)\}|(\d)) ?(?:\{(-?[\d.]+)\}|(\d))", r"\1\2/\3\4"),
        (r"\\times|\\cdot(?!s)", "×"),
        (r"\\div", "÷"),
        (r"\\approx", "≈"),
    )
)
_VULGAR = str.maketrans({"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4"})
_REPEATING = re.compile(
    r"(?<![\d.])([0-9]{0,30})\.([0-9]{0,30})"
    r"(?:\\(?:overline|bar|dot) ?(?:\{([0-9]{1,30})\}|([0-9]))"
    r"|(?<=\d\.)\(([0-9]{1,30})\)|((?:[0-9][\u0304\u0305\u0307]){1,30}))"
    r"(?:([0-9]{0,30})\\dot ?\{?([0-9])\}?)?"
)


@dataclass(frozen=True)
class Box:
    start: int
    end: int
    content: str


def undressed(text: str) -> str:
    """Without currency signs, bold, spacing and maths delimiters. A formula keeps its meaning."""
    for pattern, replacement in _DRESSING:
        text = pattern.sub(replacement, text)
    return text


def plain_numbers(text: str) -> str:
    """With signs and fractions of numerals spelt one way."""
    for pattern, replacement in _NOTATION:
        text = pattern.sub(replacement, text)
    return text.translate(_VULGAR)


def strip_markup(text: str) -> str:
    """Drop currency signs, bold and LaTeX dressing, and spell signs and fractions one way."""
    return plain_numbers(undressed(text)).replace("°", "")


def without_repeating_decimals(text: str) -> str:
    """`0.1\\overline{6}` becomes `\\frac{1}{6}`."""

    def as_fraction(decimal: re.Match[str]) -> str:
        whole, fixed, *repeated = decimal.groups("")
        period = re.sub(r"\D", "", "".join(repeated))
        tail = Fraction(int(period), 10 ** len(period) - 1)
        value = (int(whole + fixed or 0) + tail) / 10 ** len(fixed)
        return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"

    return _REPEATING.sub(as_fraction, text)


def last_boxes(text: str) -> list[Box]:
    """The last few, if the very last is closed. Of nested boxes the innermost counts."""
    boxes: list[Box] = []
    for opening in reversed(deque(re.finditer(BOX, text), maxlen=_MOST_BOXES)):
        rest, depth = text[opening.end() : opening.end() + LONGEST], 1
        for position, character in enumerate(rest):
            depth += (character == "{") - (character == "}")
            if depth == 0:
                box = Box(opening.start(), opening.end() + position + 1, rest[:position])
                boxes[:0] = [] if boxes and box.end > boxes[0].start else [box]
                break
        else:
            break
    return boxes
