"""The shipped chat kit, on its real model."""

import pytest

import circuits
from circuits import Solution
from circuits.steering.kit.files import SHIPPED

PROBLEM = "A box holds 8 eggs. How many eggs are in 7 boxes?"


def test_it_takes_under_15_mb():
    assert 0 < sum(p.stat().st_size for p in SHIPPED["chat"].rglob("*") if p.is_file()) < 15e6


@pytest.mark.real
def test_it_flags_a_typed_slip_and_judges_no_text_without_a_number():
    steps = ("There are 7 * 8 = 56 eggs.", "There are 7 + 8 = 15 eggs.")
    solutions = [Solution(PROBLEM, (step,)) for step in steps]
    solutions.append(Solution("Name a bird.", ("The gull.",)))
    checked = circuits.check(solutions, "graph", circuits.load("chat"))
    right, wrong, other = (own.verdicts[0] for own in checked)
    assert wrong.flagged and right.risk < 0.5 < wrong.risk and other.risk is None
