"""What a word-problem template holds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Template:
    """A word problem with its numbers, people and objects left open.

    The text and the steps may use `{A}` and `{B}` (two people), `{he}`, `{him}` and `{his}`
    (pronouns for A), and `{things}`; `{He}`, `{His}` and `{Things}` open a sentence.
    """

    name: str
    text: str
    """The problem, with its numbers as `{a}` to `{d}`."""
    ranges: tuple[tuple[int, int], ...]
    """The least and the greatest value of each number."""
    steps: tuple[str, ...]
    """Lines like `Left: a - b`. Later steps call the first result `x` and the second `y`."""
    things: str = ""
    """The plural nouns to choose from, separated by commas."""
