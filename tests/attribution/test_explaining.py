"""Traced residues, the real gradient, signed influence, scores and supernodes."""

from dataclasses import replace

import pytest
import torch

import circuits
from circuits import Edit, RepairOptions, Solution, Verdict
from circuits.attribution.graph import FEATURE, LOGIT, RESIDUE, TOKEN
from circuits.attribution.supernodes import supernodes


@pytest.fixture(scope="module")
def trace(reasoner):
    return reasoner.solve("(2 + 3) * 4", RepairOptions("off", threshold=1))


@pytest.fixture(scope="module")
def graph(reasoner, trace):
    return reasoner.graph(trace, 0, nodes=40)


def check_sums(graph):
    sums = graph.edges.sum(1) + graph.omitted + graph.biases
    torch.testing.assert_close(sums, graph.values, atol=2e-3, rtol=1e-3)


def test_a_traced_residues_inputs_sum_to_its_length(graph):
    traced = graph.kinds[graph.first_target :] == RESIDUE
    assert traced.sum() == 20 and len(set(graph.names)) == len(graph)
    assert graph.edges[traced].abs().sum(1).min() > 0
    assert graph.layers[graph.first_target :].diff().min() >= 0
    check_sums(graph)


@pytest.mark.parametrize("architecture", ["gemma2", "gpt_neox"])
def test_residues_are_traced_in_other_blocks_and_for_neurons(save_model, tmp_path, architecture):
    settings = {"head_dim": 8} if architecture == "gemma2" else {}
    folder = save_model(tmp_path, 5, architecture, **settings)
    graph = circuits.load(model=folder, transcoders="neurons:8").graph("A tiny text", nodes=24)
    assert graph.dead_end_share < graph.residue_share
    check_sums(graph)


def test_tracing_every_residue_leaves_none_of_the_influence_and_keeps_their_share(reasoner, trace):
    bare, traced = (reasoner.graph(trace, 0, nodes=9999, residues=count) for count in (0, 9999))
    assert traced.dead_end_share == 0 < bare.dead_end_share
    assert traced.source_shares == pytest.approx(bare.source_shares, abs=1e-4)
    assert traced.scores == pytest.approx(bare.scores, abs=1e-4)


def test_the_prediction_of_a_small_edit_is_what_the_real_model_does(reasoner, trace):
    graph = reasoner.graph(trace, 0, at=0, nodes=12)
    for feature in list(graph.feature_influence())[:3]:
        (logit,) = reasoner.intervene(trace, 0, Edit(feature, 0.99), graph=graph).logits
        assert logit.predicted == pytest.approx(logit.measured, rel=0.05, abs=2e-5)
        assert graph.prune().predict(Edit(feature, 0.99)) == pytest.approx(
            graph.predict(Edit(feature, 0.99))
        )


def test_signed_influence_is_what_a_small_edit_does_along_the_edges(graph):
    weights = graph.logit_weights[-graph.count(LOGIT) :]
    nodes = (graph.kinds == FEATURE).nonzero()[:, 0].tolist()
    assert graph.signed_influence[nodes].min() < 0 < graph.signed_influence[nodes].max()
    for node in nodes[::8]:
        feature, at = (
            (int(graph.layers[node]), int(graph.indices[node])),
            int(graph.positions[node]),
        )
        changes = graph.predict(Edit(feature, 1.001, at, at + 1), frozen=True).values()
        effect = 1000 * float(weights @ torch.tensor(list(changes)))
        assert effect == pytest.approx(float(graph.signed_influence[node]), rel=0.02, abs=1e-3)


def test_the_scores_are_those_of_the_whole_matrix(reasoner):
    graph = reasoner.graph("A plain prompt", nodes=30, residues=0)
    square = torch.zeros(len(graph), len(graph)).double()
    square[graph.first_target :] = graph.edges.abs() / graph.edges.abs().sum(1, keepdim=True)
    weights = torch.nn.functional.pad(graph.logit_weights, (graph.first_target, 0)).double()
    through = weights @ torch.linalg.inv(torch.eye(len(graph)) - square)
    tokens, errors = (through[graph.kinds == kind].sum() for kind in (TOKEN, RESIDUE))
    complete = (1 - square[:, graph.kinds == RESIDUE].sum(1)) @ through / through.sum()
    assert graph.scores == pytest.approx(
        (float(tokens / (tokens + errors)), float(complete)), abs=1e-5
    )


def test_the_budget_goes_to_the_calculation_or_to_the_blamed_token(reasoner, trace):
    step = "Pens bought: 4 + 3 = 7"
    graph = reasoner.graph(Solution("Tom has 4 pens and buys 3.", [step]), 0, nodes=0)
    assert graph.logit_weights[step.index("4") :].sum() > 0.7
    verdict = Verdict(0.9, flagged=True, token=1, token_risks=(0.01, 0.9, 0.5, 0.5))
    blamed = replace(trace.steps[0], tokens=(5, 6, 7, 8), verdict=verdict)
    assert reasoner.graph(replace(trace, steps=(blamed,)), 0, nodes=0).logit_weights[1] > 0.7


def test_supernodes_are_few_apart_and_alike_within(graph):
    groups = supernodes(graph, lambda feature: "ab"[feature.index % 2])
    members = [node for group in groups for node in group.nodes]
    assert 12 <= len(groups) <= 15 < len(members) == len(set(members))
    for group in (group for group in groups if group.kind == "feature"):
        own = list(group.nodes)
        facts = (graph.positions[own], graph.indices[own] % 2, graph.signed_influence[own] > 0)
        assert [len(fact.unique()) for fact in facts] == [1, 1, 1]


def test_curvature_counts_as_far_as_an_edit_suppresses(reasoner, trace):
    graph = reasoner.graph(trace, 0, nodes=24)
    chief, *_, last = graph.feature_influence()
    name, straight = graph.names[graph.first_target + graph.gradient_rows[0]], graph.gradients

    def by_gradient(gradients, edit):
        return replace(graph, gradients=gradients, curvatures=None).predict(edit)[name]

    midway = by_gradient(straight + graph.curvatures / 2, Edit(chief))
    assert graph.predict(Edit(chief))[name] == pytest.approx(midway, rel=1e-4)
    assert midway != pytest.approx(by_gradient(straight, Edit(chief)), rel=1e-4)
    for edit in (Edit(chief, 2), Edit(last)):
        assert graph.predict(edit)[name] == pytest.approx(by_gradient(straight, edit))
