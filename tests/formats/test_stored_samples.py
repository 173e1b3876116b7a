"""Files that earlier code wrote are still read, and give what they gave that code.

Each folder of `samples` is named for the commit that wrote it, with `write_samples.py`.
"""

import ast
import json
import runpy
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import circuits
from circuits import CircuitsError, RepairOptions, records, storage
from circuits.model.loading import load_model
from circuits.monitors import read_policy
from circuits.scorers.prm.conventions import read_card
from circuits.steering.kit.files import load_kit

pytestmark = pytest.mark.slow
SAMPLES = Path(__file__).with_name("samples")
stamp = runpy.run_path(str(SAMPLES.with_name("write_samples.py")))["stamp"]
STAMPED = {found: path for path in sorted(SAMPLES.rglob("*.*")) if (found := stamp(path))}
UNFLAGGED = RepairOptions(threshold=1)


def each(*patterns):
    paths = [path for pattern in patterns for path in sorted(SAMPLES.glob(f"*/{pattern}"))]
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(SAMPLES)))


def line_of(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def beside():
    """The reasoner of the kit that is beside a sample."""
    model = load_model(str(SAMPLES / "model"))
    return lambda path: circuits.Reasoner(model, load_kit(path.parent / "kit", lambda _: model))


def test_every_version_of_every_kind_that_is_written_has_a_sample():
    kinds = {
        call.args[1].value
        for source in Path(circuits.__file__).parent.rglob("*.py")
        if "storage" in (text := source.read_text("utf-8"))
        for call in ast.walk(ast.parse(text))
        if isinstance(call, ast.Call)
        and getattr(call.func, "id", "") in ("write_json", "write_tensors")
        and isinstance(call.args[1], ast.Constant)
    }
    assert {"kit", "graph"} < kinds
    wanted = {(kind, n + 1) for kind in kinds for n in range(storage._version(kind))}
    assert not wanted - STAMPED.keys(), "add them with write_samples.py"


@pytest.mark.parametrize(("kind", "version"), STAMPED)
def test_each_is_opened_and_a_later_version_is_refused(kind, version, tmp_path):
    path = STAMPED[kind, version]
    later, header = tmp_path / path.name, {"format": kind, "format_version": 99}
    if path.suffix == ".json":
        read = storage.read_json
        later.write_text(json.dumps(line_of(path) | header))
    else:
        read = storage.read_tensors
        save_file(load_file(path), later, {"circuits": json.dumps(header)})
    assert any(read(path, kind))
    with pytest.raises(CircuitsError, match=r"version 99.*upgrade"):
        read(later, kind)


@each("trace.jsonl", "*/own_trace.jsonl")
def test_a_kit_gives_each_stored_attempt_its_text_and_its_risk_and_still_repairs(beside, path):
    stored, reasoner = records.from_record(line_of(path)), beside(path)
    fitted = reasoner.kit.tasks[stored.task]
    brief = replace(fitted, prompt=replace(fitted.prompt, max_steps=2))
    reasoner.kit = replace(reasoner.kit, tasks={stored.task: brief})
    paths = [
        replace(stored, steps=(*stored.steps[:number], made))
        for number, step in enumerate(stored.steps[:2])
        for made in (step, *step.rejected)
    ]
    assert any(then.steps[-1].edits for then in paths)
    for then in paths:
        with reasoner.editing(*then.all_edits):
            now = reasoner.solve(stored.problem, UNFLAGGED).steps[len(then.steps) - 1]
        assert now.tokens == then.steps[-1].tokens
        assert now.risk == pytest.approx(then.steps[-1].risk, abs=1e-3)
    (first, *_) = reasoner.solve(stored.problem, RepairOptions("repair", 1, 1, threshold=0)).steps
    assert first.rejected and (first.turns or first.rejected[0].turns)


@each("kit", "*/kit")
def test_a_kit_opens_whole(beside, path):
    kit, manifest = beside(path).kit, line_of(path / "kit.json")
    assert bool(kit.feature_cards) == (path / "feature_cards.safetensors").exists()
    assert bool(kit.modes) == (path / "modes.json").exists()
    assert kit.tasks.keys() == manifest["tasks"].keys()
    for name, then in manifest["tasks"].items():
        now = kit.tasks[name]
        detectors = filter(None, (now.detector, now.whole_graph_detector))
        assert [own.threshold for own in detectors] == list(then["thresholds"].values())
        assert now.strengths == {tuple(e["feature"]): e["strength"] for e in then["error_features"]}
        assert now.retry_rule.margin == then.get("retry_rule", {}).get("margin", 0)
        assert now.temperature == then["temperature"]
        assert now.voting_temperature == then.get("voting_temperature")
        assert now.repairs == then.get("repairs", True)
        rules = {k: {"flagged_margin": 0} | own for k, own in then.get("controls", {}).items()}
        assert {k: asdict(rule) for k, rule in now.controls.items()} == rules


@each("graph.safetensors")
def test_a_graph_loads_whole_and_exports(path, tmp_path):
    graph = circuits.Graph.load(path)
    sums = graph.edges.sum(1) + graph.omitted + graph.biases
    torch.testing.assert_close(sums, graph.values, atol=1e-3, rtol=1e-3)
    graph.export(tmp_path / "graph.json")
    assert line_of(tmp_path / "graph.json")["links"]


@each("solve.jsonl", "trace.jsonl", "check.jsonl", "search.jsonl", "advantage.jsonl")
def test_a_commands_output_is_read_as_a_solution(path):
    (solution,), stored = circuits.read_solutions(path), line_of(path)
    assert solution.steps == tuple(step["text"] for step in stored["steps"])
    assert (solution.id, solution.answer, solution.labels) == (stored["id"], stored["answer"], ())


@each("solutions.jsonl", "stepwise.jsonl")
def test_labelled_solutions_keep_their_labels(path):
    (solution,) = circuits.read_solutions(path)
    assert (solution.problem, solution.steps) == ("2 + 3", ("= 5", "Answer: 6"))
    assert (solution.labels, solution.labelled_by) == ((False, True), "rule")


@each("scorer.safetensors", "prm")
def test_a_scorer_gives_the_risks_that_it_gave(beside, path):
    stored = path.with_name("prm_check.jsonl" if path.is_dir() else "check.jsonl")
    name = f"prm:{path}" if path.is_dir() else str(path)
    (checked,) = circuits.check(circuits.read_solutions(stored), name, beside(path))
    risks = [step["risk"] for step in line_of(stored)["steps"]]
    assert None not in risks and (path.is_file() or read_card(path))
    assert [verdict.risk for verdict in checked.verdicts] == pytest.approx(risks, abs=1e-3)


@each("view.json")
def test_feature_cards_take_their_labels_and_a_graph_its_view(path, tmp_path):
    cards = circuits.load_feature_cards(path.with_name("kit"))
    cards.load_labels(path.with_name("labels.json"))
    assert cards[1, 3].label == "a sample"
    graph = circuits.Graph.load(path.with_name("graph.safetensors"))
    circuits.explore(graph, view=path, cards=cards).save_view(tmp_path / "view.json")
    assert line_of(tmp_path / "view.json").items() >= line_of(path).items()


@each("policy.yaml")
def test_a_policy_keeps_its_rules(path):
    names = {rule.name for rule in read_policy(path)}
    assert names >= {"look-first", "delivered", "in-time", "within-paid", "pending"}
