"""The graph against three independent things: autograd, its own sums, and real interventions."""

import networkx as nx
import pytest
import torch

from circuits import CircuitsError, Edit, Feature, Graph
from circuits.attribution.building import build_graph, explain_logits
from circuits.attribution.crv import crv_signature
from circuits.attribution.graph import FEATURE, LOGIT, PROMPT, RESIDUE, TOKEN
from circuits.attribution.live import by_feature, live_graph
from circuits.attribution.roots import Logits

PROBLEM, STEP = [5, 17, 60, 40, 23], [8, 31, 77]
CLOSE = {"atol": 2e-4, "rtol": 1e-3}


@pytest.fixture(scope="module")
def graph(model, bank, record):
    return build_graph(model, bank, record(PROBLEM + STEP), STEP, 40)


@pytest.fixture(scope="module", params=["short", "long"])
def either(request, model, bank, record, graph):
    """Also built as a long trace's is: in blocks, in waves, and from some of the features."""
    if request.param == "short":
        return graph
    with pytest.MonkeyPatch.context() as patch:
        for module in ("sweep", "attention"):
            patch.setattr(f"circuits.attribution.{module}.BLOCK", 3)
        for name, value in {"MOST_EDGES": 43 * 60, "WAVE": 30, "_BATCH": (4, 8)}.items():
            patch.setattr(f"circuits.attribution.building.{name}", value)
        return build_graph(model, bank, record(PROBLEM + STEP), STEP, 40)


class Frozen:
    """The bridge with its patterns, norm scales and MLP outputs held at their recorded values."""

    def __init__(self, model, bank, engine):
        self.bridge, self.bank, self.shared = model.bridge, bank, len(engine.prefix)
        self.ids = torch.tensor([[*engine.prefix.tokens, *PROBLEM, *STEP[:-1]]])
        _, cache = self.bridge.run_with_cache(self.ids)
        frozen = ("hook_scale", "hook_pattern", "hook_mlp_out", "hook_embed")
        names = [name for name in self.bridge.hook_dict if name.endswith(frozen)]
        self.held = {name: cache[name].detach() for name in names if name in cache}
        self.mlp_in = [cache[f"blocks.{layer}.mlp.hook_in"][0] for layer in range(len(bank))]

    def values(self, graph, held):
        """Of every target, in a run with these values in place."""
        seen = {}
        hooks = [(name, lambda _x, hook, value=value: value) for name, value in held.items()]
        for layer in range(len(self.bank)):
            name = f"blocks.{layer}.mlp.hook_in"
            hooks.append((name, lambda x, hook, layer=layer: seen.update({layer: x[0]})))
        logits = self.bridge.run_with_hooks(self.ids, fwd_hooks=hooks)[0]
        tables = {n: x @ self.bank[n].W_enc + self.bank[n].b_enc for n, x in seen.items()}
        tables[len(self.bank)] = logits - logits.mean(-1, keepdim=True)
        places = torch.stack([graph.layers, graph.positions + self.shared, graph.indices], 1)
        return torch.stack([tables[n][p, i] for n, p, i in places[graph.first_target :].tolist()])

    def output(self, graph, node):
        """The site that a source writes to, and what it writes there."""
        kind, layer, index = graph.kinds[node], int(graph.layers[node]), graph.indices[node]
        position = self.shared + int(graph.positions[node])
        site = "hook_embed" if kind == TOKEN else f"blocks.{layer}.hook_mlp_out"
        written = torch.zeros_like(self.held[site])
        written[0, position] = self.held[site][0, position]
        if kind == RESIDUE:
            written[0, position] -= self.bank[layer](self.mlp_in[layer][position])
        if kind == FEATURE:
            activation = self.bank[layer].encode(self.mlp_in[layer][position])[index]
            written[0, position] = activation * self.bank[layer].W_dec[index]
        return site, written


@pytest.fixture(scope="module")
def frozen(model, bank, engine):
    return Frozen(model, bank, engine)


