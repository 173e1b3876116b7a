import numpy as np
import pytest
import torch
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from circuits import CircuitsError
from circuits.attribution.signature import Signature
from circuits.scorers.graph import Classifier
from circuits.scorers.training import _tree_arrays, train_classifier, train_linear_classifier
from circuits.statistics import calibration_error

pytestmark = pytest.mark.slow


def steps(count, seed):
    """The odds of a wrong step depend on one profile entry and, not linearly, on one statistic."""
    generator = torch.Generator().manual_seed(seed)
    statistics = torch.randn(count, 4, generator=generator)
    profiles = torch.randn(count, 2, 10, generator=generator)
    chances = torch.sigmoid(2 * profiles[:, 1, 3] + 3 * (statistics[:, 2].abs() - 1))
    wrong = (torch.rand(count, generator=generator) < chances).tolist()
    return list(map(Signature, statistics, profiles)), wrong, [str(n // 2) for n in range(count)]


def test_risks_on_unseen_steps_are_sharp_and_calibrated():
    classifier, (signatures, wrong, _) = train_classifier(*steps(600, 0)), steps(1000, 1)
    risks = [classifier.risk(signature) for signature in signatures]
    assert roc_auc_score(wrong, risks) > 0.85
    assert calibration_error(risks, wrong) < 0.06


def test_shuffled_labels_give_chance():
    (signatures, wrong, problems), (unseen, truth, _) = steps(400, 0), steps(1000, 1)
    classifier = train_classifier(signatures, wrong[::-1], problems)
    assert roc_auc_score(truth, [classifier.risk(s) for s in unseen]) == pytest.approx(
        0.5, abs=0.12
    )


def test_the_stored_trees_equal_scikit_learns():
    x = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    forest = GradientBoostingClassifier(init="zero", min_samples_leaf=20, random_state=0)
    forest.fit(x, x[:, 1] * x[:, 2] > 0)
    only_trees = torch.tensor([0.0, 1.0, 0.0])
    for row, expected in zip(torch.tensor(x), forest.predict_proba(x)[:, 1], strict=True):
        classifier = Classifier(torch.zeros(0, 0), row[0], *_tree_arrays(forest), only_trees)
        assert classifier.risk(Signature(row[1:])) == pytest.approx(expected, abs=1e-5)


def test_labels_of_one_class_are_a_message():
    signatures, _, problems = steps(40, 0)
    with pytest.raises(CircuitsError, match="needs wrong steps"):
        train_classifier(signatures, [False] * 40, problems)


@pytest.mark.parametrize("train", [train_classifier, train_linear_classifier])
def test_scores_that_run_against_the_labels_out_of_fold_keep_their_order(train, monkeypatch):
    def misleading(*arguments, **options):
        return -cross_val_predict(*arguments, **options)

    monkeypatch.setattr("circuits.scorers.training.cross_val_predict", misleading)
    (signatures, wrong, problems), (unseen, truth, _) = steps(200, 0), steps(300, 1)
    telling = [Signature(own.statistics, own.profile[1:]) for own in signatures]
    classifier = train(telling, wrong, problems)
    risks = [classifier.risk(Signature(own.statistics, own.profile[1:])) for own in unseen]
    assert roc_auc_score(truth, risks) > 0.65
    assert risks == pytest.approx([np.mean(wrong)] * len(risks), abs=0.05)
