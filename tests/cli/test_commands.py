import base64
import gzip
import json
import re
from dataclasses import replace

import networkx as nx
import pytest

import circuits
from circuits import Edit, Feature, Graph, RepairOptions
from circuits.cli import solving
from circuits.steering.solving import Solving

pytestmark = pytest.mark.slow


@pytest.fixture
def file(problems, tmp_path):
    mixed = sorted(problems, key=lambda problem: problem.id[::-1])
    records = [{"id": p.id, "question": p.text, "target": p.answer} for p in mixed]
    (tmp_path / "problems").write_text("\n".join(map(json.dumps, records)))
    return str(tmp_path / "problems"), [problem.id for problem in mixed]


def test_json_lines_follow_the_contract_in_the_order_given(run, file, reasoner):
    status, out, _ = run("solve", "--problems", file[0], "--json")
    records = [json.loads(line) for line in out.splitlines()]
    assert (status, [record["id"] for record in records]) == (0, file[1])
    steps = [step for record in records for step in record["steps"]]
    assert all({"problem", "answer", "correct", "generated_tokens"} <= r.keys() for r in records)
    assert all({"text", "risk", "logprob", "suppressed", "rejected"} <= s.keys() for s in steps)
    repaired = next(step for step in steps if step["status"] == "repaired")
    first = repaired["rejected"][0]
    assert first.keys() == repaired.keys() - {"rejected"}
    assert (first["status"], first["flagged"], repaired["flagged"]) == ("rejected", True, False)
    assert first["risk"] > repaired["risk"] and repaired["trials"] >= repaired["gradients"] > 0
    assert first["suspects"] == repaired["turns"][0]["features"]
    assert first["suspects"] == repaired["suppressed"][: len(first["suspects"])]
    letters = [s for s in steps if s["span"] and s["span"][1] > s["span"][0] > 0]
    assert letters and all(s["span"][0] <= s["token"] for s in letters)

    record = next(record for record in records if repaired in record["steps"])
    edits = [edit for step in record["steps"] for edit in step["edits"]]
    with reasoner.editing(
        *(Edit(Feature(e["layer"], e["index"]), e["scale"], e["start"], e["stop"]) for e in edits)
    ):
        replayed = reasoner.solve(record["problem"], RepairOptions("off"))
    assert [s.text.strip() for s in replayed.steps] == [s["text"] for s in record["steps"]]


def test_the_token_control_forces_tokens_and_edits_nothing(run, repaired):
    _, out, _ = run("solve", repaired[0].problem, "--json", "--control", "token")
    retries = [step for step in json.loads(out)["steps"] if step["attempt"]]
    assert retries and all(step["turns"] and not step["edits"] for step in retries)
    assert {step["status"] for step in retries} <= {"rewritten", "still flagged"}


def test_a_task_that_repair_does_not_help_is_left_alone_until_asked(
    run, reasoner_with, repaired, monkeypatch, tmp_path
):
    monkeypatch.setattr(solving, "load", lambda *_: reasoner_with(repairs=False))
    problem = repaired[0].problem
    (twice := tmp_path / "twice").write_text(f"{json.dumps({'problem': problem})}\n" * 2)
    _, out, err = run("solve", "--problems", twice, "--json")
    steps = json.loads(out.splitlines()[0])["steps"]
    assert {step["status"] for step in steps if step["flagged"]} == {"flagged"}
    assert not any(step["rejected"] for step in steps) and err.count("give --repair") == 1
    _, out, err = run("solve", problem, "--repair")
    assert "repaired" in out and "--repair" not in err
    assert "--repair" not in run("solve", problem, "--no-steer")[2]
    assert "give --steer" in run("search", "--problems", twice, "--samples", "1")[2]


def test_kept_results_come_back_with_their_repairs(run, repaired, tmp_path, monkeypatch):
    arguments = ("solve", repaired[0].problem, "--work", tmp_path)
    first = run(*arguments, "--json")[1]
    monkeypatch.setattr(Solving, "go_on", None)
    assert run(*arguments, "--json")[1] == first and '"old"' in first
    assert '": suppress L' in run(*arguments)[1]


