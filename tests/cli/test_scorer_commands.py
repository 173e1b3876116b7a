import json
import subprocess
import sys

import pytest

import circuits
from circuits.scorers.judge.local import LocalBackend
from circuits.scorers.judge.questions import Reply

pytestmark = pytest.mark.slow


@pytest.fixture
def traces(labelled, tmp_path):
    circuits.write_solutions(labelled[:50], tmp_path / "traces.jsonl")
    return tmp_path / "traces.jsonl"


def records(out):
    return [json.loads(line) for line in out.splitlines()]


def test_check_marks_the_faulty_token_in_the_text_as_it_was_given(run, tmp_path):
    """The tiny tokenizer drops what is not ASCII, so both spellings are read alike."""
    plain = ["=12*34+56", "=408+56", "=464"]
    spellings = [plain, ["  " + "".join(f"é{c}" for c in step) + " " for step in plain]]
    lines = [json.dumps({"problem": "12 * 34 + 56", "steps": steps}) for steps in spellings]
    (tmp_path / "t").write_text("\n".join(lines))
    arguments = ("check", tmp_path / "t", "--threshold", 0)
    bare, accented = (record["steps"] for record in records(run(*arguments, "--json")[1]))
    marked = [step["text"][slice(*step["span"])] for step in bare]
    assert any(marked) and marked == [step["text"][step["token"] :][:1] for step in bare]
    assert marked == [step["text"][slice(*step["span"])] for step in accented]
    shown = run(*arguments)[1].splitlines()
    for step in bare + accented:
        line = next(n for n, text in enumerate(shown) if text.endswith(f"  {step['text']}"))
        assert shown[line + 1] == " " * (16 + step["span"][0]) + "^"


def test_check_follows_the_contract_and_needs_no_model_for_z3(tmp_path):
    problem = "Ann has 3 bags of 4 pens. How many pens has she?"
    lines = [
        {
            "id": "b",
            "problem": problem,
            "solution": "She has 3 bags.\n3 * 4 = 14\nThe answer is 14.",
            "answer": 12,
        },
        {
            "id": "a",
            "problem": problem,
            "steps": ["3 * 4 = 12", "Answer: 12"],
            "generated_tokens": 9,
        },
    ]
    (tmp_path / "t").write_text("\n".join(map(json.dumps, lines)))
    code = "import sys, atexit; from circuits.cli.main import main\n"
    code += "atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr)); main()"
    command = [sys.executable, "-c", code]
    done = subprocess.run(
        [*command, "check", tmp_path / "t", "--scorer", "z3", "--json"],
        capture_output=True,
        text=True,
    )
    found = records(done.stdout)
    assert [(r["id"], r["first_error"], r["answer"], r["correct"]) for r in found] == [
        ("b", 1, "14", False),
        ("a", -1, "12", None),
    ]
    assert [step["risk"] for step in found[0]["steps"]] == [None, 1, None]
    assert "12" in found[0]["steps"][1]["note"]
    assert done.stderr.splitlines()[-1] == "False"


def test_check_reads_what_solve_wrote(run, tmp_path):
    _, out, _ = run("solve", "2 * (3 + 4)", "--json", "--scorer", "entropy:max", "--threshold", 0)
    assert records(out)[0]["steps"][0]["rejected"]
    (tmp_path / "solved").write_text(out)
    status, checked, _ = run("check", tmp_path / "solved", "--json", "--threshold", 0)
    assert (status, records(checked)[0]["first_error"]) == (0, 0)
    assert [s["text"] for s in records(checked)[0]["steps"]] == [
        s["text"] for s in records(out)[0]["steps"]
    ]


