"""Cut a step into clauses of numbers, letters, words and signs."""

import re
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile
from typing import Literal

from circuits.data.answers.amounts import NUMBER_WORDS
from circuits.scorers.formal.claims import Refusal
from circuits.scorers.formal.latex import CLOSE, OPEN, plain_text
from circuits.scorers.formal.units import is_unit

LONGEST_TEXT = 8000
_BRACKET = 30
"""How many tokens of a bracket are searched for a letter."""

Kind = Literal["number", "truth", "letter", "word", "sign", "relation", "pause", "stop", "unknown"]


@dataclass(frozen=True)
class Token:
    kind: Kind
    text: str
    spaced: bool = True
    """Whether a space comes before it."""
    maths: bool = False
    """Whether it was in LaTeX's maths mode."""


EDGE = Token("stop", "")
"""Stands before the first token and after the last."""

_NOTE = re.compile(r"<<([^<>\n]*)>>")
_ASIDE = re.compile(
    r"(?<=[\s\x02\x03])\((?![\x02\x03 ]*(?:not |true|false|mod|base))"
    r"[\x02\x03 ]*[a-z]{2}[\w ,'’$.%\x02\x03-]*\)",
    re.IGNORECASE,
)
_PLAIN = r"[\x02 ]*-?\$?\d(?:[\d,.]*\d)?(?:/\d+)?[\x03 ]*?"
_ALONE = r"(?<![\w,.])"
_COMES_TO = (
    r",? (?:is|=|gives|leaves|to get|(?:we|you) get)(?: us)?"
    r"(?= [\x02 ]*-?\$?\d[\d,.]*+(?! ?[-+*/÷^=x(\d]))"
)
_SPELT = rf"(?:{'|'.join(NUMBER_WORDS)})\b"
_SPOKEN = rf"(?:{_SPELT}(?:-{_SPELT})?|\d+)"
_SPOKEN_SUM = re.compile(
    rf"(?<![-\w]){_SPOKEN}(?: (?:plus|minus|times|divided by) {_SPOKEN}){{1,9}} "
    rf"(?:is|equals|makes) {_SPOKEN}",
    re.IGNORECASE,
)
_PHRASES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\b(?:is|are) (?:approximately|about|roughly)(?: equal to)?(?= \$?\d)", "is ~"),
        (r"= *(?:approximately|about|roughly|around|~)|≅|≃", "≈"),
        (r",? (?:which )?(?:is equal to|equals(?: to)?)\b|==", " ="),
        (r"(?<=[\d)]),? (?:with )?(?:a )?(?:remainder(?: of)?|[Rr]) ?(?=\d)", " remainder "),
        (r"\b(?:evaluates|simplifies|reduces) to\b|\bresults in\b|→|->", " is "),
        (
            r"(?<=\d),? (?:which )?(?:makes|gives|totals|yields|comes to|adds up to"
            r"|(?:would|will) be|(?<=which )is)(?: us)?(?: a total of)?(?= \$?-?\d)",
            " is",
        ),
        (
            rf"(?<!of )(?<!\w and )\b[Tt]he sum of ({_PLAIN}) and ({_PLAIN})(?= is| ?=)",
            r": \1 + \2",
        ),
        (
            rf"(?<!of )(?<!\w and )\b[Tt]he product of ({_PLAIN}) and ({_PLAIN})(?= is| ?=)",
            r": \1 * \2",
        ),
        # After `by` a sum is never refuted, since other words may belong to it.
        (
            rf"\b(?:[Aa]dd(?:ing)?|sum of) ({_PLAIN}) (?:to|and) ({_PLAIN}){_COMES_TO}",
            r"by \1 + \2 is",
        ),
        (rf"\b[Ss]ubtract(?:ing)? ({_PLAIN}) from ({_PLAIN}){_COMES_TO}", r"by (\2) - (\1) is"),
        (
            rf"\b(?:[Mm]ultiply(?:ing)?|product of) ({_PLAIN}) (?:by|and) ({_PLAIN}){_COMES_TO}",
            r"by \1 * \2 is",
        ),
        (rf"\b[Dd]ivid(?:e|ing) ({_PLAIN}) by ({_PLAIN}){_COMES_TO}", r"by (\1) / (\2) is"),
        (rf"{_ALONE}({_PLAIN}) more than ({_PLAIN}){_COMES_TO}", r"by \1 + \2 is"),
        (rf"{_ALONE}({_PLAIN}) (?:less|fewer) than ({_PLAIN}){_COMES_TO}", r"by (\2) - (\1) is"),
        (rf"{_ALONE}({_PLAIN}) and ({_PLAIN}) (?:makes?|more is)(?= \d)", r"by \1 + \2 is"),
        (rf"\b[Hh]alf of ({_PLAIN}){_COMES_TO}", r"by (\1) / 2 is"),
        (rf"\b(?:[Tt]wice|[Dd]oubling) ({_PLAIN}){_COMES_TO}", r"by 2 * \1 is"),
        (r"\b(?:factors|factori[sz]es|(?:can be|is) factor(?:i[sz])?ed) (?:as|into|to)\b:?", "="),
        (r"\bfactori[sz]ation of ([\x02 ]*[\d,]+[\x03 ]*) is\b:?", r"factors: \1 ="),
        (r"(= ?\d+)(?:st|nd|rd|th)\b", r"\1"),
        (r"\bmultiplied by\b", "*"),
        (r"(?<=\d) added to (?=\$?\d)", " + "),
        (r"\bdivided by\b", "÷"),
        (r"\bis (?:greater|more|larger) than(?= -?\$?\d)", " exceeds "),
        (r"\bis (?:less|smaller) than(?= -?\$?\d)", " undercuts "),
        (r"(?<=\d) ?(?:percent|per cent)\b", "%"),
        (r"\bsqrt(?=\()", "√"),
        (r"=>", "⇒"),
        (r"<=", "≤"),
        (r">=", "≥"),
        (r"(?<= )!=", "≠"),
        (r"∧|&&", " and "),
        (r"∨", " or "),
        (r"¬", " not "),
        (r"[€£¥₹]|\b(?:Rs\.?|USD) ?(?=\d)", "$"),
        (r"(?<=\d [-+*/÷=]) *\n *(?=\$?\d)", " "),
    )
]
_TOKEN = re.compile(
    r"(?P<unknown>\d+(?::\d+)+|0\d+|\d+(?:\.\d+){2,}|\d+_\w+|\\[A-Za-z]+|\.{2,})"
    r"|(?P<number>(?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?"
    r"|(?<![A-Za-z])\.[0-9]+)(?:e[-+]?[0-9]{1,2}(?![0-9]))?)"
    r"|(?P<truth>(?i:true|false)\b)"
    r"|(?P<letter>[A-Za-z](?:_\w+|(?![A-Za-z]|['’][a-z]|-[a-z]{3})))"
    r"|(?P<word>[A-Za-z]+(?:['’][a-z]*|-[A-Za-z]{2,}|_\w+)*)"
    r"|(?P<relation>[=≈≠<≤>≥])"
    r"|(?P<sign>[-+*/÷^()\[\]%$⌊⌋⌈⌉|√]|(?<=[\d)])!)"
    r"|(?P<pause>[,:\"“”⇒—])"
    r"|(?P<stop>[.;?!\n])"
    r"|(?P<other>\S)"
)
_SPOKEN_SIGNS = {"times": "*", "plus": "+", "minus": "-", "x": "*", "X": "*"}
_SPOKEN_RELATIONS = {"exceeds": ">", "undercuts": "<"}


