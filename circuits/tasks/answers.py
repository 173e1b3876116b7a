"""Read the final answer that a step declares, and compare answers by value."""

import re
from collections import deque
from decimal import Context
from fractions import Fraction

# No answer is this long, and the limit keeps every pattern below quick on runaway output.
_LONGEST = 400

_DECLARATION = re.compile(
    r"\banswer(?: to (?:the|this) (?:question|problem))?[*_ \t]{0,6}"
    r"(?:(?P<label>[:=])|(?:is|would be|will be)\b[*_ ]{0,3}:?)|(?P<hashes>####)",
    re.IGNORECASE,
)
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[−–]", "-"),
        (r"\{,\}|,\\!", ","),
        (r"(?<=\d)(?:\\,|[\u2009\u202f])(?=\d{3}(?!\d))", ""),
        (r"\\(?:text|textbf|mathrm|mathbf|mbox) ?\{([^{}]*)\}", r" \1 "),
        (r"(?<=\d)(?=\\[dt]?frac|[½⅓⅔¼¾])", " "),
        (r"\\[dt]?frac ?\{(-?[\d.]+)\} ?\{(-?[\d.]+)\}", r"\1/\2"),
        (r"\\[dt]?frac ?(\d)(\d)", r"\1/\2"),
        (r"\\times|\\cdot(?!s)", "×"),
        (r"\\div", "÷"),
        (r"\\approx", "≈"),
        (r"\\%", "%"),
        (r"\\?[$€£¥₹]|\\(?:left|right)\b|\\[()\[\]!]|\^\{?\\circ\}?|°", ""),
        (r"(?<![\d)])\*\*|\*\*(?![\d(])|__|`", ""),
        (r"(?:\\[,; ]|[^\S\n])+", " "),
    )
)
_VULGAR = str.maketrans({"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4"})

