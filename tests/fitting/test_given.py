"""Fitting on solutions that are written already, alone or to a time."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import circuits
from circuits import CircuitsError, FitOptions, Problem, RepairOptions, Solution
from circuits.cli.main import main
from circuits.data.prompt import Prompt
from circuits.fitting import budget, given, labellers
from circuits.fitting.budget import Budget
from circuits.fitting.forecast import Forecast, Stage
from circuits.fitting.own_data import OwnData
from circuits.fitting.own_prompt import Trial, _bounded
from circuits.fitting.own_task import OwnTask
from circuits.fitting.walks import Branches, walk_problems
from circuits.model import engine
from circuits.steering.checking.reading import Reader
from circuits.store import Store


def solved(n):
    """Every third goes wrong in its second step."""
    steps = (f"{n} + 2 = {n + 2}", f"{n + 2} * 3 = {3 * n + 6}" if n % 3 else "?!?", "Done.")
    return Solution(f"Go from {n}.", steps, labels=(False, not n % 3, False), labelled_by="rule")


SOLUTIONS = [solved(n) for n in range(60)]
PROBLEMS = [Problem(s.problem, answer="1", solution=s.steps[:1]) for s in SOLUTIONS[:48]]


@pytest.mark.slow
@pytest.mark.usefixtures("brief_fitting")
@pytest.mark.parametrize("features", ["--transcoders neurons:8", "--features 32 --minutes 30"])
def test_labelled_solutions_alone_make_a_detector_and_nothing_is_written(
    model, tmp_path, monkeypatch, capsys, features
):
    circuits.write_solutions(SOLUTIONS, tmp_path / "solutions.jsonl")
    command = f"circuits fit --solutions solutions.jsonl --out kit {features} --model"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [*command.split(), model.checkpoint.name])
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(engine, "choose", None)
        main()
    assert stop.value.code == 0, capsys.readouterr().err
    reasoner = circuits.load("kit")
    (checked,) = circuits.check([solved(91)], "graph", reasoner)
    assert all(0 <= verdict.risk <= 1 for verdict in checked.verdicts)
    card = reasoner.kit.card
    assert card["data"] == [
        "the user's labelled solutions, labelled by rule, with slips planted by rule"
    ]
    assert card["validation"]["own"]["problems"] == 12
    assert card["validation"]["own"]["training_prefixes"] > 2 * 48
    assert "Go from" not in json.dumps(card) + (tmp_path / "kit" / "kit.json").read_text()
    flagged, repaired = (
        reasoner.solve("Go from 7.", RepairOptions(how, 2, threshold=0))
        for how in ("auto", "repair")
    )
    assert not any(s.rejected for s in flagged.steps) and any(s.rejected for s in repaired.steps)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_fitting")
def test_a_chat_learns_from_attempts_worked_solutions_and_labelled_ones(save_model, tmp_path):
    folder = save_model(tmp_path / "model", 0)
    (tmp_path / "model" / "chat_template.jinja").write_text("<s>{{ messages[0].content }}>")
    options = FitOptions("neurons:8", instruction="Go.", chat=True, minutes=30, detector_only=True)
    labels = {"labels": lambda problem, steps: len(steps[-1]) % 2 == 0, "solutions": SOLUTIONS}
    circuits.fit_kit(PROBLEMS, tmp_path / "kit", folder, options, **labels)
    kit = circuits.load(tmp_path / "kit").kit
    assert list(kit.card["validation"]["own"]["sources"]) == ["attempts", "labelled", "references"]
    assert len(kit.card["data"]) == 3 and not kit.tasks["own"].error_features
    assert not (tmp_path / "kit.work" / "tuning").exists()


def test_a_solution_is_read_for_training_as_it_is_for_checking(model, kit, tmp_path):
    kit = replace(kit, tasks={"own": kit.tasks["arithmetic"]})
    setting = (kit.setup(model, "own"), given.labelled([solved(3)]), 0)
    (walk,) = given.walk_given(Store(tmp_path), "", *setting, plant=True)
    assert [[tried.wrong for tried in made] for made in walk.steps] == [[False, True], [True]]
    ((_, reading),) = Reader(model, kit).read([solved(3)], {"positions"})
    for (own, *_), step in zip(walk.steps, reading.evidence, strict=False):
        signal = step.signals["positions"]
        torch.testing.assert_close(own.confidence, signal["confidence"], atol=1e-4, rtol=1e-4)
        assert walk.indices[own.rows].sort().values.equal(signal["indices"].sort().values)


@pytest.mark.parametrize(("share", "training"), [(1, 1), (0, 1), (0.9, 0), (0, 0)])
def test_no_problem_is_trained_and_measured_on_from_any_source(share, training):
    again = [replace(s, problem=f" {s.problem}", steps=("1", "2", "3")) for s in SOLUTIONS]
    stages = OwnData.of(PROBLEMS, SOLUTIONS + again, None, 0).stages(share, training, worked=True)
    held, trained = (
        {p.text for name, own in stages.items() if ("validation" in name) == is_held for p in own}
        for is_held in (True, False)
    )
    assert all(stages.values()) and not held & trained


@pytest.mark.parametrize(
    ("solutions", "cause"),
    [
        (None, "give problems"),
        ([replace(s, labels=()) for s in SOLUTIONS], "0 different solutions"),
    ],
)
def test_solutions_need_labels(tmp_path, solutions, cause):
    with pytest.raises(CircuitsError, match=cause):
        circuits.fit_kit(None, tmp_path / "kit", solutions=solutions)


@pytest.mark.parametrize(
    ("solutions", "cause"),
    [
        ([replace(s, labels=(False,) * 3) for s in SOLUTIONS], "both right and wrong"),
        ([*SOLUTIONS, replace(solved(1), problem="Far " * 999)], "solution of 'Far Far"),
    ],
)
def test_solutions_that_cannot_serve_are_refused_before_any_work(model, tmp_path, solutions, cause):
    with pytest.raises(CircuitsError, match=cause):
        circuits.fit_kit(None, tmp_path / "kit", model.checkpoint.name, solutions=solutions)
    assert not list(tmp_path.rglob("*.safetensors"))


def estimate(share, training):
    walks = 0 if training is None else max(6000 * training, 100)
    times = {"error features": 100, "attempts": 60 + 600 * share + walks, "tuning": 60}
    stages = tuple(Stage(name, seconds, 0) for name, seconds in times.items())
    return Forecast(stages, 0, torch.device("cpu"))


@pytest.mark.parametrize("tail", [0, 150])
@pytest.mark.parametrize("pace", [0.6, 1, 2])
def test_a_budget_is_kept_when_the_estimate_is_off_and_a_resumed_run_has_the_same_sizes(
    tmp_path, monkeypatch, pace, tail
):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(budget, "time", clock)
    plan = Budget(60, Store(tmp_path), 0)
    plan.begin(share := plan.share(estimate), {})
    clock.now = 10  # the error features, whose own pace says nothing of the attempts'

    made = [0]

    def attempt(training):
        made.append(estimate(share, training).stages[1].seconds)
        clock.now += pace * (made[-1] - made[-2]) + tail * (made[-1] > made[-2])

    attempt(training := plan.training(estimate, share, attempt))
    assert clock.now + pace * 60 == pytest.approx(0.9 * 3600, rel=0.06 if tail else 0.01)
    again = Budget(60, Store(tmp_path), clock.now - 1000)
    assert (again.share(estimate), again.training(estimate, share, None)) == (share, training)


def test_too_little_time_is_refused_and_more_may_then_be_given(tmp_path):
    with pytest.raises(CircuitsError, match="needs about 6 min"):
        Budget(3, Store(tmp_path)).share(estimate)
    assert Budget(600, Store(tmp_path)).share(estimate) == 1


@pytest.mark.parametrize(
    ("reference", "step", "label"),
    [
        ("She has 3 * 4 = 12 pens.", r"So \( 4 \times 3 = 12 \).", False),
        ("She has 3 * 4 = 12 pens.", "First, count the pens.", False),
        ("She has 3 * 4 = 12 pens.", "She has 3 * 4 = 14 pens.", True),
        ("She has 3 * 4 = 12 pens.", "She has 3 + 4 = 7 pens.", None),
        ("She has 3 * 4 = 12 pens.", "Answer: C", None),
        ("She has 3 * 4 = 12 pens.", "She has twenty.", None),
        ("She has 3 * 4 = 12 pens.", "There are 3 boxes.", False),
        ("She has 3 * 4 = 12 pens.", "There are 5 boxes.", None),
        ("She has 3 * 4 = 12 pens.", "Step 5: Count the pens.", False),
        ("She has 3 * 4 = 12 pens.", "5. There are 6 boxes.", None),
        ("She has 20 - 3 - 4 = 13 pens.", "She lost 3 + 4 = 7 pens.", None),
    ],
)
def test_the_reference_labels_only_what_it_can(reference, step, label):
    assert labellers._as_arithmetic(Problem("How many?", solution=(reference,)), [step]) is label


@pytest.mark.parametrize(("base", "labeller"), [("d", "by_reference"), ("o", "by_rollouts")])
def test_z3_labels_no_step_of_a_task_in_another_arithmetic(base, labeller):
    sums = [f"{a} + 3 = {a + 3:{base}}" for a in range(1, 6)]  # in base 8 only the last carries
    problems = [Problem("Add.", solution=(own,)) for own in sums]
    chosen = OwnTask(SimpleNamespace(style="lines"), None, "", problems).labeller
    assert getattr(chosen, "func", chosen) is getattr(labellers, labeller)


def test_a_trace_of_another_kit_is_told_what_to_use(reasoner):
    (checked,) = circuits.check([replace(solved(1), task="own")], "graph", reasoner)
    assert checked.verdicts[0].risk is None and "--kit (`chat`" in checked.verdicts[0].note


def test_a_step_after_the_last_label_still_tells_what_is_no_slip(model, kit, tmp_path):
    steps, labels = ("10 + 5 = 15", "15 + 7 = 22"), (False, None)
    read = given.labelled(
        Solution(f"Add 10, 5 and 7{'.' * n}", steps, labels=labels) for n in range(40)
    )
    walks = given.walk_given(
        Store(tmp_path), "", kit.setup(model, "arithmetic"), read, 0, plant=True
    )
    planted = {slip.text.strip() for walk in walks for ((_, slip),) in [walk.steps]}
    assert planted and not planted & {"10 + 7 = 17", "7 + 5 = 12"}


@pytest.mark.parametrize("solution", [(), ("1 + 2 = 3",)])
def test_only_worked_solutions_make_a_chats_labels_cheap(solution):
    task = OwnTask(SimpleNamespace(style="chat"), None, "", [Problem("Add.", solution=solution)])
    assert task.few_rollouts == task.branches.in_sums == bool(solution)


@pytest.mark.parametrize(("tokens", "limit"), [(100, 576), (300, 1152), (900, None)])
def test_a_chat_is_stopped_well_beyond_its_usual_length_unless_it_thinks_long(tokens, limit):
    trial = Trial("", Prompt("", "", "", 256, "chat"), 8, 1, 50, tokens, 5, 1.0, most_steps=9)
    assert (_bounded(trial).prompt.max_tokens or None) == limit


def test_a_walk_ends_when_its_rollouts_are_spent(model, kit, problems, tmp_path):
    def spending(problem, steps, attempts):
        attempts.rolled.tokens += 1001
        yield from ()

    fitted = kit.tasks["arithmetic"]
    tasks = {"own": replace(fitted, prompt=replace(fitted.prompt, max_tokens=500))}
    setting = (replace(kit, tasks=tasks).setup(model, "own"), problems[:1], 0)
    lengths = [
        len(next(walk_problems(Store(tmp_path), name, *setting, labeller, Branches(0, 0))).steps)
        for name, labeller in (("a", spending), ("b", labellers.unlabelled))
    ]
    assert lengths[0] == 1 < lengths[1]
