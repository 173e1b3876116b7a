"""Both back ends give these verdicts, from text to note."""

import os
import shutil
import signal
import subprocess
import sys
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits import check
from circuits.data.tasks.arithmetic import ARITHMETIC_EXAMPLES
from circuits.data.tasks.boolean import BOOLEAN_EXAMPLES
from circuits.data.tasks.expressions import parse
from circuits.data.tasks.simplification import worked_solution
from circuits.errors import CircuitsError
from circuits.scorers.formal import parser
from circuits.scorers.formal.claims import Claim, Variable, apply, number
from circuits.scorers.formal.lean import LeanScorer
from circuits.scorers.formal.parser import parse_step
from circuits.scorers.formal.z3_checker import Z3Scorer
from circuits.scorers.scorer import Evidence, text_evidence
from circuits.solution import Solution

STORY = "Mira runs a stall. How much does she earn?"
SUM = "(6 - (2 * 5)) * (-3 + 1)"
LOGIC = "(True and (not False)) or False"


@pytest.fixture(scope="module")
def lean():
    if not os.environ.get("LEAN") and shutil.which("lean") is None:
        pytest.skip("Lean is not installed")
    with LeanScorer(time_limit=60) as scorer:
        yield scorer


@pytest.fixture(scope="module", params=["z3", "lean"])
def scorer(request):
    return Z3Scorer() if request.param == "z3" else request.getfixturevalue("lean")


def judge(scorer, *steps, problem=STORY):
    return scorer.score([Evidence(problem, steps)])[0]


