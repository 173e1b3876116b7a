"""The main path, on the real model with the shipped kit."""

import json
import subprocess
import sys
from dataclasses import replace
from statistics import median

import pytest
import torch
from sklearn.metrics import roc_auc_score

import circuits
from circuits import RepairOptions
from circuits.model.loading import Model
from circuits.steering.checking.reading import Reader

pytestmark = pytest.mark.real
UNFLAGGED = RepairOptions(threshold=1)
"""The model's own steps, with no search for suspects."""


@pytest.fixture(scope="module")
def real():
    return circuits.load(dtype="float32")


@pytest.fixture(scope="module")
def rounded(real):
    model = Model(real.model.bridge, real.model.checkpoint.name, dtype=torch.bfloat16)
    return circuits.Reasoner(model, real.kit)


@pytest.mark.parametrize("which", ["real", "rounded"], ids=["float32", "bfloat16"])
def test_repair_fixes_more_answers_than_it_breaks_and_with_few_features(which, request):
    """By how much is for the benchmark to say. The budget is small, to keep this quick."""
    reasoner = request.getfixturevalue(which)
    problems = circuits.generate_problems("short-arithmetic", 24, seed=1000)
    traces = reasoner.solve_many(problems, RepairOptions(budget=1.5))
    changed = {p: trace for p, trace in zip(problems, traces, strict=True) if trace.all_edits}
    plain = reasoner.solve_many(changed, UNFLAGGED)
    assert sum(t.correct for t in changed.values()) > sum(t.correct for t in plain)
    assert median(len(s.edits) for t in changed.values() for s in t.steps if s.edits) <= 4


def test_unsteered_steps_are_the_unmodified_models(real):
    trace = real.solve("(3 - 8) * (2 + 4)", UNFLAGGED)
    shared = real.model.encode(real.kit.tasks["arithmetic"].prompt.shared, markup=True)
    ids, written = torch.tensor([[*shared, *trace.tokens]]), trace.generated_tokens
    with torch.no_grad():
        greedy = real.model.bridge(ids).argmax(-1)
    assert torch.equal(greedy[0, -written - 1 : -1], ids[0, -written:])


@pytest.fixture(scope="module")
def begun(real):
    """Problems, each with a trace of the model's own first step."""
    fitted = real.kit.tasks["arithmetic"]
    tasks = {"arithmetic": replace(fitted, prompt=replace(fitted.prompt, max_steps=1))}
    brief = circuits.Reasoner(real.model, replace(real.kit, tasks=tasks))
    problems = circuits.generate_problems("arithmetic", 16, seed=0)
    return list(zip(problems, brief.solve_many(problems, UNFLAGGED), strict=True))


def test_a_real_graphs_inputs_sum_to_its_values(real, begun):
    graph = real.graph(begun[0][1], 0, nodes=32)
    sums = graph.edges.sum(1) + graph.omitted + graph.biases
    torch.testing.assert_close(sums, graph.values, atol=0.02, rtol=1e-3)


def test_a_sign_error_is_explained_at_the_token_that_would_carry_the_sign(real):
    step = circuits.Step("= 13 + 4\n", tuple(real.model.encode("= 13 + 4\n")), 0, 0)
    trace = circuits.Trace("0", "", "arithmetic", tuple(real.model.encode(" 1\n")), (step,))
    graph = real.graph(trace, 0, at="13", rather_than="-13", nodes=0)
    assert (graph.tokens[-1], graph.rival[1]) == (" ", " -")


def first_step(real, text):
    """Familiarity is settled before the first step, so the rest need not be written."""

    def stop(trace):
        raise InterruptedError(trace)

    with pytest.raises(InterruptedError) as stopped:
        real.solve(text, UNFLAGGED, on_step=stop)
    return stopped.value.args[0].steps[0]


@pytest.mark.parametrize(
    "text",
    [
        "2+2",
        "What is 12 ÷ 4 × 3?",
        "((-9 + 5 * 7) - (0 * -6 + 1)) =",
        "not True",
        "not ( True ) and ( False or True ) is",
        "A bus has 31 seats. 12 are taken. How many seats are free?",
        "Mrs. Okafor had $ 40. She spent $ 13 on a scarf. How much money does she have left?",
    ],
)
def test_everyday_problems_are_familiar(real, text):
    assert first_step(real, text).risk is not None


@pytest.mark.parametrize(
    "text",
    [
        "What is the capital of France?",
        "Write a poem of 4 lines about the sea.",
        "def area(r): return 3.14 * r ** 2  # why does this fail for r = None?",
        "Marie a 12 pommes et en donne 5. Combien en reste-t-il ?",
        "Find the derivative of sin(x) * e^x at x = 0.",
    ],
)
def test_other_text_gets_no_verdict(real, text):
    step = first_step(real, text)
    assert step.risk is None
    assert "unlike the problems" in step.verdict.note


def test_the_command_solves_from_any_folder(tmp_path):
    command = [sys.executable, "-m", "circuits", "solve", "2 × (3 + 4) =", "--json"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path))["answer"] == "14"


def test_in_bfloat16_the_kit_loads_and_gives_like_risks(real, rounded):
    exact, rough = (one.solve("2 * (3 + 4)", UNFLAGGED) for one in (real, rounded))
    assert rough.tokens == exact.tokens
    risks = [step.risk for step in exact.steps]
    assert [step.risk for step in rough.steps] == pytest.approx(risks, abs=0.15)


def test_the_kits_scorers_rank_the_models_wrong_steps_above_its_right_ones(real, begun):
    scorers = [real.scorer(name) for name in ("graph", "probe", "attention-probe", "linear-probe")]
    pairs = [(problem, trace.steps[0]) for problem, trace in begun]
    needs = frozenset().union(*(scorer.needs for scorer in scorers))
    solutions = [circuits.Solution(problem.text, [step.text]) for problem, step in pairs]
    steps = [r.evidence[0] for _, r in sorted(Reader(real.model, real.kit).read(solutions, needs))]
    wrong = [circuits.label_steps(problem, [step.text])[0] for problem, step in pairs]
    risks = [[verdict.risk for verdict in scorer.score(steps)] for scorer in scorers]
    assert risks[0] == pytest.approx([step.risk for _, step in pairs], abs=0.02)
    assert all(roc_auc_score(wrong, own) > 0.6 for own in risks)


def test_each_of_the_kits_stored_scorers_opens(real):
    assert {real.scorer(name).name for name in real.kit.scorers} >= {"length", "transcoder-probe"}


def test_the_manuals_examples_run(real, run_examples):
    names = run_examples(real, lambda page: page not in run_examples.on_tiny_models)
    assert names["amplified"].edits[0].scale == 4
    assert len(names["graph"]) > 256
    assert names["turn"].features and names["replayed"].answer == "-36"
