import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

from circuits import CircuitsError, ScorerOptions, StepScorer
from circuits.importance import marking
from circuits.importance.baselines import with_baselines
from circuits.importance.critics import out_of_fold, prefix_kernel
from circuits.importance.findings import Part
from circuits.importance.marking import ImportanceJudge
from circuits.importance.ranking import cases_of, finding_on, findings, retrieval
from circuits.importance.study import rank_scorers
from circuits.scorers.judge.questions import Backend, Reply
from circuits.scorers.scorer import text_evidence
from circuits.statistics import Resamples, numbered
from circuits.steering.checking.reading import Reader

pytestmark = pytest.mark.slow


def retrieved(scores, labels, tasks=None, top=10):
    tasks = tasks or ["one"] * len(scores)
    resamples = Resamples.draw(range(len(scores)), tasks, 5)
    arrays = np.array(scores, dtype=float), np.array(labels, dtype=bool), numbered(tasks)
    return retrieval(*arrays, resamples, top), resamples


def test_pr_auc_is_scikit_learns_on_every_resample():
    rng = np.random.default_rng(0)
    labels = rng.random(80) < 0.3
    scores = (labels + rng.normal(size=80)).round(1)
    found, resamples = retrieved(scores, labels)
    expected = [
        average_precision_score(labels, scores, sample_weight=w) for w in resamples.weights.T
    ]
    assert found.pr_auc == pytest.approx(expected)


def test_steps_that_tie_at_the_edge_of_the_top_share_its_places():
    found, _ = retrieved([9, 5, 5, 5, 5, 0, 0, 0, 0, 0], [1, 1, 0, 0, 0, 1, 0, 0, 0, 0], top=30)
    assert found.precision[0] == pytest.approx((1 + 2 / 4) / 3)


def test_knowing_only_each_tasks_base_rate_gives_chance():
    labels, tasks = [1, 1, 1, 0] + [1, 0, 0, 0], ["a"] * 4 + ["b"] * 4
    knowing, constant = (retrieved(s, labels, tasks)[0] for s in ([1] * 4 + [0] * 4, [0] * 8))
    assert knowing.pr_auc[0] == constant.pr_auc[0] == pytest.approx(0.75 * 0.75 + 0.25 * 0.25)
    assert knowing.precision[0] == constant.precision[0] == pytest.approx(0.5)


def test_a_step_with_no_verdict_is_neither_dropped_nor_ranked_last():
    assert retrieved([1, None, 0, 0], [0, 1, 0, 0])[0].pr_auc[0] == 0.5


def test_the_ceiling_falls_when_the_halves_disagree(measured):
    def ceiling(result):
        cases = cases_of(result, "task", "unit", {})
        return findings(cases, "correct", (), 10)[0].ceiling

    steady = measured([50, 50, 0, 0])
    answers = (("4",) * 50, ("4", "5") * 25, ("5",) * 50, ("5",) * 50)
    noisy = replace(steady, rollouts=replace(steady.rollouts, answers=answers))
    assert ceiling(steady).pr_auc.value == 1
    assert ceiling(noisy).pr_auc.value == pytest.approx(1 / 3)


def test_a_critic_learns_what_carries_over_and_cannot_memorise_a_unit():
    torch.manual_seed(0)
    own = [torch.randn(1, 60).expand(3, -1) for _ in range(40)]
    units, kernel = np.repeat(range(40), 3).tolist(), prefix_kernel(own)
    private = np.repeat(np.random.default_rng(0).random(40), 3)
    assert np.corrcoef(out_of_fold(kernel, private, range(120)), private)[0, 1] > 0.8
    assert np.corrcoef(out_of_fold(kernel, private, units), private)[0, 1] < 0.4
    steps = [torch.randn(3, 4) for _ in range(40)]
    shared = torch.cat([rows[:, 0].cumsum(0) for rows in steps]).sigmoid().double().numpy()
    assert np.corrcoef(out_of_fold(prefix_kernel(steps), shared, units), shared)[0, 1] > 0.9


def test_the_baselines_find_what_position_tells_and_no_more(measured):
    def figures(slips):
        results = [measured([50 * (prefix <= slip) for prefix in range(6)]) for slip in slips]
        cases = [case for n, one in enumerate(results) for case in cases_of(one, "task", n, {})]
        found = finding_on(with_baselines(cases), Part("correct", final_answer=False), (), 10)
        return [found.methods[name].pr_auc.value for name in ("position", "position-and-length")]

    assert figures([0] * 10) == [1, 1]
    assert figures([2] * 10) == [pytest.approx(1 / 3), 1]
    assert max(figures([0, 1, 2, 3] * 5)) < 0.3


def test_the_judge_is_asked_about_importance_and_may_give_no_verdict(measured):
    class Backend:
        def ask(self, questions):
            self.asked = [question.messages(str)[0]["content"] for question in questions]
            return [Reply(0.9), Reply(None, "neither")]

    judge = ImportanceJudge(Backend())
    verdicts = judge.score(text_evidence(measured([9, 9, 9]).solution))
    assert [(v.risk, v.note) for v in verdicts] == [(0.9, ""), (None, "neither")]
    assert judge.backend.asked[0].endswith("Step 1: = 0 + 1\nIs step 1 decisive? Yes or No?")


