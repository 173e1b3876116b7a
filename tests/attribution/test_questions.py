"""Narrower graphs, paths, predictions and differences, each against something independent."""

import json
from dataclasses import fields, replace
from itertools import pairwise

import networkx as nx
import pytest
import torch
from safetensors.torch import save_file

from circuits import CircuitsError, Edit, Feature, Graph
from circuits.attribution.graph import FEATURE, LOGIT, RESIDUE
from circuits.storage import read_tensors, write_tensors

CLOSE = {"atol": 3e-4, "rtol": 1e-3}


@pytest.fixture(scope="module")
def trace(reasoner):
    """With a step whose text is known."""
    solved = reasoner.solve("2 + 3")
    tokens = tuple(reasoner.model.encode("= 12 + 12\n"))
    step = replace(solved.steps[0], text="= 12 + 12\n", tokens=tokens, edits=(), rejected=())
    return replace(solved, steps=(step,))


@pytest.fixture(scope="module")
def whole(reasoner, trace):
    return reasoner.graph(trace, 0, nodes=10_000)


def inputs(graph, name):
    row = graph.edges[graph.names.index(name) - graph.first_target]
    return {source: float(e) for source, e in zip(graph.names, row, strict=True) if abs(e) > 1e-3}


@pytest.mark.parametrize(
    ("at", "expected"),
    [(2, [2]), (-1, [9]), (slice(2, 4), [2, 3]), ("12", [7, 8]), ("2 +", [3, 4, 5])],
)
def test_a_span_has_the_whole_graphs_edges_to_its_logits(reasoner, trace, whole, at, expected):
    graph = reasoner.graph(trace, 0, at=at, nodes=10_000)
    names = [f"logit@{len(trace.problem_tokens) - 1 + n}" for n in expected]
    assert [name for name in graph.names if name.startswith("logit")] == names
    assert inputs(graph, names[0]) == pytest.approx(inputs(whole, names[0]), abs=2e-4)


@pytest.mark.parametrize(
    "question",
    [
        {"rather_than": "= 12 + 17"},
        {"at": "12", "rather_than": "17"},
        {"at": 8, "rather_than": "7"},
    ],
)
def test_a_contrast_explains_one_logit_less_the_others(reasoner, reference, trace, question):
    graph = reasoner.graph(trace, 0, **question)
    shared = reasoner.model.encode(reasoner.kit.tasks["arithmetic"].prompt.shared, markup=True)
    logits = reference(torch.tensor([[*shared, *trace.tokens[:-2]]])).logits[0, -1]
    two, seven = reasoner.model.encode("27")
    assert (graph.count(LOGIT), graph.rival) == (1, (seven, "7"))
    total = graph.edges[-1].sum() + graph.omitted[-1] + graph.biases[-1]
    for value in (total, graph.values[-1]):
        torch.testing.assert_close(value, logits[two] - logits[seven], **CLOSE)


def test_a_features_graph_has_its_inputs_and_nothing_above_it(reasoner, trace, whole):
    feature = next(f for f in whole.feature_influence() if f.layer == 2)
    graph = reasoner.graph(trace, 0, feature=feature, nodes=10_000)
    root = graph.names[-1]
    assert root.startswith(f"feature:{feature}@")
    assert inputs(graph, root) == pytest.approx(inputs(whole, root), abs=2e-4)
    assert graph.layers[graph.kinds == FEATURE][:-1].max() == 1
    for one in (graph, graph.prune(0.7)):
        torch.testing.assert_close(one.edges.sum(1) + one.omitted + one.biases, one.values, **CLOSE)
        assert (one.names[-1], one.count(FEATURE) > 1) == (root, True)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"at": 10}, "names no run"),
        ({"at": slice(0, 9, 2)}, "names no run"),
        ({"at": 1.5}, "names no run"),
        ({"at": "99"}, "not in the step"),
        ({"rather_than": "= 12 + 12"}, "does not part"),
        ({"rather_than": "7"}, "say with `at`"),
        ({"feature": Feature(9, 0)}, "no feature"),
        ({"feature": Feature(1, 0), "rather_than": "= 1"}, "not both"),
    ],
)
def test_a_bad_question_is_refused(reasoner, trace, question, message):
    with pytest.raises(CircuitsError, match=message):
        reasoner.graph(trace, 0, **question)


