import time
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.data.problem import Problem
from circuits.data.tasks.equations import label_word_step

PROBLEM = Problem(
    "A problem.",
    answer="7",
    quantities=(Fraction(8), Fraction(12), Fraction(1200), Fraction(10, 3), Fraction(1, 4)),
)
quick = settings(derandomize=True, deadline=None, max_examples=100)


@pytest.mark.parametrize(
    "step",
    [
        "Apples left: 12 - 5 = 7",
        "She has 12 − 5 = 7.",
        "- 12 - 5 = 7",
        "2. Then 5+3=8",
        "5 apples + 3 red apples = 8 apples",
        "5 (apples) + 3 (pears) = 8",
        "$1,000 + $200.00 = $1,200.",
        "3 x 4 = 12",
        "3x4=12",
        "3 boxes × 4 pens per box = 12 pens",
        "$3/hour * 4 hours = $12",
        "5m + 3m = 8m",
        "12 sit-ups - 5 sit-ups = 7 sit-ups.",
        "8 x 1 and 1/2 = 12",
        "24 miles / 2 hours = 12 miles/hour.",
        "3 times 4 equals 12",
        r"\(\frac{24}{2} = 3 \times 4 = 12\)",
        "2 * (1 + 3) = 2 * 4 = 8",
        "2(1 + 3) = 8",
        "5 + 3 = 8 and 8 + 4 = 12",
        "5 + 3 = 8, 8 + 4 = 12",
        "20% of 40 = 8",
        "2/3 of 12 = 8",
        "2 / 8 = 25%",
        "2 / 25 * 100 = 8%",
        "1 1/2 * 8 = 12",
        "He buys 3*4 = <<3*4=12>>12 eggs.",
        "He buys <<3*4=12>>12 eggs.",
        "10 / 3 = 3.33",
        "10 / 3 ≈ 3.3",
        "39 / 5 = 7 remainder 4",
        "Day 2 = 5 + 3 = 8",
        "Day 2 total = 5 + 3 = 8",
        "x = 5 + 3 = 8",
        "8 = 5 + 3",
        "She has 8 (5 + 3 = 8).",
        "5 + 3 = 8 (all of them)",
        "20 * 60 = 1200 minutes = 20 hours",
        "Answer: 7",
        "The answer is 7.0.",
        "Answer: 3 + 4 = 7",
    ],
)
def test_a_true_step_that_reaches_a_quantity_is_right(step: str) -> None:
    assert label_word_step(PROBLEM, step) is False


@pytest.mark.parametrize(
    "step",
    [
        "12 - 5 = 8",
        "12 + 5 = 17",
        "5 - 12 = -7",
        "5 apples + 4 apples = 8 apples.",
        "2 * (1 + 3) = 2 * 5 = 8",
        "5 + 3 = 8 and 8 + 5 = 12",
        "10 / 3 = 3.34",
        "1 / 4 = 40%",
        "8 / 0 = 8",
        "<<3*4=12>> so 3*4 = 13",
        "Answer: 8",
        "Answer: 3 + 5 = 7",
        "5 + 3 = 8, so the answer is 8.",
    ],
)
def test_a_false_or_needless_equation_or_another_answer_is_wrong(step: str) -> None:
    assert label_word_step(PROBLEM, step) is True


@pytest.mark.parametrize(
    "step",
    [
        "",
        "First find the apples.",
        "x = 5",
        "Total = 5",
        "1 hour = 60 minutes",
        "12 - 5 =",
        "x + 3 = 7",
        "x - 3 + 2 = 7",
        "2x + 3 = 7",
        "2 * x + 3 = 7",
        "3 + 4 = 2y",
        "100/5 = 5a/5",
        "3 + 4 = 2 * y",
        "2(x + 3) - 1 = 7",
        "Answer: 3 + 4",
    ],
)
def test_a_step_without_a_numeric_equation_has_no_label(step: str) -> None:
    assert label_word_step(PROBLEM, step) is None


def test_without_a_reference_only_false_equations_are_judged() -> None:
    steps = ("2 + 2 = 5", "2 + 2 = 4", "Answer: 4")
    assert [label_word_step(Problem("?"), step) for step in steps] == [True, None, None]


@pytest.mark.parametrize(
    "step",
    ["9^9^9^9 = 1", "(" * 10_000 + "1 = 1", "1 " + "a" * 1900, "9" * 1900, "1 (" * 600],
    ids=["tower", "brackets", "word", "digits", "openings"],
)
def test_runaway_output_is_dealt_with_quickly(step: str) -> None:
    start = time.process_time()
    assert label_word_step(PROBLEM, step) is not False
    assert time.process_time() - start < 1


@quick
@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(-2, 2))
def test_only_the_true_sum_is_right(a: int, b: int, slip: int) -> None:
    problem = Problem("?", quantities=(Fraction(a + b),))
    step = f"In all: ${a:,} + {b} dollars = ${a + b + slip:,}."
    assert label_word_step(problem, step) is (slip != 0)


@quick
@given(st.text("0123456789.,/-+*^ %()x<>ab", max_size=20))
def test_text_without_an_equals_sign_has_no_label(text: str) -> None:
    assert label_word_step(PROBLEM, text) is None


def test_a_whole_number_is_never_taken_as_rounded():
    problem = Problem("", answer="3", quantities=(Fraction(3),))
    assert label_word_step(problem, "Each gets 7 / 2 = 3") is True
    assert label_word_step(problem, "Each gets 6 / 2 = 3") is False
