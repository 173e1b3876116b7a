"""Read the final answer that a step declares, compare answers, and vote among them."""

import re
from collections import deque
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

from circuits.data.answers.amounts import (
    NUMBER,
    NUMBER_WORDS,
    UNFINISHED,
    Amount,
    read_amount,
    read_value,
)
from circuits.data.answers.markup import (
    LONGEST,
    NUMERAL,
    last_boxes,
    plain_numbers,
    strip_markup,
    undressed,
)
from circuits.data.answers.measures import conversions, read_measure
from circuits.data.answers.sameness import NAMED, are_the_same, items, last_value

__all__ = [
    "NUMERAL", "answer_value", "is_hedged", "latest_declarations", "names_a_time",
    "normalise_answer", "read_answer", "same_answer", "strip_markup",
]  # fmt: skip

_PLAIN = re.compile(r"0|-?[1-9][0-9]{0,99}|True|False")
_DECLARATION = re.compile(
    r"\banswer(?: to (?:the|this) (?:question|problem))?[*_ \t]{0,6}"
    r"(?:(?P<label>[:=])|(?:is|would be|will be)\b[*_ ]{0,3}:?)|(?P<hashes>####)",
    re.IGNORECASE,
)
_CHECKED = re.compile(
    r"(?:check|verif|confirm|test|validat|substitut|plug)\w*(?: in)? (?:the|our|my|this|that)"
    r"(?: final)? \Z",
    re.IGNORECASE,
)
_SUPPOSED = re.compile(
    r"\b(?:if|whether|unless|suppos\w+|assum\w+)(?: that)? (?:the|our|my)(?: final| correct)? \Z",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<!\b[ap])(?<!\bsq)[.!?](?!\d)|\n")
_CLAUSE_END = re.compile(
    _SENTENCE_END.pattern + r"|[,;] | (?:because|since|which|or|maybe)\b|(?<=[\w%°]) \((?!base)"
)
_BETWEEN_BOXES = re.compile(
    r"(?!.*\b(?:so|therefore|thus|hence|then|rather|which|but|no|not|final|answer|giv\w+)\b)"
    r"(?:(?=.*(?:[,;]|\b(?:and|or)\b))[^.!?\n]{0,60}"
    r"|[-\s,;*&\\]*(?:(?:and|or)\s+)?(?:\w+ ?&?=)? ?)",
    re.IGNORECASE | re.DOTALL,
)
_BOX_NAME = re.compile(r"(?<![\w\\])([a-zA-Z]) ?&?= ?\Z")
_ALTERNATIVE = re.compile(
    r"(?P<words>[ %°a-z/]{0,30}?)[\s,;.?(\[-]*"
    r"(?:\b(?:or|maybe|perhaps|possibly|alternatively|(?:but |though )?(?:it )?(?:could|might|may)"
    r"(?: also)? be|unless [a-z ,']{1,40}|(?:actually|wait|sorry|no)[, ]+(?:no[, ]+)?"
    r"(?:it is|it's|it should be|make that))\b[, ]*)+"
    r"(?:(?:else|even|it is|it's|about|approximately|roughly) |≈ ?)*"
    r"(?:[a-z] ?= ?)?(?P<other>(?:-?\.?\d|\(?(?-i:[A-J])\b(?![ '’]+[a-z])|true\b|false\b|\\[a-z])"
    r"(?:[^\n,;)?.]|[.,](?=\d))*)",
    re.IGNORECASE,
)
_UNSURE = re.compile(
    rf"[ a-z]{{0,30}}?(?:[, (]*\bor (?:more|less|fewer|above|below|{'|'.join(NUMBER_WORDS)})\b"
    r"|[,(][ a-z]{0,12}[-\d./]+ (?:(?:is|are) (?:also )?possible|also works|works too))"
)
_BRACKETED = re.compile(r"(?P<words> *)\((?P<other>-?[\d./]+)\??\)")