NUMERAL = r"(?:(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<whole>[0-9]+) (?:and )?(?=[0-9]+/[0-9]))?(?P<top>{NUMERAL})"
    rf"(?: ?/ ?(?P<bottom>-?{NUMERAL}))?"
    r"(?:(?:e| ?[×x*] ?10\^\{?)(?P<power>[-+]?[0-9]{1,3})(?![0-9])\}?)?"
    r"(?: (?P<scale>thousand|million|billion)\b)?",
    re.IGNORECASE,
)
_SCALES = {"": 1, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_TRUTH = re.compile(r"true|false", re.IGNORECASE)
_CLAUSE_END = re.compile(r"[.!?](?!\d)|[,;] |\n| (?:because|since|which)\b|(?<=\w) \(")
_HEDGE = re.compile(r"(?:(?:therefore|thus|then|about|approximately|exactly|equal to),? |~ ?)*")
_UNITS = re.compile(r"(?:[\w %'’²³]|(?<=[^\W\d])(?:-(?=[^\W\d])|\^)|/(?=[^\W\d]))*")
_TIME = re.compile(
    r"\d(?:st|nd|rd|th)? ?(?:of )?([ap]\.?m|(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?"
    r"|july?|aug(?:ust)?|(?:sept?|nov|dec)(?:ember)?|oct(?:ober)?)\b",
    re.IGNORECASE,
)
_UNFINISHED = re.compile(r"\b(?:or|not|plus|minus|divided|multiplied|x|(?:times|to|and) \d)\b")


def read_answer(step: str) -> str | None:
    """The final answer that the step declares, as plain text; None if it declares none.

    A box wins over words, and a later declaration over an earlier one. Only a box may hold
    something other than a number or a truth value.
    """
    boxed = _last_box(step)
    if boxed is not None:
        return normalise_answer(boxed) or None
    for declaration in reversed(deque(_DECLARATION.finditer(step), maxlen=8)):
        answer = _declared(declaration)
        if answer is not None:
            return answer
    return None


def same_answer(a: str, b: str) -> bool:
    """Whether two answers have exactly the same value, or failing a value the same text."""
    first, second = answer_value(a), answer_value(b)
    if first is None or second is None:
        return _spelling(a) == _spelling(b) != ""
    times = {names_a_time(a), names_a_time(b)} - {None}
    return type(first) is type(second) and first == second and len(times) < 2


def names_a_time(answer: str) -> str | None:
    """The half of the day or the month after a number, which is no unit: 5 am is not 5 pm."""
    found = _TIME.search(answer[-_LONGEST:])
    return found[1].replace(".", "").lower()[:3] if found else None


def answer_value(answer: str) -> Fraction | bool | None:
    """The exact value of an answer, or None if it is neither a number nor a truth value."""
    plain = normalise_answer(answer)
    return _value(plain) if len(plain) <= _LONGEST else None


def normalise_answer(answer: str) -> str:
    """An answer without its markup, units and separators: `$1,200.00` gives `1200`."""
    answer = _last_box(answer) or answer
    if len(answer) > _LONGEST:
        return answer.strip()
    plain = strip_markup(answer).strip(" \r\n*\"'").rstrip(".")
    return _last_value(plain) or plain


def strip_markup(text: str) -> str:
    """Drop currency signs, bold and LaTeX dressing, and spell signs and fractions one way."""
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text.translate(_VULGAR)


def _spelling(answer: str) -> str:
    """What is left when spacing, case, a fraction's size and the brackets of `(B)` are ignored."""
    text = re.sub(r"\\[dt]frac", r"\\frac", "".join(normalise_answer(answer).split()).casefold())
    return text[1] if re.fullmatch(r"\([a-z]\)", text) else text


def _last_box(text: str) -> str | None:
    """What the last box holds. Of nested boxes the innermost opens last."""
    for opening in deque(_BOX.finditer(text), maxlen=1):
        rest, depth = text[opening.end() : opening.end() + _LONGEST], 1
        for position, character in enumerate(rest):
            depth += (character == "{") - (character == "}")
            if depth == 0:
                return rest[:position]
    return None


def _declared(declaration: re.Match[str]) -> str | None:
    rest = declaration.string[declaration.end() : declaration.end() + _LONGEST]
    plain = strip_markup(rest).lstrip(" \r\n*_\"'")
    clause, *following = _CLAUSE_END.split(plain, maxsplit=1)
    if len(rest) == _LONGEST and not following:
        return None
    if declaration["hashes"]:
        # A Markdown heading, such as "#### 1. Add the apples", starts the same way.
        return None if re.match(r"\d+[.)] \w", plain) else _last_value(clause)
    return _last_value(clause) or (_only_number(clause) if declaration["label"] else None)


def _last_value(clause: str) -> str | None:
    """The last side of `3 + 4 = 7` that is a value and not a calculation."""
    for side in reversed(re.split("[=≈]", clause)):
        side = side.strip(" \r*_\"',")
        value = _value(side)
        if value is not None:
            return _spell(value, as_fraction=bool(re.search(r"\d ?/ ?-?\d", side)))
    return None


def _only_number(sentence: str) -> str | None:
    """The number in `Tom has 7 apples`, if there is no other that it could mean."""
    numbers = list(_NUMBER.finditer(sentence))
    if len(numbers) != 1 or _UNFINISHED.search(sentence):
        return None
    start = numbers[0].start()
    return _last_value(sentence[start:]) if re.fullmatch(r"[\w'’ ]+", sentence[:start]) else None


def _value(text: str) -> Fraction | bool | None:
    text = _HEDGE.sub("", text.lower().strip(), count=1)
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1].strip()
    if _TRUTH.fullmatch(text):
        return text == "true"
    number = _NUMBER.match(text)
    if number is None:
        return None
    return _fraction(number) if _are_units(text[number.end() :]) else None


def _are_units(tail: str) -> bool:
    """Whether what follows a number leaves its value alone, as `apples a day` does."""
    is_variable = re.fullmatch(r"[abcinxyz]", tail)
    if is_variable or re.match(r" \d", tail) or _UNFINISHED.search(tail):
        return False
    return _UNITS.fullmatch(tail) is not None


def _fraction(number: re.Match[str]) -> Fraction | None:
    top, bottom = (Fraction((number[part] or "1").replace(",", "")) for part in ("top", "bottom"))
    if bottom == 0:
        return None
    value = (int(number["whole"] or 0) + top / bottom) * _SCALES[number["scale"] or ""]
    value *= Fraction(10) ** int(number["power"] or 0)
    return -value if number["sign"] == "-" else value


def _spell(value: Fraction | bool, as_fraction: bool) -> str:
    if isinstance(value, bool) or as_fraction or value.denominator == 1:
        return str(value)
    return f"{Context(prec=_LONGEST).divide(value.numerator, value.denominator):f}"
