import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.data.readers.solutions import read_solutions, solution_record, write_solutions
from circuits.errors import CircuitsError
from circuits.records import summary, to_record
from circuits.solution import Solution
from circuits.trace import Step, Trace

STEPS = ("2 + 3 = 5", "5 * 4 = 21", "The answer is 21.")
PLAIN = {"problem": "(2 + 3) * 4", "steps": STEPS}
TRACE = Trace(
    7,
    "2 + 3",
    "arithmetic",
    (1,),
    (Step("2 + 3 = 6\n", (4, 5), -1.0, 1.0), Step("Answer: 6\n", (6,), -1.0, 1.0)),
    answer="6",
)


@pytest.fixture
def read(tmp_path):
    def read(*records, split="auto"):
        path = tmp_path / "traces.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return read_solutions(path, split)

    return read


def test_our_own_answer_is_not_taken_for_a_reference(read):
    steps = ("2 + 3 = 6", "Answer: 6")
    assert read(summary(TRACE)) == [Solution("2 + 3", steps, 7, answer="6", task="arithmetic")]


def test_a_whole_trace_keeps_its_tokens_and_its_grade(read):
    (solution,) = read(to_record(TRACE) | {"correct": False})
    assert solution.steps == ("2 + 3 = 6\n", "Answer: 6\n")
    assert (solution.tokens, solution.correct, solution.reference) == (((4, 5), (6,)), False, None)


def test_a_predicted_first_error_is_no_label(read):
    steps = [{"text": text, "risk": 0.9, "note": "", "flagged": True} for text in STEPS]
    (solution,) = read(PLAIN | {"steps": steps, "first_error": 0, "answer": "21", "correct": None})
    assert solution == Solution(PLAIN["problem"], STEPS, "0", answer="21")


def test_processbench_labels_end_at_the_first_wrong_step(read):
    record = PLAIN | {"id": "a", "generator": "m", "final_answer_correct": False}
    wrong, right = read(record | {"label": 1}, record | {"label": -1})
    assert wrong == Solution(
        PLAIN["problem"], STEPS, "a", (False, True, None), "people", None, "21", False
    )
    assert (right.id, right.labels) == ("a", (False, False, False))


def test_a_label_in_a_file_of_unknown_origin_is_not_credited_to_people(read):
    solution, _ = read(PLAIN | {"label": 0}, PLAIN | {"label": -1})
    assert (solution.labels, solution.labelled_by) == ((True, None, None), "")


@pytest.mark.parametrize(
    ("problem", "answer", "target", "correct", "labeller"),
    [
        ("(2 + 3) * 4 =", "21", "20", False, "people"),
        ("Who is last? (A) Al (B) Bo", "(B)", "(B)", True, "people"),
        ("pear fig", "fig pear", "fig pear", True, "people"),
        ("( [", ") ]", "] )", False, ""),
    ],
)
def test_bigbench_mistake_grades_against_the_target(
    read, problem, answer, target, correct, labeller
):
    steps = ("Think.", f"So the answer is {answer}")
    record = {"input": problem, "steps": steps, "answer": answer, "target": target}
    assert read(record | {"mistake_index": None}) == [
        Solution(problem, steps, "0", (False, False), labeller, target, answer, correct)
    ]


def test_in_crv_a_true_label_is_a_right_step(read):
    steps = [
        {"step_number": number, "step_content": text, "step_label": label}
        for number, (text, label) in enumerate(zip(STEPS, (True, False, True), strict=True))
    ]
    record = {"expression_id": 3, "original_expression": "( 2 + 3 ) * 4", "correct_value": 20}
    assert read(record | {"predicted_value": 21, "step_expressions": steps}) == [
        Solution("( 2 + 3 ) * 4", STEPS, 3, (False, True, None), "", "20", "21", False)
    ]


def test_a_false_reference_is_still_a_reference(read):
    record = {"original_expression": "not True", "correct_value": False}
    (solution,) = read(record | {"step_expressions": [{"step_content": "Answer: False"}]})
    assert (solution.reference, solution.correct, solution.labels) == ("False", True, ())


@pytest.mark.parametrize(
    ("marks", "labels"),
    [([True, False, True], (False, True, None)), ([-100, 1.0, None], (None, False, None))],
)
def test_in_trl_a_true_label_is_a_right_step(read, marks, labels):
    (solution,) = read({"prompt": "p", "completions": STEPS, "labels": marks})
    assert (solution.steps, solution.labels) == (STEPS, labels)


