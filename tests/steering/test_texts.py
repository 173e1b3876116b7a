"""Graphs, edits and sweeps on any text, against plain `transformers`."""

from dataclasses import replace

import pytest
import torch

from circuits import CircuitsError, Edit, Feature, Graph, RepairOptions, Solution

PROMPT = "The capital of"


@pytest.fixture(scope="module")
def plain(model, reference, bank):
    """The logits after the prompt, with a vector added to one MLP's output at one position."""

    def run(layer=0, position=0, vector=0):
        def push(_module, _inputs, output):
            output[0, position] += vector

        with reference.model.layers[layer].mlp.register_forward_hook(push):
            return reference(torch.tensor([model.encode(PROMPT)])).logits[0, -1]

    return run


def test_a_prompts_graph_has_its_top_tokens_with_nothing_added(reasoner, plain, tmp_path):
    graph, top = reasoner.graph(PROMPT, top=3, nodes=12), plain().log_softmax(-1).topk(3)
    assert "".join(graph.tokens[:-1]) == PROMPT
    assert graph.indices[-3:].tolist() == top.indices.tolist()
    torch.testing.assert_close(graph.logprobs, top.values, atol=1e-4, rtol=0)
    assert [graph.text_of(len(graph) - 3 + n) for n in range(3)] == list(graph.candidates)
    graph.save(tmp_path / "graph")
    assert Graph.load(tmp_path / "graph").candidates == graph.candidates
    for name in ("graph.html", "graph.json", "graph.graphml"):
        graph.prune().export(tmp_path / name)


def test_activations_are_those_of_the_transcoders(reasoner, reference, model, bank):
    found, seen = reasoner.activations(PROMPT), []
    with reference.model.layers[1].mlp.register_forward_pre_hook(lambda _, x: seen.append(x[0])):
        reference(torch.tensor([model.encode(PROMPT)]))
    assert found.is_sparse and len(found) == len(reasoner.tokens(PROMPT))
    torch.testing.assert_close(
        found.to_dense()[:, 1], bank[1].encode(seen[0][0]), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("is_active", [True, False])
def test_a_value_sets_a_feature_whether_or_not_it_is_active(reasoner, plain, bank, is_active):
    before = reasoner.activations(PROMPT).to_dense()[-1, 1]
    index, last = int(((before > 0) == is_active).nonzero()[0]), len(PROMPT) - 1
    edit = Edit(Feature(1, index), start=last, value=7.0)
    with reasoner.editing(edit):
        after = reasoner.activations(PROMPT).to_dense()[-1, 1]
        graph = reasoner.graph(PROMPT, nodes=16)
    torch.testing.assert_close(after, before.index_fill(0, torch.tensor(index), 7.0))
    expected = plain(1, last, (7 - before[index]) * bank[1].W_dec[index]).log_softmax(-1)
    torch.testing.assert_close(graph.logprobs, expected.topk(5).values, atol=1e-4, rtol=0)
    sums = graph.edges.sum(1) + graph.omitted + graph.biases
    torch.testing.assert_close(sums, graph.values, atol=1e-3, rtol=1e-3)


def test_an_edit_has_a_scale_or_a_value(reasoner):
    for edit in (Edit(Feature(0, 0), 2.0, value=1.0), Edit(Feature(0, 0), value=float("nan"))):
        with pytest.raises(CircuitsError, match="value"), reasoner.editing(edit):
            pass


def test_a_sweep_gives_what_each_edit_gives_alone(reasoner, plain):
    index = int(reasoner.activations(PROMPT).to_dense()[-1, 2].argmax())
    sweep = reasoner.sweep(PROMPT, Edit(Feature(2, index)), scales=[1, 30], top=2)
    assert max(own[0] for own in sweep.probabilities.values()) <= plain().softmax(-1).max() + 1e-5
    for scale, text in zip(sweep.strengths, sweep.texts, strict=True):
        with reasoner.editing(Edit(Feature(2, index), scale)):
            assert reasoner.complete(PROMPT).startswith(text)
    assert sweep.texts[0] != sweep.texts[1] and len(sweep.figure().data) == 2


def test_any_step_of_a_solution_has_the_graph_of_the_same_step_of_a_trace(reasoner):
    trace = reasoner.solve("2 + 3", RepairOptions("off", threshold=1))
    ours, theirs = (reasoner.graph(one, 1, nodes=8) for one in (Solution.of_trace(trace), trace))
    assert ours.names == theirs.names
    torch.testing.assert_close(ours.edges, theirs.edges)


def test_intervene_and_editing_differ_only_by_the_earlier_steps(reasoner):
    """`intervene` keeps them, and `editing` writes them again under the edits."""
    plain = RepairOptions("off", threshold=1)
    trace = reasoner.solve("Tom has 3 pens and buys 4. How many has he?", plain)
    edits = [Edit(feature) for feature in list(reasoner.graph(trace, 0).feature_influence())[:4]]
    with reasoner.editing(*edits):
        edited = reasoner.solve(trace.problem, plain)
    assert reasoner.intervene(trace, 0, *edits).after.tokens == edited.tokens != trace.tokens
    later = [
        replace(edit, start=len(trace.problem_tokens + trace.steps[0].tokens) - 1) for edit in edits
    ]
    with reasoner.editing(*later):
        assert (
            reasoner.solve(trace.problem, plain).tokens
            == reasoner.intervene(trace, 1, *later).after.tokens
        )
