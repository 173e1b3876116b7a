"""Whether an answer is the same as a reference, as a person would grade it.

1. Choices, lists, names, bases, clock times and units are taken apart here, since math-verify
   drops or misreads them.
2. Numbers and truth values compare by exact value, and words by spelling.
3. Any other formula goes to math-verify.
"""

import re
from collections.abc import Sequence
from fractions import Fraction

from circuits.data.answers.amounts import NUMBER_WORDS, Amount, read_amount, read_value
from circuits.data.answers.markup import LONGEST, plain_numbers
from circuits.data.answers.measures import conversions
from circuits.data.answers.symbolic import same_formula

CHOICE = re.compile(
    r"(?i:(?:option|choice|letter) )?(?:\( ?(?P<bracketed>[A-J]|[a-e](?= ?\)$)) ?\)[.:]?"
    r"|(?P<bare>[A-J])(?: ?[.:)]|$|(?= \([^()]*\)$)))(?: *(?P<text>[^-+*/=^ ].*|-\S.*))?",
    re.DOTALL,
)
NAMED = re.compile(r"(?P<name>\\?[a-zA-Z]+(?:_\{?\w+\}?)?) ?= ?(?P<rest>[^=]+)")

_SEPARATOR = re.compile(
    r"(?P<opens>[(\[{]|\\begin|\\langle)|(?P<closes>[)\]}]|\\end|\\rangle)"
    r"|(?<![\d,.])[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)|(?P<cut>(?:[,;] ?)? (?:and|or) |[,;])"
)
_BASE = re.compile(
    r"\(?(?P<digits>-?\d[\dA-Za-z.]*?|[A-F][\dA-F]+)\)?"
    r"(?: ?_ ?[{( ]*| \(?(?:in )?base[ -])(?P<base>\d+|[a-z]{3,})[)} ]*"
)
_UNION = re.compile(r"\\cup\b|∪")
_ARTICLE = re.compile(r"\A(?:an?|the) (?=[a-z]{3})", re.IGNORECASE)
_APPROXIMATELY = re.compile(r" ?(?:≈|\\approx) ?")
_NOTHING = re.compile(r"no (?:real )?solutions?|none|\\emptyset|\\varnothing|∅|\\?\{ ?\\?\}", re.I)
_SUBSCRIPTS = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")
_CLOCK = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)((?::[0-5]\d)?) ?(?:([ap])\.? ?m\.?)?", re.I)
_CALCULATION = re.compile(r"(?=.*[\d)] ?[-+*×÷x(] ?[-(]*\d)[-+*×÷x/\d.() ]+(?<!x)")
_WORD = (
    r"(?<![\w\\{])(?!(?:sqrt|inf|infinity|(?:arc)?(?:sin|cos|tan)|cot|sec|csc|log|and|abc|xyz)\b)"
    r"[^\W\d_]{3,}"
)


def are_the_same(answer: str, reference: str) -> bool:
    """Of undressed answers."""
    if spelling(answer) == spelling(reference):
        return spelling(answer) != ""
    if not answer or not reference or max(len(answer), len(reference)) > LONGEST:
        return False
    ours, theirs = items(answer), items(reference)
    if " or " in answer + reference:  # `x < 2 or x > 3` is a union.
        ours, theirs = ([p.strip() for x in y for p in _UNION.split(x)] for y in (ours, theirs))
    if len(ours) == len(theirs) == 1:
        return _same_item(ours[0], theirs[0])
    if _covers(ours, theirs) and _covers(theirs, ours):
        # A member may be repeated, as a double root is, unless the reference counts them.
        counts = [sum(spelling(x) == spelling(one) for x in theirs) for one in theirs]
        return max(counts) == 1 or counts == [sum(_same_item(x, t) for x in ours) for t in theirs]
    # A list may also be written as a set, a tuple, an interval, or with a plus-minus sign.
    is_packed = re.search(r"\\pm|±|\+/-|[(\[{].*,", answer + reference)
    return bool(is_packed) and same_formula(", ".join(ours), ", ".join(theirs))


def spelling(answer: str) -> str:
    """What is left when spacing, case and a fraction's size are ignored."""
    spaced = re.sub(r"(?<!\d)\s+|\s+(?!\d)", "", answer)
    return re.sub(r"\\[dt]frac", r"\\frac", spaced.casefold())


def items(answer: str) -> list[str]:
    """The members of a list such as `2, 7 and 9`. A tuple, and `1,200`, are one."""
    if read_value(answer) is not None:
        return [answer]
    found, depth, start = [], 0, 0
    for mark in _SEPARATOR.finditer(answer):
        depth += bool(mark["opens"]) - bool(mark["closes"])
        if mark["cut"] and depth == 0:
            found.append(answer[start : mark.start()])
            start = mark.end()
    return [item.strip() for item in (*found, answer[start:]) if item.strip()] or [answer]


def last_value(calculation: str) -> Amount | None:
    """What `3 + 4 = 7` comes to: its last side that is a value and not a calculation."""
    sides = re.split(r"[=≈]|\\approx", calculation)
    values = (read_value(side.strip(" \r*_\"',")) for side in reversed(sides))
    return next((value for value in values if value is not None), None)


