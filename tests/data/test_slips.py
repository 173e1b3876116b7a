import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits import Problem
from circuits.data.tasks.equations import label_word_step, values_in
from circuits.data.tasks.slips import slips

PROBLEM = "Ann buys 6 boxes of 14 pens, and loses 9. How many are left?"
STEPS = ("She buys 6 boxes * 14 pens/box = 84 pens, so 84 in all.", "Then 84 - 9 = 75 are left.")


def every(steps, number=0, problem=PROBLEM):
    found = [slips(problem, steps, number, random.Random(seed)) for seed in range(60)]
    return {kind: {own[kind] for own in found} for kind in found[0]}


def test_each_kind_changes_only_its_part_and_carries_the_result_on():
    found = every(STEPS)
    assert "She buys 6 boxes * 14 pens/box = 94 pens, so 94 in all." in found["arithmetic"]
    assert found["operation"] == {"She buys 6 boxes + 14 pens/box = 20 pens, so 20 in all."}
    assert "She buys 6 boxes * 9 pens/box = 54 pens, so 54 in all." in found["quantity"]
    assert "omission" not in found  # 6 - 9 would stand out by its sign
    assert every([STEPS[0], "Then 84 + 9 = 93."])["omission"] == {"Then 6 + 9 = 15."}


@pytest.mark.parametrize(
    "step",
    [
        "First count the pens.",
        "6 * 14 = 85",
        "6 * 14 = <<6*14=84>>84",
        "2 * 42 = 84 + 0",
        "1" * 9999,
    ],
)
def test_a_step_with_no_plain_true_sum_gets_none(step):
    assert every([step]) == {}


@pytest.mark.parametrize(
    ("step", "slip"),
    [
        (r"$1{,}0 \times 3$ and \( 6 \times 14 = 84 \)", r"$1{,}0 \times 3$ and \( 6 + 14 = 20 \)"),
        ("$1,200 x 3 = $3,600", "$1,200 + 3 = $1,203"),
        ("$2.50 * 3 = $7.50", "$2.50 + 3 = $5.50"),
    ],
)
def test_the_notation_is_kept(step, slip):
    assert slip in every([step])["operation"]


@given(st.lists(st.integers(1, 999), min_size=3, max_size=3), st.integers(0, 99))
def test_a_slip_is_wrong_and_only_a_miscalculation_is_false(numbers, seed):
    a, b, c = numbers
    steps = (f"It is {a} * {b} = {a * b}.", f"So {a * b} + {c} = {a * b + c}.")
    known = Problem("", quantities=tuple(values_in(steps[0]) | values_in(steps[1])))
    found = slips(f"Take {a}, {b} and {c}.", steps, 0, random.Random(seed))
    for kind, slip in found.items():
        assert label_word_step(known, slip) is True
        assert bool(label_word_step(Problem(""), slip)) == (kind == "arithmetic")


def test_a_right_step_of_another_order_is_no_slip():
    found = every(["10 + 5 = 15", "15 + 7 = 22"], problem="Add 10, 5 and 7.")
    assert found["quantity"] and "omission" not in found
    assert not found["quantity"] & {"10 + 7 = 17", "7 + 5 = 12"}
