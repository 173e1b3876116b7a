import json
from dataclasses import replace

import networkx as nx
import pytest

from circuits import CircuitsError, Feature


@pytest.fixture(scope="module")
def graph(reasoner):
    return reasoner.graph(reasoner.solve("2 + 3"), 0, nodes=10_000)


@pytest.fixture(scope="module")
def document(graph, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "My graph.json"
    graph.export(path)
    return json.loads(path.read_text())


def test_neuronpedias_nodes_follow_its_viewers_conventions(graph, document):
    nodes = dict(zip(graph.names, document["nodes"], strict=True))
    assert len({node["node_id"] for node in nodes.values()}) == len(graph)
    assert document["metadata"]["slug"] == "my-graph"
    assert (
        max(n["ctx_idx"] for n in nodes.values()) == len(document["metadata"]["prompt_tokens"]) - 1
    )
    name = [name for name in graph.names if name.startswith("feature")][-1]
    feature, at = Feature(2, int(name.split("/")[1].split("@")[0])), int(name.split("@")[1]) + 1
    assert (nodes[name]["node_id"], nodes[name]["layer"]) == (f"2_{feature.index}_{at}", "2")
    assert (
        nodes[name]["feature"] == sum(range(sum(feature) + 1)) + feature.index
    )  # Cantor's pairing
    assert nodes["token@0"]["node_id"] == f"E_{int(graph.indices[1])}_1"
    assert nodes["residue:L1@0"]["feature_type"] == "mlp reconstruction error"
    logit = nodes[graph.names[-1]]
    assert logit["layer"] == "4"
    chance = float(logit["clerp"].split("(p=")[1].split(")")[0])
    assert chance == pytest.approx(float(graph.logprobs[-1].exp()), abs=1e-3)
    strongest = max(
        graph.names[: -len(graph.logprobs)], key=lambda n: graph.influence[graph.names.index(n)]
    )
    shares = [node["influence"] for node in nodes.values() if node["influence"] is not None]
    assert (nodes[strongest]["influence"], max(shares)) == (min(shares), pytest.approx(1))


def test_neuronpedias_links_are_the_graphs_edges(graph, document):
    names = {node["node_id"]: n for node, n in zip(document["nodes"], graph.names, strict=True)}
    links = {(names[k["source"]], names[k["target"]], k["weight"]) for k in document["links"]}
    assert links == set(graph.to_networkx().edges(data="weight"))


def test_the_json_has_the_fields_that_neuronpedia_requires(document):
    def kinds(record, names):
        return [type(record[name]) for name in names.split()]

    assert isinstance(document["qParams"], dict)
    assert kinds(document["metadata"], "slug scan prompt prompt_tokens") == [str, str, str, list]
    for node in document["nodes"]:
        assert kinds(node, "node_id jsNodeId feature_type clerp layer ctx_idx") == [str] * 5 + [int]
        assert isinstance(node["feature"], int | None)
    for link in document["links"]:
        assert kinds(link, "source target weight") == [str, str, float]


def test_graphml_holds_odd_tokens_and_the_residues_share(graph, tmp_path):
    replace(graph, tokens=("<s>\x00\n", *graph.tokens[1:])).prune().export(tmp_path / "g.graphml")
    loaded = nx.read_graphml(tmp_path / "g.graphml")
    assert loaded.nodes["token@0"]["token"] == "<s>\\x00\\n"
    assert loaded.graph["residue_share"] == graph.residue_share


def test_an_unknown_suffix_is_refused(graph, tmp_path):
    with pytest.raises(CircuitsError, match="must end in"):
        graph.export(tmp_path / "graph.png")