def sources(graph):
    return ((graph.kinds != LOGIT) & (graph.kinds != PROMPT)).nonzero()[:, 0].tolist()


def test_every_edge_equals_autograd(either, frozen):
    graph = either
    assert graph.count(FEATURE) == 40
    torch.testing.assert_close(
        graph.edges.sum(1) + graph.omitted + graph.biases, graph.values, **CLOSE
    )
    sites = [name for name in frozen.held if name.endswith(("hook_mlp_out", "hook_embed"))]
    leaves = {site: frozen.held[site].clone().requires_grad_() for site in sites}
    outputs = [frozen.output(graph, node) for node in sources(graph)]
    for row, value in enumerate(frozen.values(graph, frozen.held | leaves)):
        found = torch.autograd.grad(
            value, list(leaves.values()), retain_graph=True, materialize_grads=True
        )
        gradients = dict(zip(sites, found, strict=True))
        expected = torch.stack([(gradients[site] * written).sum() for site, written in outputs])
        torch.testing.assert_close(graph.edges[row, sources(graph)], expected, **CLOSE)
        on_prompt = sum((gradients[s] * leaves[s])[0, : frozen.shared].sum() for s in sites)
        torch.testing.assert_close(graph.edges[row, 0], on_prompt.detach(), **CLOSE)


def test_an_edge_predicts_the_ablation_of_its_source(graph, frozen):
    with torch.no_grad():
        before = frozen.values(graph, frozen.held)
        torch.testing.assert_close(graph.values, before, **CLOSE)
        for node in sources(graph):
            site, written = frozen.output(graph, node)
            after = frozen.values(graph, frozen.held | {site: frozen.held[site] - written})
            torch.testing.assert_close(graph.edges[:, node], before - after, **CLOSE)
    assert graph.edges[: graph.count(FEATURE), graph.kinds == FEATURE].abs().max() > 0.05


@pytest.mark.parametrize("nodes", [0, 7, 10_000])
@pytest.mark.parametrize("scale", [1.0, 0.0, 2.5])
def test_each_nodes_inputs_sum_to_its_value(model, bank, record, nodes, scale):
    edits = [Edit(Feature(n % 3, n), scale, start=3) for n in range(64)]
    graph = build_graph(model, bank, record(PROBLEM + STEP, edits), STEP, nodes)
    assert graph.count(FEATURE) == min(nodes, graph.active_features)
    for g in (graph, graph.prune(), graph.prune(0, 0)):
        torch.testing.assert_close(g.edges.sum(1) + g.omitted + g.biases, g.values, **CLOSE)
    assert (graph.omitted.abs().max() < 1e-4) == (nodes == 10_000)


def test_there_is_a_logit_for_each_of_the_steps_tokens(graph):
    assert graph.indices[graph.kinds == LOGIT].tolist() == STEP
    assert graph.positions[graph.kinds == LOGIT].tolist() == [4, 5, 6]


def test_influence_is_the_sum_over_all_paths(graph):
    adjacency = torch.zeros(len(graph), len(graph))
    adjacency[graph.first_target :] = graph.edges.abs() / graph.edges.abs().sum(1, keepdim=True)
    start = torch.cat([torch.zeros(graph.first_target), graph.logit_weights])
    expected = sum(start @ torch.matrix_power(adjacency, n) for n in range(graph.n_layers + 2))
    torch.testing.assert_close(graph.influence, expected)
    assert graph.influence[: graph.first_target].sum() == pytest.approx(1)


def test_the_budget_goes_to_the_most_influential_features(model, bank, record, graph):
    whole = build_graph(model, bank, record(PROBLEM + STEP), STEP, 10_000).to_networkx()
    influence = {n: d["influence"] for n, d in whole.nodes(data=True) if d["kind"] == "feature"}
    chosen = sum(influence[node] for node in graph.to_networkx() if node in influence)
    assert chosen > 0.95 * sum(sorted(influence.values())[-40:])


