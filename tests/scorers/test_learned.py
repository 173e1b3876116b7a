import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import circuits
from circuits.scorers.fusion import Fusion, Regression
from circuits.scorers.learning import learn, needs_of
from circuits.scorers.probes.training import ProbeOptions, train_probe
from circuits.scorers.registry import TRAINABLE
from circuits.scorers.scorer import Example
from circuits.steering.checking.reading import Reader


@pytest.fixture(scope="module")
def examples(model, kit, labelled):
    needs = frozenset().union(*map(needs_of, TRAINABLE))
    return [
        Example(reading.evidence[step], wrong)
        for number, reading in sorted(Reader(model, kit).read(labelled, needs))
        for step, wrong in labelled[number].labelled_steps()
    ]


def quality(scorer, examples):
    verdicts = scorer.score([example.evidence for example in examples])
    return roc_auc_score([example.wrong for example in examples], [v.risk for v in verdicts])


@pytest.mark.parametrize("kind", TRAINABLE)
def test_it_learns_a_slip_that_shows(kind, examples):
    assert quality(learn(kind, examples[:170]), examples[170:]) > 0.75


@pytest.mark.parametrize("kind", ["hidden-probe", "linear-probe"])
def test_shuffled_labels_give_chance(kind, examples):
    found = []
    for seed in range(4):
        labels = random.Random(seed).sample([e.wrong for e in examples], len(examples))
        shuffled = [replace(e, wrong=wrong) for e, wrong in zip(examples, labels, strict=True)]
        found.append(quality(learn(kind, shuffled[:100]), shuffled[100:]))
    assert abs(np.mean(found) - 0.5) < 0.08


def test_training_is_seeded_and_works_with_gradients_off(examples):
    with torch.no_grad():
        names = [learn("token-probe", examples[:40], seed=seed).identity for seed in (0, 0, 1)]
    assert names[0] == names[1] != names[2]


def test_a_probe_on_a_large_model_stays_under_ten_million_parameters():
    states = [{"hidden": {"states": torch.randn(2, 40, 5120).half()}} for _ in range(2)]
    pair = [
        Example(circuits.Evidence("", ("= 1",), signals=s), bool(n)) for n, s in enumerate(states)
    ]
    network = train_probe("hidden-probe", pair, options=ProbeOptions(epochs=1)).network
    assert 5e6 < sum(parameter.numel() for parameter in network.parameters()) < 1e7


@pytest.mark.parametrize("kind", ["hidden-probe", "text"])
def test_one_class_is_refused(kind, examples):
    with pytest.raises(circuits.CircuitsError, match="wrong"):
        learn(kind, [example for example in examples if not example.wrong])


def test_farthest_first_takes_one_of_each_cluster():
    angles = np.array([0, 1, 2, 90, 91, 45, 46, 47]) * np.pi / 180
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    assert circuits.diverse_problems("abcdefgh", 3, lambda _: points) == [5, 4, 0]
    texts = ["1 + 2"] * 5 + ["True or False", "Ann has 3 pens."]
    assert {texts[n] for n in circuits.diverse_problems(texts, 3)} == set(texts)
    assert sorted(circuits.diverse_problems(texts, 7)) == list(range(7))


class Table(circuits.StepScorer):
    name = "table"

    def __init__(self, risks, otherwise=0.5):
        self.risks, self.otherwise = risks, otherwise

    def score(self, steps):
        return [self.verdict(self.risks.get(step.problem, self.otherwise)) for step in steps]


def test_fusion_is_not_fooled_by_a_member_that_memorises():
    rng = np.random.default_rng(0)
    wrong = rng.random(300) < 0.4
    steps = [Example(circuits.Evidence(str(n), ("= 1",)), bool(w)) for n, w in enumerate(wrong)]
    honest = Table(
        {str(n): 1 / (1 + np.exp(rng.normal() - 2 * w + 1)) for n, w in enumerate(wrong)}
    )

    def memorise(seen):
        return Table({e.evidence.problem: 0.01 + 0.98 * e.wrong for e in seen})

    out_of_fold = Fusion.fit([honest, memorise], steps).regression.weights
    in_fold = Fusion.fit([honest, memorise(steps)], steps).regression.weights
    assert out_of_fold[0] > 1 and abs(out_of_fold[1]) < 1e-6
    assert in_fold[1] > in_fold[0]


def test_calibration_recovers_the_true_chances():
    rng = np.random.default_rng(0)
    odds = rng.normal(size=5000)
    chances = 1 / (1 + np.exp(1 - 3 * odds))
    risks = [[risk] for risk in 1 / (1 + np.exp(-odds))]
    regression = Regression.fit(risks, list(rng.random(5000) < chances), [""] * 5000)
    assert regression.risks(risks) == pytest.approx(chances, abs=0.04)


def test_a_member_with_no_verdict_counts_as_usual_and_never_as_safe():
    regression = Regression((0.0, 1.0), (1.0, 1.0), 0.0)
    unknown, safe, neither = regression.risks([[0.9, None], [0.9, 0.0], [None, None]])
    assert (unknown, neither) == (pytest.approx(0.9, abs=1e-4), None) and safe < 0.01


def test_a_stored_probe_refuses_other_weights_and_damage(reasoner, other_model, labelled, tmp_path):
    path = tmp_path / "probe.safetensors"
    circuits.train_scorer("linear-probe", labelled[:40], reasoner, out=path)
    other = circuits.Reasoner.__new__(circuits.Reasoner)
    other.model, other.kit = other_model, replace(reasoner.kit, checkpoint=other_model.checkpoint)
    names = [m.checkpoint.fingerprint[:12] for m in (reasoner.model, other_model)]
    with pytest.raises(circuits.CircuitsError, match=".*".join(names)):
        circuits.load_scorer(path, other)
    (result,) = circuits.check(
        [circuits.Solution("True or False", ("= True",))], str(path), reasoner
    )
    assert result.verdicts[0] == circuits.Verdict(
        None, note="linear-probe was fitted on arithmetic, not on boolean"
    )
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)
    with pytest.raises(circuits.CircuitsError, match="damaged"):
        circuits.load_scorer(path, reasoner)