def test_an_inactive_feature_has_no_graph(reasoner, trace, whole):
    idle = next(f for n in range(64) if (f := Feature(1, n)) not in whole.feature_influence())
    with pytest.raises(CircuitsError, match="is not active"):
        reasoner.graph(trace, 0, feature=idle)


def all_paths(digraph, source, target):
    for path in nx.all_simple_paths(digraph, source, target):
        effect = digraph.edges[path[:2]]["weight"]
        for a, b in pairwise(path[1:]):
            effect *= digraph.edges[a, b]["weight"] / digraph.nodes[a]["value"]
        yield tuple(path), effect


def test_the_strongest_paths_are_those_that_brute_force_finds(reasoner, trace):
    graph = reasoner.graph(trace, 0, nodes=60)
    digraph, target = graph.to_networkx(), graph.names[-1]
    for source in ("token@1", graph.names[graph.first_target]):
        expected = sorted(all_paths(digraph, source, target), key=lambda path: -abs(path[1]))[:7]
        found = graph.paths(source, target, 7)
        assert [route.nodes for route in found] == [nodes for nodes, _ in expected]
        assert [route.effect for route in found] == pytest.approx([e for _, e in expected], 1e-4)
    assert max(len(route.nodes) for route in graph.paths("token@1", target, 7)) > 2
    assert graph.paths(target, "token@1") == []
    with pytest.raises(CircuitsError, match="no node 'nowhere'"):
        graph.paths("nowhere", target)


def test_a_small_edits_prediction_is_the_sum_over_its_paths(reasoner, trace):
    graph = reasoner.graph(trace, 0, nodes=60)
    node = graph.first_target
    feature, at = (
        Feature(int(graph.layers[node]), int(graph.indices[node])),
        int(graph.positions[node]),
    )
    total = sum(e for _, e in all_paths(graph.to_networkx(), graph.names[node], graph.names[-1]))
    predicted = graph.predict(Edit(feature, 1.01, at, at + 1))[graph.names[-1]]
    assert predicted == pytest.approx(0.01 * total, rel=1e-2)
    assert total != 0
    assert not any(graph.predict(Edit(feature, 1)).values())


def test_pruning_does_not_flatter_the_residues_share(whole):
    assert whole.residue_share == pytest.approx(
        float(whole.untraced.influence[whole.kinds == RESIDUE].sum())
    )
    assert sum(whole.source_shares) == pytest.approx(1, abs=1e-4)
    assert whole.prune(0.2).prune(0.5).residue_share == whole.residue_share > 0.05


def test_a_difference_shows_what_a_repair_changed(reasoner, repaired):
    trace, step = repaired
    before, after = (reasoner.graph(trace, step, attempt=a, nodes=10_000) for a in (0, None))
    difference, first = before.difference(after), trace.steps[step].edits[0].start
    feature, change = next(iter(difference.features().items()))
    assert change == (
        before.feature_influence().get(feature),
        after.feature_influence().get(feature),
    )
    (source, target), change = next(iter(difference.edges().items()))
    assert change.before == pytest.approx(inputs(before, target).get(source, 0), abs=1e-3)
    assert change.after == pytest.approx(inputs(after, target).get(source, 0), abs=1e-3)
    assert int(target.split("@")[1]) >= first  # nothing changes before the edits start
    parted = next(
        n for n, (a, b) in enumerate(zip(before.tokens, after.tokens, strict=False)) if a != b
    )
    assert f"token@{parted - 1}" in difference.nodes()
    assert not {f"token@{parted}", f"logit@{parted - 1}"} & difference.nodes().keys()
    assert before.difference(before).edges() == {}
    with pytest.raises(CircuitsError, match="different transcoders"):
        before.difference(replace(after, bank="other"))


