"""Steps of known truth, which a judge must get right before its word is taken on any other.

They are easy, so passing shows only that it tells a true sum from a false one.
"""

from typing import NamedTuple


class Known(NamedTuple):
    problem: str
    reference: str
    steps: tuple[str, ...]
    """All but the last are right."""
    wrong: bool


def _pair(problem: str, reference: str, *steps: str, false: str) -> tuple[Known, Known]:
    """The last step, and a false one in its place, so that only their truth tells them apart."""
    spoilt = (*steps[:-1], false)
    return Known(problem, reference, steps, False), Known(problem, reference, spoilt, True)


EXAM = (
    *_pair("What is 6 + 3?", "9", "6 + 3 = 9", false="6 + 3 = 700"),
    *_pair("What is 7 * 8?", "56", "7 * 8 = 56", false="7 * 8 = 54"),
    *_pair(
        "A jar holds 20 sweets, and Leo takes 6. How many are left?",
        *("14", "20 - 6 = 14"),
        false="20 - 6 = 31",
    ),
    *_pair(
        "A hall has 5 rows of 9 chairs. How many chairs is that?",
        *("45", "5 * 9 = 45"),
        false="5 * 9 = 40",
    ),
    *_pair("What is (4 + 7) * 2?", "22", "4 + 7 = 11", "11 * 2 = 22", false="11 * 2 = 26"),
    *_pair(
        "Ida buys 3 books at $8 each and a map for $5. How much does she pay?",
        *("29", "3 * 8 = 24", "24 + 5 = 29"),
        false="24 + 5 = 92",
    ),
)
