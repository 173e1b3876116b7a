from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits import CircuitsError, Problem, generate_problems, label_steps
from circuits.data.tasks.arithmetic import ARITHMETIC_EXAMPLES
from circuits.data.tasks.boolean import BOOLEAN_EXAMPLES
from circuits.data.tasks.catalogue import recognise
from circuits.data.tasks.expressions import ExpressionError, evaluate, operations, parse, render


def combined(atoms, operators, prefix):
    def extend(inner):
        joined = st.tuples(inner, st.sampled_from(operators), inner).map(" ".join)
        return joined | inner.map("({})".format) | inner.map(f"({prefix}{{}})".format)

    return st.recursive(atoms, extend, max_leaves=8)


ARITHMETIC = combined(st.integers(-30, 30).map(str), "+-*", "-")
BOOLEAN = combined(st.booleans().map(str), ["and", "or"], "not ")


@given(ARITHMETIC | BOOLEAN)
def test_values_equal_pythons_and_survive_printing(text):
    node = parse(text)
    assert evaluate(node) == eval(text)  # only ever this test's own strings
    assert evaluate(parse(render(node))) == evaluate(node)
    assert evaluate(parse(text.replace(" ", ""))) == evaluate(node)


@given(st.text("0123456789+-*/^(). ,xnotTrue"))
def test_any_text_has_a_value_or_a_clear_error(text):
    try:
        assert isinstance(evaluate(parse(text)), Fraction | bool)
    except ExpressionError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("typed", "task", "canonical"),
    [
        ("7+8*(6+2)", "arithmetic", "7 + (8 * (6 + 2))"),
        ("What is 12 ÷ 4 × −3?", "arithmetic", "(12 / 4) * -3"),
        ("((2 - -3) * (4 + 1)) =", "arithmetic", "(2 - -3) * (4 + 1)"),
        ("calculate: 2(3 + 4) = ?", "arithmetic", "2 * (3 + 4)"),
        ("1,200 - 3.50 x 2", "arithmetic", "1200 - (3.5 * 2)"),
        ("-2^2 + (-2)^2", "arithmetic", "(-(2 ^ 2)) + ((-2) ^ 2)"),
        ("Q: What is the value of the expression 2²＋1?", "arithmetic", "(2 ^ 2) + 1"),
        ("What does 3 plus 4 equal?", "arithmetic", "3 + 4"),
        ("Evaluate the following: \\(2 \\times 3\\) = x", "arithmetic", "2 * 3"),
        ("Is True & !False true?", "boolean", "True and (not False)"),
        ("False or True", "boolean", "False or True"),
        ("What is half of 12?", "word", "What is half of 12?"),
        ("8 - 3 - 1.", "arithmetic", "(8 - 3) - 1"),
        ("not ( True ) and ( True ) is", "boolean", "(not True) and True"),
        ("true OR(false and not TRUE)", "boolean", "True or (False and (not True))"),
        ("Tom has 3 pens.\r\nHe buys 2 more.", "word", "Tom has 3 pens. He buys 2 more."),
    ],
)
def test_problems_are_recognised_as_people_type_them(typed, task, canonical):
    assert recognise(typed) == (task, canonical)


@pytest.mark.parametrize(
    ("text", "task", "message"),
    [
        (" \n", None, "empty"),
        ("(2 + 3", None, "bracket"),
        ("Calculate (3 + 4", None, "bracket"),
        ("3 + 4!", None, "cannot read '!'"),
        ("2 +", None, "ends too early"),
        ("9^9^9^9", None, "tower"),
        ("(" * 10_000 + "1" + ")" * 10_000, None, "too long"),
        ("(" * 100 + "1" + ")" * 100, None, "nested"),
        ("True or False", "arithmetic", "is boolean"),
        ("2 + 2", "algebra", "no task"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_problems_are_refused_with_their_cause(text, task, message):
    with pytest.raises(CircuitsError, match=message):
        recognise(text, task)


@pytest.mark.parametrize(
    ("step", "wrong"),
    [
        ("= 7 + (8 * 8)\n", False),
        ("= 7 + (48 + 2)\n", True),
        ("7 + 64", False),
        ("= 7 + 64 = 71.", False),
        ("= 7 + 64 = 72", True),
        ("6 + 2 = 8", False),
        ("6 + 2 = 9", True),
        ("= 7 + (8 * 8", True),
        ("= 1 / 0", True),
        ("= ((9^999)^999)^999", True),
        ("Answer: 71", False),
        ("Answer: -71", True),
        ("\n", True),
        ("I think so", True),
    ],
)
def test_any_step_gets_an_exact_label(step, wrong):
    assert label_steps(Problem("7 + 8 × (6 + 2) ="), [step]) == [wrong]


def test_one_is_not_true_and_steps_after_an_error_have_no_label():
    steps = ["= True or False", "= 1", "= True"]
    assert label_steps(Problem("True or not True"), steps) == [False, True, None]


@pytest.mark.parametrize("task", ["arithmetic", "boolean"])
def test_generators_are_seeded_right_and_split_by_problem(task):
    problems = generate_problems(task, 150, seed=3)
    assert problems[:20] == generate_problems(task, 20, seed=3) != generate_problems(task, 20, 4)
    assert {len(operations(parse(problem.text))) for problem in problems} == {3, 4, 5, 6, 7}
    for problem in problems:
        assert str(eval(problem.text)) == problem.answer
        assert set(label_steps(problem, problem.solution)) == {False}
    seen = generate_problems(task, 300, 4, "train") + generate_problems(task, 100, 5, "validation")
    texts = {problem.text for problem in seen}
    examples = {*ARITHMETIC_EXAMPLES, *BOOLEAN_EXAMPLES}
    assert not (texts | examples) & {problem.text for problem in problems}