def read_answer(step: str) -> str | None:
    """The final answer that the step declares, as plain text; None if it declares none.

    A box wins over words, and a later declaration over an earlier one. Only a box may hold
    something other than numbers or a truth value. An answer with an alternative is none.
    """
    if "\\" in step and last_boxes(step):
        answer, after = _boxed(step)
        return answer if answer and not is_hedged(answer, after) else None
    for declaration in latest_declarations(_DECLARATION, step):
        rest = step[declaration.end() : declaration.end() + LONGEST]
        if _PLAIN.fullmatch(plain := rest.strip()):
            return plain
        if (found := _declared(declaration, rest)) is not None:
            return None if is_hedged(*found) else found[0]
    return None


def latest_declarations(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """The last few, from the end. "Check the answer:" and "if the answer is" declare nothing."""
    return [
        found
        for found in reversed(deque(pattern.finditer(text), maxlen=8))
        if not (_CHECKED if ":" in found[0] else _SUPPOSED).search(
            text, max(found.start() - 40, 0), found.start()
        )
    ]


def same_answer(answer: str, reference: str) -> bool:
    """Whether a person would take the answer for the reference.

    The order matters only for equations: `a + b = 6` gives the answer `6`, but `6` does not give
    the line `a + b = 6`.
    """
    if _PLAIN.fullmatch(answer) and _PLAIN.fullmatch(reference):
        return answer == reference
    return are_the_same(_stated(answer), _stated(reference))


def is_hedged(answer: str, after: str) -> bool:
    """Whether the text after an answer offers another, and not the same one in other words."""
    plain = plain_numbers(undressed(after[:LONGEST]))
    if (found := _ALTERNATIVE.match(plain) or _BRACKETED.match(plain)) is None:
        return _UNSURE.match(plain) is not None
    ours = read_value(f"{answer} {found['words'].strip()}") or read_amount(answer)
    other = read_value(found["other"]) or Amount(found["other"].strip(" ("))
    if not (isinstance(ours.value, Fraction) and isinstance(other.value, Fraction)):
        is_estimate = ours.value is None and re.search(r"approx|about|roughly|≈", found[0])
        return not is_estimate and not are_the_same(answer, str(other))
    # The same value, which may be rounded at its last decimal.
    places = len(other.text.partition(".")[2])
    slack = Fraction(1, 10**places) if places or re.search("approx|about", found[0]) else 0
    gaps = [abs(ours.value * f - other.value) for f in conversions(ours.measure, other.measure)]
    return not any(gap == 0 or gap < slack for gap in gaps)


def names_a_time(answer: str) -> str | None:
    """The half of the day or the month after a number, which is no unit: 5 am is not 5 pm."""
    return read_amount(_stated(answer)).sense.lower()[:3] or None


def answer_value(answer: str) -> Fraction | bool | None:
    """The exact value of an answer, or None if it is neither a number nor a truth value."""
    stated = _stated(answer)
    named = NAMED.fullmatch(stated)
    return read_amount(re.split(r"≈|\\approx", named["rest"] if named else stated)[-1]).value


def normalise_answer(answer: str) -> str:
    """An answer without its markup and separators: `$1,200.00` gives `1200`.

    A unit of measure stays, as 3 km is not 3 m. What is only counted goes: `7 apples` gives `7`.
    """
    answer = _boxed(answer)[0] if last_boxes(answer) else answer
    if len(answer) > LONGEST:
        return answer.strip()
    plain = undressed(answer).strip(" \r\n*\"'").rstrip(".").strip()
    has_unknowns = re.search(
        r"(?<![a-zA-Z\\])(?!(?<=\d )x \d|m\b(?<=\d m))[a-zA-Z]{1,2}\b.*=", plain
    )
    is_rounded = re.search(r"[\d}i] ?(?:≈|\\approx)", plain)  # Either side may be the one wanted.
    is_one_sum = not has_unknowns and not is_rounded and len(items(plain)) == 1
    value = last_value(plain) if is_one_sum else read_value(plain)
    return plain if value is None else str(value)


def _stated(answer: str) -> str:
    """As normalised, and with the currency of `$5`, which is not `5 cents`."""
    plain = normalise_answer(answer)
    sign = re.fullmatch(r"\s*-?\\?([$€£¥₹]) ?-?[\d.,\\!{}]+\s*", answer)
    return f"{plain} {sign[1]}" if sign else plain


def _boxed(text: str) -> tuple[str, str]:
    """What the last box holds, with those in one list with it, and the text that follows."""
    boxes = last_boxes(text)
    after = text[boxes[-1].end : boxes[-1].end + LONGEST]
    listed = [(boxes[-1], _with_unit(normalise_answer(boxes[-1].content), after))]
    for later, box in pairwise(reversed(boxes)):
        between = text[box.end : later.start]
        if len(between) > LONGEST or not _BETWEEN_BOXES.fullmatch(undressed(between).strip()):
            break
        listed.append((box, _with_unit(normalise_answer(box.content), between)))
    names = [_BOX_NAME.search(text, max(box.start - 20, 0), box.start) for box, _ in listed]
    if len({name[1] for name in names if name}) == len(listed) > 1:
        pairs = zip(names, listed, strict=True)
        return ", ".join([f"{name[1]} = {own}" for name, (_, own) in pairs if name][::-1]), after
    answers = [listed[0][1]]
    for _, answer in listed[1:]:
        if answer and not any(are_the_same(answer, other) for other in answers):
            answers.insert(0, answer)
    return ", ".join(answers), after


def _with_unit(answer: str, after: str) -> str:
    """A unit may stand outside the box."""
    measure, amount = read_measure(undressed(after[:40]).lstrip(" ")), read_value(answer)
    if measure is None or amount is None or amount.measure or isinstance(amount.value, bool):
        return answer
    return str(Amount(amount.text, measure=measure))


def _declared(declaration: re.Match[str], rest: str) -> tuple[str, str] | None:
    """The value or the list of values, and the text that follows."""
    plain = plain_numbers(undressed(rest)).lstrip(" \r\n*_\"'")
    clause, *following = _CLAUSE_END.split(plain, maxsplit=1)
    if len(rest) == LONGEST and not following:
        return None
    # A Markdown heading, such as "#### 1. Add the apples", starts the same way.
    if declaration["hashes"] and re.match(r"\d+[.)] \w", plain):
        return None
    sentence = _SENTENCE_END.split(plain, maxsplit=1)[0]
    values = [read_value(item) for item in items(sentence.strip(" \r*"))]
    if all(values) and " or " not in sentence:
        return ", ".join(map(str, values)), plain[len(sentence) :]
    value = last_value(clause) or (_only_number(clause) if declaration["label"] else None)
    return None if value is None else (str(value), plain[len(clause) :])


def _only_number(sentence: str) -> Amount | None:
    """The number in `Tom has 7 apples`, if there is no other that it could mean."""
    numbers = list(NUMBER.finditer(sentence))
    if len(numbers) != 1 or UNFINISHED.search(sentence):
        return None
    lead = sentence[: numbers[0].start()]
    is_bound = re.search(r"\b(?:at least|at most|than|over|under|up to) ?$", lead)
    is_prose = re.fullmatch(r"[\w'’ ]+", lead) and not is_bound
    return last_value(sentence[len(lead) :]) if is_prose else None


def groups(answers: Sequence[str | None]) -> list[list[int]]:
    """The places of the answers that are the same, the earliest first. No answer is in none."""
    found: dict[str, list[int]] = {}
    leaders: dict[str, str] = {}
    for place, answer in enumerate(answers):
        if answer is not None:
            if answer not in leaders:
                leaders[answer] = next((a for a in found if _agree(answer, a)), answer)
            found.setdefault(leaders[answer], []).append(place)
    return list(found.values())


def winners(answers: Sequence[str | None], weights: Sequence[float] | None = None) -> list[int]:
    """The places of the answer with the most weight. In a tie it is the one that came first."""
    votes = weights or [1.0] * len(answers)
    return max(groups(answers), key=lambda group: sum(votes[n] for n in group), default=[])


def _agree(first: str, second: str) -> bool:
    """Neither is a reference, so each must pass for the other."""
    return same_answer(first, second) and same_answer(second, first)
