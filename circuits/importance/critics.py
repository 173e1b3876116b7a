"""Critics: ridge regressions that predict a prefix's value. A step's score is the size of the
change that they predict across it.

A prefix is described twice: by its last step, and by the sum of all its steps and the problem, so
that an earlier slip is not forgotten.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg
from sklearn.model_selection import GroupKFold
from torch import Tensor

from circuits.attribution.live import by_feature
from circuits.scorers.kernels import Centred
from circuits.scorers.scorer import Evidence
from circuits.scorers.signatures import text_signature
from circuits.statistics import Floats, Indices, numbered

FOLDS = 5
SHUFFLED = "shuffled-critic"
"""The control: `feature-critic`, trained on values that were dealt to the prefixes at random."""
_PENALTIES = np.logspace(-2, 3, 6)
_LAYER_STRIDE = 4
_WHOLE, _BEFORE = slice(None), slice(1)
"""Of a step's positions. The first is that of the token before it, which has seen none of it."""


@dataclass(frozen=True)
class Critic:
    needs: frozenset[str]
    describe: Callable[[Evidence, bool], Tensor]
    """Given `True` it describes the problem alone, from the first step's evidence."""


def _hidden(step: Evidence, opening: bool) -> Tensor:
    states = step.signals["hidden"]["states"][_BEFORE if opening else _WHOLE, ::_LAYER_STRIDE]
    return torch.cat([states.float().mean(0), states[-1].float()]).flatten()


def _features(step: Evidence, opening: bool) -> Tensor:
    code, positions = step.signals["features"], _BEFORE if opening else _WHOLE
    indices, activations = (code[part][:, positions] for part in ("indices", "activations"))
    usual = activations.float().mean((1, 2), keepdim=True).clamp(min=1e-9)
    return by_feature(indices, (activations / usual).sqrt()[None], code["d_sae"], "amax")[0]


def _text(step: Evidence, opening: bool) -> Tensor:
    lines = [line.strip() + "\n" for line in ([""] if opening else step.steps)]
    signature = text_signature(step.problem, lines)
    counts = signature.statistics.sign() * signature.statistics.abs().log1p()
    grams = [] if signature.profile is None else [signature.profile.flatten()]
    return torch.cat([counts, *grams])


CRITICS = {
    "hidden-critic": Critic(frozenset({"hidden"}), _hidden),
    "feature-critic": Critic(frozenset({"features"}), _features),
    "text-critic": Critic(frozenset(), _text),
    SHUFFLED: Critic(frozenset({"features"}), _features),
}


def describe_prefixes(critic: Critic, steps: Sequence[Evidence]) -> Tensor:
    """A row for the problem, and one for each step."""
    opening = critic.describe(steps[0], True)
    return torch.stack([opening, *(critic.describe(step, False) for step in steps)])


def prefix_kernel(solutions: Sequence[Tensor]) -> Floats:
    """Between all the prefixes of all the solutions. No value goes into it."""
    rows = [row.nan_to_num(0, 0, 0) for own in solutions for row in own.unbind()]
    last = Centred(rows, among_used=True).gram().double().numpy()
    summing = linalg.block_diag(*(np.tri(len(own)) for own in solutions))
    summed = summing @ last @ summing.T
    return np.add(*(kernel / max(kernel.diagonal().mean(), 1e-12) for kernel in (last, summed)))


def out_of_fold(kernel: Floats, values: Floats, units: Sequence[Hashable]) -> Floats:
    """Each prefix's value, as predicted by a critic that saw nothing of its unit.

    The penalty is chosen on further folds within the training ones. It takes `FOLDS` units.
    """
    groups, predicted = numbered(units), np.zeros(len(values))
    for train, test in _folds(np.arange(len(values)), groups):
        errors = sum(
            np.square(_ridge(kernel, values, fitted, held) - values[held, None]).sum(0)
            for fitted, held in _folds(train, groups)
        )
        predicted[test] = _ridge(kernel, values, train, test)[:, np.argmin(errors)]
    return predicted


def _folds(rows: Indices, groups: Indices) -> list[tuple[Indices, Indices]]:
    splitter = GroupKFold(min(FOLDS, len(set(groups[rows]))))
    return [(rows[train], rows[test]) for train, test in splitter.split(rows, groups=groups[rows])]


def _ridge(kernel: Floats, values: Floats, train: Indices, test: Indices) -> Floats:
    """By prefix of `test` and penalty."""
    usual, own = values[train].mean(), kernel[np.ix_(train, train)]
    duals = [
        linalg.cho_solve(linalg.cho_factor(own + penalty * np.eye(len(own))), values[train] - usual)
        for penalty in _PENALTIES
    ]
    return np.clip(usual + kernel[np.ix_(test, train)] @ np.column_stack(duals), 0, 1)
