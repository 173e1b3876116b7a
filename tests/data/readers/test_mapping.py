import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits import CircuitsError, Trace, read_problems, read_solutions, skipping_bad_records
from circuits.data.answers.grading import graded

ASKED = "What is 5 + 6?"
RIGHT, WRONG = "5 + 6 = 11\nThe answer is 11.", "5 + 6 = 12\nThe answer is 12."
WORKED = "Adding gives 5 + 6 = 11, so $\\boxed{11}$."
OPTIONS = ["10", "11", "12"]
LISTED = f"{ASKED}\n(A) 10\n(B) 11\n(C) 12"


def user(text):
    return {"role": "user", "content": text}


def reply(text):
    return {"role": "assistant", "content": text}


@pytest.fixture(params=["json", "csv"])
def file(request, tmp_path):
    """Writes records as JSON Lines, or as a table with JSON in its cells."""

    def write(*records):
        path = tmp_path / "records"
        nested = any(isinstance(x, dict) for record in records for x in record.values())
        if request.param == "json" or nested:
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
            return path
        with path.open("w", newline="") as out:
            table = csv.DictWriter(out, dict.fromkeys(k for record in records for k in record))
            table.writeheader()
            for record in records:
                cells = {k: json.dumps(x) if isinstance(x, list) else x for k, x in record.items()}
                table.writerow(cells)
        return path

    return write


@pytest.mark.parametrize(
    "record",
    [
        {"solution": WORKED, "answer": "11", "response": WRONG},
        {"solution": WORKED, "Model Output": WRONG},
        {"solution": "11", "completion": WRONG},
        {"solution": WORKED, "generated_solution": WRONG, "predicted_answer": "12"},
        {"answer": "5+6=<<5+6=11>>11\n#### 11", "prediction": WRONG},
        {"answer": WORKED, "llama_response": WRONG, "model": "llama"},
        {"reference_solution": WORKED, "solution": WRONG},
        {"expected_answer": 11, "answer": WRONG},
        {"gt": "11", "answer": "12", "output": WRONG},
        {"solution": WORKED, "generations": [WRONG], "num_samples": 1},
        {"solution": WORKED, "messages": [user(ASKED), reply(WRONG)]},
        {"solution": WORKED, "steps": WRONG.splitlines(keepends=True)},
        {"solution": WORKED, "tiny": {"solution": WRONG}},
        {"target": "11", "resps": [[WRONG]], "filtered_resps": ["12"]},
        {"reward_model": {"ground_truth": "11"}, "response": WRONG},
        {"solution": WORKED, "choices": [{"index": 0, "message": reply(WRONG)}]},
        {"answer": ["11"], "response": WRONG, "output": "12"},
    ],
)
def test_the_models_output_is_scored_and_the_reference_only_grades_it(file, record):
    path = file({"problem": ASKED} | record)
    (solution,), (problem,) = read_solutions(path), read_problems(path)
    assert ("".join(solution.steps), solution.reference, solution.correct) == (WRONG, "11", False)
    assert (problem.text, problem.answer) == (ASKED, "11") and "12" not in "".join(problem.solution)


def test_an_output_is_scored_however_short_it_is(file):
    (solution,) = read_solutions(file({"problem": ASKED, "solution": WORKED, "my_response": "12"}))
    assert (solution.steps, solution.correct) == (("12",), False)


def test_a_missing_output_never_lets_the_reference_stand_in(tmp_path):
    base = {"problem": ASKED, "solution": WORKED}
    records = [base | {"response": RIGHT}, base | {"response": None}, base]
    (path := tmp_path / "records").write_text("\n".join(map(json.dumps, records)))
    with skipping_bad_records() as bad:
        assert [solution.correct for solution in read_solutions(path)] == [True, False]
    assert "there is no `response`" in bad[0].cause


@pytest.mark.parametrize("record", [{"solution": WRONG, "response": WRONG}, {"answer": WRONG}])
def test_a_solution_is_not_its_own_reference(file, record):
    (solution,) = read_solutions(file({"problem": ASKED} | record))
    assert (solution.answer, solution.reference, solution.correct) == ("12", None, None)