def test_no_steer_scores_every_step_and_retries_none(run, file):
    _, out, _ = run("solve", "--problems", file[0], "--json", "--no-steer")
    steps = [step for line in out.splitlines() for step in json.loads(line)["steps"]]
    assert steps
    assert all(step["risk"] is not None and not step["rejected"] for step in steps)


def test_the_seed_decides_the_resampling_control(run, repaired):
    arguments = ("solve", repaired[0].problem, "--json", "--control", "resample", "--seed")
    assert run(*arguments, "1")[1] == run(*arguments, "1")[1] != run(*arguments, "2")[1]


def test_a_batch_streams_each_problem_once_with_its_repairs(run, file, problems):
    status, out, err = run("solve", "--problems", file[0])
    assert status == 0
    assert all(out.splitlines().count(problem.text) == 1 for problem in problems)
    assert all(word in out for word in ("flagged", "^", '" -> "', "suppress L"))
    for mark in ("repaired", "still flagged"):
        assert f"{len(re.findall(f'^ *{mark} ', out, re.MULTILINE))} {mark}" in err


def test_a_problem_may_start_with_a_minus_and_is_never_markup(run):
    assert json.loads(run("solve", "-3 * (2 + 4)", "--json")[1])["problem"] == "-3 * (2 + 4)"
    assert "[bold]Tom[/red] \\x1b has 2" in run("solve", "[bold]Tom[/red] \x1b has 2")[1]