def rated(*completions, chosen=None, human=None):
    offered = [dict(zip(("text", "rating", "flagged"), each, strict=False)) for each in completions]
    return {"completions": offered, "chosen_completion": chosen, "human_completion": human}


def prm800k(steps, reason, written=None):
    question = {"problem": "p", "ground_truth_answer": "4,\\!000", "pre_generated_steps": written}
    return {"question": question, "label": {"steps": steps, "finish_reason": reason}}


def test_prm800k_phase_1_follows_the_chosen_and_the_human_steps(read):
    steps = [
        rated(("no", -1), ("a", 0), chosen=1),
        rated(("no", -1), human={"text": "b", "rating": None}),
        rated(("c", 1, True), chosen=0),
        rated(("d", None), chosen=0),
        rated(("e\n\n# Answer\n\n4000", 1), chosen=0),
    ]
    (solution,) = read(prm800k(steps, "solution"))
    assert [step[0] for step in solution.steps] == list("abcde")
    assert solution.labels == (False, False, None, None, False)
    assert (solution.answer, solution.reference, solution.labelled_by) == ("4000", "4000", "people")


def test_prm800k_phase_2_keeps_the_wrong_step_and_those_after_it(read):
    written = ["a", "b", "# Answer\n\n5"]
    steps = [rated(("a", 1), chosen=0), rated(("other", -1), ("b", -1), ("better", 1))]
    (solution,) = read(prm800k(steps, "found_error", written))
    assert (solution.steps, solution.labels) == (tuple(written), (False, True, None))
    assert (solution.answer, solution.correct) == ("5", False)


def test_prm800k_keeps_the_labels_before_giving_up_but_none_of_a_bad_problem(read):
    steps = [rated(("a", 1), chosen=0), rated(("b", None)), {"completions": None}]
    gave_up, bad = read(prm800k(steps, "give_up"), prm800k(steps, "bad_problem"))
    assert (gave_up.steps, gave_up.labels, bad.labels) == (("a", "b"), (False, None), ())


def test_a_worked_answer_is_both_solution_and_reference(read):
    (solution,) = read({"question": "q", "answer": "2*600=<<2*600=1200>>1200\n#### 1,200"})
    assert solution.steps == ("2*600=<<2*600=1200>>1200\n", "#### 1,200")
    assert (solution.reference, solution.answer, solution.correct) == ("1200", "1200", True)


def test_solutions_side_by_side_each_get_an_id(read):
    models = {"big": {"solution": "x\nA: 4"}, "small": {"solution": "y\nA: 5"}}
    solutions = read({"question": "q", "ground_truth": "z\nA: 4"} | models)
    assert [(each.id, each.correct) for each in solutions] == [("0/big", True), ("0/small", False)]


def test_only_a_solution_that_is_one_string_is_split(read):
    listed = ["One. Two.\nThree.", "", "Four."]
    first, second = read(
        {"problem": "p", "steps": listed},
        {"Problem": "p", "steps": 2, "Solution": "One. Two.", "label": 2},
        split="sentence",
    )
    assert first.steps == tuple(listed)
    assert (second.steps, second.labels, second.id) == (("One. ", "Two."), (), "1")


@pytest.mark.parametrize("empty", ["", " \n", None, [], float("nan")])
def test_an_empty_solution_has_no_answer_and_is_wrong(read, empty):
    assert read({"problem": "p", "solution": empty, "answer": 4}) == [
        Solution("p", (), "0", reference="4", correct=False)
    ]


def test_half_an_emoji_is_replaced(read):
    assert read({"problem": "p", "solution": "Done \ud83d"})[0].steps == ("Done \ufffd",)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("cell", ['"[""é"", ""it\'s""]"', '"[\'é\' ""it\'s""]"'])
def test_a_table_may_hold_lists_of_steps(tmp_path, encoding, cell):
    path = tmp_path / "traces.csv"
    path.write_bytes(f"Title\r\nProblem;Steps;Label\r\np;{cell};-1.0\r\n".encode(encoding))
    assert read_solutions(path) == [Solution("p", ("é", "it's"), "0", (False, False))]


@pytest.mark.parametrize("cell", ["1 250,5", "1.250,5", "1'250.5", "1,250.50", "１２５０.５"])
def test_a_reference_may_be_spelled_as_a_spreadsheet_spells_it(read, cell):
    assert read({"problem": "p", "solution": "Answer: 1250.5", "answer": cell})[0].correct