@pytest.mark.parametrize(
    ("record", "candidates"),
    [
        ({"solution": WORKED, "tiny": WRONG}, "solution may be `solution` or `tiny`"),
        ({"solution": WORKED, "text": "I would say twelve."}, "may be `solution` or `text`"),
        ({"solution": WORKED, "pred": "12"}, "solution may be `solution` or `pred`"),
        ({"solution": WORKED, "answer": WRONG, "gold": 11}, "may be `solution` or `answer`"),
        ({"response_a": RIGHT, "response_b": WRONG}, "may be `response_a` or `response_b`"),
        ({"output": RIGHT, "prediction": WRONG}, "may be `output` or `prediction`"),
        ({"steps": RIGHT.split("\n"), "response": WRONG}, "may be `steps` or `response`"),
        ({"question": "And 2 + 2?", "response": RIGHT}, "problem may be `problem` or `question`"),
        ({"response": RIGHT, "gold": 11, "target": 3}, "answer may be `target` or `gold`"),
        ({"steps": ["a", "b"], "label": 1}, "--field labels=label.*--field correct=label"),
    ],
)
def test_a_real_ambiguity_names_the_candidates(file, record, candidates):
    with pytest.raises(CircuitsError, match=candidates), skipping_bad_records():
        read_solutions(file({"problem": ASKED} | record))


def test_any_field_can_be_chosen(file):
    record = {"Ask": "What is it?", "Given": "5 + 6", "mine": ["a", "b"], "key": 11, "n": "x"}
    path = file(record | {"solution": WORKED, "marks": [1, 0], "problem": "other"})
    fields = {"problem": "given+Ask", "solution": "mine", "answer": "key", "id": "n"}
    (solution,) = read_solutions(path, fields=fields | {"labels": "marks"})
    assert (solution.problem, solution.steps) == ("5 + 6\n\nWhat is it?", ("a", "b"))
    assert (solution.id, solution.reference, solution.labels) == ("x", "11", (False, True))
    (problem,) = read_problems(path, fields=fields | {"solution": "solution"})
    assert (problem.text, problem.id, problem.solution) == (solution.problem, "x", (WORKED,))
    with pytest.raises(CircuitsError, match="no field `gone` for the answer; found ask, given"):
        read_problems(path, fields={"answer": "gone"})
    with pytest.raises(CircuitsError, match="cannot choose a field for 'text'"):
        read_problems(path, fields={"text": "ask"})


def test_a_binary_label_means_what_the_user_says(file):
    path = file({"problem": ASKED, "steps": ["a", "b"], "label": 1})
    (first,), (whole,) = (read_solutions(path, fields={r: "label"}) for r in ("labels", "correct"))
    assert (first.labels, first.correct) == ((False, True), None)
    assert (whole.labels, whole.correct) == ((), True)


@pytest.mark.parametrize(
    "record",
    [
        {"steps": ["a", "b", "c"], "labels": [True, False, True]},
        {"steps": ["a", "b", "c"], "step_labels": ["+", "-", "-"]},
        {"steps": ["a", "b", "c"], "label": [0, -1, 1]},
        {"steps": [{"text": x, "label": x != "b"} for x in "abc"]},
    ],
)
def test_labels_beside_steps_are_read(file, record):
    assert read_solutions(file({"problem": ASKED} | record))[0].labels == (False, True, None)


@pytest.mark.parametrize(
    "record",
    [
        {"completions": [RIGHT, WRONG], "answer": 11},
        {"solution": [RIGHT, WRONG], "answer": 11},
        {"responses": ["It is hard.\nStill", "No idea"], "correct": [True, False]},
        {"completions": [RIGHT, WRONG], "labels": [True, False]},
        {"outputs": [{"text": RIGHT}, {"text": WRONG}], "answer": 11, "correct": True},
        {"samples": [RIGHT.split("\n"), WRONG.split("\n")], "answer": 11},
    ],
)
def test_each_sample_is_a_solution(file, record):
    solutions = read_solutions(file({"problem": ASKED} | record))
    assert [(s.id, s.correct, s.labels) for s in solutions] == [
        ("0/0", True, ()),
        ("0/1", False, ()),
    ]


def test_completions_that_lead_up_to_one_answer_are_steps(file):
    (solution,) = read_solutions(file({"prompt": ASKED, "completions": RIGHT.split("\n")}))
    assert len(solution.steps) == 2


