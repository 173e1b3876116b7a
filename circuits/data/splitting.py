"""Split a solution's text into steps that join back to it exactly."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from circuits.errors import CircuitsError

SPLITS = ("auto", "line", "paragraph", "sentence")

# No span may hold its own opening mark, so a run of unclosed marks costs one pass.
MATHS = re.compile(
    r"""(?<!\\)(?:
        \$\$ .+? \$\$
      | \\\[ (?:(?!(?<!\\)\\\[).)*? \\\]
      | \\\( (?:(?!\\\().)*? \\\)
      | \\begin\{(?P<name>\w+\*?)\} (?:(?!\\begin\{(?P=name)\}).){0,5000}? \\end\{(?P=name)\}
      # A price has no closing sign: the next `$` follows a space or comes before a number.
      | (?<!\d)\$ (?=\.?\d|<<) (?:(?!\.\ [A-Z][a-z])[^$\n])+ (?<![\s=(])\$ (?!\.?\d|<<)
      | (?<!\d)\$ (?![\s\d]|\.\d|<<) (?:\\\$|(?!\n\s*\n)[^$])+? (?<![\s\\])\$ (?!\d)
      | (?<!\d)\$\ (?!\d) [^$\n]+ \ \$ (?!\ ?\d)
    )""",
    re.VERBOSE | re.DOTALL,
)
_UNBROKEN = re.compile(
    r"^[ \t]*(?P<fence>`{3,}+|~{3,}+)[^`\n]*\n.*?(?:^[ \t]*(?P=fence)|\Z)"
    r"|```.+?```|`[^`\n]+`|" + MATHS.pattern,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
# White space stays with the step before it, but for the indentation of the next line.
_LINE_END = re.compile(r"[\r\n](?:\s*[\r\n])?")
_THINKING_END = re.compile(r"</think>(?:\s*[\r\n]|\s*)", re.IGNORECASE)
_FILLER = re.compile(r"</?think>|^[ \t]*(?:-{3,}|\*{3,}|_{3,})[ \t\r]*$", re.I | re.MULTILINE)
_OPENING_TAG = re.compile(r"<think>", re.IGNORECASE)

_STOP = re.compile(r"""[.!?](?:["'”’)*_$]|\\[)\]]){0,4}[^\S\r\n]+(?=\S)|[。！？](?=\w)""")
_ABBREVIATION = re.compile(
    r"\b(?:(?i:e\.g|i\.e|vs|cf|approx|eqs?|eqn|figs?|resp)|Mrs?|Ms|Dr|Prof|St|Mt|[A-Z]\. ?[A-Z])\Z"
    r"|: 1\Z|\.\.\Z"
)
_BEFORE_A_NUMBER = re.compile(r"\b(?:No|Rs|Jan|Feb|Aug|Sept?|Oct|Nov|Dec|pp?)\Z")
_ITEM_NUMBER = re.compile(r"(?:<think>)?[\s#*_>-]*(?:step )?(?:\d{1,3}|[a-z]|[ivx]+)", re.I)
_DISPLAY = re.compile(r"[ \t]*(?:\$\$|\\\[|\\begin\{)")
_LOOK_BACK = 24


def split_steps(text: str, by: str = "auto") -> tuple[str, ...]:
    """The steps of a text. There are none if it holds only white space and `<think>` tags.

    `auto` takes paragraphs if there are three or more, else lines, and else sentences. It chooses
    once for a `<think>` block and once for what follows.
    """
    check_split(by)
    sections = _cut(text, [tag.end() for tag in _THINKING_END.finditer(text)])
    return _without_filler([piece for section in sections for piece in _pieces(section, by)])


def check_split(by: str) -> None:
    if by not in SPLITS:
        raise CircuitsError(f"cannot split by {by!r}: choose from {', '.join(SPLITS)}")


def _pieces(text: str, by: str) -> list[str]:
    if by == "auto":
        for unit, fewest in (("paragraph", 3), ("line", 2)):
            if len(_without_filler(pieces := _pieces(text, unit))) >= fewest:
                return pieces
        return _pieces(text, "sentence")
    inside = bytearray(len(text) + 1)
    for span in _UNBROKEN.finditer(text):
        inside[span.start() + 1 : span.end()] = b"\1" * (len(span[0]) - 1)
    return _cut(text, [end for end in _ENDS[by](text) if not inside[end]])


def _cut(text: str, positions: list[int]) -> list[str]:
    return [text[start:end] for start, end in pairwise([0, *positions, len(text)])]


def _without_filler(pieces: list[str]) -> tuple[str, ...]:
    """Joins tags, rules and blanks to the step before them, or an opening tag to the next."""
    steps: list[list[str]] = []
    waiting: list[str] = []
    for piece in pieces:
        if _FILLER.sub("", piece).strip():
            steps.append([*waiting, piece])
            waiting = []
        elif waiting or not steps or _OPENING_TAG.search(piece):
            waiting.append(piece)
        else:
            steps[-1].append(piece)
    if steps:
        steps[-1] += waiting
    return tuple("".join(parts) for parts in steps)


def _line_ends(text: str) -> Iterator[int]:
    return (gap.end() for gap in _LINE_END.finditer(text))


def _paragraph_ends(text: str) -> Iterator[int]:
    return (gap.end() for gap in _LINE_END.finditer(text) if gap[0] not in ("\n", "\r", "\r\n"))


def _sentence_ends(text: str) -> Iterator[int]:
    """A line break ends a sentence too, unless the sentence goes on in display maths."""
    for line_start, line_end in pairwise([0, *_line_ends(text), len(text)]):
        start = line_start
        for stop in _STOP.finditer(text, line_start, line_end):
            if _ends_sentence(stop, start):
                yield (start := stop.end())
        is_finished = text[start:line_end].rstrip().endswith((".", "!", "?"))
        if is_finished or not _DISPLAY.match(text, line_end):
            yield line_end


def _ends_sentence(stop: re.Match[str], start: int) -> bool:
    text, position = stop.string, stop.start()
    before = text[max(start, position - _LOOK_BACK) : position]
    after = text[stop.end() : stop.end() + 2]
    if stop[0][0] == "!" and re.search(r"(?:[\d)]|\b[a-z])\Z", before):
        return after[0].isupper()  # Otherwise it is a factorial.
    if stop[0][0] != ".":
        return not after[0].islower()
    return not (
        (after[0].islower() and not before[-1:].isdigit())
        or _ABBREVIATION.search(before)
        or _ITEM_NUMBER.fullmatch(text, start, position)
        or (after[0].isdigit() and _BEFORE_A_NUMBER.search(before))
        or (re.search(r"\b[A-Z]\Z", before) and re.fullmatch(r"[A-Z]\.", after))
    )


_ENDS: dict[str, Callable[[str], Iterator[int]]] = {
    "line": _line_ends,
    "paragraph": _paragraph_ends,
    "sentence": _sentence_ends,
}
