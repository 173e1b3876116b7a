import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import circuits
from circuits import CircuitsError, Edit, Feature, RepairOptions
from circuits.records import from_record, to_record
from circuits.scorers.familiarity import Familiarity

pytestmark = pytest.mark.slow
OFF = RepairOptions("off", threshold=1)
AMPLIFY = [Edit(Feature(layer, n), 5.0) for layer in range(3) for n in range(0, 64, 2)]


@pytest.fixture(scope="module")
def long_problem(reasoner, problems):
    traces = reasoner.solve_many(problems, OFF)
    return next(trace.problem for trace in traces if len(trace.steps) > 2)


def test_edits_act_inside_the_block_and_end_with_it_even_on_an_error(reasoner, long_problem):
    before = reasoner.solve(long_problem, OFF)
    with pytest.raises(KeyboardInterrupt), reasoner.editing(*AMPLIFY):
        inside = reasoner.solve(long_problem, OFF)
        raise KeyboardInterrupt
    assert inside.tokens != before.tokens
    assert len(inside.edits) == len(AMPLIFY)
    assert reasoner.solve(long_problem, OFF) == before


def test_a_lazy_batch_keeps_the_edits_of_the_block_that_started_it(reasoner, long_problem):
    with reasoner.editing(*AMPLIFY):
        lazy, eager = reasoner.solve_many([long_problem], OFF), reasoner.solve(long_problem, OFF)
    assert list(lazy) == [eager]


def test_a_callbacks_edits_act_from_the_next_step_on(reasoner, long_problem):
    plain, seen = reasoner.solve(long_problem, OFF), []

    def on_step(trace):
        seen.append(len(trace.steps))
        return AMPLIFY if len(trace.steps) == 1 else None

    edited = reasoner.solve(long_problem, OFF, on_step=on_step)
    assert seen == list(range(1, len(edited.steps) + 1))
    assert edited.steps[0] == plain.steps[0]
    assert edited.steps[1].logprob != pytest.approx(plain.steps[1].logprob, abs=1e-2)
    assert edited.edits[0].start == len(plain.problem_tokens) + len(plain.steps[0].tokens) - 1
    graph = reasoner.graph(edited, 1, nodes=0)
    assert float(graph.logprobs.sum()) == pytest.approx(edited.steps[1].logprob, abs=1e-3)


def test_the_model_and_the_users_hooks_are_left_as_they_were(reasoner, model):
    ids = torch.tensor([[0, 5, 9]])
    model.bridge.add_hook("blocks.1.hook_mlp_out", lambda x, hook: 2 * x)
    try:
        before = model.bridge(ids)
        with reasoner.editing(*AMPLIFY):
            reasoner.graph(reasoner.solve("2 + 3"), 0)
        assert torch.equal(model.bridge(ids), before)
    finally:
        model.bridge.reset_hooks()
    assert not torch.equal(model.bridge(ids), before)


@pytest.mark.parametrize("limits", [Familiarity(0.0, 200), Familiarity(1.0, 3)])
def test_an_unfamiliar_problem_gets_a_note_no_verdict_and_no_steering(model, kit, reasoner, limits):
    tasks = {name: replace(task, familiarity=limits) for name, task in kit.tasks.items()}
    trace = circuits.Reasoner(model, replace(kit, tasks=tasks)).solve("1 + 2 * 3")
    assert "unlike the problems" in trace.note
    assert all(step.risk is None and not step.rejected for step in trace.steps)
    assert trace.tokens == reasoner.solve("1 + 2 * 3", OFF).tokens


def test_every_problem_is_checked_before_any_is_solved(reasoner):
    with pytest.raises(CircuitsError, match="problem 1: the problem is empty"):
        reasoner.solve_many(["1 + 2", " "])


def test_a_step_or_attempt_that_does_not_exist_is_refused(reasoner):
    trace = reasoner.solve("1 + 2", OFF)
    with pytest.raises(CircuitsError, match="no step 40"):
        reasoner.graph(trace, 40)
    with pytest.raises(CircuitsError, match="no attempt 1"):
        reasoner.graph(trace, 0, attempt=1)


def test_a_trace_survives_json(reasoner, problems):
    for trace in reasoner.solve_many(problems[:4]):
        assert from_record(json.loads(json.dumps(to_record(trace)))) == trace


def test_importing_the_package_and_the_command_loads_nothing_heavy():
    code = "import sys, circuits, circuits.cli.main; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    assert all(getattr(circuits, name).__name__ == name for name in circuits.__all__)


def test_edits_that_change_nothing_leave_the_repairs_as_they_were(reasoner, problems):
    plain, features = reasoner.solve(problems[0]), [edit.feature for edit in AMPLIFY]
    assert set(features) & {edit.feature for edit in plain.all_edits}
    for idle in ([Edit(f, 1.0) for f in features], [Edit(f, 0.0, 0, 0) for f in features]):
        with reasoner.editing(*idle):
            (found,) = reasoner.search(problems[:1], circuits.SearchOptions(samples=1))
            assert reasoner.solve(problems[0]).tokens == found.trace.tokens == plain.tokens


def test_a_scale_of_1_ends_an_earlier_edit(reasoner, long_problem):
    with reasoner.editing(*AMPLIFY), reasoner.editing(*(replace(e, scale=1) for e in AMPLIFY)):
        undone = reasoner.solve(long_problem, OFF)
    assert undone.tokens == reasoner.solve(long_problem, OFF).tokens


def test_a_graph_leaves_out_edits_that_were_made_after_its_step(reasoner, long_problem):
    late = [replace(edit, start=0) for edit in AMPLIFY]
    trace = reasoner.solve(long_problem, OFF, on_step=lambda t: late * (len(t.steps) == 1))
    for number in (0, 1):
        logprob = float(reasoner.graph(trace, number, nodes=0).logprobs.sum())
        assert logprob == pytest.approx(trace.steps[number].logprob, abs=1e-3)


def test_a_trace_longer_than_the_context_is_refused_before_it_is_read(reasoner, monkeypatch):
    trace = reasoner.solve("1 + 2")
    monkeypatch.setattr(reasoner.model.network, "forward", None)
    with pytest.raises(
        CircuitsError, match=r"has 1,0\d\d tokens, and the model's context has room"
    ):
        reasoner.graph(replace(trace, problem_tokens=(5,) * 1024), 0)