@pytest.mark.parametrize(
    ("record", "text"),
    [
        ({"instruction": "Add them.", "input": "5 and 6"}, "Add them.\n\n5 and 6"),
        ({"system": "Reverse it.", "question": "cat"}, "Reverse it.\n\ncat"),
        ({"instruction": ASKED, "input": ""}, ASKED),
        ({"context": "Al has 5.", "question": "How many?"}, "Al has 5.\n\nHow many?"),
        ({"Body": "If Al has 5", "Question": "How many?"}, "If Al has 5, how many?"),
        ({"question": ASKED, "prompt": f"<|user|>{ASKED}<|end|>"}, ASKED),
        ({"query": ASKED, "original_question": "What is 1 + 1?"}, ASKED),
        ({"prompt": [{"role": "system", "content": "Be brief."}, user(ASKED)]}, ASKED),
        ({"prompt": [user("Al has 5."), reply("Yes."), user("Add 6.")]}, "User: Al has 5.\n\n"
         "Assistant: Yes.\n\nUser: Add 6."),
        ({"conversations": [{"from": "human", "value": ASKED}]}, ASKED),
        ({"question": ASKED, "a": 5, "b": 6, "options": {"temperature": 0, "seed": 1}}, ASKED),
    ],
)  # fmt: skip
def test_both_readers_put_the_whole_problem_together(file, record, text):
    path = file(record | {"response": RIGHT})
    (problem,), (solution,) = read_problems(path), read_solutions(path)
    assert (problem.text, solution.problem) == (text, text)
    assert problem.solution == tuple(RIGHT.split("\n"))


def test_a_system_turn_of_its_own_is_part_of_a_problem(file):
    chats = [[{"role": "system", "content": f"x is {n}."}, user("Double x.")] for n in (1, 2)]
    problems = read_problems(file(*({"messages": chat} for chat in chats)))
    assert [p.text for p in problems] == ["x is 1.\n\nDouble x.", "x is 2.\n\nDouble x."]


