import pytest
from hypothesis import given
from hypothesis import strategies as st

import circuits
from circuits.fitting.corrections import next_lines


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("= 2 + (-2)\n", ["= 0\n"]),
        ("= 5 - 3 + 2", ["= 2 + 2\n"]),
        ("= 2 + 3 * 4", ["= 2 + 12\n"]),
        ("= 7 * (1 - 4)", ["= 7 * -3\n", "= 7 * (-3)\n"]),
        ("= -12", ["Answer: -12\n"]),
        ("= 3 + (", []),
        ("= 1 / 0", []),
    ],
)
def test_the_next_lines_work_one_operation_in_the_lines_own_notation(line, expected):
    assert next_lines(line) == expected


@given(st.integers(0, 10**6))
def test_every_next_line_is_right_and_the_reference_step_is_among_them(seed):
    (problem,) = circuits.generate_problems("arithmetic", 1, seed)
    for line, reference in zip((problem.text, *problem.solution), problem.solution, strict=False):
        lines = next_lines(line)
        assert f"{reference}\n" in lines
        assert not any(circuits.label_steps(problem, [new])[0] for new in lines)
