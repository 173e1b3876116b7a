import json

import pytest

from circuits import read_solutions
from circuits.model.writer import Writer

pytestmark = pytest.mark.slow
ROWS = [
    {"id": "b", "question": "not True or False", "answer": "False"},
    {"id": "a", "question": "2 + 3 * 4", "answer": 14},
]


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    return path


def test_search_prints_the_fields_of_solve_in_the_order_given(run, file):
    solved = json.loads(run("solve", "2 + 3", "--json")[1])
    status, out, _ = run("search", "--problems", file, "--json", "--samples", 2)
    records = [json.loads(line) for line in out.splitlines()]
    assert (status, [record["id"] for record in records]) == (0, ["b", "a"])
    assert solved.keys() <= records[0].keys()
    assert solved["steps"][0].keys() == records[0]["steps"][0].keys()
    assert any(step["rejected"] for record in records for step in record["steps"])


def test_search_shows_its_work_in_the_terminal_the_json_and_a_page(run, file, tmp_path):
    arguments = ("search", "--problems", file, "--strategy", "best-of-n", "--samples", 2)
    arguments += ("--work", tmp_path / "work")
    status, out, _ = run(*arguments, "--json", "--html", page := tmp_path / "page.html")
    record = json.loads(out.splitlines()[0])
    assert (status, len(record["paths"]), record["paths"][0]["fate"]) == (0, 2, "chosen")
    assert [s["risk"] for s in record["paths"][0]["steps"]] == [s["risk"] for s in record["steps"]]
    assert page.read_text("utf-8").count(record["stopped"]) == 2
    printed = run(*arguments)[1]
    assert f"on 2 paths, and stopped because {record['stopped']}" in printed
    assert printed.count("0  chosen") == 2
    (saved := tmp_path / "found.jsonl").write_text(out)
    assert [len(s.steps) for s in read_solutions(saved)][:1] == [len(record["steps"])]
    page.write_text("mine")
    assert run(*arguments, "--html", page)[:2] == (2, "") and page.read_text() == "mine"


def test_a_named_strategy_repairs_only_when_told_to(run, file):
    arguments = ("search", "--problems", file, "--strategy", "best-of-n", "--samples", 1)
    plain, steered = run(*arguments)[1], run(*arguments, "--steer")[1]
    assert "The search (best-of-n) wrote" in plain
    assert "suppress" in steered and "suppress" not in plain


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(("--prune", "nan"), "prune"), (("--scorer", "nope"), "nope"), (("--samples", 0), "samples")],
)
def test_search_refuses_bad_options(run, file, arguments, cause):
    status, out, message = run("search", "--problems", file, *arguments)
    assert (status, out) == (2, "") and cause in message


def test_rollouts_label_steps_from_problems_and_answers_alone(run, file, tmp_path, monkeypatch):
    monkeypatch.setattr(Writer, "answer", lambda *_: "14")
    out = tmp_path / "labels.jsonl"
    status, _, message = run("rollouts", "--problems", file, "--out", out, "--rollouts", 2)
    wrong, right = read_solutions(out)
    assert status == 0 and "model-labelled" in message
    assert (wrong.labelled_steps(), wrong.correct) == ([], False)  # it was lost from the start
    assert (set(right.labels), right.correct) == ({False}, True)
    assert "exists already" in run("rollouts", "--problems", file, "--out", out)[2]
    assert run("rollouts", out, "--out", tmp_path / "again.jsonl", "--rollouts", 2)[0] == 0
    assert read_solutions(tmp_path / "again.jsonl") == [wrong, right]


def test_rollouts_name_the_first_problem_that_has_no_answer(run, tmp_path):
    (path := tmp_path / "problems.txt").write_text("2 + 3\n")
    status, _, message = run("rollouts", "--problems", path, "--out", tmp_path / "labels.jsonl")
    assert status == 2 and "need reference answers" in message
