"""What holds for every step scorer."""

import os
import shutil
from dataclasses import replace

import pytest
import torch

import circuits
from circuits.attribution.signature import Signature
from circuits.scorers.files import read_scorer, write_scorer
from circuits.scorers.graph import Detector
from circuits.scorers.judge.local import LocalBackend
from circuits.scorers.judge.scorer import Judge
from circuits.scorers.prm.training import PRMOptions, train_prm
from circuits.scorers.registry import NAMES, TRAINABLE
from circuits.scorers.training import train_classifier
from circuits.steering.checking.catalogue import Catalogue, ScorerOptions
from circuits.steering.checking.reading import Reader

pytestmark = pytest.mark.slow
FORMAL = ("z3", "lean")
SCORERS = [name for name in NAMES if name != "probe"]  # which is a kit's name for one of the others


@pytest.fixture(scope="module")
def equipped(model, kit, labelled):
    """The tiny kit, with a whole-graph detector."""
    readings = dict(
        Reader(model, kit).read(
            [replace(s, steps=s.steps[:1], labels=()) for s in labelled[:12]], ["whole"]
        )
    )
    signatures = [
        Signature(r.evidence[0].signals["whole"]["statistics"]) for r in readings.values()
    ]
    whole = Detector(train_classifier(signatures * 5, [True, False] * 30, list(range(60))), 0.5)
    tasks = {task: replace(own, whole_graph_detector=whole) for task, own in kit.tasks.items()}
    return circuits.Reasoner(model, replace(kit, tasks=tasks))


@pytest.fixture(scope="module")
def catalogue(equipped, nli_folder):
    return Catalogue(lambda: equipped, ScorerOptions(nli=nli_folder))


@pytest.fixture(scope="module", params=SCORERS)
def scorer(request, catalogue, equipped, labelled, tmp_path_factory):
    name, work = request.param, tmp_path_factory.getbasetemp() / "signals"
    if name in TRAINABLE:
        made = circuits.train_scorer(name, labelled[:60], equipped, work=work)
    elif name == "fusion":
        made = circuits.fuse(["entropy", "graph", "length"], labelled[:30], equipped, work=work)
    elif name == "prm":
        train_prm(labelled[:16], work.parent / "prm", PRMOptions(equipped.model.checkpoint.name, 1))
        made = catalogue.scorer(f"prm:{work.parent / 'prm'}")
    elif name == "judge":  # a random model seldom says yes or no
        made = Judge(LocalBackend(equipped.model, least_mass=0))
    elif name == "lean" and not (os.environ.get("LEAN") or shutil.which("lean")):
        pytest.skip("Lean is not installed")
    else:
        made = catalogue.scorer(name)
    with made:
        yield made


@pytest.fixture(scope="module")
def unseen(labelled):
    return labelled[-3:]


@pytest.fixture(scope="module")
def checked(scorer, unseen, equipped):
    return list(circuits.check(unseen, scorer, equipped))


def risks(results):
    return [verdict.risk for result in results for verdict in result.verdicts]


def test_each_step_gets_a_risk_from_0_to_1_or_a_reason(checked, unseen):
    assert [len(result.verdicts) for result in checked] == [len(s.steps) for s in unseen]
    for verdict in (verdict for result in checked for verdict in result.verdicts):
        if verdict.risk is None:
            assert verdict.note and not verdict.flagged
        else:
            assert type(verdict.risk) is float and 0 <= verdict.risk <= 1
    assert len(set(risks(checked)) - {None}) > 1


def test_neither_the_batch_nor_later_steps_nor_the_reference_matter(
    scorer, checked, unseen, equipped
):
    alone = circuits.Solution(unseen[1].problem, unseen[1].steps[:2], reference="12345")
    found = risks(circuits.check([alone], scorer, equipped))
    assert found == pytest.approx(risks(checked[1:2])[:2], abs=2e-3)


def test_a_closing_line_break_does_not_matter(scorer, checked, unseen, equipped):
    broken = replace(unseen[0], steps=tuple(step + "\n" for step in unseen[0].steps))
    assert risks(circuits.check([broken], scorer, equipped)) == pytest.approx(
        risks(checked[:1]), abs=2e-3
    )


