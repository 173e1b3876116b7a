"""No figure of a comparison is stale, or stands for verdicts that were never given."""

import shutil
from dataclasses import replace
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file

import circuits
from circuits import CircuitsError
from circuits.evaluation import labelled as labelled_module
from circuits.evaluation.trial import Trial, open_cache
from circuits.model.engine import Write
from circuits.scorers.familiarity import Familiarity
from circuits.scorers.files import write_scorer
from circuits.scorers.filing import filed_under
from circuits.scorers.fusion import Fusion, Regression
from circuits.scorers.uncertainty import TokenUncertainty
from circuits.steering.checking.catalogue import catalogue_for

pytestmark = pytest.mark.slow


class Sevens(circuits.StepScorer):
    name, sign, silent_on, broken_on = "sevens", 1, (), ()

    def __init__(self, **settings):
        vars(self).update(settings, asked=[])

    def score(self, steps):
        self.asked += [step.problem for step in steps]
        return [self._judge(step) for step in steps]

    def _judge(self, step):
        if step.problem in (*self.silent_on, *self.broken_on):
            return self.verdict(None, "nothing to judge" * (step.problem in self.silent_on))
        return self.verdict(0.5 + self.sign * (0.4 if "+ 77" in step.steps[-1] else -0.4))


class Versioned(Sevens):
    identity = "sevens 1"


@pytest.fixture
def compare(reasoner, labelled, tmp_path):
    def run(*scorers, reasoner=reasoner, **options):
        own = {"test": {"own": labelled[40:52]}, "train": labelled[:40]} | options
        return circuits.compare(tmp_path, circuits.CompareOptions(scorers, **own), reasoner)

    return run


def test_a_changed_scorer_gets_its_own_auroc(compare):
    found = [compare(Sevens(sign=sign)).slice().results["sevens"].auroc.value for sign in (1, -1)]
    assert found == [1, 0]


def test_only_a_scorer_that_says_when_it_changes_has_its_verdicts_saved():
    class Sharper(TokenUncertainty):
        pass

    assert filed_under(Versioned()) and filed_under(TokenUncertainty("entropy", "max"))
    assert filed_under(Versioned(threshold=0.9)) != filed_under(Versioned())
    fusion = Fusion([Versioned(), Sevens()], Regression((0, 0), (1, 1), 0))
    assert {filed_under(s) for s in (Sevens(), Sharper("entropy", "max"), fusion)} == {None}


def test_a_scorer_with_no_validation_verdicts_keeps_its_own_threshold(compare, labelled):
    found = compare(Sevens(silent_on=[solution.problem for solution in labelled[:40]]))
    assert found.slice().results["sevens"].first_error_f1.value == 1
    assert any("sevens lacks verdicts" in note for note in found.cautions)


def test_the_next_run_asks_again_where_a_scorer_failed_and_nowhere_else(compare, labelled):
    first = compare(Versioned(broken_on=[labelled[41].problem]))
    assert first.slice().results["sevens"].coverage.value < 1 and "broke down" in first.table()
    assert compare(mended := Versioned()).slice().results["sevens"].coverage.value == 1
    assert set(mended.asked) == {labelled[41].problem}


def with_tasks(reasoner, **changes):
    tasks = {name: replace(task, **changes) for name, task in reasoner.kit.tasks.items()}
    return circuits.Reasoner(reasoner.model, replace(reasoner.kit, tasks=tasks))


def test_coverage_is_that_of_check(compare, reasoner, labelled):
    tested = labelled[40:52]
    limit = sorted(len(solution.problem) for solution in tested)[6]
    wary = with_tasks(reasoner, familiarity=Familiarity(1.0, limit))
    judged = [
        checked.verdicts[step].risk is not None
        for checked in circuits.check(tested, "graph", wary)
        for step, _ in checked.solution.labelled_steps()
    ]
    found = [compare("graph", reasoner=wary, anyway=anyway) for anyway in (False, True)]
    coverages = [one.slice().results["graph"].coverage.value for one in found]
    assert coverages == [pytest.approx(sum(judged) / len(judged)), 1] and 0 < coverages[0] < 1


def test_a_scorer_that_was_trained_on_one_task_has_no_verdict_on_another(compare, labelled):
    words = [replace(s, problem=f"Work out, for Ann: {s.problem}") for s in labelled[40:52]]
    results = compare("text", Sevens(), test={"words": words}).slice().results
    assert (results["text"].auroc, results["text"].coverage.value) == (None, 0)
    assert results["sevens"].coverage.value == 1


def calibrated(member, path, card):
    write_scorer(path, Fusion([member], Regression((0.0,), (1.0,), 0.0)), card)
    return path


def test_a_saved_fusion_is_refused_with_another_detector(reasoner, tmp_path):
    path = calibrated(reasoner.scorer("graph"), tmp_path / "f", catalogue_for(reasoner).card())
    assert circuits.load_scorer(path, reasoner).members[0].name == "graph"
    with pytest.raises(CircuitsError, match="risks of another graph"):
        circuits.load_scorer(path, with_tasks(reasoner, detector=None))


def test_a_saved_fusion_is_refused_once_its_judge_is_trained_again(model, tmp_path):
    folder = shutil.copytree(model.checkpoint.name, tmp_path / "judge")
    path = calibrated(circuits.load_scorer(f"judge:{folder}"), tmp_path / "f", {})
    circuits.load_scorer(path, options=circuits.ScorerOptions(dtype="bfloat16"))
    weights = {name: 2 * t for name, t in load_file(folder / "model.safetensors").items()}
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(CircuitsError, match="risks of another judge"):
        circuits.load_scorer(path)


def test_a_generated_step_is_paired_with_the_runner_up_at_a_close_call(
    reasoner, labelled, tmp_path, monkeypatch
):
    def by_parity(_problem, steps):
        return [None if n else sum(text.encode()) % 2 == 1 for n, text in enumerate(steps)]

    class Parity(circuits.StepScorer):
        name = "parity"

        def score(self, steps):
            return [self.verdict(sum(step.steps[-1].encode()) % 2) for step in steps]

    monkeypatch.setattr(labelled_module, "label_steps", by_parity)
    options = circuits.CompareOptions(
        [Parity()], ["arithmetic"], 8, train=labelled[:40], disagreements=0
    )
    found = circuits.compare(tmp_path, options, reasoner, report=tmp_path / "report.html")
    test_set = Trial(catalogue_for(reasoner), options, tmp_path).test_sets["arithmetic"]
    assert found.pairs[0].pairs == len(test_set.alternatives) > 3
    assert found.pairs[0].results["parity"].share.value == 1
    assert "100.0% <small>[100.0%, 100.0%]" in (tmp_path / "report.html").read_text()

    writer = open_cache(catalogue_for(reasoner), tmp_path).reader.writer("arithmetic")
    for number, alternative in test_set.alternatives:
        own, other = test_set.solutions[number].tokens[0], alternative.tokens[0]
        at = next(n for n, pair in enumerate(zip(own, other, strict=False)) if len(set(pair)) > 1)

        def write(row, start, count, problem=alternative.problem):
            row.tokens = [*writer.encode(problem), *start]
            return (yield Write(lambda _: False, count))

        greedy = writer.engine.run_one(partial(write, start=(), count=len(own)))
        margins = torch.tensor(greedy.logprobs) - torch.tensor(greedy.rival_logprobs)
        assert at in margins.argsort()[:3] and other[at] == greedy.rivals[at]
        rest = writer.engine.run_one(partial(write, start=other[: at + 1], count=len(other)))
        assert other[at + 1 :] == rest.tokens[: len(other) - at - 1]