def test_a_contrast_is_saved_whole(reasoner, trace, tmp_path):
    graph = reasoner.graph(trace, 0, at=8, rather_than="7").prune()
    graph = replace(graph, suspects=(Feature(1, 4),))
    graph.save(tmp_path / "graph")
    loaded = Graph.load(tmp_path / "graph")
    for name in (field.name for field in fields(Graph)):
        old, new = getattr(graph, name), getattr(loaded, name)
        assert torch.equal(old, new) if torch.is_tensor(old) else old == new
    assert loaded.suspects[0].layer == 1


def test_a_graph_of_version_1_loads_whole_and_is_drawn(whole, tmp_path):
    header = {"format": "graph", "format_version": 1, "tokens": list(whole.tokens)}
    header |= {"n_layers": whole.n_layers, "active_features": whole.active_features}
    names = ["kinds", "layers", "positions", "indices", "values", "edges", "omitted", "biases"]
    names += ["logit_weights", "logprobs", "entropies"]
    tensors = {name: getattr(whole, name).contiguous().clone() for name in names}
    save_file(tensors, tmp_path / "old", {"circuits": json.dumps(header)})
    loaded = Graph.load(tmp_path / "old")
    assert all(torch.equal(getattr(loaded, name), tensors[name]) for name in names)
    assert (loaded.tokens, loaded.residue_share) == (whole.tokens, whole.residue_share)
    assert loaded.prune().figure().data


def test_a_feature_at_a_token_is_explained_where_that_token_stands(reasoner, trace, whole):
    at = len(trace.problem_tokens) + 5
    node = next(
        n
        for n in range(len(whole))
        if whole.names[n].endswith(f"@{at}") and whole.kinds[n] == FEATURE
    )
    feature = Feature(int(whole.layers[node]), int(whole.indices[node]))
    graph = reasoner.graph(trace, 0, feature=feature, at="+")
    assert (graph.names[-1], graph.tokens[at]) == (whole.names[node], "+")
    with pytest.raises(CircuitsError, match="last token"):
        reasoner.graph(trace, 0, feature=feature, at=-1)


def test_unlike_logits_are_not_compared_and_unknown_features_not_predicted(reasoner, trace, whole):
    choice = reasoner.graph(trace, 0, at=8, rather_than="7")
    assert not any(name.startswith("logit") for name in whole.difference(choice).nodes())
    with pytest.raises(CircuitsError, match="not an edit of"):
        whole.predict(Edit(Feature(99, 0)))


DAMAGE = {
    "not a finite": lambda g: {"edges": g.edges.index_fill(0, torch.tensor([2]), torch.nan)},
    "values hold": lambda g: {"values": g.values / 0},
    "do not sum to its": lambda g: {"edges": g.edges * 0},
    "edges do not sum": lambda g: {"edges": g.edges * 2},
    "biases have the shape": lambda g: {"biases": g.biases[1:]},
    "beyond its tokens": lambda g: {"tokens": g.tokens[:2]},
    "no known kind": lambda g: {"kinds": g.kinds.index_fill(0, torch.tensor([0]), 9)},
    "roots' weights": lambda g: {"logit_weights": g.logit_weights * 0},
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_graph_that_cannot_be_one_is_refused_on_load(whole, cause, tmp_path):
    replace(whole, **DAMAGE[cause](whole)).save(tmp_path / "graph")
    with pytest.raises(CircuitsError, match=cause):
        Graph.load(tmp_path / "graph")


def test_one_altered_edge_fails_a_graphs_checksum(whole, tmp_path):
    whole.prune().save(path := tmp_path / "graph")
    assert Graph.load(path).edges.equal(whole.prune().edges)
    tensors, header = read_tensors(path, "graph")
    tensors["edges"][-1, 1] += 1e-3
    write_tensors(path, "graph", tensors, header)
    with pytest.raises(CircuitsError, match="checksum"):
        Graph.load(path)
