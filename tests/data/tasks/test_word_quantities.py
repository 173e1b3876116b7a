import pytest

from circuits.data.tasks.quantities import quantities_of
from circuits.errors import CircuitsError


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("12 - 5", {7}),
        ("8.0", {8}),
        ("(30 - 4) - 7", {26, 23, 11, 19}),
        ("30 - (4 + 7)", {26, 23, 11, 19}),
        ("(30 - 4) + 7", {26, 37, 3, 33}),
        ("(12 / 3) * 6", {4, 72, 2, 24}),
        ("(3 + 4) * 5", {7, 15, 20, 35}),
        ("(20 - 8) / 4", {12, 5, 2, 3}),
        ("(21 - 9) / 4", {12, 3}),
        ("7 + (7 * 3)", {21, 4, 28}),
        ("(5 - 5) * 3 * 0", {0}),
    ],
)
def test_every_natural_order_is_covered_and_no_other(formula: str, expected: set[int]) -> None:
    assert set(quantities_of(formula)) == expected


@pytest.mark.parametrize("formula", ["3 +", "1 / 0", "open('x')", ""])
def test_a_bad_formula_is_refused(formula: str) -> None:
    with pytest.raises(CircuitsError):
        quantities_of(formula)