def sentences(text: str) -> list[list[Token]]:
    """The sentences and lines of a text, each ending with its stop. Notes are left out."""
    if len(text) > LONGEST_TEXT:
        raise Refusal(f"it is longer than {LONGEST_TEXT:,} characters")
    plain = _ASIDE.sub(" ", plain_text(_NOTE.sub("", text))) + "\n"
    plain = _SPOKEN_SUM.sub(_in_digits, plain)
    for pattern, replacement in _PHRASES:
        plain = pattern.sub(replacement, plain)
    found: list[list[Token]] = [[]]
    for token in _in_context(_scan(plain)):
        found[-1].append(token)
        if token.kind == "stop":
            found.append([])
    return [_with_comparisons(sentence) for sentence in found if len(sentence) > 1]


def notes(text: str) -> list[list[Token]]:
    """GSM8K's calculator notes, such as `<<3*4=12>>`."""
    return [sentence for note in _NOTE.findall(text) for sentence in sentences(note)]


def asides(text: str) -> list[list[Token]]:
    """The remarks in brackets that `sentences` leaves out."""
    found = _ASIDE.findall(plain_text(_NOTE.sub("", text)))
    inner = (aside[1:-1].replace(OPEN, " ").replace(CLOSE, " ") for aside in found)
    return [sentence for aside in inner for sentence in sentences(aside)]


