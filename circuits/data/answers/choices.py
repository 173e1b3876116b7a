"""The choices that a problem lists, so that an answer may be given by its letter or its text."""

import re
from string import ascii_uppercase

from circuits.data.answers.declared import normalise_answer, same_answer
from circuits.data.answers.markup import undressed
from circuits.data.answers.sameness import CHOICE

_LETTER = re.compile(r"\( ?([A-J]) ?\)[.:]?|(?:^|(?<=\s))([A-J])[.):](?=\s)")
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
    for mark in _LETTER.finditer(text):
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
