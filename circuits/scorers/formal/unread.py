"""Find arithmetic that no claim covers. A step that holds any cannot be said to be right.

Each token becomes one character, its shape, and calculations are patterns of shapes. A step has
unread arithmetic if:

1. a sign of a result follows a calculation, and no link reads the two;
2. a numeral that is in no claim closely follows a calculation, as in `12 + 5, or 99`; or
3. a calculation with signs is in no claim, and does not merely announce the next one.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from circuits.data.answers.amounts import NUMBER_WORDS
from circuits.scorers.formal.chains import Link
from circuits.scorers.formal.tokens import Token

_SHAPES = {
    "number": "n", "letter": "v", "word": "w", "pause": ",", "stop": ".", "relation": "<",
    "=": "=", "⇒": ":", ":": ":", "(": "(", ")": ")", "-": "+", "+": "+", "*": "+", "/": "+",
    "÷": "+", "^": "+", "%": "%", "$": "$",
} | {
    backslash + name: "f"
    for name in ("√", "gcd", "lcm", "log", "ln", "sin", "cos", "tan", "max", "min")
    for backslash in ("", "\\")
}  # fmt: skip
"""One character for a token, by its text or else its kind. Any other is `?`."""
_OPERATIONS = {
    "b": r"add(?:ing)?|sum|subtract(?:ing)?|difference|multiply(?:ing)?|product|divid(?:e|ing)",
    "u": r"half|twice|doubl(?:e|ing)|tripl(?:e|ing)",
    "p": r"squared|cubed|factorial|!",
    "o": r"of|than",
}
"""The finer shapes of words: before two operands, before one, after one, and between two."""
_OPERATION = re.compile("|".join(f"(?P<{s}>{words})" for s, words in _OPERATIONS.items()), re.I)
_RESULT = re.compile(
    r"(?:^|(?<=[w,:=]))[(+$?]{0,9}"
    r"(?:n[n)?%]{0,9}[+%:]{1,2}[(+$w?f]{0,3}n|n?f[(+f]{0,9}n)[n()+$?%f,]{0,60}?(?<!,)"
    r"(?P<sign>=|(?<=n):)w{0,3}[+$]{0,2}(?=n(?![n()+$?%f]{0,60}[v=]))"
)
"""A calculation with no letter in it, a sign of its result, and a numeral that ends the chain."""

# In the finer shapes, `N` is a numeral of a claim, and `/` the sign within `3/4` or `45-54`.
_WORD = "[wbuo]"
_IN_WORDS = rf"(?:bo?\$?n%?{_WORD}{{1,3}}|uo?|n(?:%|w)ow?)\$?n|np"
_WITH_SIGNS = rf"[nN][)%]{{0,9}}{_WORD}{{0,3}}[+/][(+$]{{0,9}}[nN]|f\(?[nN]"
_OFFERED = re.compile(
    rf"(?:(?:{_IN_WORDS}|n\+n)w{{1,4}}|(?:{_IN_WORDS}|{_WITH_SIGNS})[)%]{{0,9}}w?[,(:]{{1,2}}w{{0,3}})"
    r"[+$]{0,2}n"
)
_TERM = rf"(?:[)%]{{0,9}}(?:{_WORD}{{0,3}}\+|\?)[(+$f]{{0,9}}n(?:/n)?)"
_CALCULATION = re.compile(rf"(?<![v/nN])(?<![vN)]\+)n(?:/n)?{_TERM}++(?![)+(]{{0,9}}v)")
_OFFERED_BEFORE = re.compile(r"n[w%]{0,3}[,(]w{0,3}[($]*$")
_NUMERAL = re.compile("[nN]")


@dataclass
class Sentence:
    """With what the parser made of it."""

    tokens: Sequence[Token]
    claimed: dict[int, str] = field(default_factory=dict)
    """By position, the text of the claim or the fact that a token is in."""


def has_unchecked_calculation(sentences: Sequence[Sentence], forms: Sequence[str]) -> bool:
    """Of one step. `forms` are the texts of its claims that come from no link."""
    tokens, claimed = list[Token](), dict[int, str]()
    for sentence in sentences:
        claimed |= {len(tokens) + at: text for at, text in sentence.claimed.items()}
        tokens += sentence.tokens
    shapes = "".join(_finer_shape(tokens, at, at in claimed) for at in range(len(tokens)))
    return bool(_OFFERED.search(shapes)) or not all(
        _announces(found, tokens, claimed) or _is_within(tokens[slice(*found.span())], forms)
        for found in _CALCULATION.finditer(shapes)
    )


def has_unread_sum(sentence: Sequence[Token], found: Sequence[Link]) -> bool:
    """Whether it gives the result of a calculation on numerals in a way that no link covers."""
    read = {position for link in found if link.left for position in link.span}
    shapes = "".join(map(_shape, sentence))
    signs = (result.start("sign") for result in _RESULT.finditer(shapes))
    # A link may have read only the divisor of `12 : 4 = 3`.
    return any(sign not in read or shapes[:sign].endswith("n:n") for sign in signs)


def _announces(found: re.Match[str], tokens: Sequence[Token], claimed: Mapping[int, str]) -> bool:
    """Whether the next numeral is in a claim on the same numbers, and none is offered before."""
    shapes = found.string
    following, start = _NUMERAL.search(shapes, found.end()), found.start()
    if following is None or _OFFERED_BEFORE.search(shapes[max(start - 12, 0) : start]):
        return False
    numerals = {tokens[at].text for at in range(*found.span()) if shapes[at] == "n"}
    return numerals <= set(re.findall(r"[\d.,]*\d", claimed.get(following.start(), "")))


def _is_within(tokens: Sequence[Token], forms: Sequence[str]) -> bool:
    written = "".join(token.text for token in tokens)
    return any(written in form.replace(" ", "") for form in forms)


def _shape(token: Token) -> str:
    has_digit = token.kind == "unknown" and token.text[0].isdigit() and ":" not in token.text
    if has_digit or token.text.lower().partition("-")[0] in NUMBER_WORDS:
        return "n"
    return _SHAPES.get(token.text) or _SHAPES.get(token.kind, "?")


def _finer_shape(tokens: Sequence[Token], at: int, is_claimed: bool) -> str:
    token = tokens[at]
    if token.kind != "stop" and (operation := _OPERATION.fullmatch(token.text)):
        return str(operation.lastgroup)
    if at and token.text in ("/", "-") and not (token.spaced or tokens[at + 1].spaced):
        return "/" if tokens[at - 1].kind == tokens[at + 1].kind == "number" else "+"
    shape = _shape(token)
    return "N" if is_claimed and shape == "n" else shape