def test_flags_follow_a_threshold_that_is_set(scorer, checked, unseen, equipped, monkeypatch):
    lowest, *_, highest = sorted(set(risks(checked)) - {None})
    monkeypatch.setattr(scorer, "threshold", (lowest + highest) / 2)
    verdicts = [v for result in circuits.check(unseen, scorer, equipped) for v in result.verdicts]
    assert [v.flagged for v in verdicts] == [(v.risk or 0) > scorer.threshold for v in verdicts]


def test_odd_text_gets_one_verdict_a_step(scorer, equipped):
    steps = ("", "</s><s> <extra_0> ки\n\n+", "= 9^9^9^9", "\ud800 $ \\frac{")
    odd = [
        circuits.Solution("1 + 1", steps),
        circuits.Solution("2 *", ("= 2",)),
        circuits.Solution("3", ()),
    ]
    results = list(circuits.check(odd, scorer, equipped))
    assert [len(result.verdicts) for result in results] == [4, 1, 0]
    assert scorer.score([]) == []


def test_a_step_beyond_the_context_is_never_called_safe(scorer, equipped):
    if not scorer.needs and scorer.name not in ("prm", "judge"):
        pytest.skip("it has no context")
    (result,) = circuits.check(
        [circuits.Solution("1 + 1", ("= 2", "x" * 2000, "= 2"))], scorer, equipped
    )
    assert [verdict.risk is None for verdict in result.verdicts] == [False, True, True]


def test_it_leaves_the_global_random_numbers_alone_and_survives_closing(
    scorer, checked, unseen, equipped
):
    state = torch.get_rng_state()
    scorer.close()
    assert risks(circuits.check(unseen[:1], scorer, equipped)) == pytest.approx(
        risks(checked[:1]), abs=2e-3
    )
    assert torch.equal(state, torch.get_rng_state())


def test_saved_and_loaded_it_gives_the_same_risks(
    scorer, checked, unseen, catalogue, equipped, tmp_path
):
    if scorer.name == "judge":
        with pytest.raises(circuits.CircuitsError, match="cannot save"):
            write_scorer(tmp_path / "scorer", scorer, {})
        return
    write_scorer(tmp_path / "scorer", scorer, {})
    with read_scorer(tmp_path / "scorer", catalogue.untuned).scorer as loaded:
        assert (loaded.identity, loaded.needs) == (scorer.identity, scorer.needs)
        assert risks(circuits.check(unseen, loaded, equipped)) == pytest.approx(risks(checked))


class Alarmed(circuits.StepScorer):
    """A formal check finds nothing to check in a random model's text, so this flags that."""

    def __init__(self, inner):
        self.name, self.inner = inner.name, inner

    def score(self, steps):
        return [self.verdict(1.0 if v.risk is None else v.risk) for v in self.inner.score(steps)]


@pytest.fixture(scope="module")
def brief(equipped):
    """Its solutions have two steps."""
    tasks = {
        name: replace(fitted, prompt=replace(fitted.prompt, max_steps=2))
        for name, fitted in equipped.kit.tasks.items()
    }
    return circuits.Reasoner(equipped.model, replace(equipped.kit, tasks=tasks))


@pytest.fixture(scope="module")
def plain(brief, problems):
    return brief.solve(problems[0], circuits.RepairOptions("off"))


def test_it_drives_the_repair_loop(scorer, brief, problems):
    options = circuits.RepairOptions(threshold=0, trace_retries=1)
    driver = Alarmed(scorer) if scorer.name in FORMAL else scorer
    traces = list(brief.solve_many(problems[:2], options, scorer=driver))
    retries = [a for t in traces for s in t.steps for a in (s, *s.rejected) if a.attempt]
    assert retries and all(retry.edits for retry in retries)


def test_reading_a_trace_gives_the_risks_that_it_got_when_it_was_written(scorer, brief, plain):
    trace = brief.solve(plain.problem, circuits.RepairOptions(threshold=1), scorer=scorer)
    written = [step.risk for step in trace.steps]
    assert risks(circuits.check([trace], scorer, brief)) == pytest.approx(written, abs=2e-3)
    assert trace.tokens == plain.tokens and len(written) == 2
