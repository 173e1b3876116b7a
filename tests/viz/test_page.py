"""The saved page, in a browser."""

import json
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import circuits
from circuits.viz.contents import of_traces, write_view
from circuits.viz.page import save_page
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
    page.get_by_label("in boxes").uncheck()
    return page


def feature_nodes(page):
    return page.locator('[data-node^="feature"]')


def test_choosing_an_attempt_shows_its_graph(opened, repaired):
    trace, step = repaired
    opened.locator(f'[data-graph="0.{step}.{trace.steps[step].attempt}"]').click()
    expect(opened.locator("h3")).to_contain_text(trace.steps[step].text.strip())
    expect(opened.locator(".rc-body")).to_contain_text(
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
    assert starred == {f"feature:{f}@{start + turn.token}" for f in turn.features}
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
    opened.get_by_label("label", exact=True).fill("<i>carry")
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
    expect(opened.locator(".rc-box")).to_have_count(15)
    opened.locator("[type=file]").set_input_files(tmp_path / "view.json")
    expect(opened.locator(".rc-group-name")).to_have_text("<b>sums")
    expect(opened.locator(".rc-about h4")).to_contain_text("(<i>carry)")
    expect(opened.locator(".rc-pins .rc-link")).to_have_count(2)
    explorer.load_view(tmp_path / "view.json")
    assert list(explorer._view["pins"][explorer._view["graph"]].values()) == ["<b>sums"] * 2
    explorer._reasoner.kit.feature_cards.labels.clear()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"subject": "x"}, "another trace"), ({"pins": [1]}, "damaged"), ({"graph": 9}, "damaged")],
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
    page.get_by_label("in boxes").uncheck()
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
    assert page.title().startswith("0: 1 + 2")


def test_on_a_laptop_it_opens_on_the_fault_and_a_clicks_card_is_in_view(page, saved, explorer):
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(saved.as_uri())
    expect(page.locator(".rc-box.rc-faulty.rc-current")).to_have_count(1)
    expect(page.locator(".rc-about")).to_contain_text("the faulty token")
    expect(page.locator(".rc-cause")).to_contain_text(re.compile(r"wrote .* without L\d+/\d+"))
    for box in page.locator(".rc-box").all():
        expect(box).to_be_in_viewport(ratio=1)
    page.locator('[data-box^="feature"]').last.click()
    expect(page.locator(".rc-card").get_by_text("Active at")).to_be_in_viewport()
    assert page.evaluate("scrollY") == 0
    page.get_by_text("Key to the words").click()
    expect(page.locator(".rc-key")).to_contain_text("error node")


def test_steps_are_marked_by_the_exact_check(opened):
    expect(opened.locator(".rc-checked").first).to_have_text("✗ wrong")


def test_a_feature_in_the_table_or_in_a_search_leads_to_its_node(opened, repaired):
    feature = str(repaired[0].steps[repaired[1]].turns[0].features[0])
    opened.locator("tr").nth(repaired[1] + 1).locator(f'[data-feature="{feature}"]').first.click()
    expect(opened.locator(".rc-about")).to_contain_text(re.compile(f"{feature}.*a suspect", re.S))
    opened.get_by_label("search").fill("l1 RESIDUE")
    opened.keyboard.press("Enter")
    expect(opened.locator(".rc-about h4")).to_contain_text("L1 residue")
    opened.get_by_label("search").fill("no such thing")
    expect(opened.locator(".rc-found")).to_contain_text("Nothing in this graph")


def test_what_is_typed_survives_clicks_and_enter_commits_it(opened):
    label, name = opened.get_by_label("label", exact=True), opened.get_by_label("group name")
    first, second = feature_nodes(opened).last, feature_nodes(opened).nth(-3)
    for node in (second, first):
        node.click()
        opened.get_by_role("button", name="Pin", exact=True).click()
    label.click()
    opened.keyboard.type("carry")
    name.click()
    opened.keyboard.type("su")
    opened.locator(".rc-pins [type=checkbox]").first.uncheck()
    expect(opened.locator(".rc-about h4")).to_contain_text("(carry)")
    opened.locator('[data-node="prompt"]').click()
    expect(opened.locator(".rc-pins [type=checkbox]").first).not_to_be_checked()
    name.press("End")
    opened.keyboard.type("ms\n")
    expect(opened.locator(".rc-pins b")).to_have_text("sums: ")
    second.click()
    label.fill("borrow")
    label.press("Enter")
    expect(opened.locator(".rc-about h4")).to_contain_text("(borrow)")
    expect(label).to_be_focused()
    own = opened.locator(".rc-group-name").bounding_box()
    for other in opened.locator(".rc-plot text:not(.rc-group-name)").all():
        box = other.bounding_box()
        apart = [
            abs(2 * (own[a] - box[a]) + own[b] - box[b]) / (own[b] + box[b])
            for a, b in (("x", "width"), ("y", "height"))
        ]
        assert max(apart) > 0.8


def test_the_arrow_keys_move_the_nodes_slider_from_its_very_start(opened):
    opened.get_by_label("nodes").fill("0")
    count = opened.locator(".rc-node").count()
    for _ in range(3):
        opened.get_by_label("nodes").press("ArrowRight")
    expect(opened.locator(".rc-node")).to_have_count(count + 3)


def test_hints_can_be_read_under_a_dark_theme(opened):
    opened.add_style_tag(content="body input::placeholder { color: #fff }")
    script = "e => getComputedStyle(e, '::placeholder').color"
    assert opened.get_by_label("search").evaluate(script) == "rgb(107, 113, 121)"


def test_a_page_says_which_graphs_and_pins_it_lacks(page, repaired, explorer, tmp_path):
    contents = of_traces([repaired[0]], explorer._reasoner, 4, "first")
    save_page(contents, tmp_path / "one.html", contents.builders)
    page.goto((tmp_path / "one.html").as_uri())
    page.locator(".rc-absent").first.click()
    expect(page.get_by_role("status")).to_contain_text("does not hold")
    shown = contents.entries[0]["first"]
    other = next(key for key in explorer._contents.builders if key != shown)
    view = contents.first_view() | {"graph": other, "pins": {shown: {"feature:L0/63@999": ""}}}
    write_view(tmp_path / "view.json", view)
    page.locator("[type=file]").set_input_files(tmp_path / "view.json")
    expect(page.get_by_role("status")).to_contain_text("pins and labels are loaded")
    expect(page.locator(".rc-pins")).to_contain_text("outside this graph's node budget")