def test_ctrl_c_keeps_every_finished_result(run, file, monkeypatch, tmp_path):
    finished, write = [], Solving.go_on

    def interrupted(self, checked, row):
        trace = yield from write(self, checked, row)
        if len(finished) == 4:
            raise KeyboardInterrupt
        finished.append(trace.id)
        return trace

    monkeypatch.setattr(Solving, "go_on", interrupted)
    page = tmp_path / "page.html"
    status, out, _ = run("solve", "--problems", file[0], "--json", "--html", str(page))
    assert (status, len(page_data(page)["outline"]["entries"])) == (130, 4)
    assert [json.loads(line)["id"] for line in out.splitlines()] == sorted(
        finished, key=file[1].index
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve", ""], "empty"),
        (["solve"], "either a problem or --problems"),
        (["solve", "word " * 900], "too long"),
        (["solve", "--problems", "absent.jsonl"], "absent.jsonl"),
        (["solve", "1 + 2", "--kit", "absent"], "not a kit"),
        (["solve", "1 + 2", "--no-steer", "--control", "random"], "together"),
        (["solve", "1 + 2", "--repair", "--no-steer"], "--no-steer and --repair cannot"),
        (["solve", "1 + 2", "--repair", "--control", "token"], "--repair and --control cannot"),
        (["solve", "1 + 2", "--control", "other"], "other"),
        (["solve", "True + 3"], "mixes numbers and truth values"),
        (["solve", "1 + 2", "--device", "abacus"], "cannot use the device 'abacus'"),
        (["solve", "1 + 2", "--device", "cuda:99"], "cannot use the device 'cuda:99'"),
        (["solve", "1 + 2", "--dtype", "int4"], "int4"),
        (["solve", "--jsno"], "no option --jsno"),
        (["solve", "1 + 2", "--html", "absent/page.html"], "folder does not exist"),
        (["solve", "1 + 2", "--graphs", "none"], "--html"),
        (["graph", "1 + 2", "--out", "graph.png"], "must end in"),
        (["graph", "1 + 2", "--out", "graph.html", "--step", "50"], "no step 50"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gives_a_message_and_status_2(run, arguments, message):
    status, out, err = run(*arguments)
    assert status == 2
    assert message in err
    assert "Traceback" not in out + err


def test_a_kit_for_another_model_gives_status_2(run, other_model):
    status, _, err = run("solve", "1 + 2", "--model", other_model.checkpoint.name)
    assert status == 2
    assert "cannot be used with" in err


def test_a_graph_is_written_in_each_format(run, tmp_path):
    for name in ("g.safetensors", "g.graphml", "g.json", "g.html"):
        problem = "Pay $5 </script> now"
        assert run("graph", problem, "--nodes", "9", "--out", str(tmp_path / name))[0] == 0
    pruned = Graph.load(tmp_path / "g.safetensors").prune().to_networkx()
    assert set(nx.read_graphml(tmp_path / "g.graphml").edges) == set(pruned.edges)
    assert len(json.loads((tmp_path / "g.json").read_text())["links"]) == len(pruned.edges)
    assert list(page_data(tmp_path / "g.html")["scenes"]) == ["0"]


def test_the_page_of_a_graph_rings_the_faulty_token(run, reasoner, problems, tmp_path):
    plain = reasoner.solve_many(problems[:3], RepairOptions("off"))
    trace = next(trace for trace in plain if trace.steps[0].verdict.flagged)
    run("graph", trace.problem, "--step", 0, "--nodes", 4, "--out", tmp_path / "g.html")
    position = len(trace.problem_tokens) - 1 + trace.steps[0].verdict.token
    assert page_data(tmp_path / "g.html")["scenes"]["0"]["fault"] == f"logit@{position}"


def test_a_file_laid_out_as_svamp_is_solved_with_its_bodies(run, tmp_path):
    told = {"ID": "chal-1", "Body": "Al has 5 hats. If he loses 2", "Question": "How many remain?"}
    known = {"Equation": "( 5.0 - 2.0 )", "Answer": 3.0, "Type": "Subtraction"}
    (tmp_path / "SVAMP.json").write_text(json.dumps([told | known], indent=4))
    record = json.loads(run("solve", "--problems", tmp_path / "SVAMP.json", "--json")[1])
    assert record["problem"] == "Al has 5 hats. If he loses 2, how many remain?"
    assert (record["id"], record["task"], record["correct"]) == ("chal-1", "word", False)


def page_data(path):
    packed = re.search(r'id="data">([^<]*)<', path.read_text("utf-8"))[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def test_solve_writes_a_page_beside_its_json(run, file, tmp_path):
    page = tmp_path / "page.html"
    _, out, _ = run("solve", "(2 + 3) * 4", "--html", str(page), "--json")
    steps = json.loads(out)["steps"]
    assert len(page_data(page)["scenes"]) == len(steps) + sum(s["attempt"] > 0 for s in steps)
    run("solve", "--problems", file[0], "--html", str(page), "--threshold", "1")
    assert len(page_data(page)["scenes"]) == len(page_data(page)["outline"]["entries"]) == 12
    run("solve", "--problems", file[0], "--html", str(page), "--graphs", "none", "--threshold", "1")
    assert page_data(page)["scenes"] == {}


def test_the_demo_shows_the_problems_of_its_seed_in_order(run):
    out = run("demo", "--count", "3", "--seed", "5")[1]
    drawn = [problem.text for problem in circuits.generate_problems("short-arithmetic", 3, 5)]
    assert [line for line in out.splitlines() if line in drawn] == drawn
    assert '": suppress L' in out
    assert "Right: 0 of 3 without repair, 0 with it (0 fixed, 0 broken, net +0), in float32" in out


def test_the_demo_counts_only_what_a_repair_changed(run, repaired, monkeypatch):
    trace, number = repaired
    untouched = replace(trace.steps[number], attempt=0, rejected=())
    outcomes = [(False, True, True)] * 2 + [(True, False, True), (False, True, False)]

    def solve_many(_, problems, options, **__):
        for problem, (before, after, changed) in zip(problems, outcomes, strict=True):
            steps = (trace.steps[number] if changed else untouched,)
            correct = after if options.steering == "repair" else before
            yield replace(trace, id=problem.id, steps=steps, correct=correct)

    monkeypatch.setattr(circuits.Reasoner, "solve_many", solve_many)
    out = run("demo", "--count", "4")[1]
    assert "Flagged: 3 of 4 steps (3 repaired)" in out
    assert "Right: 2 of 4 without repair, 3 with it (2 fixed, 1 broken, net +1)" in out