def test_pruning_keeps_the_fewest_nodes_that_hold_the_share(graph):
    influence = {
        name: data["influence"]
        for name, data in graph.to_networkx().nodes(data=True)
        if data["kind"] in ("feature", "residue")
    }
    kept = [influence[name] for name in graph.prune(0.7).to_networkx() if name in influence]
    assert sum(kept) >= 0.7 * sum(influence.values()) > sum(kept) - min(kept)
    with pytest.raises(CircuitsError, match="from 0 to 1"):
        graph.prune(80)


def test_networkx_gets_every_node_and_edge_with_no_cycle(graph):
    digraph = graph.to_networkx()
    assert (len(digraph), digraph.size()) == (len(graph), graph.edges.count_nonzero())
    assert nx.is_directed_acyclic_graph(digraph)
    assert digraph["prompt"]["logit@6"]["weight"] == graph.edges[-1, 0]


def test_a_saved_graph_loads_whole(graph, tmp_path):
    graph.save(tmp_path / "graph")
    assert nx.utils.graphs_equal(Graph.load(tmp_path / "graph").to_networkx(), graph.to_networkx())
    (tmp_path / "cut").write_bytes((tmp_path / "graph").read_bytes()[:-9])
    with pytest.raises(CircuitsError, match="cut is damaged"):
        Graph.load(tmp_path / "cut")


def test_crvs_signature_has_one_length_and_is_finite(model, bank, record, graph):
    empty = build_graph(model, bank, record(PROBLEM[:2]), PROBLEM[1:2], 0)
    first, second = crv_signature(graph).statistics, crv_signature(empty).statistics
    assert first.shape == second.shape
    assert first.isfinite().all()
    assert second.isfinite().all()


def test_the_live_graph_has_the_whole_graphs_edges_to_the_logits(model, bank, write, record):
    written = write(PROBLEM, 4, record=True)
    live = live_graph(model.network, bank, written)
    whole = build_graph(model, bank, record([*PROBLEM, *written.tokens]), written.tokens, 10_000)
    into_logits = whole.edges[-4:].sum(0)
    inside = whole.positions >= len(PROBLEM) - 1
    table = torch.zeros(len(bank), bank.d_sae)
    features = inside & (whole.kinds == FEATURE)
    table.index_put_((whole.layers[features], whole.indices[features]), into_logits[features], True)
    summed = by_feature(live.indices, live.features[:1], bank.d_sae, "sum")
    torch.testing.assert_close(summed.to_dense().view_as(table), table, **CLOSE)
    residues = into_logits[inside & (whole.kinds == RESIDUE)]
    torch.testing.assert_close(live.residues[0].flatten(), residues, **CLOSE)


def test_a_sweep_of_a_span_accounts_for_the_whole_logit(model, bank, write):
    from circuits.attribution.sweep import Targets, sweep

    written = write(PROBLEM, 4, record=True)
    directions = model.network.logit_directions(written.tokens, written.recording.final)
    effects = sweep(
        model.network, bank, written.recording, Targets(directions[None], torch.tensor([3]))
    )
    logits = model.network.logits(written.recording.final)
    expected = (logits[range(4), written.tokens] - logits.mean(-1)).sum()
    assert effects.context.abs().sum() > 0.1
    torch.testing.assert_close(
        sum(part.sum() for part in vars(effects).values()), expected, **CLOSE
    )


def test_attribution_works_with_gradients_switched_off(model, bank, record, graph):
    with torch.no_grad():
        again = build_graph(model, bank, record(PROBLEM + STEP), STEP, 40)
    assert torch.equal(again.edges, graph.edges)


def test_several_logits_at_one_position_are_separate_nodes(model, bank, record):
    logits = Logits(torch.tensor([3, 3]), torch.tensor([8, 31]), torch.tensor([0.6, 0.2]))
    graph = explain_logits(model, bank, record(PROBLEM), logits, 10)
    assert graph.logit_weights[-2:].tolist() == pytest.approx([0.75, 0.25])
    assert list(graph.to_networkx())[-2:] == ["logit@3", "logit:31@3"]
