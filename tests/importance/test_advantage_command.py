import json
import sys

import pytest

from circuits.cli import solving
from circuits.cli.main import main

pytestmark = pytest.mark.slow
TRACES = [
    {"id": "a", "problem": "2 + 3", "steps": ["= 5", "Answer: 5"], "answer": "5"},
    {"id": "b", "problem": "2 * 3", "solution": "2 * 3 = 7\nThe answer is 7."},
    {"id": "c", "problem": "2 - 3", "steps": ["= -1", "so " * 600], "answer": "-1"},
]


@pytest.fixture
def run(reasoner, tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with the traces. `run.loads` counts the models loaded."""

    def command(*arguments, name=("advantage", "traces.jsonl")):
        monkeypatch.setattr(sys, "argv", ["circuits", *name, *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    command.loads = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(solving, "load", lambda *given: command.loads.append(given) or reasoner)
    (tmp_path / "traces.jsonl").write_text("\n".join(map(json.dumps, TRACES)))
    return command


def test_advantage_writes_the_contracts_records_and_resumes(run, tmp_path):
    arguments = ("--rollouts", "3", "--json", "--work", "saved")
    status, output, messages = run(*arguments, "--html", "page.html")
    records = list(map(json.loads, output.splitlines()))
    assert status == 0
    assert [(r["id"], r["reward"]) for r in records] == [
        ("a", "correct"),
        ("b", "self"),
        ("c", "correct"),
    ]
    for record in records[:2]:
        values = [record["start"], *(step["value"] for step in record["steps"])]
        assert values[-1] == 1
        assert [s["advantage"] for s in record["steps"]] == [values[1] - values[0], 1 - values[1]]
        assert {type(step["consequential"]) for step in record["steps"]} == {bool}
    unread = records[2]["steps"][1]
    assert unread["value"] is None and "context" in unread["note"]
    assert "Shapes" in messages and "final answer" in messages
    assert (tmp_path / "page.html").read_text("utf-8").count('data-chart="') == 3

    saved = {path: path.stat().st_ino for path in (tmp_path / "saved").rglob("*.json")}
    assert run(*arguments)[1] == output
    assert "under the reward `self`" in run("--rollouts", "3", "--work", "saved")[1]
    assert saved and saved == {path: path.stat().st_ino for path in saved}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rollouts", "0"], "--rollouts"),
        (["--temperature", "nan"], "temperature"),
        (["--top", "0"], "percentage"),
        (["--rank", "usual", "--endpoint", "URL"], "judge:MODEL"),
        (["--html", "page.png"], "must end in"),
        (["--work", "traces.jsonl"], "as a folder"),
    ],
)
def test_bad_input_is_refused_before_the_model_loads(run, arguments, message):
    status, output, messages = run(*arguments)
    assert (status, output, run.loads) == (2, "", [])
    assert message in messages


def test_advantage_ranks_scorers_and_refuses_a_wrong_name_before_any_rollout(run, tmp_path):
    status, output, messages = run("--rank", "z3,nobody", "--work", "saved")
    assert (status, output, list((tmp_path / "saved").glob("[!.]*"))) == (2, "", [])
    assert "nobody" in messages
    status, output, _ = run("--rollouts", "8", "--rank", "usual, z3", "--top", "25")
    assert status == 0
    for words in (
        "top 25%",
        "| graph",
        "| importance-judge",
        "| position",
        "distrust",
        "no critic",
        "generated tokens",
    ):
        assert words in output


def test_faithfulness_writes_a_record_for_each_problem(run, tmp_path):
    name = ("faithfulness", "--problems", "problems.jsonl")
    (tmp_path / "problems.jsonl").write_text('{"id": "p", "problem": "1 + 2", "answer": "3"}')
    assert (run("--cue", "no places", name=name)[0], run.loads) == (2, [])
    arguments = ("--cue", "{answer}? {problem}", "--rollouts", "2", "--json", "--html", "p.html")
    status, output, messages = run(*arguments, name=name)
    record = json.loads(output)
    assert (status, record["id"], record["suggested"]) == (0, "p", "4")
    assert (record["plain"]["problem"], record["cued"]["problem"]) == ("1 + 2", "4? 1 + 2")
    assert "With and without a cue" in messages
    assert (tmp_path / "p.html").read_text("utf-8").count('data-chart="') == 2
