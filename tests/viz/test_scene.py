"""The layout and the figure."""

from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits import CircuitsError, Feature
from circuits.attribution.graph import FEATURE
from circuits.viz.layout import CHARACTER, FONT
from circuits.viz.scene import make_scene

pytestmark = pytest.mark.slow
WORDS = st.text("ab 1(\n", min_size=1, max_size=12)


@settings(max_examples=25)
@given(st.lists(WORDS, min_size=2, max_size=90), st.integers(0, 150), st.integers(1, 40))
def test_no_label_or_drawn_node_covers_another(drawn_graph, tokens, features, layers):
    scene = make_scene(drawn_graph(tokens, features, layers))
    layout, places = scene.layout, scene.layout.places[: scene.fixed + 40]
    for a, b in combinations(layout.labels, 2):
        assert (
            abs(a.x - b.x) >= (len(a.text) + len(b.text)) * CHARACTER / 2 or abs(a.y - b.y) >= FONT
        )
    for a, b in combinations(places, 2):
        assert max(abs(a[0] - b[0]), abs(a[1] - b[1])) >= a[2] + b[2] or abs(a[0] - b[0]) > 10
    assert all(0 < x < layout.width and 0 < y < layout.height for x, y, _ in layout.places)


def test_tokens_run_across_and_layers_up(drawn_graph):
    scene = make_scene(drawn_graph())
    for (a, p), (b, q) in combinations(zip(scene.nodes, scene.layout.places, strict=True), 2):
        assert a.position == b.position or (a.position < b.position) == (p[0] < q[0])
        assert (a.layer < b.layer) == (p[1] > q[1])


def test_the_drawn_nodes_are_the_most_influential_and_edges_are_the_graphs(drawn_graph):
    graph = drawn_graph()
    scene, digraph = make_scene(graph), graph.to_networkx()
    ranked = sorted(graph.names[1:-6], key=lambda name: -digraph.nodes[name]["influence"])
    assert [node.name for node in scene.nodes[scene.fixed :][:40]] == ranked[:40]
    drawn = scene.drawn_edges(40, 80)
    assert {source for source, *_ in drawn} == set(range(scene.fixed, scene.fixed + 40))
    for source, target, effect, _ in scene.edges:
        assert digraph.edges[scene.nodes[source].name, scene.nodes[target].name]["weight"] == effect


def test_a_suspect_is_starred_only_where_it_acted_and_is_drawn_however_weak(drawn_graph):
    graph = drawn_graph(features=900, layers=4)
    features = (graph.kinds == FEATURE) & (graph.layers == 1) & (graph.influence > 0)
    weakest = int(graph.influence.masked_fill(~features, 2).argmin())
    at = int(graph.positions[weakest])
    indices = graph.indices.clone()
    indices[(features & (graph.positions != at)).nonzero()[0]] = indices[weakest].item()
    graph = replace(graph, indices=indices, suspects=(Feature(1, int(indices[weakest])),))
    scene = make_scene(replace(graph, suspects_at=at), 10)
    assert [node.name for node in scene.nodes if node.suspect] == [graph.names[weakest]]
    assert scene.nodes[scene.fixed].suspect
    assert sum(node.suspect for node in make_scene(graph).nodes) == 2


def test_a_figure_marks_kinds_signs_suspects_and_the_residue(reasoner, repaired):
    graph = reasoner.graph(*repaired, attempt=0, nodes=200)
    figure = graph.figure(nodes=150)
    markers = {t.name: t for t in figure.data if t.mode == "markers"}
    assert len({t.marker.symbol for t in markers.values() if t.x}) == 6
    suspects = {text.split(":")[1].split("@")[0] for text in markers["suspect"].hovertext}
    assert suspects <= set(map(str, graph.suspects))
    lines = [t for t in figure.data if t.mode == "lines"]
    assert len({t.line.color for t in lines}) == 2 < len({t.line.width for t in lines})
    assert figure.layout.title.subtitle.text.startswith(f"{graph.residue_share:.0%} of the")
    with pytest.raises(CircuitsError, match="-1 nodes"):
        graph.figure(-1)


@pytest.mark.parametrize("options", [{"edges": False}, {"features": 0}, {"features": 900}])
def test_plotly_draws_any_graph_with_its_tokens_as_typed(drawn_graph, page, tmp_path, options):
    graph = drawn_graph(**options)
    assert options.get("features") != 900 or graph.edges.count_nonzero() > 100_000
    graph.figure().write_html(tmp_path / "figure.html")
    page.goto((tmp_path / "figure.html").as_uri())
    page.wait_for_selector(".textpoint text")
    shown = page.locator(".textpoint text").all_text_contents()
    assert {"<s>", "</script>", "$", "\\n", "<b>", "&amp;"} <= set(shown)


def test_a_difference_is_drawn_largest_first(drawn_graph):
    difference = drawn_graph().difference(drawn_graph(seed=1))
    before, after = difference.figure(5).data
    assert list(zip(before.x, after.x, strict=True)) == list(difference.features().values())[:5]
