import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.data.splitting import SPLITS, split_steps
from circuits.errors import CircuitsError

# A `|` marks each boundary that is expected.
SENTENCES = [
    "Pi is 3.14 or so. |Twice that is 6.28.",
    "Take a prime, e.g. 7, i.e. An odd one. |Mr. Li and Dr. Roy agree.",
    "1. Add the pens. |2. Halve them.",
    "**Step 1.** Add them.\n|Step 2. Halve them.",
    "The plan: 1. Add them. |He gets 7. |Then he stops.",
    "It costs $5. |She pays $10. |Change is 10-5=$<<10-5=5>>5.",
    "It costs 5$. |She pays 10$. |Done.",
    r"Let $x = 1. Y = 2$ hold. |Then \(a. B\) holds. |So $z = 3.$ |Good.",
    "We have\n\\[\nx = 1. \n\nY = 2.\n\\]\n|That is all.",
    "So 5! = 120 and n! grows. |Is it even? |Yes!",
    'She said "stop." |J. K. Lee went to room No. 4 at 9 a.m. on Monday.',
    "Run `a. B` now. |Done.",
    "she has 3. |she buys 2.",
    "他有三个。|她有四个。",
]
LINES = [
    "a = 1\n|b = 2\n\n\n|  c = 3\n",
    "\n\na = 1\r\n|b = 2\r\n\r\n|c = 3\r|d = 4",
    "See:\n|$$\nx = 1\n$$\n|Done",
    "\\begin{align*}\na &= 1 \\\\[2pt]\nb &= 2\n\\end{align*}\n|Done",
    "Code:\n|```python\nx = 1\n\ny = 2\n```\n|Done",
    "Code:\n|```\nnever\nclosed",
    "An open \\[ bracket\n|does not swallow\n|the rest",
    "She has $5\n|He has 2*3=$<<2*3=6>>6\n|Both have $11",
    "One\n---\n|Two",
    "<think>\nOne\n|Two\n</think>\n\n|Three",
    "<think>\n\n</think>\n\nOne\n|Two",
    "Intro\n|<think>\nOne</think>|Two",
]
PARAGRAPHS = [
    "a\nb\n\n|c\n \t\n|d",
    "a\r\nb\r\n\r\n|c",
    "$$\na\n\nb\n$$\n\n|c",
    "<think>a $$ b</think> |c $$ d",
]
AUTO = [
    "a\nb\n\n|c\n\n|d",
    "One. Two.\n|Three.\n\n|Answer: 3",
    "One. |Two.",
    "<think>\nOne. |Two.\n</think>\n|Three. Four.\n|Five.",
]
CASES = {"sentence": SENTENCES, "line": LINES, "paragraph": PARAGRAPHS, "auto": AUTO}


@pytest.mark.parametrize(("by", "marked"), [(by, text) for by in CASES for text in CASES[by]])
def test_text_is_cut_where_a_reader_would_cut_it(by: str, marked: str) -> None:
    assert split_steps(marked.replace("|", ""), by) == tuple(marked.split("|"))


@pytest.mark.parametrize("text", ["", " \r\n\n", "<think>\n</think>\n"])
def test_text_with_nothing_in_it_has_no_steps(text: str) -> None:
    assert split_steps(text, "line") == ()


def test_an_unknown_unit_is_refused() -> None:
    with pytest.raises(CircuitsError, match=r"'word'.*sentence"):
        split_steps("a", "word")


@pytest.mark.parametrize("piece", ["\\[ ", "\\( ", "$", "`", " ", "\n", ".", "\\begin{a}", "a. "])
def test_runaway_output_is_split_whole(piece: str) -> None:
    text = "Start " + piece * 10_000
    assert "".join(split_steps(text)) == text


PIECES = [*"aB1.!? \n\r$`é😀", "\r\n", "\\[", "\\]", "```", "e.g. ", "<think>", "</think>"]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from(SPLITS))
def test_steps_join_back_and_each_says_something(pieces: list[str], by: str) -> None:
    text = "".join(pieces) + "x"
    steps = split_steps(text, by)
    assert "".join(steps) == text
    assert all(step.replace("<think>", "").replace("</think>", "").strip() for step in steps)
    assert not any(step.startswith("\n") for step in steps[1:])
