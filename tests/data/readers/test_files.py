import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.data.problem import Problem
from circuits.data.readers.problems import read_problems
from circuits.data.readers.text_files import as_text
from circuits.errors import CircuitsError

EXPECTED = [Problem("Zoé has €3, then 4?", id="007", answer="7"), Problem("2 - 2", "1", "0")]
FORMS = {
    "json lines": '{"id": "007", "problem": "Zoé has €3, then 4?", "answer": 7}\n\n'
    '{"Question": "2 - 2", "TARGET": 0}\n',
    "json array": '[\n {"id": "007", "input": "Zoé has €3, then 4?", "answer": "#### 7"},\n'
    ' {"input": "2 - 2", "answer": "0", "id": null}\n]',
    "csv": 'id,problem,answer\n007,"Zoé has €3, then 4?",7\n,,\n,2 - 2,0\n',
    "tsv": "Answer\tID\tQuestion\n7\t007\tZoé has €3, then 4?\n0\t\t2 - 2",
    "pasted": '```csv\nid,problem,answer\n007,"Zoé\xa0has €3, then 4?",7\n,2 - 2,0\n```',
    "markdown": "| id | problem | answer |\n|---|---|---|\n| 007 | Zoé has €3, then 4? | 7 |\n"
    "| | 2 - 2 | 0 |\n",
    "wrapped": '{"name": "mine", "examples": [\n'
    '{"id": "007", "input": "Zoé has €3, then 4?", "target": "7"},'
    '{"input": "2 - 2", "target": 0}]}',
    "pandas": '{"id": {"0": "007", "1": null}, "problem": {"0": "Zoé has €3, then 4?", '
    '"1": "2 - 2"}, "answer": {"0": 7, "1": 0}}',
    "columns": '{"id": ["007", null], "problem": ["Zoé has €3, then 4?", "2 - 2"], '
    '"answer": [7, 0]}',
    "titled": "My problems;;\n\nid; Problem ;answer\n007;Zoé has €3, then 4?;7\n;2 - 2;0;\n",
}


def read(folder: Path, content: str | bytes, name: str = "problems") -> list[Problem]:
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_problems(str(path))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_every_form_and_encoding_reads_alike(tmp_path: Path, form: str, encoding: str) -> None:
    assert read(tmp_path, FORMS[form].replace("\n", "\r\n").encode(encoding)) == EXPECTED


@pytest.mark.parametrize(
    "first", ["[2 + 3] * 4", "{2 + 3} * 4", "Question, part two: what is 3 + 4?", "7"]
)
def test_plain_text_holds_one_problem_a_line(tmp_path: Path, first: str) -> None:
    problems = read(tmp_path, f"{first}\n\n  Add 1, 2; then 3. \n")
    assert problems == [Problem(first, id="0"), Problem("Add 1, 2; then 3.", id="1")]


@pytest.mark.parametrize(
    "text",
    [
        "Week 3\n\n2 + 2\nTom has 3. How many?\n",
        "# Sums\n2 + 2\n## Words\nTom has 3. How many?\n",
        "My problems:\n1. 2 + 2\n2) Tom has 3. How many?\n",
        "- 2 + 2\n- Tom has 3. How many?\n",
    ],
)
def test_titles_and_list_marks_are_no_part_of_a_problem(tmp_path: Path, text: str) -> None:
    assert read(tmp_path, text) == [Problem("2 + 2", "0"), Problem("Tom has 3. How many?", "1")]


@pytest.mark.parametrize(
    "text",
    [
        "- 2 + 2\n3 + 3",
        "Name a prime\n\nName a square",
        "Double 4.\n\n2 + 2",
        "2 + 2\nWhat is 3 + 3?\n\n4 + 4\nWhat is 5 + 5?",
    ],
)
def test_a_problem_is_not_taken_for_a_title_a_mark_or_part_of_another(
    tmp_path: Path, text: str
) -> None:
    assert [p.text for p in read(tmp_path, text)] == list(filter(None, text.split("\n")))


def test_a_problem_may_be_a_paragraph_with_its_answer_below(tmp_path: Path) -> None:
    problems = read(tmp_path, "Al has 3.\nHow many?\nAnswer: 3\n\nBo has 2.\nHow many?\n")
    assert problems == [
        Problem("Al has 3. How many?", "0", "3"),
        Problem("Bo has 2. How many?", "1"),
    ]


def test_loose_accents_and_unescaped_latex_are_read_as_meant(tmp_path: Path) -> None:
    (problem,) = read(tmp_path, '{"problem": "\\frac{1}{2} \\times 4, Zoe\u0301?"}')
    assert problem.text == "\\frac{1}{2} \\times 4, Zo\xe9?"


@pytest.mark.parametrize("cell", ["NA", "#N/A", "nan", "NULL"])
def test_a_mark_for_no_value_is_no_reference(tmp_path: Path, cell: str) -> None:
    assert read(tmp_path, f"problem,answer\n1 + 1,{cell}")[0].answer is None


def test_the_answer_in_our_own_output_is_no_reference(tmp_path: Path) -> None:
    line = '{"format_version": 1, "problem": "1 + 1", "answer": "3", "steps": []}'
    assert read(tmp_path, line)[0].answer is None


@pytest.mark.parametrize(
    ("written", "answer"),
    [("false", "False"), ("1e-7", "0.0000001"), ("null", None), ('""', None), ("NaN", None)],
)
def test_json_answers_become_text(tmp_path: Path, written: str, answer: str | None) -> None:
    (problem,) = read(tmp_path, f'{{"id": 0, "problem": "p", "answer": {written}}}')
    assert (problem.id, problem.answer) == (0, answer)


