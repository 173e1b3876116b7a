"""The saved page, in a browser."""

import json
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import circuits
from circuits.viz.palette import MARKERS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def explorer(repaired):
    return circuits.explore(repaired[0], nodes=100)


@pytest.fixture(scope="module")
def saved(explorer, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "trace.html"
    explorer.save_html(path)
    return path


@pytest.fixture
def opened(page, saved):
    page.goto(saved.as_uri())
    page.wait_for_selector(".rc-node")
    return page


def feature_nodes(page):
    return page.locator('[data-node^="feature"]')


def test_choosing_an_attempt_shows_its_graph(opened, repaired):
    trace, step = repaired
    opened.locator(f'[data-graph="0.{step}.{trace.steps[step].attempt}"]').click()
    expect(opened.locator("h3")).to_contain_text(trace.steps[step].text.strip())
    expect(opened.locator(".rc-heading")).to_contain_text(
        "of the influence starts in unexplained residue"
    )


def test_a_flagged_attempt_has_its_faulty_token_ringed_and_its_suspects_starred(opened, repaired):
    trace, number = repaired
    step, start = trace.steps[number], len(replace(trace, steps=trace.steps[:number]).tokens) - 1
    opened.locator(f'[data-graph="0.{number}.0"]').click()
    ringed = opened.locator(".rc-node:has(.rc-fault)")
    expect(ringed).to_have_attribute("data-node", f"logit@{start + step.rejected[0].verdict.token}")
    stars = opened.locator(f'.rc-node:has(polygon[fill="{MARKERS["suspect"][1]}"])')
    turn = step.turns[0]
    starred = {star.get_attribute("data-node") for star in stars.all()}
    assert starred and starred <= {f"feature:{f}@{start + turn.token}" for f in turn.features}
    opened.locator(f'[data-graph="0.{number}.{step.attempt}"]').click()
    expect(ringed.or_(stars)).to_have_count(0)


def test_the_thresholds_change_what_is_drawn(opened):
    nodes, edges = opened.locator(".rc-node"), opened.locator(".rc-edge")
    usual = nodes.count()
    expect(edges).to_have_count(80)
    opened.get_by_label("edges").fill("0.5")
    expect(edges).to_have_count(20)
    opened.get_by_label("nodes").fill("0")
    expect(nodes).to_have_count(usual - 40)
    opened.get_by_label("nodes").fill("1")
    assert nodes.count() > usual + 60


def test_a_node_shows_its_strongest_inputs_and_its_card(opened, explorer):
    graph = explorer.graph
    name = feature_nodes(opened).last.get_attribute("data-node")
    feature_nodes(opened).last.click()
    row = graph.edges[graph.names.index(name) - graph.first_target]
    strongest = opened.locator(".rc-sources .rc-link").first
    expect(strongest).to_have_attribute("title", graph.names[row.abs().argmax()])
    shown = float(opened.locator(".rc-sources .rc-number").first.inner_text())
    assert shown == pytest.approx(float(row[row.abs().argmax()]), rel=0.01)
    expect(opened.locator(".rc-targets .rc-link").first).to_be_visible()
    expect(opened.locator(".rc-card")).to_contain_text("active in wrong steps")
    expect(opened.get_by_text("Regenerate")).to_be_hidden()


def test_pins_groups_and_labels_are_saved_and_loaded(opened, explorer, tmp_path):
    for node in (feature_nodes(opened).last, feature_nodes(opened).nth(-3)):
        node.click()
        opened.get_by_role("button", name="Pin", exact=True).click()
    opened.get_by_label("label").fill("<i>carry")
    opened.locator('[data-node="prompt"]').click()  # the click that ends the typing counts too
    expect(opened.locator(".rc-about h4")).to_contain_text("the shared prompt")
    opened.locator(".rc-pins .rc-link").last.click()
    opened.get_by_label("group name").fill("<b>sums")
    opened.get_by_text("Group the ticked").click()
    opened.get_by_label("pinned only").check()
    with opened.expect_download() as download:
        opened.get_by_text("Save view").click()
    download.value.save_as(tmp_path / "view.json")
    opened.reload()
    expect(opened.locator(".rc-edge")).to_have_count(80)
    opened.locator("[type=file]").set_input_files(tmp_path / "view.json")
    expect(opened.locator(".rc-group-name")).to_have_text("<b>sums")
    expect(opened.locator(".rc-about h4")).to_contain_text("(<i>carry)")
    expect(opened.locator(".rc-pins .rc-link")).to_have_count(2)
    explorer.load_view(tmp_path / "view.json")
    assert list(explorer._view["pins"][explorer._view["graph"]].values()) == ["<b>sums"] * 2
    explorer._reasoner.kit.feature_cards.labels.clear()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"subject": "x"}, "another trace"), ({"pins": [1]}, "damaged"), ({"graph": "9"}, "graph")],
)
def test_a_bad_view_file_gets_a_message(opened, explorer, tmp_path, change, message):
    explorer.save_view(path := tmp_path / "view.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    opened.locator("[type=file]").set_input_files(path)
    expect(opened.get_by_role("status")).to_contain_text(message)
    expect(opened.locator(".rc-edge")).to_have_count(80)


@pytest.mark.parametrize("options", [{"edges": False}, {"features": 0}, {"features": 900}])
def test_any_graph_opens_with_its_tokens_as_typed(page, drawn_graph, tmp_path, options):
    drawn_graph(**options).export(tmp_path / "graph.html")
    page.goto((tmp_path / "graph.html").as_uri())
    page.locator('[data-node="logit@6"]').click()
    page.get_by_label("nodes").fill("1")
    shown = page.locator(".rc-plot text").all_text_contents()
    assert {"<s>", "</script>", "$", "\\n", "<b>", "&amp;"} <= set(shown)


def test_several_traces_have_a_picker(page, reasoner, tmp_path):
    traces = list(reasoner.solve_many(["1 + 2", "3 * 4"]))
    circuits.explore(traces, nodes=4).save_html(tmp_path / "two.html")
    page.goto((tmp_path / "two.html").as_uri())
    page.get_by_label("problem").select_option(index=1)
    expect(page.locator(".rc-steps")).to_contain_text("3 * 4")
    expect(page.locator('[aria-pressed=true][data-graph^="1."]')).to_have_count(1)
