import pytest

from circuits import CircuitsError, read_solutions, skipping_bad_records


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "notes.csv").write_text(text, "utf-16", newline="\r\n")
        return read_solutions(tmp_path / "notes.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "Problem: 1 + 1\n= 2\nAnswer: 2\nProblem: 2 + 2\n= 5\nAnswer: 5",
        "Homework\n\n## Question 1\n1 + 1\n**Solution:**\n= 2\nAnswer: 2\n---\n"
        "## Question 2\n2 + 2\n**Solution:**\n= 5\nAnswer: 5\n",
        "1 + 1\n= 2\nAnswer: 2\n\n2 + 2\n= 5\nAnswer: 5\n",
    ],
)
def test_each_solution_stands_below_its_problem(read, text):
    assert [(s.id, s.problem, s.steps, s.reference) for s in read(text)] == [
        ("0", "1 + 1", ("= 2\n", "Answer: 2"), None),
        ("1", "2 + 2", ("= 5\n", "Answer: 5"), None),
    ]


def test_a_reference_grades_the_solution_and_is_no_step(read):
    (solution,) = read("Problem: 2 + 2\nReference: 4\n= 5\nAnswer: 5")
    assert (len(solution.steps), solution.reference, solution.correct) == (2, "4", False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("What is 1 + 1?\n\n= 2\n\nWhat is 2 + 2?\n\n= 4", "line 5 may be a step or a new problem"),
        ("Problem: 1 + 1\n= 2\nReference: 2\nReference: 3", "two reference answers"),
        ("1 + 1\n2 + 2", "no solution below"),
        ("1 + 1\n   flagged 0.55  = 3", "save its --json"),
    ],
)
def test_doubtful_text_is_refused(read, text, cause):
    with pytest.raises(CircuitsError, match=f"line 1: .*{cause}"):
        read(text)


def test_a_problem_with_no_solution_spares_the_others(read):
    with skipping_bad_records() as bad:
        solutions = read("Problem: 1 + 1\n= 2\nProblem: 2 + 2\nProblem: 3 + 3\n= 6")
    assert ([s.id for s in solutions], [record.line for record in bad]) == (["0", "2"], [3])
