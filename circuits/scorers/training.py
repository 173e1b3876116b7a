"""Train a `Classifier`.

1. A linear support vector machine reads the profiles, through their Gram matrix, since there are
   far more entries than steps. Its channels and its penalty are chosen by cross-validation.
2. Gradient-boosted trees read the statistics and the machine's out-of-fold score.
3. A logistic regression on the two out-of-fold scores calibrates the risk.

Folds are split by problem throughout.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.svm import SVC
from torch import Tensor

from circuits.attribution.signature import Signature
from circuits.errors import CircuitsError
from circuits.scorers.graph import Classifier
from circuits.scorers.kernels import Centred
from circuits.statistics import auroc_value

_FOLDS = 5
_PENALTIES = (1.0, 3.0, 10.0, 30.0, 100.0)
_USUAL_PENALTY = 10.0
_LEAST_SLOPE = 0.01
Folds = list[tuple[NDArray[Any], NDArray[Any]]]


def train_classifier(
    signatures: Sequence[Signature],
    wrong: Sequence[bool],
    problems: Sequence[str | int],
    seed: int = 0,
) -> Classifier:
    """`problems` names the problem that each step belongs to."""
    labels, folds = np.array(wrong, dtype=int), split_folds(wrong, problems, seed)
    profiles = [signature.profile for signature in signatures if signature.profile is not None]
    weights, bias, linear = torch.zeros(0, 0), 0.0, np.zeros(len(labels))
    if profiles:
        weights, bias, linear = _linear(profiles, labels, folds)
    inputs = np.column_stack([linear, torch.stack([s.statistics for s in signatures]).numpy()])
    forest = GradientBoostingClassifier(
        n_estimators=120,
        learning_rate=0.05,
        subsample=0.6,
        max_features=0.3,
        min_samples_leaf=8,
        init="zero",
        random_state=seed,
    )
    boosted = cross_val_predict(forest, inputs, labels, cv=folds, method="decision_function")
    calibration = torch.tensor(_calibration(np.column_stack([linear, boosted]), labels))
    trees = _tree_arrays(forest.fit(inputs, labels))
    return Classifier(weights, torch.tensor(bias), *trees, calibration)


def train_linear_classifier(
    signatures: Sequence[Signature],
    wrong: Sequence[bool],
    problems: Sequence[str | int],
    seed: int = 0,
) -> Classifier:
    """Steps 1 and 3 alone: the log-odds are linear in the profile."""
    labels, folds = np.array(wrong, dtype=int), split_folds(wrong, problems, seed)
    profiles = [s.profile for s in signatures if s.profile is not None]
    weights, bias, linear = _linear(profiles, labels, folds)
    slope, shift = _calibration(linear[:, None], labels)
    calibration = torch.tensor([slope, 0, shift])
    nodes, children = torch.zeros(0, 1), torch.zeros(0, 1, 2, dtype=torch.long)
    return Classifier(
        weights, torch.tensor(bias), nodes.long(), nodes, children, nodes, calibration
    )


def _calibration(scores: NDArray[Any], labels: NDArray[Any]) -> list[np.float64]:
    """A slope for each score, and a shift.

    On few steps, out-of-fold scores may run against the labels by chance, and the best fit would
    reverse the order. The risks then stay near the share of wrong steps, in the scores' own order.
    """
    line = LogisticRegression().fit(scores, labels)
    if line.coef_.max() > 0:
        return [*line.coef_[0], *line.intercept_]
    return [*np.full(scores.shape[1], _LEAST_SLOPE), logit(labels.mean())]


def split_folds(wrong: Sequence[bool], problems: Sequence[str | int], seed: int) -> Folds:
    """The rows to train on and the rows to hold out, with no problem in both."""
    for label, name in ((True, "wrong"), (False, "right")):
        if len({p for p, w in zip(problems, wrong, strict=True) if w == label}) < _FOLDS:
            raise CircuitsError(
                f"a detector needs {name} steps from at least {_FOLDS} problems: use more problems"
            )
    splitter = StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=seed)
    return list(splitter.split(wrong, wrong, problems))


def _linear(
    profiles: Sequence[Tensor], labels: NDArray[Any], folds: Folds
) -> tuple[Tensor, float, Any]:
    """The weights and the bias, and each step's out-of-fold score."""
    tables = [Centred([own[channel] for own in profiles]) for channel in range(len(profiles[0]))]
    grams = [table.gram().double().numpy() for table in tables]

    def out_of_fold(channels: Sequence[int], penalty: float = _USUAL_PENALTY) -> NDArray[Any]:
        machine = SVC(kernel="precomputed", C=penalty)
        gram = np.mean([grams[channel] for channel in channels], 0)
        return cross_val_predict(machine, gram, labels, cv=folds, method="decision_function")

    def quality(channels: Sequence[int], penalty: float = _USUAL_PENALTY) -> float:
        return auroc_value(out_of_fold(channels, penalty), labels)

    ranked = sorted(range(len(grams)), key=lambda channel: -quality([channel]))
    kept = max((ranked[: count + 1] for count in range(len(ranked))), key=quality)
    penalty = max(_PENALTIES, key=lambda candidate: quality(kept, candidate))
    gram = np.mean([grams[channel] for channel in kept], 0)
    machine = SVC(kernel="precomputed", C=penalty).fit(gram, labels)
    duals = torch.zeros(len(labels))
    duals[machine.support_] = torch.tensor(machine.dual_coef_[0], dtype=duals.dtype)
    weights, bias = torch.zeros(profiles[0].shape), float(machine.intercept_[0])
    for channel in kept:
        weights[channel], offset = tables[channel].weights(duals / len(kept))
        bias += offset
    return weights, bias, out_of_fold(kept, penalty)


def _tree_arrays(forest: GradientBoostingClassifier) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    trees = [estimator.tree_ for estimator in forest.estimators_[:, 0]]
    shape = (len(trees), 2 ** (forest.max_depth + 1) - 1)
    tested, children = np.zeros(shape, np.int64), np.zeros((*shape, 2), np.int64)
    thresholds, leaves = np.zeros(shape), np.zeros(shape)
    for number, tree in enumerate(trees):
        nodes = np.arange(tree.node_count)
        branches = np.stack([tree.children_left, tree.children_right], -1)
        children[number, nodes] = np.where(branches < 0, nodes[:, None], branches)
        tested[number, nodes] = tree.feature.clip(min=0)
        thresholds[number, nodes] = tree.threshold
        leaves[number, nodes] = tree.value[:, 0, 0] * forest.learning_rate
    return (
        torch.tensor(tested),
        torch.tensor(thresholds),
        torch.tensor(children),
        torch.tensor(leaves),
    )
