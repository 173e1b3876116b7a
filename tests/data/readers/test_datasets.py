import json
from pathlib import Path

import pytest

from circuits.data.readers.datasets import read_gsm8k, read_svamp
from circuits.errors import CircuitsError


def write(folder: Path, content: object) -> Path:
    path = folder / "part.json"
    path.write_text(json.dumps(content))
    return path


def svamp_record(body: str) -> dict[str, object]:
    question, equation = "How many owls stay?", "( ( 30.0 - 4.0 ) - 7.0 )"
    return {"ID": "a-1", "Body": body, "Question": question, "Equation": equation, "Answer": 19.0}


def test_gsm8k_notes_become_quantities_and_leave_the_solution(tmp_path: Path) -> None:
    answer = "Half: 1/2 = <<1/2=.5>>.5\n\nRent: .5*2400 = $<<.5*2400=1200>>1,200.\n#### 1,200"
    (problem,) = read_gsm8k(write(tmp_path, {"question": "What rent?", "answer": answer}))
    assert problem.solution == ("Half: 1/2 = .5", "Rent: .5*2400 = $1,200.", "Answer: 1200")
    assert problem.quantities == (0.5, 1200)
    assert (problem.id, problem.answer, problem.task) == ("gsm8k-part-0", "1200", "word")


def test_svamp_quantities_cover_other_orders(tmp_path: Path) -> None:
    (problem,) = read_svamp(write(tmp_path, [svamp_record("Owls leave.")]))
    assert problem.quantities == (11, 19, 23, 26)
    assert (problem.id, problem.answer, problem.source) == ("svamp-a-1", "19", "svamp")


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("Owls leave.", "Owls leave. How many owls stay?"),
        ("Owls leave", "Owls leave. How many owls stay?"),
        ("Owls sit. If 4 leave", "Owls sit. If 4 leave, how many owls stay?"),
    ],
)
def test_svamp_body_and_question_join_as_sentences(tmp_path: Path, body: str, text: str) -> None:
    assert read_svamp(write(tmp_path, [svamp_record(body)]))[0].text == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"question": "Why?", "answer": "7"}, "line 1.*####"),
        ({"question": "Why?", "answer": "#### many"}, "not a number"),
        ({"answer": "#### 7"}, "`question` is missing"),
        (7, "expected an object"),
        ([], "no problems"),
    ],
)
def test_damaged_gsm8k_is_refused_with_cause(tmp_path: Path, content: object, cause: str) -> None:
    with pytest.raises(CircuitsError, match=cause):
        read_gsm8k(write(tmp_path, content))


def test_a_damaged_svamp_equation_is_refused(tmp_path: Path) -> None:
    with pytest.raises(CircuitsError, match="line 1: not a SVAMP problem"):
        read_svamp(write(tmp_path, [svamp_record("Owls.") | {"Equation": "( 3 +"}]))


def test_a_missing_file_is_named(tmp_path: Path) -> None:
    with pytest.raises(CircuitsError, match=r"absent\.json: cannot read"):
        read_svamp(tmp_path / "absent.json")
