"""Graphs whose faint paths are merged, against exact ones."""

import pytest
import torch

import circuits
from circuits.viz.scene import caption

pytestmark = pytest.mark.slow
TEXT = "12 + 7 * (3 - 1) = 12 + 14"


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt2", "gpt_neox"])
def test_the_error_grows_from_nothing_and_the_sums_hold(
    architecture, save_model, tmp_path, monkeypatch
):
    for module in ("sweep", "attention"):
        monkeypatch.setattr(f"circuits.attribution.{module}.BLOCK", 5)
    save_model(tmp_path, 0, architecture)
    reasoner = circuits.load(model=tmp_path, transcoders="neurons:8")
    exact, near, far = (reasoner.graph(TEXT, nodes=0, tolerance=own) for own in (0, 1e-7, 3))
    torch.testing.assert_close(near.edges, exact.edges, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(near.omitted, exact.omitted, atol=1e-4, rtol=1e-3)
    assert (far.edges - exact.edges).abs().max() > 1e-3
    for graph in (far, reasoner.graph(TEXT, nodes=24, tolerance=1)):
        sums = graph.edges.sum(1) + graph.omitted + graph.biases
        torch.testing.assert_close(sums, graph.values, atol=1e-3, rtol=1e-3)
    assert "approximate" in caption(far) and "approximate" not in caption(exact)
    for graph in (exact, far):
        graph.export(path := tmp_path / "graph.json")
        assert ("approximate" in path.read_text()) == (graph is far)
        assert graph.to_networkx().graph["tolerance"] == graph.tolerance