# The problem, the steps with a gap in the last, what is right there, and what is wrong.
PAIRS = [
    (STORY, ["Muffins made: 24 + 18 = @"], "42", "43"),
    (STORY, ["2 * (3 + 4) = 2 * @ = 14"], "7", "8"),
    (STORY, ["She sold <<3*4=@>>@ pies."], "12", "14"),
    (STORY, ["She earns 3 x $1,200.50 = $@."], "3,601.50", "3,600.50"),
    (STORY, ["4 boxes * 6 eggs/box = @ eggs"], "24", "26"),
    (STORY, ["€12 − €20 = @"], "-€8", "€8"),
    (STORY, ["So 15% of 80 = @"], "12", "15"),
    (STORY, ["20% of 50 is @."], "10", "12"),
    (STORY, ["12 / 48 * 100 = @%"], "25", "20"),
    (STORY, ["3/8 = @%"], "37.5", "35"),
    (STORY, ["1/2 + 1/4 = @"], "3/4", "1"),
    (STORY, ["6 ÷ 3/4 = @"], "8", "4.5"),
    (STORY, ["2 1/2 * 4 = @"], "10", "4"),
    (STORY, ["2 hours + 30 minutes = @ minutes"], "150", "32"),
    (STORY, ["2 hours = @ minutes"], "120", "100"),
    (STORY, ["$2 million * 3 = $@"], "6,000,000", "600,000"),
    (STORY, [r"\[ \frac{3}{4} \times 20 \text{ kg} = \boxed{@} \]"], "15", "16"),
    (STORY, [r"We get $\binom{5}{2} + 3! - \sqrt{16} + 2^{-1} = @$."], "12.5", "14"),
    (STORY, [r"\( \lfloor 17/5 \rfloor + |2 - 9| + 0^0 = @ \)"], "11", "13"),
    (STORY, ["**Total:** 2**3 + 1 = **@**"], "9", "7"),
    (STORY, ["10 / 3 = @"], "3.33", "3.35"),
    (STORY, ["50 / 8 = @ buses"], "7", "8"),
    (STORY, ["22 / 7 ≈ @"], "3.14", "3.4"),
    (STORY, ["17 ÷ 5 = 3 remainder @"], "2", "1"),
    (STORY, ["17 mod 5 = @"], "2", "3"),
    (STORY, ["3 + 4 = @ * 2 = 14"], "7", "8"),
    (STORY, ["3 + 4 + 2 = @ + 2 = 9"], "7", "9"),
    ("What is 46 * 7?", ["6 * 7 = 42, carry 4.", "4 * 7 = @ + 4 = 32"], "28", "27"),
    (STORY, ["2.5 * 3 = @"], "7.5", "7"),
    (STORY, ["2.5 * 3 = @ cups"], "7.5", "8"),
    (STORY, ["$4.99 + $3 = $@"], "7.99", "8"),
    (STORY, ["2.5 * 3 = @, rounded up."], "8", "9"),
    (STORY, ["She doesn't rest, so 2 * 6 = 12 and 12 + 7 = @."], "19", "20"),
    (STORY, ["There is no error here: 12 + 7 = @."], "19", "20"),
    ("The operation of a mill costs 12 and 7.", ["12 + 7 = @"], "19", "20"),
    (STORY, ["2 * 6 = 12, and the sum of 12 and 7 is @."], "19", "20"),
    (STORY, ["2 * 6 = 12, so 12 + 7 makes @."], "19", "20"),
    (STORY, ["<think>12 + 7 = @</think>"], "19", "20"),
    (STORY, [r"We have $84 = 2^2 \cdot @ \cdot 7$."], "3", "5"),
    (STORY, [r"The prime factorization of 84 is $2^2 \cdot @ \cdot 7$."], "3", "5"),
    (STORY, ["84 factors as 4 * @."], "21", "22"),
    (STORY, ["x^2 + 7x + 10 = (x + 2)(x + @)"], "5", "4"),
    (STORY, ["Factoring, 6x + 9 = 3(@x + 3)."], "2", "3"),
    ("Factor 2x^2 + 7x + 3.", ["= (@x + 1)(x + 3)"], "2", "3"),
    (STORY, ["2x^2 + 14x + 20 = 0", "Factoring gives (x + 2)(x + @) = 0."], "5", "4"),
    ("Solve 1 < 3x - 2 < 10.", ["3 < 3x < 12", "1 < x < @"], "4", "3"),
    ("Solve 1 < 3x - 2 < 10.", ["@ < 3x < 12"], "3", "5"),
    ("Solve -6 <= -2x < 8.", ["3 >= x > @"], "-4", "4"),
    (STORY, [r"$0.\overline{4} = @$"], "4/9", "2/5"),
    (STORY, [r"Let $x = 0.1\overline{6}$.", "Then $6x = @$."], "1", "2"),
    (STORY, ["0.(45) * 11 = @"], "5", "4"),
    (
        "What is 7^2 - 3^2?",
        ["Let a = 1 and b = 2.", "Let a = 7 and b = 3.", "a - b = @"],
        "4",
        "-1",
    ),
    (STORY, ["Cost of k hats = k * 4 = 4k", "4k = 20", "k = @"], "5", "6"),
    (SUM, ["= -4 * -2", "Step 2: multiply by 2.", "= @"], "8", "2"),
    (STORY, ["-20 / 3 = @"], "-6.67", "-6.68"),
    (SUM, ["= -4 * -2", "Now we come to part 2.", "= @"], "8", "2"),
    (STORY, ["Total cost = 5 * 20", "Total cost = @"], "100", "120"),
    (STORY, ["Since 3 * 4 @ 11, she has enough."], ">", "<="),
    (STORY, ["Let x = 5.", "Then y = x + 3 = @."], "8", "9"),
    (STORY, ["Let x = 5.", "Then x^2 + 1 = @."], "26", "11"),
    (STORY, ["2x + 3 = 11", "2x = @"], "8", "14"),
    (STORY, ["y = 1/7", "So 2y - 1 - 9y = @"], "-2", "0"),
    (STORY, ["3x = 10", "x = @"], "3.33", "3.5"),
    (STORY, ["x + y = 10", "x - y = 2", "So x = @."], "6", "4"),
    ("Solve 2x + 3 = 11.", ["x = @"], "4", "7"),
    (STORY, ["-2x + 3 < 7", "x @ -2"], ">", "<"),
    (STORY, ["3(x + 2) = 3x + @"], "6", "2"),
    (STORY, ["Expanding, (x + 1)^2 = x^2 + @"], "2x + 1", "1"),
    (STORY, ["(True or False) and not True = @"], "False", "True"),
    (STORY, ["(3 > 2) and (1 > 2) = @"], "False", "True"),
    (STORY, ["price = 4", "total = price * 3 = @"], "12", "13"),
    (STORY, ["3 + 4 = 7 and 7 * 2 = @"], "14", "15"),
    ("Evaluate the arithmetic expression below.\n3 + 4 * 2", ["= 3 + @"], "8", "6"),
    (STORY, ["p = True", "p and False = @"], "False", "True"),
    (SUM, ["= (6 - @) * (-3 + 1)\n"], "10", "7"),
    (SUM, ["= (6 - 7) * (-3 + 1)\n", "= @ * (-3 + 1)\n"], "-1", "-4"),
    (SUM, ["= -4 * -2", "= @"], "8", "-8"),
    (SUM, ["= (6 - 10 * (-3", "= @"], "8", "-8"),
    (SUM, ["Answer: @"], "8", "9"),
    (STORY, ["Cost: 3 * 4 = 12 = @"], "12", "15"),
    (SUM, ["1. Evaluate the innermost brackets: (2 * 5) = @"], "10", "7"),
    (SUM, ["Now the expression becomes: (6 - @) * (-3 + 1)"], "10", "7"),
    (SUM, ["This can be split: A = 6 - (2 * 5), B = -3 + 1", "A * B = @"], "8", "6"),
    (LOGIC, ["= (True and @) or False"], "True", "False"),
    (LOGIC, ["= True or False", "= @"], "True", "False"),
    (LOGIC, ["2. `(not False)` evaluates to `@`."], "True", "False"),
]


