import time
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.data.answers.declared import read_answer, same_answer

quick = settings(derandomize=True, deadline=None, max_examples=100)


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        ("Answer: 7", "7"),
        ("So the answer is 7.", "7"),
        ("The final answer is: $1,200.00.", "1200"),
        ("**Answer:** **−3**", "-3"),
        ("**Final Answer**:\n-$5", "-5"),
        ("#### 1,234,567", "1234567"),
        ("Answer: 6/8", "3/4"),
        ("Answer: 2 1/2 pies", "5/2"),
        ("Answer: -1½", "-3/2"),
        ("Answer: 0.0000001", "0.0000001"),
        ("Answer: 1e-7", "0.0000001"),
        ("Answer: .5", "0.5"),
        ("Answer: 25%", "25%"),
        ("Answer: 1.5 million", "1500000"),
        ("Answer: 60 km/h", "60 km/h"),
        ("Answer: true.", "True"),
        ("Answer: True and False = False", "False"),
        ("Answer: 3 + 4 = 7", "7"),
        ("Answer: 5 pens + 3 pens = 8 pens", "8"),
        ("Answer: 7 (10 - 7 = 3)", "7"),
        ("The answer is 7, since 10 - 7 = 3.", "7"),
        ("Answer: Tom has 7 apples left.", "7"),
        ("The answer is 5. No, the answer is 6.", "6"),
        (r"$\boxed{5}$, or rather $\boxed{6}$", "6"),
        (r"\boxed{\boxed{1{,}200}}", "1200"),
        (r"\boxed{-\dfrac{3}{4}}", "-3/4"),
        (r"\boxed{1\frac{1}{2}}", "3/2"),
        (r"\boxed{\$18 \text{ a day}}", "18"),
        (r"\boxed{2 \times 10^{-3}}", "0.002"),
        (r"\boxed{2\sqrt{3}}", r"2\sqrt{3}"),
        (r"\boxed{2x}", "2x"),
    ],
)
def test_the_answer_is_the_one_a_person_would_read(step: str, answer: str) -> None:
    assert read_answer(step) == answer


@pytest.mark.parametrize(
    "step",
    [
        "",
        "Apples left: 12 - 5 = 7",
        "Answer:",
        "Answer: 3 + 4",
        "Answer: 3 + 4 =",
        "Answer: 3 x 4",
        "Answer: 3 apples +",
        "Answer: (3 + 4)",
        "Answer: 7 or 8",
        "Answer: not True",
        "Answer: 1/0",
        "Answer: 2**3",
        "The answer is not 7.",
        "The answer is found by adding 3.",
        "#### 1. Add the apples",
        "#### Step 2",
        r"\boxed{}",
        r"\boxed{12",
    ],
)
def test_a_step_that_declares_no_value_has_no_answer(step: str) -> None:
    assert read_answer(step) is None


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("7.0", "7", True),
        ("$1,200", "1200", True),
        ("true", "True", True),
        ("3/4", "0.75", True),
        ("x + 1", "x+1", True),
        (r"\dfrac{\pi}{2}", r"\frac{\pi}{2}", True),
        ("(B)", "B", True),
        ("(B)", "(C)", False),
        ("True", "1", False),
        ("False", "0", False),
        ("0.0000001", "0", False),
        ("1/3", "0.333", False),
        ("1,2", "12", False),
        ("9007199254740993", "9007199254740992", False),
        ("", "", False),
    ],
)
def test_answers_compare_by_exact_value(a: str, b: str, same: bool) -> None:
    assert same_answer(a, b) is same_answer(b, a) is same


@pytest.mark.parametrize("piece", ["9", "(", "\\boxed{", "answer: ", "9^", " ", "#"])
def test_runaway_output_is_refused_quickly(piece: str) -> None:
    step = "Answer: " + piece * 50_000
    start = time.process_time()
    assert read_answer(step) is None
    assert not same_answer(step, "9")
    assert time.process_time() - start < 1


@quick
@given(st.fractions(max_denominator=1000, min_value=-(10**9), max_value=10**9))
def test_a_declared_value_is_read_back(value: Fraction) -> None:
    assert read_answer(f"The answer is **{value}**.") == str(value)
    assert read_answer(f"#### ${value.numerator:,}") == str(value.numerator)


@quick
@given(st.text("0123456789.,/-+ e$%(){}=x½٣", max_size=12))
def test_whatever_is_read_equals_itself(text: str) -> None:
    answer = read_answer(f"Answer: {text}")
    assert answer is None or same_answer(answer, answer)


def test_the_half_of_the_day_and_the_month_are_part_of_an_answer():
    assert not same_answer("5 am", "5 pm") and not same_answer("4 July", "4 March")
    assert same_answer("5 pm", "5 PM") and same_answer("5 pm", "5")
    assert same_answer("5 marbles", "5 decks")