def test_a_table_may_be_fenced_and_its_cells_long(tmp_path):
    path, step = tmp_path / "traces.csv", "word " * 30_000 + "end"
    path.write_text(f"```csv\nproblem,solution\np,{step}\n```\n")
    assert read_solutions(path) == [Solution("p", (step,), "0")]


def test_a_cell_keeps_its_code_fence_and_its_json(tmp_path):
    path = tmp_path / "traces.tsv"
    path.write_text('problem\tsolution\np\t"Run:\n```\n{""input"": 1}\n```\nAnswer: 1"\n')
    assert read_solutions(path)[0].steps == ("Run:\n", '```\n{"input": 1}\n```\n', "Answer: 1")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("text", "must be an object"),
        ({"steps": STEPS}, "no `problem`"),
        (PLAIN | {"problem": " "}, "problem is empty"),
        ({"problem": "p", "answer": "4"}, "no `steps` or `solution`; found problem, answer"),
        (PLAIN | {"steps": ["a", None]}, "step 1 of `steps`"),
        (PLAIN | {"steps": '["a", "b'}, "`steps` must be a list"),
        (PLAIN | {"label": 3}, "`label` is 3, and there are 3 steps"),
        (PLAIN | {"mistake_index": "two"}, "whole number, not 'two'"),
        ({"prompt": "p", "completions": STEPS, "labels": [True]}, "3 `completions` and 1 `labels`"),
        ({"prompt": "p", "completions": ["a"], "labels": [0.5]}, "true, false or null"),
        (prm800k([rated(("a", 1), chosen=1)], "solution"), "`chosen_completion` is 1"),
        (prm800k([rated(("a", 2), chosen=0)], "solution"), "`rating` must be"),
        (summary(TRACE) | {"format_version": 2}, "version 2.*upgrade"),
        (solution_record(Solution("p", ())) | {"format_version": 2}, "version 2.*upgrade"),
        (solution_record(Solution("p", ())) | {"wrong": [True]}, "0 steps and 1 labels"),
        (solution_record(Solution("p", ())) | {"wrong": 3}, "`wrong` is damaged"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(read, record, cause):
    with pytest.raises(CircuitsError, match=rf"traces\.jsonl, line 2: .*{cause}"):
        read(PLAIN, record)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[]", "no solutions"), ("2 + 3 = 5", "expected JSON"), ('{"problem": "p', "broken JSON")],
)
def test_a_file_without_solutions_is_refused(tmp_path, text, cause):
    (tmp_path / "f").write_text(text)
    with pytest.raises(CircuitsError, match=cause):
        read_solutions(tmp_path / "f")


@st.composite
def any_solution(draw):
    text, flag = st.text(max_size=6), st.none() | st.booleans()
    steps = draw(st.lists(text, max_size=3))
    labels = draw(st.just(()) | st.tuples(*[flag] * len(steps)))
    tokens = draw(st.just(()) | st.tuples(*[st.tuples(st.integers(0, 9))] * len(steps)))
    name, optional = draw(text | st.integers()), st.none() | text
    rest = draw(st.tuples(text, optional, optional, flag, optional))
    return Solution(draw(text), tuple(steps), name, labels, *rest, tokens)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(any_solution(), min_size=1, max_size=3))
def test_what_is_written_reads_back_equal(tmp_path_factory, solutions):
    path = tmp_path_factory.getbasetemp() / "new" / "written.jsonl"
    write_solutions(solutions, path)
    assert read_solutions(path) == solutions


def test_a_failed_write_leaves_things_as_they_were(tmp_path):
    path, good = tmp_path / "kept.jsonl", Solution("p", ("a",))
    write_solutions([good], path)
    with pytest.raises(CircuitsError, match="1 steps and 2 lists"):
        write_solutions([good, good, Solution("p", ("a",), tokens=((1,), (2,)))], path)
    (tmp_path / "folder").mkdir()
    with pytest.raises(CircuitsError, match="cannot write"):
        write_solutions([good], tmp_path / "folder")
    assert read_solutions(path) == [good]
    assert {each.name for each in tmp_path.iterdir()} == {"kept.jsonl", "folder"}


def test_the_reader_imports_without_torch():
    code = "import sys, circuits.data.readers.solutions; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