def _in_digits(spoken: re.Match[str]) -> str:
    def value(words: re.Match[str]) -> str:
        return str(sum(NUMBER_WORDS[word] for word in words[0].split("-")))

    text = re.sub(rf"\b{_SPELT}(?:-{_SPELT})?", value, spoken[0].lower())
    return spoken[0] if text == spoken[0].lower() else f"by {text}"


def _with_comparisons(sentence: list[Token]) -> list[Token]:
    """In `(1 > 2) or True` the comparison is an operand, and nobody asserts it."""
    if not any(token.kind == "truth" for token in sentence):
        return sentence
    depths = accumulate((token.text == "(") - (token.text == ")") for token in sentence)
    return [
        replace(token, kind="sign") if depth > 0 and token.text in "≠<≤>≥" else token
        for token, depth in zip(sentence, depths, strict=True)
    ]


def _scan(plain: str) -> list[Token]:
    tokens: list[Token] = []
    depth, end, spaced = 0, 0, True
    for match in _TOKEN.finditer(plain):
        text, spaced, end = match[0], spaced or match.start() > end, match.end()
        if text in (OPEN, CLOSE):
            depth, spaced = depth + (1 if text == OPEN else -1), True
            continue
        kind: Kind = "unknown" if match.lastgroup == "other" else match.lastgroup  # type: ignore[assignment]
        tokens += _symbols(Token(kind, text, spaced, depth > 0), tokens[-1] if tokens else EDGE)
        spaced = False
    return tokens


def _symbols(token: Token, before: Token) -> list[Token]:
    """In `3xy`, and in maths mode, a short run of letters is no word."""
    attached = before.kind == "number" and not token.spaced
    if token.kind != "word" or len(token.text) > 3 or not (attached or token.maths):
        return [token]
    if is_unit(token.text) or token.text in ("and", "or", "not", "of", "per", "mod", "is"):
        return [token]
    if not re.fullmatch("[a-cx-z]+", token.text):
        return [replace(token, kind="unknown")]
    return [
        Token("letter", letter, token.spaced and not n, token.maths)
        for n, letter in enumerate(token.text)
    ]


def _in_context(tokens: list[Token]) -> list[Token]:
    """Settle what depends on the neighbours: `x` may be times, and `a` or `m` a word."""
    settled = [EDGE]
    for n, (token, after) in enumerate(zip(tokens, [*tokens[1:], EDGE], strict=False)):
        before = settled[-1]
        may_be_sign = token.text in _SPOKEN_SIGNS and not _is_factor(tokens[n : n + _BRACKET])
        if may_be_sign and _is_between_operands(before, token, after):
            token = replace(token, kind="sign", text=_SPOKEN_SIGNS[token.text])
        elif token.text in _SPOKEN_RELATIONS and before.kind == "number":
            token = replace(token, kind="relation", text=_SPOKEN_RELATIONS[token.text])
        elif token.kind == "letter" and _is_word(before, token, after):
            token = replace(token, kind="word")
        settled.append(token)
    return settled[1:]


def _is_factor(tokens: list[Token]) -> bool:
    """Whether the first is a variable, as in `2x(x + 4)`, unlike the `x` of `2x(3 + 4)`."""
    inside = takewhile(lambda token: token.text != ")" and token.kind != "stop", tokens[2:])
    opens = len(tokens) > 1 and tokens[1].text == "(" and not tokens[1].spaced
    return tokens[0].kind == "letter" and opens and any(t.kind == "letter" for t in inside)


def _is_between_operands(before: Token, token: Token, after: Token) -> bool:
    if token.kind == "word":
        return after.kind in ("number", "letter") or after.text in ("$", "(")
    if after.text == "(":
        spaced_alike = token.spaced == after.spaced and not token.maths
        return spaced_alike and (before.kind in ("number", "word") or before.text in (")", "%"))
    follows = before.kind in ("number", "word", "letter") or before.text in (")", "%", "$")
    return follows and (after.kind == "number" or after.text == "$")


def _is_word(before: Token, token: Token, after: Token) -> bool:
    if token.maths:
        return False
    if token.text in ("a", "I") and after.kind == "word" and after.text not in ("and", "or", "is"):
        return token.spaced
    if token.text in "mgLlhs" and before.kind == "number":
        return token.spaced
    return token.text in "hsLl" and before.text == "/" and not token.spaced and not before.spaced