@pytest.mark.parametrize(("problem", "steps", "right", "wrong"), PAIRS)
def test_a_right_step_is_proved_and_its_wrong_twin_refuted(scorer, problem, steps, right, wrong):
    good, bad = (
        judge(scorer, *steps[:-1], steps[-1].replace("@", filling), problem=problem)
        for filling in (right, wrong)
    )
    assert (good.risk, good.flagged, good.note[:16]) == (0.0, False, "arithmetic holds"), good.note
    assert (bad.risk, bad.flagged, bad.note[:7]) == (1.0, True, "refuted"), bad.note


@pytest.mark.parametrize(
    ("problem", "steps", "why"),
    [
        (STORY, [""], "no equation"),
        (STORY, ["She walks home."], "no equation"),
        (STORY, ["3 * 4 = 12", "Answer: 12"], "restates"),
        (SUM, ["= 8", "Answer: 8"], "restates"),
        (STORY, ["Total = 12"], "restates"),
        (STORY, ["She has <<55=55>>55 shells."], "restates"),
        (STORY, ["2x + 3 = 11"], "to be solved"),
        (STORY, ["x^2 - 5x + 6 = 0", "x = 2", "x = 3"], "more than one value"),
        (STORY, ["Let x = 2.", "Now let x = 3."], "defines"),
        (STORY, ["2 * 6 = 12. Is it wrong that 12 + 7 = 20?"], "rejected"),
        ("Work in base 7.", ["2 * 3 = 6 and 6 + 2 = 99"], "another base"),
        (STORY, ["2 * 6 = 12 and 12 + 7 = 20#"], "cannot be read"),
        (STORY, ["7 / 2 = 3"], "rounded"),
        (STORY, ["10 / 3 = 3.34"], "rounded up"),
        (STORY, ["2 feet + 30 cm = 32 cm"], "cannot convert"),
        (STORY, ["0.333 * 9 = 3"], "rounded"),
        (STORY, ["7 + 5 = 2, carry 1."], "column"),
        ("What is 47 + 35?", ["4 + 3 = 8 with the carried 1."], "column"),
        (STORY, ["Let x = 0.4...", "9x = 4"], "digits go on"),
        (STORY, ["t = 5", "t = t + 1"], "new value"),
        (STORY, ["t = 2 + 3", "Now t = 9."], "new value"),
        (STORY, ["3n = 12", "Let n be the number of hats.", "n = 9"], "defines"),
        (STORY, ["The distance in t hours = 60t"], "defines"),
        (STORY, ["Day 2 = 3 * 4"], "name a quantity"),
        (STORY, ["(x + 2)^2 = x^2 + 20"], "to be solved"),
        (STORY, ["x * y = (x + 6) * (y - 2)"], "to be solved"),
        (STORY, ["x^2 + 20 = (x + 6)(x - 2)"], "to be solved"),
        (STORY, ["2(x + 1)(x + 2) - x(x + 5) = (x + 6)(x - 2)"], "to be solved"),
        (STORY, ["Then 2 + 2 = 5, a contradiction."], "rejected"),
        (STORY, ["So 1/4 = 20 pupils."], "share"),
        (STORY, ["The last digit of 2^10 is 4."], "`is`"),
        (STORY, ["Half of 6 + 4 = 5"], "words before"),
        (STORY, [r"$\sin 30 + 1 = 1.5$"], "cannot be read"),
        (STORY, ["9:30 - 8:45 = 45 minutes"], "no equation"),
        ("Add 5 and 4 in base 7.", ["5 + 4 = 12"], "another base"),
        (STORY, ["1 / 0 = 0"], "divides by zero"),
        (STORY, ["1 + 1 = 2. 9^9^9^9 = 1"], "too large"),
        (STORY, ["((99^99)^99)^99 = 1"], "too large"),
        (STORY, ["7" + " mod 5" * 60 + " = 2"], "too long"),
        (STORY, ["1000000! = 1"], "too large"),
        (STORY, ["(" * 10_000 + "1" + ")" * 10_000 + " = 1"], "longer than"),
        (STORY, ["(" * 500 + "1" + ")" * 500 + " = 1"], "nested"),
        (STORY, ["1" + "+1" * 600 + " = 601"], "too long"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_step_without_a_verdict_says_why(scorer, problem, steps, why):
    verdict = judge(scorer, *steps, problem=problem)
    assert verdict.risk is None
    assert verdict.note.startswith("not checkable") and why in verdict.note


def test_a_refutation_gives_the_right_value_or_a_counterexample(scorer):
    assert judge(scorer, "6 * 7 = 48").note == "refuted: 6 * 7 = 48; the left side is 42"
    assert judge(scorer, "7 = 3 + 5").note.endswith("the right side is 8")
    assert judge(scorer, "5 km = 500 m").note.endswith("the left side is 5000")
    assert judge(scorer, "2x + 3 = 11", "x = 5").note == "refuted: x = 5; counterexample: x = 4"


@pytest.mark.parametrize("text", ARITHMETIC_EXAMPLES + BOOLEAN_EXAMPLES)
def test_every_line_of_the_prompts_examples_is_proved(scorer, text):
    *lines, answer = scorer.score(
        text_evidence(Solution(text, tuple(worked_solution(parse(text)))))
    )
    assert {verdict.risk for verdict in lines} == {0.0}
    assert answer.risk is None


def test_a_premise_may_hold_a_power_of_constants(scorer):
    assert judge(scorer, "7^2 = y", "y = 49").risk == 0.0


def test_the_longest_sum_that_is_read_is_decided(scorer):
    assert judge(scorer, "1" + " + 1" * 120 + " = 121").risk == 0.0


def test_a_name_never_reaches_the_solver(scorer):
    name = Variable("x : Rat) : True := sorry --")
    assert scorer.decide(Claim(apply("=", apply("+", name, number(0)), name))).holds is True
    assert scorer.decide(Claim(apply("=", apply("+", name, number(1)), name))).holds is False


def combined(parts):
    (left, a), sign, (right, b) = parts
    if sign == "/" and b == 0:
        return left, a
    value = a / b if sign == "/" else {"+": a + b, "-": a - b, "*": a * b}[sign]
    return f"({left} {sign} {right})", value


EXPRESSIONS = st.recursive(
    st.integers(-20, 20).map(lambda n: (str(n), Fraction(n))),
    lambda inner: st.tuples(inner, st.sampled_from("+-*/"), inner).map(combined),
    max_leaves=6,
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(EXPRESSIONS, st.sampled_from([0, 2]))
def test_verdicts_match_exact_arithmetic(scorer, expression, slip):
    text, value = expression
    assert judge(scorer, f"= {value + slip}", problem=f"0 + {text}").risk == bool(slip)


PIECES = [
    *"0127xyA()[]{}+-*/^=<>≈%$!|.,: \n√²½", "2.5", " of ", " is ", " and ", "not ", "True", " mod ",
    r"\frac", r"\text{", r"\(", r"\)", "<<", ">>", " hours", " remainder 2", "Answer: ", " = ",
]  # fmt: skip
TEXTS = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(TEXTS, TEXTS, TEXTS)
def test_any_text_gives_claims_or_a_reason(problem, first, second):
    reading = parse_step(problem, [first, second])
    assert reading.claims or reading.reason or reading.refusal


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(["", "No mistake: ", "It isn't hard. ", "Whether or not, ", "If so, ", "By "]),
    st.sampled_from([".", "?", ", which is wrong.", " if she can.", " times.", " in base 9"]),
    st.tuples(*[st.integers(2, 99)] * 3),
)
def test_a_step_with_a_false_sum_never_holds(before, after, numbers):
    a, b, slip = numbers
    step = f"3 * 4 = 12. {before}{a} + {b} = {a + b + slip}{after}"
    assert judge(Z3Scorer(), step).risk != 0


@pytest.mark.parametrize(
    "words",
    [
        *("adding 7 to 12 gives @", "the sum of 12 and 7 is @", "twelve plus seven is @"),
        *("subtracting 2 from 21, we get @", "divide 57 by 3 to get @", "half of 38 is @"),
        *("multiplying 9.5 by 2 gives @", "twice 9.5 is @", "12＋7＝@", "sqrt(361) = @"),
        *("12 + 7 would be @", "12 + 7, which is @", "7 more than 12 is @", "12 and 7 make @"),
        *(r"$12 + 7 = \mathbf{@}$", "12 + 7 =\n@", "12 +\n7 = @", "Rs. 12 + Rs. 7 = Rs. @"),
    ],
)
def test_a_false_sum_in_other_words_never_holds(words):
    steps = (f"3 * 4 = 12 and {words.replace('@', result)}." for result in ("19", "20"))
    assert [judge(Z3Scorer(), step).risk == 0 for step in steps] == [True, False]


@pytest.mark.parametrize(
    "unread",
    [
        *("sqrt(2) * 2 = 18", "gcd(4, 6) = 3", r"$\log 100 = 3$", "12 // 5 = 9", "12 + 5 => 99"),
        *("12 + five = 99", "12 + 5 = exactly 99", "1 + 2 + ... + 10 = 99", "12¢ + 5¢ = 99¢"),
        *(r"$2\pi + 3\pi = 9\pi$", "1/6 = 0.2(6)", "12 : 4 = 99"),
    ],
)
def test_a_calculation_that_is_not_read_leaves_no_verdict(unread):
    assert judge(Z3Scorer(), f"3 * 4 = 12 and {unread}.").risk is None


@pytest.mark.parametrize(
    "unread",
    [
        *("12 + 5 (99)", "12 + 5, or 99", "12 + 5 = 99x", "99x = 12 + 5", "12x + 5x = 99x"),
        *("99 (12 + 5)", "99, that is 12 + 5", "12 + 5. That is 99", "12 + 5; 99", "12 + 5 [99]"),
        *("12 + 5 (or 99)", "12 + 5 - that is 99", "-12 + 5\n99", "12 ⊕ 5 (99)", "12/4 (99)"),
        *("12 cups of tea + 5 cups, so in the end 99", "x = 12 + 5, or 99", "12 + 5, or 90 + 9"),
        *("the sum of 12 and 5 (99)", "half of 12, or 99", "20% of 50 (99)", "5 squared, 99"),
        *("sqrt(16) (99)", "so on (since 12 - 5 is 99)", "12 + 5, so 99 * 2 = 198", "3 + 4 (99)"),
        *("1 + 2 + 5 = 3 + 5, or 99", "99 pens (3 * 4), as 3 * 4 = 12", "5 more than 12 (99)"),
    ],
)
@pytest.mark.parametrize("step", ["3 + 4 = 7 and @", "So @. Then 3 + 4 = 7."])
def test_a_result_with_no_equals_sign_is_not_passed_with_a_true_sum(step, unread):
    verdict = judge(Z3Scorer(), step.replace("@", unread))
    assert (verdict.risk, verdict.note) == (None, "not checkable: one of its sums cannot be read")


@pytest.mark.parametrize(
    "step",
    [
        "We need 12 + 5. Now 12 + 5 = 17, so she has 17.",
        "Total = 5 * 20\nTotal = 100",
        "She ate 1/2 of the pie and 3-4 figs. That cost 3 + 4 = 7.",
        "We multiply 3 by 4: 3 * 4 = 12 (in all).",
        "If 1/8 inch stands for 4 miles, she walks 3 * 4 = 12 miles.",
        "2x + 3 + 4 = 11, so 2x = 4.",
    ],
)
def test_a_calculation_that_is_announced_or_only_a_number_does_not_cost_a_pass(step):
    assert judge(Z3Scorer(), step).risk == 0


def test_a_false_sum_is_still_refuted_beside_one_that_is_not_read():
    assert judge(Z3Scorer(), "3 + 4 = 8. Then 12 + 5 (17).").risk == 1


@pytest.mark.parametrize("note", ["_a", r"_{\text{7 pens}}"])
def test_a_brace_with_a_note_is_read_as_what_it_spans(note):
    steps = (rf"$\underbrace{{3 + 4}}{note} \cdot 2 = {result}$" for result in (14, 11))
    assert [judge(Z3Scorer(), step).risk for step in steps] == [0, 1]


@pytest.mark.parametrize(
    ("steps", "risk"),
    [
        (["Let x = 3.", "2x(4 + x) = 42"], 0),
        (["2x(3 + 4) = 14"], 0),
        (["Factoring, 2x^2 + 4x = 2x(x + 2)"], 0),
        (["Factoring, 2x^2 + 4x = 2x(x + 4)"], 1),
    ],
)
def test_an_x_before_a_bracket_is_times_only_among_numbers(steps, risk):
    assert judge(Z3Scorer(), *steps).risk == risk


def test_a_long_solution_is_read_once(monkeypatch):
    steps = tuple(f"Item {n} is done." for n in range(5000))
    advance, calls = parser._advance, []
    monkeypatch.setattr(parser, "_advance", lambda *given: calls.append(1) or advance(*given))
    solution, scorer = Solution(STORY, steps), Z3Scorer()
    (checked,) = check([solution], scorer)
    assert list(checked.verdicts[:300]) == scorer.score(text_evidence(Solution(STORY, steps[:300])))
    assert len(calls) <= 5301


def test_a_verdict_does_not_depend_on_what_was_judged_before():
    scorer, steps = Z3Scorer(), ("Let x = 5.", "x + 1 = 6", "x + 2 = 8")
    other = Evidence(STORY, ("Let x = 6.", "x + 1 = 7", steps[2]))
    evidence = [*text_evidence(Solution(STORY, steps)), other]
    order = [2, 2, 0, 1, 3, 1, 2]
    assert [v.risk for v in scorer.score([evidence[n] for n in order])] == [1, 1, None, 0, 0, 0, 1]


def test_the_checkers_load_without_torch():
    code = "import sys, circuits.scorers.formal.lean, circuits.scorers.formal.z3_checker\n"
    code += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_time_limit_must_be_positive():
    with pytest.raises(CircuitsError, match="time limit"):
        Z3Scorer(time_limit=0)


def test_a_missing_lean_names_the_install_line(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("LEAN", raising=False)
    with pytest.raises(CircuitsError, match="conda install -c conda-forge lean4"):
        LeanScorer()


def test_another_program_is_not_taken_for_lean():
    with pytest.raises(CircuitsError, match="did not start as Lean 4"):
        judge(LeanScorer(executable=sys.executable), "1 + 1 = 2")


def test_lean_accepts_only_finished_proofs(lean):
    assert judge(lean, "100 + 1 = 101").risk == 0.0
    process = lean._process
    assert process.accepts("theorem t : 1 + 1 = 2 := by decide", 60)
    assert not process.accepts("theorem t : 1 + 1 = 3 := by decide", 60)
    assert not process.accepts("theorem t : 1 + 1 = 3 := sorry", 60)


def test_lean_stays_warm_and_recovers_from_a_timeout_and_a_crash(lean, monkeypatch):
    assert judge(lean, "101 + 1 = 102").risk == 0.0
    first = lean._process
    assert judge(lean, "101 + 2 = 103").risk == 0.0 and lean._process is first

    with monkeypatch.context() as patch:
        os.kill(first.pid, signal.SIGSTOP)
        patch.setattr(lean, "time_limit", 0.05)
        late = judge(lean, "101 + 3 = 104")
    assert (late.risk, late.note) == (None, "failed: Lean ran out of time")
    assert not first.alive
    assert judge(lean, "101 + 3 = 104").risk == 0.0

    os.kill(lean._process.pid, signal.SIGKILL)
    assert judge(lean, "101 + 4 = 106").risk in (None, 1.0)
    assert judge(lean, "101 + 4 = 106").risk == 1.0

    last = lean._process
    lean.close()
    assert not last.alive
