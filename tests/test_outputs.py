"""No output replaces a file of another kind, and none gives away what is private."""

import base64
import gzip
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import save

import circuits
from circuits import CircuitsError, Solution
from circuits.cli.graphing import check_destination
from circuits.outputs import PAGE, REPORT, VALUES_PAGE, check_output, kind_of
from circuits.steering.kit.feature_cards import FeatureCards
from circuits.steering.kit.files import load_kit, save_kit
from circuits.storage import read_tensors
from circuits.training import export
from circuits.viz.report.frame import document
from circuits.viz.searches import save_search_page
from circuits.viz.values import save_values_page
from transcoders import TranscoderError

SAMPLES = Path(__file__).parent / "formats" / "samples"
SOLUTIONS = [Solution("2 + 3", ("2 + 3 = 5", "Answer: 5"), labels=(False, False), reference="5")]
FOREIGN = [
    b'[{"problem": "2 + 3"}]',
    b'{"prompt": "2 + 3", "completion": "5"}\n',
    b"<!doctype html><title>Mine</title>",
    b"<graphml><graph/></graphml>",
    save({"weight": torch.ones(1)}),
]


@pytest.fixture(scope="module")
def graph(reasoner):
    return reasoner.graph(reasoner.solve("2 + 3"), 0, nodes=8)


@pytest.fixture(scope="module")
def writers(graph, kit):
    explorer = circuits.explore(graph, cards=kit.feature_cards)
    return {
        "graph.json": graph.export,
        "graph.graphml": graph.export,
        "graph.html": explorer.save_html,
        "graph.safetensors": graph.save,
        "view.json": explorer.save_view,
        "labels.json": kit.feature_cards.save_labels,
        "solutions.json": lambda path: circuits.write_solutions(SOLUTIONS, path),
        "rows.json": lambda path: export(SOLUTIONS, path, "stepwise", None),
        "values.html": lambda path: save_values_page([], [], path),
        "search.html": lambda path: save_search_page([], path),
    }


def test_each_writer_replaces_its_own_kind_and_no_other(writers, tmp_path):
    for name, write in writers.items():
        (tmp_path / name).touch()
        write(tmp_path / name)
        write(tmp_path / name)
    made = {name: (tmp_path / name).read_bytes()[:100_000] for name in writers}
    for name, write in writers.items():
        for content in [*FOREIGN, *(made[other] for other in made if other != name)]:
            (path := tmp_path / name).write_bytes(content)
            with pytest.raises(CircuitsError, match=f"cannot write .*{name}"):
                write(path)
            assert path.read_bytes() == content


def test_a_command_refuses_before_it_works(tmp_path):
    (path := tmp_path / "problems.json").write_bytes(FOREIGN[0])
    with pytest.raises(CircuitsError, match="is no Neuronpedia graph"):
        check_destination(path)
    (path := tmp_path / "report.html").write_text(document("Step scorers compared", ""), "utf-8")
    check_destination(path, REPORT)
    for kind in (PAGE, VALUES_PAGE):
        with pytest.raises(CircuitsError, match="exists already"):
            check_destination(path, kind)


def test_an_input_is_not_replaced_even_by_its_own_kind(tmp_path):
    path = Path(shutil.copy(SAMPLES / "977520f/scorer.safetensors", tmp_path))
    (link := tmp_path / "link.safetensors").hardlink_to(path)
    assert kind_of(path) == "scorer"
    check_output(path, "scorer", ["z3"])
    with pytest.raises(CircuitsError, match="one of the inputs"):
        circuits.fuse([str(link), "z3"], SOLUTIONS, out=path)


def test_a_bank_does_not_replace_published_transcoders(bank, tmp_path):
    (tmp_path / "layer_01.safetensors").write_bytes(FOREIGN[-1])
    with pytest.raises(TranscoderError, match="another kind"):
        bank.save(tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == FOREIGN[-1:]


@pytest.mark.parametrize("in_view", [False, True])
def test_saving_from_a_fresh_kit_keeps_earlier_labels(kit_folder, graph, tmp_path, in_view):
    path = tmp_path / "saved.json"
    for labels in ({0: "a", 1: "b", 2: "c"}, {1: "changed", 2: "", 3: "d"}, {}):
        cards = circuits.load_feature_cards(kit_folder)
        for index, text in labels.items():
            cards.label((0, index), text)
        circuits.explore(graph, cards=cards).save_view(path) if in_view else cards.save_labels(path)
    circuits.explore(graph, cards=cards, view=path) if in_view else cards.load_labels(path)
    assert cards.labels == {(0, 0): "a", (0, 1): "changed", (0, 3): "d"}
    if not in_view:
        with pytest.raises(CircuitsError, match="other transcoders"):
            FeatureCards.load(SAMPLES / "d863ff6/cross/kit/feature_cards.safetensors").save_labels(
                path
            )


@pytest.fixture
def private(kit_folder):
    """The tiny kit's cards, as if fitted on a user's problems in which every token is a secret."""
    tensors, header = read_tensors(kit_folder / "feature_cards.safetensors", "feature cards")
    tasks = {"own": next(iter(header["tasks"].values()))}
    words = ["Secret"] * len(header["vocabulary"])
    return FeatureCards(tensors, header | {"tasks": tasks, "vocabulary": words})


def unpacked(page):
    return gzip.decompress(base64.b64decode(re.search('id="data">([^<]*)', page.read_text())[1]))


def test_a_users_problems_stay_out_of_the_kit_and_show_at_home(kit, private, bank_folder, tmp_path):
    save_kit(replace(kit, feature_cards=private), tmp_path / "kit", bank_folder)
    assert not any(b"Secret" in path.read_bytes() for path in (tmp_path / "kit").rglob("*.*"))
    shutil.copytree(tmp_path / "kit", tmp_path / "sent" / "kit")
    home, away = (load_kit(x / "kit").feature_cards[1, 4] for x in (tmp_path, tmp_path / "sent"))
    assert "Secret" in home._repr_html_() and "left out" in away._repr_html_()
    assert (home.frequency, home.tasks) == (away.frequency, away.tasks)


def test_a_page_quotes_a_users_problems_only_when_asked(graph, private, tmp_path):
    explorer, page = circuits.explore(graph, cards=private), tmp_path / "page.html"
    explorer.save_html(page)
    assert "Secret" in explorer._scene and b"Secret" not in unpacked(page)
    explorer.save_html(page, examples=True)
    assert b"Secret" in unpacked(page)
    circuits.explore(graph, cards=private.shared()).save_html(page)
    assert b"Secret" in unpacked(page)
