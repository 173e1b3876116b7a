from dataclasses import replace

import pytest
import torch

import circuits
from circuits import CircuitsError, Edit, Feature, RepairOptions
from circuits.fitting.error_features import reference_solutions
from circuits.steering.strengths import solution_losses

pytestmark = pytest.mark.slow
OFF = RepairOptions("off", threshold=1)


@pytest.fixture(scope="module")
def trace(reasoner, problems):
    return next(t for t in reasoner.solve_many(problems, OFF) if len(t.steps) > 2)


def strongest(graph, layer):
    return next(feature for feature in graph.feature_influence() if feature.layer == layer)


def test_an_edit_of_the_first_step_is_the_same_as_solving_under_it(reasoner, trace):
    edit = Edit(strongest(reasoner.graph(trace, 0), 1), 30.0)
    made = reasoner.intervene(trace, 0, edit)
    with reasoner.editing(edit):
        expected = reasoner.solve(trace.problem, OFF)
    assert made.before.tokens == trace.tokens != made.after.tokens == expected.tokens


def test_earlier_steps_stay_and_the_new_trace_can_be_graphed(reasoner, trace):
    made = reasoner.intervene(trace, 1, Edit(strongest(reasoner.graph(trace, 1), 1), 30.0))
    assert made.after.steps[0] == trace.steps[0]
    assert made.after.tokens != trace.tokens
    logprob = float(reasoner.graph(made.after, 1).logprobs.sum())
    assert logprob == pytest.approx(made.after.steps[1].logprob, abs=1e-3)


def test_with_no_edit_every_attempt_is_written_again_as_it_was(reasoner, repaired):
    trace, step = repaired
    for old in (trace.steps[step], *trace.steps[step].rejected):
        made = reasoner.intervene(trace, step, attempt=old.attempt)
        assert made.before.steps[step].tokens == made.after.steps[step].tokens == old.tokens
        assert max(abs(logit.measured) for logit in made.logits) < 1e-4


def test_a_scale_of_1_undoes_a_repairs_suppression(reasoner, repaired):
    trace, step = repaired
    kept = trace.steps[step]
    undo = [replace(edit, scale=1.0) for edit in kept.edits]
    assert (
        reasoner.intervene(trace, step, *undo).after.steps[step].tokens == kept.rejected[0].tokens
    )


def ablated(reasoner, trace, feature):
    """Through TransformerLens: the first step's final stream, without and with the edit."""
    bridge, (layer, index) = reasoner.model.bridge, feature
    shared = reasoner.model.encode(reasoner.kit.tasks[trace.task].prompt.shared, markup=True)
    ids = torch.tensor([[*shared, *trace.problem_tokens, *trace.steps[0].tokens[:-1]]])
    _, cache = bridge.run_with_cache(ids)
    transcoder, finals = reasoner.kit.bank[layer], [cache["blocks.2.hook_out"]]
    active = transcoder.encode(cache[f"blocks.{layer}.mlp.hook_in"])[..., index, None]
    active[:, : len(shared)] = 0
    hooks = [
        (f"blocks.{layer}.hook_mlp_out", lambda out, hook: out - active * transcoder.W_dec[index]),
        ("blocks.2.hook_out", lambda out, hook: finals.append(out)),
    ]
    bridge.run_with_hooks(ids, fwd_hooks=hooks)
    return [final[0, -len(trace.steps[0].tokens) :].detach() for final in finals]


def centred(reference, tokens, final, scaled_as):
    normed = final * (scaled_as.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    logits = reference.lm_head(normed * reference.model.norm.weight)
    return logits[range(len(tokens)), tokens] - logits.mean(1)


@pytest.mark.parametrize("layer", [0, 2])
def test_changes_are_measured_in_the_real_model_and_predicted_in_the_frozen_one(
    reasoner, reference, trace, layer
):
    graph, tokens = reasoner.graph(trace, 0, nodes=10_000), trace.steps[0].tokens
    logits = reasoner.intervene(trace, 0, Edit(strongest(graph, layer)), graph=graph).logits
    old, new = ablated(reasoner, trace, strongest(graph, layer))
    real, frozen = (
        (centred(reference, tokens, new, scale) - centred(reference, tokens, old, old)).tolist()
        for scale in (new, old)
    )
    assert [logit.measured for logit in logits] == pytest.approx(real, abs=1e-3)
    assert max(map(abs, real)) > 0.01
    if layer == 2:  # only the final norm lies above the last layer
        predicted = graph.predict(Edit(strongest(graph, layer)), frozen=True)
        assert list(predicted.values()) == pytest.approx(frozen, abs=1e-3)


def test_another_steps_graph_is_refused(reasoner, trace):
    for step, other in ((0, 1), (1, 0)):
        with pytest.raises(CircuitsError, match="not of this attempt"):
            reasoner.intervene(trace, step, graph=reasoner.graph(trace, other, nodes=1))


def test_a_causal_test_measures_the_edit_and_a_control_that_differs(reasoner, bank):
    problems, writer = (
        circuits.generate_problems("arithmetic", 4),
        reasoner._setup("arithmetic").writer,
    )
    feature = max(
        (Feature(1, n) for n in range(64)), key=lambda f: reasoner.kit.feature_cards[f].frequency
    )
    test, strengths = reasoner.causal_test([Edit(feature)], problems), torch.zeros(4, 3, 64)
    setting = (
        writer.model.network,
        bank,
        writer.engine.prefix,
        reference_solutions(writer, problems),
    )
    before = solution_losses(*setting, strengths)
    strengths[:, *feature] = 1
    gain = float((before - solution_losses(*setting, strengths)).mean())
    assert (test.effect.value, test.active) == (pytest.approx(gain, abs=5e-3), 4)
    assert test.lead.value == pytest.approx(test.effect.value - test.control.value)
    assert test.control.value not in (0, test.effect.value)
    with pytest.raises(CircuitsError, match="each with a solution"):
        reasoner.causal_test([Edit(feature)], [circuits.Problem("1 + 2")] * 2)


def test_another_attempts_graph_is_refused_even_where_the_texts_agree(reasoner, repaired):
    trace, step = repaired
    kept = trace.steps[step]
    plain = replace(trace, steps=(*trace.steps[:step], replace(kept, edits=())))
    with pytest.raises(CircuitsError, match="not of this attempt"):
        reasoner.intervene(trace, step, graph=reasoner.graph(plain, step, nodes=1))


def test_an_edit_outside_the_graph_is_named_and_one_before_a_repair_leaves_it(reasoner, repaired):
    trace, step = repaired
    kept, graph = trace.steps[step], reasoner.graph(trace, step, nodes=0)
    early = [replace(edit, scale=1.0, start=0, stop=1) for edit in kept.edits]
    made = reasoner.intervene(trace, step, *early, graph=graph)
    assert made.after.steps[step].suppressed == made.untraced == kept.suppressed
    assert "Not in the graph" in made._repr_html_()
