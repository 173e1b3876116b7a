"""The options of a multiple-choice problem, and the answers that name one."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from circuits.data.answers.declared import normalise_answer, same_answer
from circuits.data.answers.markup import undressed
from circuits.data.answers.sameness import CHOICE

_LISTED = re.compile(r"\( ?([A-J]) ?\)[.:]?|(?:^|(?<=\s))([A-J])[.):](?=\s)")
_ENDING = 4000


def with_option(answer: str, problem: str) -> str:
    """`B` and `29` both become `(B) 29`, if the problem offers that."""
    options = _options(problem)
    if not options:
        return answer
    choice = CHOICE.fullmatch(answer)
    if choice and (letter := (choice["bracketed"] or choice["bare"]).upper()) in options:
        if re.search(r"\( ?[A-J] ?\)|\b(?:or|and) [A-J]\b", choice["text"] or ""):
            return answer  # It names several.
        return f"({letter}) {options[letter]}"
    fitting = [letter for letter, text in options.items() if same_answer(answer, text)]
    return f"({fitting[0]}) {options[fitting[0]]}" if len(fitting) == 1 else answer


def _options(problem: str) -> dict[str, str]:
    """The last run of letters from A. Parts of a question, which ask something, are none."""
    if "A" not in problem:
        return {}
    text, marks = undressed(problem[-_ENDING:]), list[re.Match[str]]()
    for mark in _LISTED.finditer(text):
        letter = mark[1] or mark[2]
        if letter == "A" and len(marks) < 3:
            marks = [mark]
        elif marks and letter == ascii_uppercase[len(marks)]:
            marks.append(mark)
    if len(marks) < 2:
        return {}
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    texts = [text[m.end() : end].strip().split("\n")[0] for m, end in zip(marks, ends, strict=True)]
    texts = [normalise_answer(re.sub(r"(?:,? (?:or|and)|[,;])$", "", one)) for one in texts]
    is_list = all(texts) and not any("?" in one for one in texts[:-1])
    return dict(zip(ascii_uppercase, texts, strict=False)) if is_list else {}


_MARK = re.compile(r"\s*\(?([A-Za-z]) ?[).:]\s*")
_LETTER = re.compile(r"\(?([A-Za-z])\)?\.?")


def unmarked(options: Sequence[str]) -> list[str]:
    """Without their letters, if they run `A)`, `B)` and so on."""
    marks = [found and found[1].upper() for found in map(_MARK.match, options)]
    is_marked = marks == list(ascii_uppercase[: len(options)])
    return [(_MARK.sub("", option, count=1) if is_marked else option).strip() for option in options]


def listed(options: Sequence[str]) -> str:
    return "\n".join(f"({mark}) {x}" for mark, x in zip(ascii_uppercase, options, strict=False))


def letter_of(answer: str, count: int) -> str | None:
    """`B` for `b` or `(B)`, if there are so many options."""
    found = _LETTER.fullmatch(answer.strip())
    return found[1].upper() if found and found[1].upper() in ascii_uppercase[:count] else None


def reference_for(answer: str | None, reference: str, problem: str) -> str:
    """The reference in the form that the answer takes: an option's letter, or what it says."""
    options = _options_in(problem)
    if answer is None or not options:
        return reference
    letter = letter_of(reference, len(options))
    if letter is None and reference in options:
        letter = ascii_uppercase[options.index(reference)]
    if letter is None or letter_of(answer, len(options)):
        return reference if letter_of(reference, len(options)) else letter or reference
    text = options[ascii_uppercase.index(letter)]
    return text if same_answer(answer, text) else reference


def _options_in(problem: str) -> list[str]:
    """Those that end the problem, as `listed` writes them or on one line."""
    _, found, rest = problem.rpartition("(A) ")
    options = []
    for mark in ascii_uppercase[1:] if found else ():
        option, found, rest = rest.partition(f"({mark}) ")
        options.append(option.strip())
        if not found:
            break
    return options if len(options) > 1 else []