def _covers(some: Sequence[str], others: Sequence[str]) -> bool:
    return all(any(_same_item(one, other) for other in others) for one in some)


def _same_item(answer: str, reference: str) -> bool:
    answer, reference = (_ARTICLE.sub("", text) for text in (answer, reference))
    if spelling(answer) == spelling(reference):
        return True
    if len(sides := _APPROXIMATELY.split(answer)) > 1:
        return any(_same_item(side, reference) for side in sides if side)
    if len(sides := _APPROXIMATELY.split(reference)) > 1:
        return any(_same_item(answer, side) for side in sides if side)
    if _NOTHING.fullmatch(answer) and _NOTHING.fullmatch(reference):
        return True
    for compare in (_same_choice, _same_named, _same_numeral, _same_time):
        if (same := compare(answer, reference)) is not None:
            return same
    return _same_amount(_amount(answer), _amount(reference))


def _same_choice(answer: str, reference: str) -> bool | None:
    """`(B) 64` is both `B` and `64`."""
    ours, theirs = CHOICE.fullmatch(answer), CHOICE.fullmatch(reference)
    if ours and theirs:
        return len({(c["bracketed"] or c["bare"]).upper() for c in (ours, theirs)}) == 1
    if ours and ours["text"]:
        letter = ours["bracketed"] or ours["bare"]
        return letter.lower() == reference or are_the_same(ours["text"], reference)
    return are_the_same(answer, theirs["text"]) if theirs and theirs["text"] else None


def _same_named(answer: str, reference: str) -> bool | None:
    """`x = 5` is `5`, and is not `y = 5`."""
    ours, theirs = NAMED.fullmatch(answer), NAMED.fullmatch(reference)
    if ours and theirs and read_value(ours["rest"]) and read_value(theirs["rest"]):
        letters = {named["name"][0] for named in (ours, theirs)}
        return len(letters) == 1 and _same_item(ours["rest"], theirs["rest"])
    if "=" not in answer and re.match(r"[^=]*\w ?[-+][^=]*=", reference):
        return False  # An equation is more than its right side.
    if ours and "=" not in reference:
        return _same_item(ours["rest"], reference)
    return _same_item(answer, theirs["rest"]) if theirs and "=" not in answer else None


def _same_numeral(answer: str, reference: str) -> bool | None:
    """In a base. Digits with no base are in that of the other."""
    texts = [
        re.sub("[₀-₉]+", lambda digits: f"_{digits[0].translate(_SUBSCRIPTS)}", text)
        for text in (answer, reference)
    ]
    found = [_BASE.fullmatch(text) for text in texts]
    if not any(found):
        return None
    bases = {str(NUMBER_WORDS.get(one["base"], one["base"])) for one in found if one}
    digits = [one["digits"] if one else text for one, text in zip(found, texts, strict=True)]
    return len(bases) == 1 and len({text.upper().lstrip("0") for text in digits}) == 1


def _same_time(answer: str, reference: str) -> bool | None:
    """As ratios, 4:30 and 2:15 would be the same."""
    texts = [re.sub(r"(?i)^(\d+)(?= ?[ap]\.?m)", r"\1:00", text) for text in (answer, reference)]
    ours, theirs = map(_CLOCK.fullmatch, texts)
    if not (ours and theirs):
        return None
    return ours.group(2, 3) == theirs.group(2, 3) and bool(_hours(ours) & _hours(theirs))


def _hours(clock: re.Match[str]) -> set[int]:
    hour = int(clock[1])
    if clock[4]:
        return {hour % 12 + 12 * (clock[4].lower() == "p")}
    return {hour} if hour > 12 else {hour % 12, hour % 12 + 12}


def _amount(text: str) -> Amount:
    first, gap, rest = text.partition(" ")
    in_digits = read_value(f"{NUMBER_WORDS.get(first.lower(), '')}{gap}{rest}")
    return in_digits if in_digits and first.lower() in NUMBER_WORDS else read_amount(text)


def _same_amount(ours: Amount, theirs: Amount) -> bool:
    if len({amount.sense.lower()[:3] for amount in (ours, theirs)} - {""}) > 1:
        return False
    factors = conversions(ours.measure, theirs.measure)
    if isinstance(ours.value, bool) or isinstance(theirs.value, bool):
        return ours.value is theirs.value
    if ours.value is not None and theirs.value is not None:
        return any(ours.value * factor == theirs.value for factor in factors)
    if spelling(ours.text) == spelling(theirs.text):
        return 1 in factors
    if any(_is_in_words(amount.text) for amount in (ours, theirs)):
        return False
    for one, other in ((ours, theirs), (theirs, ours)):
        if one.value is not None and _CALCULATION.fullmatch(plain_numbers(other.text)):
            return False  # It is still to be worked out.
    return any(same_formula(_times(ours.text, factor), theirs.text) for factor in sorted(factors))


def _is_in_words(text: str) -> bool:
    """As products of letters, `east` and `seat` would be the same."""
    return re.search(rf"{_WORD}(?: [^\W\d]|\.?$)", text) is not None


def _times(formula: str, factor: Fraction) -> str:
    return formula if factor == 1 else f"({formula}) * ({factor})"
