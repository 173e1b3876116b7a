"""Take an answer apart into a value or a formula, and the unit that follows it."""

import re
from dataclasses import dataclass, replace
from decimal import Context
from fractions import Fraction

from circuits.data.answers.markup import LONGEST, NUMERAL, plain_numbers, without_repeating_decimals
from circuits.data.answers.measures import Measure, read_measure

NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<whole>[0-9]+) +(?:and )?(?=[0-9]+/[0-9]))?(?P<top>{NUMERAL})"
    rf"(?: ?/ ?(?P<bottom>-?{NUMERAL}))?"
    r"(?:(?:e| ?[×x*] ?10\^\{?)(?P<power>[-+]?[0-9]{1,3})(?![0-9])\}?)?"
    r"(?: (?P<scale>hundred|thousand|million|billion|trillion)\b)?",
    re.IGNORECASE,
)
UNFINISHED = re.compile(
    r"\b(?:or|not|maybe|perhaps|possibly|plus|minus|divided|multiplied|x|pi|sqrt|root|factorial"
    r"|base|mod|and a half|thirds|fourths|fifths|tenths|(?:times|to|and|out of|than) \d)\b"
    r"|\b(?:half|third)(?: of\b|$)"
    r"|^ ?(?:squared|cubed|sin|cos|tan|log|ln)\b"
)
"""After a number: it is part of something else, or one of several."""

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_TENS = "thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: n for n, word in enumerate(_SMALL.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), 3)
}
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_ROUGHLY = re.compile(
    r"(?:(?:therefore|thus|then|about|approximately|exactly|equal to),? |[~≈] ?)*", re.IGNORECASE
)
_WORDS = re.compile(r"(?:[^\W_]|[ %°¢'’]|(?<=[^\W\d])(?:-(?=[^\W\d])|\.)|/ ?(?=[^\W\d]))*")
_NOUN = re.compile(
    r" ?(?:/ ?)?[^\W\d_]{3}| (?:an?|in|of|on|to|at|by|sq|cu|pm|am|bc|ad)\b[ .]*[\w ]| [ap]\.?m\b"
    r"| [a-z]-[a-z]{3}| (?:bc|ad)$|(?:st|nd|rd|th)\b|[ap]\.?m\b",
    re.IGNORECASE,
)
_SENSE = re.compile(
    r"(?:st|nd|rd|th)? ?(?:of )?([ap]\.?m|(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?"
    r"|july?|aug(?:ust)?|(?:sept?|nov|dec)(?:ember)?|oct(?:ober)?|bc|ad"
    r"|north|south|east|west|increase|decrease)\b",
    re.IGNORECASE,
)
_FORMULA_ENDS = re.compile(r"(?:[\d})π]|\\pi)(?= [^\W\d]|°| ?%)")


@dataclass(frozen=True)
class Amount:
    text: str
    """The number or the formula."""
    value: Fraction | bool | None = None
    measure: Measure | None = None
    sense: str = ""
    """A word that is no unit and yet is part of the answer: 5 am is not 5 pm."""

    def __str__(self) -> str:
        unit = self.measure.spelling if self.measure else ""
        gap = "" if unit[:1] in "%°" else " "
        return f"{self.text}{gap}{unit} {self.sense}".strip()


def read_amount(text: str) -> Amount:
    """Of an undressed answer. Words that only say what is counted are dropped."""
    text = text.strip()
    if len(text) > LONGEST:
        return Amount(text)
    if (amount := read_value(text)) is not None:
        return amount
    for end in _FORMULA_ENDS.finditer(text):
        formula, tail = text[: end.end()], text[end.end() :]
        has_letters = re.search(r"(?<![\\a-z])[a-z](?![a-z])", formula)
        if not (has_letters and len(tail.strip()) == 1 and tail.strip().isalpha()) and (
            amount := _with_tail(Amount(formula), tail)
        ):
            return amount
    return Amount(text)


def read_value(text: str) -> Amount | None:
    """Of an undressed text that is one number or truth value, with any units."""
    text = _ROUGHLY.sub("", plain_numbers(without_repeating_decimals(text)).strip(), count=1)
    if text.startswith("(") and text.endswith(")") and "," not in text:
        text = text[1:-1].strip()
    if re.fullmatch(r"-?[1-9]\d{0,2}(?: \d{3})+", text):
        text = text.replace(" ", "")
    if text.lower() in ("true", "false"):
        return Amount(text.title(), text.lower() == "true")
    if (number := NUMBER.match(text)) is None or (value := _fraction(number)) is None:
        return None
    amount = Amount(_spell(value, as_fraction=bool(number["bottom"])), value)
    return _with_tail(amount, text[number.end() :])


def _with_tail(amount: Amount, tail: str) -> Amount | None:
    """`None` unless what follows leaves the value alone, as `apples a day` and `km` do."""
    if not tail:
        return amount
    tail = re.sub(r"\A \(([a-z]{2}[a-z ]*)\)\Z", r" \1", tail)
    # The `m` of `7m` is a variable, and that of `7 m` a unit.
    measure = None if re.match(r"[a-zA-Z](?![a-zA-Z/])", tail) else read_measure(tail)
    rest = tail.lstrip()[len(measure.spelling) :] if measure else tail
    if measure and isinstance(amount.value, Fraction) and re.match(r",?(?: and)? \d", rest):
        return _compound(amount.value, measure, re.sub(r"^,?(?: and)?", "", rest))
    if UNFINISHED.search(rest.lower()) or not _WORDS.fullmatch(rest):
        return None
    if measure is None and (not _NOUN.match(tail) or re.match(r"[a-z]{3}$", tail)):
        return None
    if re.search(r"(?<!\bin)(?<!\bfor)(?<!\bafter)(?<!\bper)(?<!\bon)(?<!\bthe) \d", rest):
        return None
    sense = _SENSE.match(rest)
    return replace(amount, measure=measure, sense=sense[1].replace(".", "") if sense else "")


def _compound(value: Fraction, measure: Measure, rest: str) -> Amount | None:
    """`2 hours 30 minutes` is 150 minutes."""
    lesser = read_value(rest)
    if lesser is None or lesser.measure is None or lesser.measure.kind != measure.kind:
        return None
    total = value * measure.size / lesser.measure.size + (lesser.value or 0)
    is_whole = total.denominator == 1 and lesser.measure.size < measure.size
    return replace(lesser, text=str(total), value=total) if is_whole else None


def _fraction(number: re.Match[str]) -> Fraction | None:
    top, bottom = (Fraction((number[part] or "1").replace(",", "")) for part in ("top", "bottom"))
    if bottom == 0:
        return None
    value = (int(number["whole"] or 0) + top / bottom) * Fraction(10) ** int(number["power"] or 0)
    value *= SCALES.get((number["scale"] or "").lower(), 1)
    return -value if number["sign"] == "-" else value


def _spell(value: Fraction, as_fraction: bool) -> str:
    if as_fraction or value.denominator == 1:
        return str(value)
    return f"{Context(prec=LONGEST).divide(value.numerator, value.denominator):f}"
