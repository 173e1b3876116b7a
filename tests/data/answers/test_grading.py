"""From a solution's text and a reference to the grade that a person would give."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits import Solution, check
from circuits.data.answers import symbolic
from circuits.data.answers.conclusions import solution_answer
from circuits.data.answers.declared import groups, normalise_answer, same_answer
from circuits.data.splitting import split_steps

quick = settings(derandomize=True, deadline=None, max_examples=60)

# A reference, the answers that are right, and those that are wrong.
BOXED = [
    ("8k", ["8 k", r"8 \cdot k"], ["8", "8j"]),
    ("5m", ["m \\cdot 5"], ["5", "5m^2"]),
    ("4ab", ["4ba"], ["4", "4a"]),
    ("10s^5", ["10s^{5}"], ["10s^7", "10"]),
    ("x + 4y - 8 = 0", ["x + 4y = 8", "y = 2 - x/4"], ["5x - y + 2 = 0", "0", "x + 4y = 0"]),
    ("x^2 + y^2 = 9", ["y^2 + x^2 - 9 = 0"], ["(x-2)^2 + y^2 = 9", "9"]),
    ("y = 2x + 1", ["2x + 1", "y = 1 + 2x"], ["y = 2x - 1"]),
    ("y = 3", ["3", "y=3.0"], ["x = 3"]),
    (
        "6",
        ["a + b = 6", "2 * 3 = 6", "six", "6.0", "06"],
        ["2 * 3", "3(3)", "2 4", "6 \\text{ or } 7"],
    ),
    ("a = 1, b = 8", ["b = 8, a = 1", "(1, 8)"], ["a = 3, b = 8", "a = 8, b = 1", "8"]),
    ("52_8", ["52_{8}", "52", r"52_{\text{eight}}", "52 \\text{ (base 8)}", "52₈"], ["52_6", "42"]),
    ("2F_{16}", ["2F", "2f_16"], ["2", "2E_{16}"]),
    ("9 km", [r"9 \text{ kilometres}", "9", "9000 m", "9km"], ["9 m", r"9\,\mathrm{kg}", "9000"]),
    (r"20 \text{ m}^2", ["20", "20 square meters", "20 m²"], ["20 m", "20 m^3", "20 cm^2"]),
    ("40 km/h", ["40 kph", "40 km per hour"], ["40 m/s", "40 mph", "40 km/s"]),
    ("90 minutes", ["1.5 hours", "1 hour 30 minutes"], ["90 seconds", "90 hours 5 minutes"]),
    (
        "2",
        ["2 hours", "2 pens in 5 days"],
        ["2 hours 10 minutes", "2 thirds", "2 out of 9", "2 pi"],
    ),
    (r"\$4", ["4", "4 dollars", "400 cents"], ["4 cents", "4 euros"]),
    (r"35\%", ["35", "0.35", "35 percent", "7/20"], ["3.5", r"0.35\%"]),
    (r"60^\circ", ["60", "60 degrees"], ["60 radians"]),
    ("20°C", ["20", "20 degrees Celsius", "20°"], ["20°F"]),
    (r"3\sqrt{2} \text{ cm}", [r"\sqrt{18}", r"3\sqrt2 \text{ cm}"], [r"3\sqrt{2} \text{ m}", "3"]),
    (r"4:30 \text{ p.m.}", ["4:30 PM", "4:30", "16:30"], ["4:30 am", "2:15"]),
    ("2:3", ["2/3", "4:6"], ["3:2"]),
    ("-7,2", ["2, -7", r"\{2, -7\}", r"x = 2 \text{ or } x = -7"], ["2", "-7.2", "-7, 2, 3"]),
    (r"1 \pm \sqrt{5}", [r"1 - \sqrt5, 1 + \sqrt5"], [r"1 + \sqrt5"]),
    (r"\{1, 4\}", [r"\{4,1\}", "4, 1"], [r"\{1\}"]),
    ("(3, 8)", [r"\left( 3, 8 \right)", "(3.0, 16/2)"], ["(8, 3)", "[3, 8]", "8"]),
    ("(1,2), (5,0)", ["(5,0), (1,2)"], ["(2,1), (5,0)", "(1,2)"]),
    (r"x \in (2, 6]", ["(2,6]", r"2 < x \le 6"], ["[2,6]"]),
    (r"(-\infty, 0) \cup (4, \infty)", ["(-inf, 0) U (4, inf)"], [r"(4, \infty)"]),
    (
        r"\begin{pmatrix} 1 & -2 \\ 0 & 1/2 \end{pmatrix}",
        [r"\begin{bmatrix}1&-2\\0&\frac{1}{2}\end{bmatrix}"],
        [r"\begin{pmatrix} 1 & 0 \\ -2 & 1/2 \end{pmatrix}"],
    ),
    (r"\begin{pmatrix} 2 \\ -5 \end{pmatrix}", ["(2, -5)", r"\langle 2,-5 \rangle"], ["(-5, 2)"]),
    (r"\frac{\sqrt{3}}{3}", ["1/sqrt(3)", "√3/3", "3^(-1/2)"], ["0.577", "0.57735027"]),
    (r"\frac{1}{2}x", ["x/2", "0.5x"], [r"\frac{1}{2x}"]),
    (r"\frac{1}{2^{99}}", ["2^{-99}"], ["2^{-98}", "0"]),
    (r"0.8\overline{3}", [r"\frac56"], ["0.83"]),
    ("1 + 2i", ["2i + 1", r"\frac{5}{1-2i}"], ["1", "1 - 2i"]),
    (r"\text{east}", ["East"], ["seat"]),
    ("D", ["(D)", r"\text{(D) } 12", "D. twelve", "d"], ["(A)", "(D) or (A)", "(D), (A)"]),
]


def grade(text, reference, problem="Find it."):
    answer = solution_answer(split_steps(text), problem)
    return answer is not None and same_answer(answer, reference)


@pytest.mark.parametrize(("reference", "right", "wrong"), BOXED, ids=lambda v: str(v)[:20])
def test_a_boxed_answer_gets_a_persons_grade(reference, right, wrong):
    passed = [a for a in (reference, *right, *wrong) if grade(rf"So $\boxed{{{a}}}$.", reference)]
    assert passed == [reference, *right]


@pytest.mark.parametrize(
    ("text", "reference", "right"),
    [
        ("Answer: 8 km", "8 m", False),
        ("#### 8 kg", "8 g", False),
        (r"It is $\boxed{8}$ km.", "8 m", False),
        (r"It is $\boxed{8}$ in all.", "8 m", True),
        ("Therefore, she walks 8 km.", "8 m", False),
        ("Therefore, she walks 8 km.", "8", True),
        ("Answer: 5 pm", "5 am", False),
        ("Answer: 5 p.m.", "5 pm", True),
        ("Answer: 8k", "8", False),
        ("Answer: 52_6", "52_8", False),
        ("Answer: 52 (base 6)", "52_8", False),
        ("Answer: 52 in base 8", "52_8", True),
        ("Answer: 5x - y + 2 = 0", "x + 4y - 8 = 0", False),
        ("Answer: x + 4y = 8", "x + 4y - 8 = 0", True),
        ("The answer is $5x - y + 2 = 0$.", "x + 4y - 8 = 0", False),
        ("So the equation of the line is $x + 4y = 8$.", "x + 4y - 8 = 0", True),
        ("Answer: a = 3, b = 8", "a = 1, b = 8", False),
        ("Answer: a = 1 and b = 8", "a = 1, b = 8", True),
        ("The answer is x = 4, since 2x = 8.", "4", True),
        (r"\boxed{\sqrt{2} \approx 1.41}", r"\sqrt2", True),
        (r"\boxed{\sqrt{2} \approx 1.41}", "1.41", True),
        (r"\boxed{(2,300)}", "2300", False),
        (r"\boxed{9}", r"9^{\text{th}}", True),
        (r"\boxed{\text{no solution}}", r"\emptyset", True),
        (r"\boxed{10^{10^{10}}}", "7", False),
        ("Answer: 6 third graders", "6", True),
        ("Answer: 2 and a half hours", "2", False),
        ("So option C is correct.", "C", True),
        ("Answer: 2, 9", "2", False),
        ("Answer: 1/2, 9", "9, 0.5", True),
        ("Answer: 2 and 9", "9, 2", True),
        ("Answer: (2, 9)\nThat is the point.", "(2,9)", True),
        ("Answer: {2, 9}", r"\{9,2\}", True),
        ("Answer: 2*sqrt(3)\nDone.", r"\sqrt{12}", True),
        ("The answer is $2$ and $9$.", "2, 9", True),
        ("So the roots are $x = 2$ and $x = 9$.", "2, 9", True),
        ("Answer: 7, which is 3 more than 4.", "7", True),
        (r"$x = \boxed{2}$ or $x = \boxed{9}$", "9, 2", True),
        (r"$\boxed{1}$, $\boxed{2}$, and $\boxed{9}$", "1, 2, 9", True),
        ("\\[\\boxed{2}\\]\nand\n\\[\\boxed{9}\\]", "2, 9", True),
        (r"The least is \boxed{2} and the greatest is \boxed{9}.", "2, 9", True),
        (r"$\boxed{2}$ or $\boxed{9}$", "9", False),
        (r"First $\boxed{2}$. Then $\boxed{9}$.", "9", True),
        (r"We get $\boxed{2}$, so the total is $\boxed{9}$.", "9", True),
        (r"$\boxed{1/2}$ or $\boxed{0.5}$", "1/2", True),
        ("Answer: 1/2 (or 0.5)", "1/2", True),
        ("Answer: 1/2 or 50%", "1/2", True),
        ("Answer: 120 minutes (or 2 hours)", "120", True),
        (r"$\boxed{\frac{1}{3}}$, or approximately 0.333.", "1/3", True),
        (r"$\boxed{\sqrt{2}}$, or about 1.41.", r"\sqrt2", True),
        ("The answer is (C) because (A) is even.\nSo 4 fails.", "C", True),
        ("**Answer: C**\n\nIt has 3 sides.", "C", True),
        ("Answer: C) 12\nThe rest are odd.", "C", True),
        ("The answer is C, since 3 * 4 = 12.", "(C)", True),
        ("The answer is (A) and (C).", "A", False),
        ("Answer: 9\nThe answer is simple.", "9", True),
        (r"\boxed{9}. We check our answer: 9 * 4 = 36.", "9", True),
        ("Answer: 9\nI verified the answer: it is fine.", "9", True),
        (r"\boxed{9} dollars for four hats.", "9", True),
        (r"$x = \boxed{9}$, $y = \boxed{2}$", "x = 2, y = 9", False),
        (r"$x = \boxed{2}$, $y = \boxed{9}$", "(2, 9)", True),
        (r"$x = \boxed{2}$ and $y = \boxed{2}$", "y = 2, x = 2", True),
        ("Answer: 2, 9, 9", "2, 2, 9", False),
        ("Answer: 9, 2, 2", "2, 2, 9", True),
        ("Answer: 9", "9 (apples)", True),
        ("Answer: 9 m", "9 (km)", False),
        ("Answer: 9 mol", "9 g", False),
        ("If the answer is 9, we get a contradiction.", "9", False),
        ("Answer: 9\nIf the answer is 8, we get a contradiction.", "9", True),
        ("Answer: 9. Actually, it is 8.", "9", False),
        ("Answer: 9, unless tax counts, then 8", "9", False),
        ("Answer: 9. Wait, 3 * 4 = 12, so that holds.", "9", True),
        ("Answer: 1200 cents", r"\$1,\!200", False),
        (r"\boxed{x < 2 \text{ or } x > 9}", r"(-\infty, 2) \cup (9, \infty)", True),
        (r"\boxed{x < 2 \text{ or } x \ge 9}", r"(-\infty, 2) \cup (9, \infty)", False),
        (r"\boxed{[[1, 2], [3, 9]]}", r"\begin{pmatrix} 1 & 2 \\ 3 & 9 \end{pmatrix}", True),
        (r"\boxed{[[1, 3], [2, 9]]}", r"\begin{pmatrix} 1 & 2 \\ 3 & 9 \end{pmatrix}", False),
        (r"\boxed{\text{an ellipse}}", "ellipse", True),
        ("Answer: Paris\nIt lies on the Seine.", "paris", True),
    ],
)
def test_a_solution_gets_a_persons_grade(text, reference, right):
    assert grade(text, reference) is right


@pytest.mark.parametrize(
    "hedge",
    [
        "Answer: 21 (or 22)",
        "Answer: 21 or 22",
        "Answer: 21, or maybe 22",
        "Answer: 21 (possibly 22)",
        "Answer: 21 (22?)",
        "Answer: 21 (22 is also possible)",
        "Answer: 21\nOr 22",
        "Answer: 21 or twenty-two",
        "Answer: 21 apples (or 22 apples)",
        "Answer: 21 (but it could be 22)",
        "The answer is 21. Or perhaps 22.",
        "The answer is either 21 or 22.",
        "The answer is 21 or more.",
        "Answer: at least 21",
        "#### 21 (or 22)",
        "<answer>21 or 22</answer>",
        r"$\boxed{21}$ (or 22)",
        r"$\boxed{21}$ or $22$",
        r"$\boxed{21 (or 22)}$",
        "The answer is 21.\nAnswer: 21 (or 22)",
        "So it is $21$ or $22$.",
        "The answer is (A) or (B).",
        "Answer: A (or B)",
    ],
)
def test_a_hedged_answer_is_right_for_none_of_its_guesses(hedge):
    assert not any(grade(hedge, reference) for reference in ("21", "22", "A", "B"))


def test_the_problem_says_what_an_answer_means():
    choose = "Which is odd? (A) 10 (B) 15 (C) 20"
    assert grade("Answer: 15", "B", choose) and grade("Answer: B", "15", choose)
    assert not grade("Answer: 10", "B", choose) and not grade("Answer: A", "15", choose)
    assert grade("Answer: 2 or 9", "2, 9", "Find all x.") and not grade("Answer: 2 or 9", "2", "")
    assert not grade("Answer: $5", "5 cents", "A pen costs 5 cents. What does it cost?")
    assert not grade(r"\boxed{2(x + 1)}", "2x + 2", "Expand $2(x + 1)$.")


def test_equal_formulas_share_a_vote():
    assert groups(["2x + 2", "7", "2(x + 1)", "x + y = 7", "7.0"]) == [[0, 2], [1, 4], [3]]


@pytest.mark.parametrize(("flag", "answer"), [(True, "7"), (False, "12")])
def test_a_grade_that_contradicts_the_reference_is_reported(flag, answer):
    def record(correct):
        steps = (f"Answer: {answer}",)
        solution = Solution("Pens?", steps, reference="12", answer=answer, correct=correct)
        return next(check([solution], "z3")).to_record()

    assert record(flag)["correct"] is record(not flag)["correct"] is (not flag)
    assert "12" in record(flag)["conflict"] and record(not flag)["conflict"] is None


def test_the_time_limit_holds_off_the_main_thread(monkeypatch):
    assert same_answer("x + 3", "3 + x")
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(symbolic, "TIME_LIMIT", 0.2)
        start = time.monotonic()
        with pytest.warns(UserWarning, match="took over"):
            assert not pool.submit(same_answer, "(x + y + z + 1)^{900}", "(x + 2)^{900}").result()
        assert time.monotonic() - start < 3
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda n: same_answer(f"x + {n}", f"{n + n % 2} + x"), range(8))
        assert list(found) == [True, False] * 4


def test_numbers_and_truth_values_need_no_sympy():
    code = (
        "import sys\nfrom circuits.data.answers import declared as answers, symbolic\n"
        "for a in ('7', '-3.5', 'True', '1/2', '7 km', '1, 2'):\n"
        "    answers.same_answer(answers.read_answer('Answer: ' + a), '8')\n"
        "sys.exit('sympy' in sys.modules or symbolic._verifier._process is not None)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@quick
@given(st.lists(st.integers(-99, 99), min_size=2, max_size=5, unique=True), st.randoms())
def test_a_list_is_right_in_any_order_and_wrong_with_one_missing(values, random):
    shuffled = [rf"$\boxed{{{value}}}$" for value in random.sample(values, len(values))]
    reference = ",".join(map(str, values))
    assert grade(" and ".join(shuffled), reference)
    assert not grade(" and ".join(shuffled[1:]), reference)


PIECES = [
    *"0127xAB()[]{}+-/^=_%$°,.: \n", " or ", " and ", " km", " hours ", r"\boxed{", r"\frac",
    r"\overline{3}", "Answer: ", "So ", "True", r"\text{", "<answer>",
]  # fmt: skip


@settings(quick, max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.sampled_from(["", r"\boxed{"])
)
def test_any_text_gives_no_answer_or_one_that_equals_itself(text, opening):
    answer = solution_answer([f"Answer: {opening}{text}" + "}" * bool(opening)])
    assert answer is None or not normalise_answer(answer) or same_answer(answer, answer)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("3 km/h", "3 km", False),
        ("60 mph", "60 miles", False),
        ("5 meters per second", "500 cm", False),
        ("3 km/h", "3", True),
        ("36 km/h", "10 m/s", True),
        ("3 km a day", "3 km", True),
        ("12 dollars per hour", "12 dollars", True),
    ],
)
def test_a_speed_is_no_distance(one, other, same):
    assert same_answer(one, other) == same_answer(other, one) == same
