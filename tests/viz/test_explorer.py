"""The widget's Python side."""

import gc
import json
from dataclasses import replace

import pytest

import circuits
from circuits import CircuitsError, Feature, Graph

pytestmark = pytest.mark.slow


def test_a_trace_finds_its_reasoner_but_does_not_keep_it_alive(model, kit):
    own = circuits.Reasoner(model, kit)
    trace = own.solve("2 + 3")
    assert own.graph(trace, 0).tokens[:3] == circuits.explore(trace).graph.tokens[:3]
    with pytest.raises(CircuitsError, match="need the model"):
        circuits.explore(replace(trace))
    brief = circuits.Reasoner(model, kit)
    trace = brief.solve("2 + 3")
    del brief
    gc.collect()
    with pytest.raises(CircuitsError, match="need the model"):
        circuits.explore(trace)


@pytest.mark.parametrize("subject", [[], "2 + 3", None, [1]])
def test_other_things_cannot_be_explored(subject):
    with pytest.raises(CircuitsError, match="takes a trace"):
        circuits.explore(subject)


def test_a_loaded_graph_has_only_its_own_kits_cards(reasoner, repaired, kit_folder, tmp_path):
    reasoner.graph(*repaired).save(tmp_path / "graph")
    graph, cards = Graph.load(tmp_path / "graph"), circuits.load_feature_cards(kit_folder)
    assert json.loads(circuits.explore(graph)._scene)["cards"] == {}
    shown = json.loads(circuits.explore(graph, cards=cards)._scene)["cards"]
    assert shown.keys() == {str(f) for f, share in graph.feature_influence().items() if share}


@pytest.fixture
def explorer(model, kit_folder, repaired):
    return circuits.explore(repaired[0], circuits.load(kit_folder))


def test_a_view_is_saved_and_loaded_with_its_step_and_labels(explorer, repaired, tmp_path):
    key = f"0.{repaired[1]}.{repaired[0].steps[repaired[1]].attempt}"
    changes = {"graph": key, "nodes": 7, "pins": {key: {"token@0": "a"}}, "labels": {"L1/4": "b"}}
    explorer._view = explorer._view | changes
    assert explorer._reasoner.kit.feature_cards[Feature(1, 4)].label == "b"
    explorer.save_view(tmp_path / "view.json")
    again = circuits.explore(repaired[0], view=tmp_path / "view.json")
    again._reasoner.kit.feature_cards.labels.clear()
    assert (again._view, json.loads(again._scene)["key"]) == (explorer._view, key)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"subject": "other"}, "another trace"),
        ({"format_version": 2}, "format version 2"),
        ({"nodes": -1}, "damaged"),
        ({"labels": {"carry": "x"}}, "damaged"),
        ({"labels": {"L99/0": "x"}}, "no feature"),
        ({"graph": "7.7.7"}, "no graph"),
    ],
)
def test_a_bad_view_is_refused_and_changes_nothing(explorer, tmp_path, change, message):
    path, before = tmp_path / "view.json", explorer._view
    explorer.save_view(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(CircuitsError, match=message):
        explorer.load_view(path)
    assert explorer._view == before


def test_a_failed_request_is_shown_in_the_widget(explorer):
    request = {
        "ask": "regenerate",
        "graph": explorer._view["graph"],
        "features": ["L9/0"],
        "scale": 0,
    }
    said = []
    explorer.observe(lambda change: said.append(change.new), "_status")
    explorer._answer(None, request, [])
    assert explorer._status.startswith("Failed: there is no feature L9/0")
    explorer._answer(None, request | {"ask": "test", "features": ["L1/4", "L2/4"]}, [])
    assert explorer._status == "" and "Tested on 7 of 12 problems…" in said
    assert "matched random features" in explorer._results[request["graph"]]


def test_a_huge_scale_gives_no_nan(explorer):
    feature, key = str(next(iter(explorer.graph.feature_influence()))), explorer._view["graph"]
    for scale in (1e15, 1e30, 1e300):
        explorer._answer(
            None, {"ask": "regenerate", "graph": key, "features": [feature], "scale": scale}, []
        )
        assert "nan" not in explorer._results.get(key, "") + explorer._status


def test_after_a_stopped_build_the_view_is_back_on_the_graph_that_is_shown(explorer):
    def stop():
        raise KeyboardInterrupt

    shown = explorer._view["graph"]
    other = next(key for key in explorer._contents.builders if key != shown)
    explorer._contents.builders[other] = stop
    with pytest.raises(KeyboardInterrupt):
        explorer._view = explorer._view | {"graph": other}
    assert (explorer._view["graph"], explorer._status) == (shown, "Stopped.")


def test_a_label_set_in_python_is_shown_and_saved_with_the_view(explorer, tmp_path):
    explorer._reasoner.kit.feature_cards.label(Feature(0, 1), "late")
    explorer.save_view(tmp_path / "view.json")
    assert json.loads((tmp_path / "view.json").read_text())["labels"] == {"L0/1": "late"}
    assert explorer._view["labels"] == {"L0/1": "late"}
    explorer._reasoner.kit.feature_cards.label(Feature(0, 1), "")
    assert explorer._view["labels"] == {}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_view_that_an_editor_saved_again_loads(explorer, tmp_path, encoding):
    view = explorer._view | {"labels": {"L0/1": "retenue é"}}
    text = json.dumps({"format": "view", "format_version": 1} | view, ensure_ascii=False)
    (tmp_path / "view.json").write_text(text, encoding)
    explorer.load_view(tmp_path / "view.json")
    assert explorer._view == view
