import pytest

from circuits.data.answers.conclusions import solution_answer
from circuits.data.splitting import split_steps

PROBLEM = "Ann reads for 4 weeks. How many pages does she read?"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("3 + 4 = 7\n#### 1,200", "1200"),
        ("3 + 4 = 7\nA: 7", "7"),
        ("So it is big.\n\n# Answer\n\n320,000", "320000"),
        ("### Final Answer:\n\n**−$1,200.50**\n\nI checked it 2 times.", "-1200.5"),
        ("**Final Answer**\n\n2 1/2", "5/2"),
        ("<answer> 12 </answer>", "12"),
        ("The answer is 5.\nNo: $\\boxed{\\boxed{6}}$.\nThat took 3 steps.", "6"),
        ("We get \\boxed{5}.\nThat is wrong. The answer is 6.", "6"),
        ("$\\boxed{5}$\n#### 2. Check the result", "5"),
        ("The final answer is $2\\sqrt{3}$. I hope it is correct.", "2\\sqrt{3}"),
        ("The final answer is -1, 0, 1. I hope it is correct.", "-1, 0, 1"),
        ("The answer is $5 and the tip is $2.\nAnswer: $7", "7"),
        ("So the answer is (D).", "(D)"),
        ("So the answer is ] > )", "] > )"),
        ("So the answer is apple fig pear", "apple fig pear"),
        ("Answer: 2x + 1", "2x + 1"),
        ("<think>The answer is 5.</think>The answer is 6.", "6"),
        ("Therefore, she reads 1,340 pages in 4 weeks.", "1340"),
        ("She reads **34 pages** in 28 days. Let me know if that helps!", "34"),
        ("Thus the chance is \\(\\frac{21}{32}\\).", "21/32"),
        ("So \\(x^3 = 12\\).", "12"),
        ("So she reads 4 * 9 = 36 pages.", "36"),
        ("12 - 5 = 7\nShe has 7 pages left.", "7"),
        ("So the expression is False.", "False"),
    ],
)
def test_the_answer_is_the_one_a_person_would_read(text: str, answer: str) -> None:
    assert solution_answer(split_steps(text), PROBLEM) == answer


@pytest.mark.parametrize(
    "text",
    [
        "",
        "12 - 5 = 7",
        "12 - 5 = 7\nNext, she reads 3 more.",
        "12 - 5 = 7\nTherefore, she reads 3",
        "So she reads 7 pages.\n" * 9,
        "".join(f"So she reads {n} pages.\n" for n in range(5, 30)),
        "So she reads 7 or 8 pages.",
        "So the total is t = 3 + 4.",
        "The answer is $7$ or $8$.",
        "The answer is not (A).",
        "The answer is found by adding.",
        "Answer: 3 + 4",
        "The answer is \\boxed{12",
        "<think>The answer is 5.",
        "<think>The answer is 5.</think>",
        "Answer: " + "(" * 10_000,
        "So it is " + "9^" * 10_000 + "9",
    ],
    ids=lambda text: text[:40],
)
def test_an_unfinished_or_looping_solution_has_no_answer(text: str) -> None:
    assert solution_answer(split_steps(text), PROBLEM) is None