def test_a_decimal_comma_is_read_only_where_it_cannot_mark_thousands(tmp_path: Path) -> None:
    assert [p.answer for p in read(tmp_path, "problem;answer\na;2,5\nb;0,125")] == ["2.5", "0.125"]
    assert read(tmp_path, "problem;answer\nc;1,200")[0].answer == "1,200"
    with pytest.raises(CircuitsError, match=r"line 3: .*write 1,2000 or 1200"):
        read(tmp_path, "problem;answer\na;2,5\nc;1.200")


def test_target_is_the_reference_when_both_are_given(tmp_path: Path) -> None:
    assert read(tmp_path, '{"input": "1 + 1", "answer": 3, "target": 2}')[0].answer == "2"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b" \r\n", "empty"),
        (b"PK\x03\x04\x00\x81", "not a text file"),
        ("[]", "no problems"),
        ("problem,answer\n", "no problems"),
        ('{"problem": "a"}\n{"problem": " "}', "line 2: the problem is empty"),
        ('[\n{"problem": "a"},\n{"text": "b"}]', "line 3: there is no `problem`.*found text"),
        ('{"problem": [["a"]]}', "line 1: `problem` must be text"),
        ('{"problem": "a"}\n7', "line 2: expected an object"),
        ('{"problem": "a"}\n{"problem": "b"\n{"problem": "c"}', "line 2: broken JSON"),
        ('{"problem": "a"}\nwhat is 1 + 1?', "line 2: broken JSON"),
        ('lem": "a"}\n{"problem": "b"}', "line 1: broken JSON"),
        ("{'problem': 'a'}", "line 1: broken JSON"),
        ("{problem: a}", "line 1: broken JSON"),
        pytest.param('{"problem": ' + "[" * 100_000, "line 1: broken JSON", id="deep"),
        ("problem,answer\na,(3)", "line 2: .*write -3 or 3"),
        ("problem,answer\na,2.5-", "line 2: .*write -2.5 or 2.5"),
        ("id,problem\nx,a\nx,b", "line 3: the id 'x' is already used on line 2"),
        ("problem,answer\nAdd 1, 2,3", "line 2: more cells"),
        ('problem,answer\n"a,1\nb,2', "line 2: broken table"),
        ("problem,answer,Answer\na,1,2", "line 1: two columns"),
        ("problem,answer\nAl has 1,200 eggs. How many?", "line 2: the answer is the end of a q"),
        ("problem,answer\n#NAME?,3", "line 2: `problem` is #NAME"),
        ("problem,answer\n2 / 4,2-Jan", "line 2: .*took for a date"),
        ("task,answer\na,1", "line 1: no column is headed"),
    ],
)
def test_a_bad_file_is_refused_with_place_and_cause(
    tmp_path: Path, content: str | bytes, message: str
) -> None:
    with pytest.raises(CircuitsError, match=f"problems[:,] .*{message}"):
        read(tmp_path, content)


def test_a_table_without_a_header_is_not_taken_for_plain_text(tmp_path: Path) -> None:
    with pytest.raises(CircuitsError, match="no column is headed"):
        read(tmp_path, "1 + 1,2\n", name="problems.csv")


@pytest.mark.parametrize("name", ["absent.txt", "."])
def test_an_unreadable_path_is_refused(tmp_path: Path, name: str) -> None:
    with pytest.raises(CircuitsError, match="cannot read the file"):
        read_problems(tmp_path / name)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.text('ab1,;"\t\n[é\u2028').map(lambda text: f"Q{text}?"), min_size=1))
def test_any_text_survives_json_and_csv(
    tmp_path_factory: pytest.TempPathFactory, texts: list[str]
) -> None:
    table = io.StringIO()
    csv.writer(table).writerows([("problem", "answer"), *((text, 1) for text in texts)])
    lines = "\n".join(json.dumps({"problem": text}, ensure_ascii=False) for text in texts)
    for content in (table.getvalue(), lines):
        assert [p.text for p in read(tmp_path_factory.getbasetemp(), content)] == texts


def read_text(text, folder):
    (path := folder / "problems").write_text(text)
    return read_problems(path)


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        ("Al has 3.\nBo has 4.\nFind the total.\n\nCy has 5.\nFind its double.", 2),
        ("Al has 3.\nHow many is that?\n\nWhat is 2 + 2?\n\n3 * 4", 3),
        ("Find 2 + 3.\nFind 4 + 5.\n\nFind 6 + 7.\nFind 8 + 9.", 4),
    ],
)
def test_statements_belong_to_the_question_below_them(text, problems, tmp_path):
    assert len(read_text(text, tmp_path)) == problems


@pytest.mark.parametrize(
    ("answers", "lists"), [(["3,4", "1,2,3", "12 345 678"], True), (["3,4", "12 345 678"], False)]
)
def test_answers_beside_a_list_are_not_respelled_as_numbers(answers, lists, tmp_path):
    found = read_text(json.dumps([{"problem": "Sort.", "answer": a} for a in answers]), tmp_path)
    assert [p.answer for p in found] == (answers if lists else ["3.4", "12345678"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("problem\tanswer\n5 / 2\t2,5\n6 / 5\t1.200", "line 3: other answers have decimal commas"),
        ("task,label\nName a fruit,apple\nName a tree,oak", "line 1: no column is headed"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(text, cause, tmp_path):
    with pytest.raises(CircuitsError, match=cause):
        read_text(text, tmp_path)


@given(st.text("aZ 3,?\n×÷€é½“ЖΩ小😀", min_size=1), st.sampled_from(["utf-8", "utf-16", "utf-32"]))
def test_any_text_in_unicode_is_read_as_it_is(text, encoding):
    assert as_text(f"a{text}".encode(encoding), Path("file")) == f"a{text}"
