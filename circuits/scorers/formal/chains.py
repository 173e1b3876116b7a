"""Find the chains of relations, such as `3 + 4 = 7 < 8`, among the words of a sentence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from circuits.scorers.formal.claims import Apply, Number, Refusal, Term, is_boolean, walk
from circuits.scorers.formal.grammar import read_term
from circuits.scorers.formal.tokens import EDGE, Token
from circuits.scorers.formal.units import is_unit

_MOST_TOKENS = 1500
_OPERAND_KINDS = ("number", "letter", "truth")
_ACTS_ON_WHAT_FOLLOWS = {
    "half", "twice", "double", "triple", "thrice", "third", "thirds", "quarter", "quarters",
    "fourth", "fifth", "%", "than", "times", "plus", "minus", "root", "square", "cube", "remainder",
    "mod", "modulo", "log", "sin", "cos", "tan", "by", "from",
}  # fmt: skip
_ACTS_ON_WHAT_PRECEDES = {
    "than", "times", "plus", "minus", "mod", "modulo", "remainder", "half", "thirds", "fourths",
    "fifths", "hundred",
}  # fmt: skip


@dataclass(frozen=True)
class Side:
    term: Term
    text: str
    doubt: str = ""
    """Why the words around it may change its value."""
    remainder: Number | None = None


@dataclass(frozen=True)
class Link:
    """Two sides and the relation between them. `left` is `None` if it is not written here."""

    left: Side | None
    relation: str
    """A sign, or `is`."""
    right: Side
    lead: tuple[str, ...]
    """The words between the previous link, or the sentence's start, and this one."""
    continued: bool
    """Whether another link starts from `right`."""
    span: range = range(0)
    """The positions in the sentence of its relation, and of the sides that were read there."""


def links(sentence: Sequence[Token], bound: Mapping[str, Term]) -> list[Link]:
    if len(sentence) > _MOST_TOKENS:
        raise Refusal("a sentence is too long")
    cuts = [n for n, token in enumerate(sentence) if token.kind == "relation" or token.text == "is"]
    found, start = [], 0
    for cut, end in zip(cuts, [*cuts[1:], len(sentence)], strict=False):
        before, after = sentence[start:cut], sentence[cut + 1 : end]
        relation, start = sentence[cut].text, cut + 1
        if relation == "is" and after and after[0].text == "~":
            relation, after = "≈", after[1:]
        right, length = opening_side(after, bound)
        if right is not None:
            left, at = closing_side(before, bound)
            lead = tuple(token.text.lower() for token in before[:at])
            span = range(cut - len(before) + at, end - len(after) + length)
            found.append(Link(left, relation, right, lead, length == len(after), span))
    return found


def opening_side(tokens: Sequence[Token], bound: Mapping[str, Term]) -> tuple[Side | None, int]:
    """The expression that the tokens start with, and its length. Part of one does not count."""
    read = read_term(tokens, 0, bound)
    if read is None:
        return None, 0
    term, end = read
    last, (first, second) = tokens[end - 1], [*tokens[end:], EDGE, EDGE][:2]
    if first.text == "remainder" and second.kind == "number":
        rest = read_term([second], 0, bound)
        if rest is not None and isinstance(rest[0], Number):
            return Side(term, _text(tokens[: end + 2]), remainder=rest[0]), end + 2
    is_aside = first.text == "(" and first.spaced and not first.maths and second.text != "mod"
    if first.kind == "unknown" and last.kind != "word" and first.text[0] != ".":
        return None, 0
    if first.kind == "sign" and first.text not in ")]$" and not is_aside:
        return None, 0
    words = {token.text for token in tokens[max(end - 2, 0) : end + 1]}
    adjoins = first.kind in _OPERAND_KINDS and (last.kind != "word" or is_unit(last.text))
    unclear = adjoins or first.kind == "unknown" or words & _ACTS_ON_WHAT_PRECEDES
    mixed = first.text == "and" and second.kind == "number" and last.kind == "number"
    doubt = "the words after it may belong to it" if unclear or mixed or first.text == "if" else ""
    if first.text.startswith("..") and isinstance(term, Number) and term.places:
        doubt = "its digits go on"
    return Side(term, _text(tokens[:end]), doubt), end


def closing_side(tokens: Sequence[Token], bound: Mapping[str, Term]) -> tuple[Side | None, int]:
    """The longest expression that the tokens end with, and where it starts."""
    start = 0
    while start < len(tokens):
        read = read_term(tokens, start, bound)
        if read is not None and read[1] == len(tokens):
            doubt = _doubt_from(tokens[:start], tokens[start], read[0])
            if doubt is not None:
                return Side(read[0], _text(tokens[start:]), doubt), start
            break
        start += 1
    return None, len(tokens)


def _doubt_from(lead: Sequence[Token], first: Token, term: Term) -> str | None:
    """What the preceding tokens do to an expression. `None` if it is only part of one."""
    earlier, last = [EDGE, EDGE, *lead][-2:]
    if last.text == "-" and first.spaced and earlier.kind == "word":
        return "the dash before it may be a minus"
    if last.kind == "unknown" or (last.kind == "sign" and last.text not in "(["):
        return None
    if last.text == "(" and earlier.kind == "sign":
        return None
    if last.kind in _OPERAND_KINDS or (last.kind == "word" and not first.spaced):
        return None
    if last.text == ":" and earlier.kind in _OPERAND_KINDS and (first.maths or not first.spaced):
        return None
    if last.text == "," and earlier.kind in _OPERAND_KINDS and not first.spaced:
        return None
    words = [token.text.lower().rpartition("-")[2] for token in (earlier, last)]
    acting = words[0] if words[1] in ("of", "the") else words[1]
    counted = words[1] == "of" and any(token.kind == "number" for token in lead[-3:])
    joined = is_boolean(term) and words[1] in ("and", "or", "not")
    unclear = (
        acting in _ACTS_ON_WHAT_FOLLOWS or counted or joined or _is_compound(earlier, last, term)
    )
    return "the words before it may belong to it" if unclear else ""


def _is_compound(earlier: Token, last: Token, term: Term) -> bool:
    """As in `2 hours 30 minutes`, `2 to 3` and `2 and 1/2`."""
    fractional = any(isinstance(part, Apply) and part.operator == "/" for part in walk(term))
    joins = is_unit(last.text) or last.text == "to" or (last.text == "and" and fractional)
    return earlier.kind == "number" and joins


def _text(tokens: Sequence[Token]) -> str:
    return "".join(" " * token.spaced + token.text for token in tokens).strip()