class Spotter(StepScorer):
    name = "spotter"

    def score(self, steps):
        return [self.verdict(float("oops" in step.steps[-1])) for step in steps]


@pytest.fixture(scope="module")
def results(measured):
    """Ten wrong solutions, whose value drops at a step that says so, and two right ones."""
    made = [measured([48, 49, 50], problem=f"{n} * 1") for n in range(2)]
    for number in range(10):
        slip = number % 3
        steps = (*("oops" if n == slip else "fine" for n in range(3)), "Answer: 5")
        wins = [48 * (prefix <= slip) for prefix in range(5)]
        made.append(measured(wins, problem=f"{number} + 2", steps=steps))
    return made


def test_a_study_reads_each_solution_once_and_resumes(results, reasoner, tmp_path, monkeypatch):
    read, original = [], Reader.read
    monkeypatch.setattr(
        Reader, "read", lambda s, given, n: read.extend(given) or original(s, given, n)
    )
    methods = [Spotter(), "graph", "entropy:max", "random", "importance-judge"]
    methods += ["hidden-critic", "feature-critic", "text-critic"]
    study = rank_scorers(results, methods, reasoner, work=tmp_path)
    assert len(read) == len(results)

    wrong = study.finding("correct", correct=False, final_answer=False)
    assert (wrong.steps, wrong.consequential, wrong.best_text) == (30, 10, "spotter")
    assert wrong.chance.pr_auc.value == pytest.approx(1 / 3)
    assert wrong.methods["spotter"].pr_auc.low == wrong.ceiling.pr_auc.low == 1
    assert wrong.methods["text-critic"].pr_auc.value > 0.9
    assert wrong.lead("random").value == pytest.approx(wrong.methods["random"].pr_auc.value - 1)
    assert wrong.lead("random").high < 0
    assert study.finding("self").steps == len(study.cases["self"]) == 44
    assert len(study.tables()) == 13
    assert set(study.costs) == {"rollouts", "spotter", *methods[1:]}
    assert study.costs["graph"].milliseconds > study.costs["spotter"].milliseconds > 0

    right = study.finding(correct=True)
    assert (right.methods, right.message) == ({}, "the steps are all of one class")
    assert "all of one class" in str(study)
    with pytest.raises(CircuitsError, match="one class"):
        right.lead("graph")
    json.dumps(study.to_record(), allow_nan=False)

    again = rank_scorers(results, ["graph"], reasoner, work=tmp_path)
    assert len(read) == len(results)
    assert again.finding().methods["graph"] == study.finding().methods["graph"]


def test_a_critic_trained_on_shuffled_values_loses_what_the_real_one_finds(results, reasoner):
    study = rank_scorers(results, ["feature-critic", "shuffled-critic"], reasoner)
    found = study.finding(correct=False, final_answer=False)
    assert found.methods["feature-critic"].pr_auc.value > 0.9
    assert found.methods["shuffled-critic"].pr_auc.value < 0.6


def test_the_rollouts_cost_is_shared_among_the_steps(results, reasoner):
    paid = [replace(r, rollouts=replace(r.rollouts, generated_tokens=60)) for r in results[1:3]]
    costs = rank_scorers(paid, [Spotter()], reasoner).costs
    assert [cost.generated_tokens for cost in costs.values()] == [120 / 6, 0]


def test_only_a_judge_with_a_named_model_is_asked_at_the_endpoint(results, reasoner, monkeypatch):
    class Remote(Backend):
        identity = "remote"

        def __init__(self, *address, max_tokens):
            addresses.append(address)

        def ask(self, questions):
            return [Reply(float("oops" in question.steps[-1])) for question in questions]

    addresses, methods = [], ["importance-judge", "importance-judge:big"]
    monkeypatch.setattr(marking, "EndpointBackend", Remote)
    study = rank_scorers(results[2:5], methods, reasoner, options=ScorerOptions(endpoint="URL"))
    assert addresses == [("URL", "big")]
    assert study.finding().methods["importance-judge:big"].pr_auc.value == 1


def test_a_study_says_what_it_leaves_out(results, measured, reasoner):
    cut = measured([48, 0], steps=("oops", "more"), reference=None, note="too long")
    study = rank_scorers([measured([]), cut, results[2]], [Spotter(), "text-critic"], reasoner)
    assert (study.finding("correct").steps, study.finding("self").steps) == (4, 5)
    assert list(study.finding("self").methods) == ["spotter", "position"]
    for words in ("left out: 2", "no reference: 1", "no critic is trained"):
        assert words in repr(study)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": "graph"}, "a list of methods"),
        ({"methods": ["nobody"]}, "no scorer or file"),
        ({"methods": [Spotter(), Spotter()]}, "two methods are named"),
        ({"top": 0}, "percentage"),
        ({"units": [1]}, "12 results and 1 units"),
    ],
)
def test_a_study_refuses_bad_input(results, arguments, message):
    with pytest.raises(CircuitsError, match=message):
        rank_scorers(results, **arguments)
