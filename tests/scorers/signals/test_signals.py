from collections import Counter
from dataclasses import replace

import pytest
import torch
from scipy.stats import chisquare
from transformers import LlamaForCausalLM

import circuits
from circuits.model.engine import Engine
from circuits.scorers.familiarity import Familiarity
from circuits.scorers.signals import active
from circuits.steering.checking.reading import Reader

pytestmark = pytest.mark.slow
SOLUTION = circuits.Solution("2 * (3 + 4)", ("= 2 * 7", "= 14"))


def read(model, kit, needs, solution=SOLUTION, seed=0):
    ((_, reading),) = Reader(model, kit, seed=seed).read([solution], needs)
    return [step.signals for step in reading.evidence]


@pytest.fixture(scope="module")
def plain(model, kit):
    """`transformers`' own pass over the solution, and the positions that predict its last step."""
    prompt = kit.tasks["arithmetic"].prompt
    tokens = model.encode(f"{prompt.shared} {SOLUTION.problem}\n= 2 * 7\n= 14\n", markup=True)
    module = LlamaForCausalLM.from_pretrained(model.checkpoint.name, attn_implementation="eager")
    with torch.no_grad():
        output = module(torch.tensor([tokens]), output_attentions=True, output_hidden_states=True)
    return tokens, output, range(len(tokens) - 6, len(tokens) - 1)


def test_confidence_is_the_models(model, kit, plain):
    tokens, output, positions = plain
    found, logits = read(model, kit, ["tokens"])[1]["tokens"], output.logits[0, positions]
    logprobs, uniform = logits.log_softmax(-1), torch.full_like(logits, 1 / logits.shape[1])
    expected = {
        "logprobs": logprobs[range(5), tokens[-5:]],
        "entropies": torch.distributions.Categorical(logits=logits).entropy(),
        "divergences": torch.nn.functional.kl_div(logprobs, uniform, reduction="none").sum(1),
        "top_logits": logits.topk(10).values,
    }
    for name, values in expected.items():
        torch.testing.assert_close(found[name], values, atol=1e-4, rtol=1e-4)


def test_hidden_states_and_attention_are_the_models(model, kit, plain):
    _, output, positions = plain
    found = read(model, kit, ["hidden", "attention"])[1]
    for layer, states in enumerate(output.hidden_states[1:-1]):  # the last has passed the norm
        scaled = torch.nn.functional.rms_norm(states[0, positions], states.shape[-1:])
        torch.testing.assert_close(
            found["hidden"]["states"][:, layer].float(), scaled, atol=5e-3, rtol=0
        )
    for layer, pattern in enumerate(output.attentions):
        near = torch.stack([pattern[0, :, at, at - 5 : at].flip(-1) for at in positions])
        torch.testing.assert_close(
            found["attention"]["weights"][:, layer].float(), near, atol=1e-3, rtol=0
        )


def test_passive_signals_cost_no_forward_pass_and_the_locator_one_for_a_steps_last_token(
    reasoner, problems, monkeypatch
):
    class Greedy(circuits.StepScorer):
        name, needs = "all", frozenset({"tokens", "hidden", "attention", "features", "live"})

        def score(self, steps):
            return [self.verdict(0.0) for _ in steps]

    passes, advance = [], Engine._advance
    monkeypatch.setattr(Engine, "_advance", lambda *a: passes.append(1) or advance(*a))
    trace = reasoner.solve(problems[0], scorer=Greedy())
    assert len(passes) == trace.generated_tokens
    passes.clear()
    reasoner.solve(problems[0], circuits.RepairOptions(threshold=1))
    assert len(passes) == trace.generated_tokens + len(trace.steps)


def test_active_signals_leave_later_steps_as_they_were(model, kit):
    needs = ["tokens", "samples:1", "p-true:plain", "whole"]
    alone, together = (
        read(model, kit, some)[1]["tokens"]["logprobs"] for some in (needs[:1], needs)
    )
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)


def test_samples_that_follow_the_step_have_the_models_distribution(
    model, kit, reasoner, reference, monkeypatch
):
    monkeypatch.setattr(active, "RESAMPLES", 400)
    trace = reasoner.solve(SOLUTION.problem, circuits.RepairOptions("off"))
    solution = circuits.Solution.of_trace(replace(trace, steps=trace.steps[:1]))
    writer = Reader(model, kit).writer("arithmetic")
    monkeypatch.setattr(type(writer), "ends_step", lambda _, tokens: len(tokens) == 2)
    found = read(model, kit, ["samples:0.4"], solution)[0]["samples:0.4"]
    before, step = [*writer.engine.prefix.tokens, *trace.problem_tokens], trace.steps[0].tokens[:2]
    logits = reference(torch.tensor([[*before, *step]])).logits[0, -3:-1]
    chance = float((logits / 0.4).softmax(-1)[[0, 1], step].prod())
    own = float(logits.log_softmax(-1)[[0, 1], step].sum())
    same = Counter(abs(logprob - own) < 1e-4 for logprob in found["logprobs"][1:])
    assert 0.03 < chance < 0.97
    assert chisquare([same[True], same[False]], [400 * chance, 400 * (1 - chance)]).pvalue > 0.01


def test_another_tokenizers_tokens_are_not_trusted(model, kit):
    foreign = replace(SOLUTION, tokens=((5, 6), (10**6,)))
    ours, theirs = (read(model, kit, ["tokens"], solution) for solution in (SOLUTION, foreign))
    assert all(
        torch.equal(a["tokens"]["logprobs"], b["tokens"]["logprobs"])
        for a, b in zip(ours, theirs, strict=True)
    )


def test_unfamiliar_text_gets_no_circuit_verdict_unless_it_is_asked_for(model, kit):
    strict = {
        task: replace(own, familiarity=Familiarity(1.0, 3)) for task, own in kit.tasks.items()
    }
    reasoner = circuits.Reasoner(model, replace(kit, tasks=strict))
    refused, forced = (
        next(circuits.check([SOLUTION], "graph", reasoner, anyway=a)) for a in (False, True)
    )
    assert all(v.risk is None and "unlike" in v.note for v in refused.verdicts)
    assert refused.to_record()["unscored"] == 2
    assert all(v.risk is not None for v in forced.verdicts)
    assert all(
        step.risk is not None for step in reasoner.solve(SOLUTION.problem, scorer="entropy").steps
    )
    assert "unlike" in reasoner.solve(SOLUTION.problem, scorer="graph").note


def test_the_graph_scorer_repairs_as_the_default_loop_does(reasoner, problems):
    default, named = (list(reasoner.solve_many(problems[:2], scorer=s)) for s in (None, "graph"))
    assert [trace.tokens for trace in named] == [trace.tokens for trace in default]
    assert any(step.rejected for trace in named for step in trace.steps)


def test_a_signal_that_does_not_exist_is_refused(reasoner):
    scorer = reasoner.scorer("entropy")
    scorer.needs = frozenset({"thoughts"})
    with pytest.raises(circuits.CircuitsError, match="no signal 'thoughts'"):
        list(circuits.check([SOLUTION], scorer, reasoner))


def test_a_scorers_samples_count_as_generated_tokens(reasoner):
    off = circuits.RepairOptions("off")
    plain, sampled = (reasoner.solve("1 + 2", off, scorer=s) for s in (None, "lexical-similarity"))
    assert sampled.tokens == plain.tokens and sampled.generated_tokens > plain.generated_tokens