@pytest.mark.parametrize(
    "record",
    [
        {"choices": OPTIONS, "answer": 1},
        {"choices": OPTIONS, "answer": 11},
        {"options": OPTIONS, "answer": "(b)", "answer_index": 1},
        {"options": ["A)10", "B)11", "C)12"], "correct": "B"},
        {"options": "a ) 10 , b ) 11 , c ) 12", "correct": "b"},
        {"choices": {"text": OPTIONS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"options": dict(zip("ABC", OPTIONS, strict=True)), "answer": "11"},
        {"options": "A) 10 B) 11 C) 12", "answer": None, "label": "B"},
        {"options": "A. 10\nB. 11\nC. 12", "answer": "B"},
        {"A": 10, "B": 11, "C": 12, "answer": "B"},
        {"option_1": 10, "option_2": 11, "option_3": 12, "label": 1},
    ],
)
def test_options_are_listed_and_either_form_of_the_answer_is_right(file, record):
    replies = ["Answer: B", "Answer: 11", "Answer: C", "Answer: 12", "Answer: 1"]
    path = file(*({"question": ASKED, "response": text} | record for text in replies))
    assert {(p.text, p.answer) for p in read_problems(path)} == {(LISTED, "B")}
    assert [s.correct for s in read_solutions(path)] == [True, True, False, False, False]


@pytest.mark.parametrize(
    "formula", ["2x + 3y - 6 = 0", "\\begin{pmatrix}\n1 & 2 \\\\\n3 & 4\n\\end{pmatrix}"]
)
def test_a_long_formula_is_a_reference_answer_and_no_working(file, formula):
    replies = (f"\\boxed{{{formula}}}", "Answer: 0")
    path = file(*({"problem": "Find it.", "answer": formula, "response": x} for x in replies))
    assert [solution.correct for solution in read_solutions(path)] == [True, False]


@pytest.mark.parametrize(
    ("record", "kept"),
    [
        ({"steps": ["5 + 6 = 11"]}, True),
        ({"steps": ["5 + 6 = 12", "Answer: 12"]}, False),
        ({"steps": ["5 + 6 = 11"], "correct": False}, False),
        ({"response": "5 + 6 = 11 and"}, False),
    ],
)
def test_worked_steps_need_no_answer_line(file, record, kept):
    (problem,) = read_problems(file({"problem": ASKED, "answer": 11} | record))
    assert problem.solution[:1] == ("5 + 6 = 11",) * kept


def test_options_may_be_counted_from_one(file):
    path = file(*({"question": ASKED, "choices": OPTIONS, "answer": n} for n in (1, 3)))
    assert [problem.answer for problem in read_problems(path)] == ["A", "C"]


@pytest.mark.parametrize(("answer", "right"), [("11", True), ("B", True), ("12", False)])
def test_a_trace_may_answer_with_the_option_or_its_letter(answer, right):
    assert graded(Trace("0", LISTED, "word", (1,), (), answer=answer), "B").correct is right


@pytest.mark.parametrize(
    ("fields", "is_kept"),
    [
        ({"steps": ["5 + 6 = 11"]}, True),
        ({"steps": ["5 + 6 = 11"], "correct": False}, False),
        ({"steps": ["5 + 6 = 11", "Answer: 12"]}, False),
        ({"response": "5 + 6 = 11, and then"}, False),
    ],
)
def test_worked_steps_need_not_declare_their_answer(file, fields, is_kept):
    (problem,) = read_problems(file({"question": ASKED, "answer": 11} | fields))
    assert problem.solution == ("5 + 6 = 11",) * is_kept


def test_gsm8k_keeps_its_worked_solution(file):
    (problem,) = read_problems(file({"question": ASKED, "answer": "5+6=<<5+6=11>>11\n#### 11"}))
    assert (problem.answer, problem.solution) == ("11", ("5+6=11", "Answer: 11"))


@pytest.mark.parametrize(
    ("problem", "response"), [("Find the roots.", "Answer: 4, 3"), ("Go on.", "Answer: 3,4")]
)
def test_a_pair_is_no_decimal(file, problem, response):
    (solution,) = read_solutions(file({"problem": problem, "answer": "3,4", "response": response}))
    assert solution.reference == "3,4"


def test_records_under_one_instruction_each_have_it(tmp_path):
    content = {"instruction": "Double it.", "examples": [{"input": "2"}, {"input": "3"}]}
    (path := tmp_path / "records").write_text(json.dumps(content))
    assert [p.text for p in read_problems(path)] == ["Double it.\n\n2", "Double it.\n\n3"]


def test_a_key_cannot_write_to_the_terminal(tmp_path, capsys, caplog):
    lines = [{"\x1b[2J\x9b\u202e": 1}, {"problem": "p", "solution": "s"}]
    (path := tmp_path / "records").write_text("\n".join(map(json.dumps, lines)))
    with skipping_bad_records(), caplog.at_level("INFO"):
        read_solutions(path)
    said = capsys.readouterr().err + caplog.messages[0]
    assert said.count(r"\x1b[2j\x9b\u202e") == 2 and said.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Сколько будет 2 + 2?", "cp1251"),
        ("Сколько будет 2 + 2?", "koi8_r"),
        ("Πόσο κάνει 2 + 2;", "cp1253"),
        ("Jaś ma 3 jabłka.", "cp1250"),
        ("Jiří má 3 jablka.", "cp1250"),
        ("Ayşe 3 elma aldı.", "cp1254"),
        ("小明有3个苹果", "gbk"),
        ("りんごが3個あります", "shift_jis"),
    ],
)
def test_another_code_page_is_refused_and_never_garbled(tmp_path, text, encoding):
    (path := tmp_path / "records").write_bytes(
        ("problem\n" + "1 + 1\n" * 99 + text).encode(encoding)
    )
    with pytest.raises(CircuitsError, match=r"save it .* in UTF-8"):
        read_problems(path)


@pytest.mark.parametrize(
    "text", ["Größe: 3 m², 20°?", "¿Cuántos años?", "João tem 3 maçãs, ações", "Où? Créé: 3×½ “é”"]
)
def test_western_text_in_windows_1252_is_read(tmp_path, text):
    (path := tmp_path / "records").write_bytes(
        json.dumps([text], ensure_ascii=False).encode("cp1252")
    )
    assert read_problems(path)[0].text == text


KEYS = "problem prompt messages instruction body choices steps solution completions response pred"
KEYS += " answer gt label labels correct id question other a b c text role content"
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, -1, 2.5, "", "B", "user", "[1", ASKED, RIGHT, WRONG]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=5), max_size=2))
def test_any_record_is_read_or_refused(tmp_path_factory, records):
    path = tmp_path_factory.getbasetemp() / "any"
    path.write_text("\n".join(json.dumps({"problem": ASKED} | record) for record in records))
    for reader in (read_problems, read_solutions):
        try:
            assert reader(path)
        except CircuitsError as error:
            assert str(error).startswith(str(path))
