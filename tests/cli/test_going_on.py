"""Every command that reads problems or traces goes on past a bad record."""

import json
import re
import sys

import pytest

import circuits
from circuits.cli import solving
from circuits.cli.main import main
from circuits.cli.resuming import Kept
from circuits.data.readers.solutions import solution_record
from circuits.steering.checking.checker import Checked

pytestmark = pytest.mark.slow
GOOD = {"problem": "2 + 3", "solution": "= 5\nAnswer: 5", "answer": "5"}
ROLLOUTS = ("--rollouts", "1")


@pytest.fixture
def run(reasoner, tmp_path, monkeypatch, capsys):
    def command(records, *arguments):
        lines = [line if isinstance(line, str) else json.dumps(line) for line in records]
        (tmp_path / "in").write_text("\n".join(lines))
        monkeypatch.setattr(sys, "argv", ["circuits", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return stop.value.code, re.sub(r'(?<=seconds": )[-\d.e]+', "0", out), err

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(solving, "load", lambda *_: reasoner)
    return command


def good(name, **changes):
    return GOOD | {"id": name} | changes


@pytest.mark.parametrize(
    ("arguments", "unusable"),
    [
        (("solve", "--problems"), {"problem": "True + 3"}),
        (("solve", "--problems"), {"problem": "word " * 900}),
        (("search", "--strategy", "majority", "--samples", "1", "--problems"), {"problem": "(("}),
        (("search", "--strategy", "beam", "--samples", "1", "--problems"), {"problem": "a " * 900}),
        (("check", "--scorer", "z3"), {"problem": ""}),
        (("advantage", *ROLLOUTS, "--reward", "correct"), {"answer": None}),
        (("faithfulness", *ROLLOUTS, "--problems"), {"answer": "many"}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_record_keeps_its_place_and_changes_no_other_result(run, arguments, unusable):
    status, clean, _ = run([good("a"), good("d")], *arguments, "in", "--json")
    assert status == 0
    records = ['{"id": "cut', good("a"), good("c", **unusable), good("d"), "{"]
    status, out, err = run(records, *arguments, "in", "--json")
    lines = out.splitlines()
    assert (status, lines[1::2]) == (2, clean.splitlines())
    gaps = [json.loads(line) for line in lines[::2]]
    assert [(gap["id"], gap["error"][:10], gap["correct"]) for gap in gaps] == [
        (None, "in, line 1", None),
        ("c", "in, line 3", None),
        (None, "in, line 5", None),
    ]
    assert "3 bad records were left out" in err and "Traceback" not in err


def test_a_record_that_was_not_checked_is_not_called_free_of_errors(run):
    _, out, _ = run([GOOD, "{"], "check", "in", "--scorer", "z3", "--json")
    assert [json.loads(line)["first_error"] for line in out.splitlines()] == [-1, None]


def test_strictly_nothing_is_done(run, monkeypatch):
    monkeypatch.setenv("CIRCUITS_STRICT", "1")
    status, out, err = run([GOOD, "{"], "solve", "--problems", "in", "--json")
    assert (status, out) == (2, "") and "in, line 2: broken JSON" in err


@pytest.mark.parametrize(
    ("arguments", "unusable"),
    [
        (("rollouts", *ROLLOUTS), {"answer": None}),
        (("rollouts", *ROLLOUTS, "--problems"), {"problem": "word " * 900}),
        (("label",), {"problem": ""}),
    ],
)
def test_the_other_solutions_are_labelled(run, arguments, unusable, monkeypatch):
    monkeypatch.setattr("circuits.scorers.judge.scorer.EXAM", ())  # a random model would fail it
    records = [good("a"), good("b", **unusable), "{", good("d")]
    status, _, err = run(records, *arguments, "in", "--out", "out")
    assert (status, [s.id for s in circuits.read_solutions("out")]) == (2, ["a", "d"])
    assert "in, line 2: " in err and "in, line 3: " in err


@pytest.mark.parametrize("command", ["train-probe", "train-prm", "compare"])
def test_the_other_solutions_are_learnt_from(run, labelled, model, tmp_path, command):
    arguments = {
        "train-probe": ("in", "--kind", "length"),
        "train-prm": ("in", "--backbone", model.checkpoint.name, "--epochs", "1"),
        "compare": ("--train", "in", "--test", "test", "--scorers", "entropy", "--graphs", "0"),
    }[command]
    circuits.write_solutions(labelled[80:], "test")
    out = "out.html" if command == "compare" else "out.safetensors"
    status, _, err = run(
        ["{", *map(solution_record, labelled[:40])], command, *arguments, "--out", out
    )
    assert (status, (tmp_path / out).exists()) == (2, True)
    assert "1 bad record was left out" in err


def test_the_other_transcripts_are_audited_but_never_part_of_one(run, tmp_path):
    policy = "format: policy\nformat_version: 1\nrules: [{name: first, tool: pay, after: find}]"
    (tmp_path / "policy").write_text(policy)
    message, arguments = {"role": "user", "content": "Hi"}, ("audit", "in", "--policy", "policy")
    records = ['{"messages": [{"ro', {"messages": [message]}, {"messages": [{"role": "robot"}]}]
    status, out, _ = run(records, *arguments, "--json")
    statuses = [json.loads(line)["status"] for line in out.splitlines()]
    assert (status, statuses) == (2, ["undecided", "passed", "undecided"])
    status, out, err = run([message, '{"role": "assis', message], *arguments)
    assert (status, out) == (2, "") and "line 2: broken JSON" in err


def test_a_failed_verdict_is_not_kept(tmp_path):
    solutions = [circuits.Solution("1 + 1", (f"= {n}",)) for n in range(3)]
    verdicts = [
        circuits.Verdict(0.2),
        circuits.Verdict(None, note="failed: no time"),
        circuits.Verdict(0.4, note="failed: a member of the fusion"),
    ]
    results = [Checked(s, (verdict,)) for s, verdict in zip(solutions, verdicts, strict=True)]
    assert list(Kept(tmp_path, "checked", Checked, solutions, tuple).merged(results)) == results
    assert Kept(tmp_path, "checked", Checked, solutions, tuple).missing == solutions[1:]


def test_a_result_is_not_reused_for_an_item_that_differs_only_in_its_brackets(tmp_path):
    Kept(tmp_path, "trace", circuits.Trace, [{"a": {}}], tuple).save(
        0, circuits.Trace("", "", "", ())
    )
    items = [{"a": {}}, {"a": []}]
    assert Kept(tmp_path, "trace", circuits.Trace, items, tuple).missing == items[1:]