def test_a_judges_labels_train_a_probe_and_a_prm(run, traces, model, tmp_path, monkeypatch):
    def ask(_, questions):
        return [Reply(float("+ 77" not in question.steps[-1])) for question in questions]

    monkeypatch.setattr(LocalBackend, "ask", ask)
    monkeypatch.setattr("circuits.scorers.judge.scorer.EXAM", ())  # it knows only that slip
    judged, probe, prm = (tmp_path / name for name in ("judged.jsonl", "probe.safetensors", "prm"))
    assert run("label", traces, "--out", judged)[0] == 0
    assert {s.labelled_by[:6] for s in circuits.read_solutions(judged)} == {"model:"}
    assert run("train-probe", judged, "--out", probe, "--diverse", 45)[0] == 0
    assert (
        run("train-prm", judged, "--out", prm, "--backbone", model.checkpoint.name, "--epochs", 1)[
            0
        ]
        == 0
    )
    for scorer in (probe, f"prm:{prm}"):
        status, out, _ = run("check", traces, "--scorer", scorer, "--json")
        assert (status, [record["unscored"] for record in records(out)]) == (0, [0] * 50)
    assert {path.name for path in tmp_path.iterdir()} == {
        p.name for p in (traces, judged, probe, prm)
    }


def test_compare_prints_a_table_and_writes_a_report(run, traces, labelled, tmp_path):
    circuits.write_solutions(labelled[50:], test := tmp_path / "mine.jsonl")
    files = [
        "--train",
        traces,
        "--test",
        test,
        "--work",
        tmp_path / "w",
        "--out",
        tmp_path / "r.html",
    ]
    status, out, _ = run("compare", "--scorers", "graph,entropy", "--graphs", 1, *files)
    assert status == 0 and all(word in out for word in ("AUROC", "graph", "entropy", "length"))
    assert (tmp_path / "r.html").stat().st_size > 1e5
    assert json.loads(run("compare", "--scorers", "graph", "--json", *files)[1])["tasks"] == [
        "mine"
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "TRACES", "--scorer", "oracle"], "no scorer or file 'oracle'"),
        (["check", "TRACES", "--scorer", "prm"], "prm:CHECKPOINT"),
        (["check", "TRACES", "--scorer", "probe"], "the kit has no probe"),
        (["check", "TRACES", "--scorer", "entropy:mode"], "no variant 'mode'"),
        (["check", "TRACES", "--scorer", "degree-matrix:hot"], "takes a temperature"),
        (["check", "TRACES", "--scorer", "whole-graph"], "no whole-graph detector"),
        (["check", "TRACES", "--scorer", "TRACES"], "is damaged"),
        (["check", "TRACES", "--with-reference"], "for --scorer judge"),
        (["check", "absent.jsonl"], "absent.jsonl"),
        (["train-probe", "TRACES", "--out", "TRACES"], "exists already"),
        (["train-probe", "TRACES", "--out", "new", "--kind", "deep"], "cannot train a 'deep'"),
        (["label", "TRACES", "--out", "TRACES"], "exists already"),
        (["compare", "--scorers", "graph,oracle"], "no scorer or file 'oracle'"),
        (["compare", "--tasks", "chess"], "no task 'chess'"),
    ],
)
def test_bad_input_gets_a_message_and_status_2(run, traces, arguments, message, monkeypatch):
    monkeypatch.chdir(traces.parent)
    status, out, err = run(*(traces if word == "TRACES" else word for word in arguments))
    assert (status, out) == (2, "") and message in err
    assert list(traces.parent.iterdir()) == [traces]


def test_a_command_says_once_which_fields_it_read_and_takes_others(run, tmp_path):
    record = {"problem": "2 + 2", "solution": "2 + 2 = 4", "mine": "2 + 2 = 5", "level": 1}
    (path := tmp_path / "results.jsonl").write_text(json.dumps(record))
    status, _, said = run("check", path, "--scorer", "z3")
    assert status == 2 and "may be `solution` or `mine`: choose with --field solution=" in said
    status, out, said = run("check", path, "--scorer", "z3", "--json", "--field", "solution=mine")
    assert (status, json.loads(out)["first_error"]) == (0, 0)
    account = "read problem from `problem`; solution from `mine`; reference solution from "
    assert said.count(f"{account}`solution`. Left: `level`.") == 1
    assert "takes each role once" in run("check", path, "--field", "mine")[2]
