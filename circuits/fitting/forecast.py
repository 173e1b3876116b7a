"""What fitting a kit will take, from a trial of the prompt and the sizes of the stages."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from circuits.data.problem import Problem
from circuits.data.prompt import OWN
from circuits.errors import CircuitsError
from circuits.fitting.detectors import MOST_FEATURES, LocatorOptions
from circuits.fitting.own_prompt import Trial
from circuits.fitting.recipe import Recipe
from circuits.model.network import Network
from transcoders import FeatureBank

_PASSES = {"corpus": 1.5, "error_features": 3.0, "detector": 6.5, "validation": 6.5}
"""A problem's cost in each stage, in plain solutions."""
_SHARE_PASSES, _TUNING_PASSES = 7.0, 8.0
"""For a problem on which the features are measured, and for one way of retrying it."""
_ROLLOUT_PASSES = 1.6
"""More for each step of a problem whose steps are labelled by rollouts."""
_ROWS = 3.0
"""The positions that the attempts at a step leave, for each of its own."""
_LOOKUP, _LOOKUP_BYTES = 110, 300
"""In training a locator: the products that take as long as one number of an active feature's
embedding, and the memory for an active feature."""
_LIBRARIES = 1.2e9


@dataclass(frozen=True)
class Forecast:
    """Good to about a factor of two. The time is for one process."""

    seconds: float
    memory: float
    """Bytes at the peak."""
    disk: float
    """Bytes, for the kit and its partial results."""

    def __str__(self) -> str:
        return (
            f"Estimate, to about a factor of two: {max(self.seconds / 60, 1):,.0f} min, "
            f"{self.memory / 1e9:.1f} GB of memory and {self.disk / 1e9:.2f} GB of disk."
        )

    def check_room(self, work: Path) -> str:
        """Refuses a disk that is too full. Returns a warning if the memory may be too small."""
        used = sum(path.stat().st_size for path in work.rglob("*") if path.is_file())
        if (free := shutil.disk_usage(work).free) < self.disk - used:
            raise CircuitsError(
                f"the disk of {work} has {free / 1e9:.2f} GB free, and about {self.disk / 1e9:.2f} "
                "GB is needed: free some space, or lower --limit"
            )
        total = psutil.virtual_memory().total
        advice = "Lower --limit or --features, or use a smaller model."
        return f"This machine has {total / 1e9:.1f} GB of memory. {advice}" * (self.memory > total)


def forecast(
    network: Network,
    recipe: Recipe,
    given: FeatureBank | None,
    problems: Mapping[str, Sequence[Problem]],
    trial: Trial,
    *,
    rollouts: bool,
) -> Forecast:
    """For the user's own task."""
    layers, training = network.n_layers, recipe.transcoders
    d_sae, k = (given.d_sae, given.k or 128) if given else (training.d_sae, training.k)
    counts = {stage: len(own) for stage, own in problems.items()} | ({"corpus": 0} if given else {})
    length, checked = trial.problem_tokens + trial.solution_tokens, counts["validation"]
    solutions = sum(_PASSES[stage] * count for stage, count in counts.items())
    solutions += _ROLLOUT_PASSES * trial.steps * (counts["detector"] + checked) * rollouts
    solutions += _SHARE_PASSES * min(checked, recipe.share_problems)
    tuned = min(checked, recipe.tuning_problems) * len(recipe.tuning.policies())
    solutions += _TUNING_PASSES * tuned
    parts = [_locator(recipe.locators[OWN], layers, d_sae, k, counts, trial)]
    if not given:
        parts.append(_transcoders(network, recipe, counts["corpus"] * length))
    products, memory, disk = zip(*parts, strict=True)
    return Forecast(
        trial.seconds * (solutions + sum(products) / (network.n_weights * length)),
        _LIBRARIES + 8 * network.n_weights + max(memory),
        sum(disk) + 400 * layers * d_sae,
    )


class _Training(NamedTuple):
    products: float
    memory: float
    disk: float


def _transcoders(network: Network, recipe: Recipe, tokens: float) -> _Training:
    layers, width, training = network.n_layers, network.d_model, recipe.transcoders
    weights, harvested = 2 * layers * training.d_sae * width, 16 * tokens * width
    products = weights * training.updates * training.batch
    if not recipe.cross_layer:
        return _Training(products, harvested + 4 * weights, 2 * weights)
    weights = weights * (layers + 3) // 4
    products += 40 * weights * recipe.cross_layer.updates
    return _Training(products, harvested * layers / 2 + 16 * weights, 8 * weights)


def _locator(
    options: LocatorOptions, layers: int, d_sae: int, k: int, counts: dict[str, int], trial: Trial
) -> _Training:
    """With the attempts that it learns from."""
    active = _ROWS * trial.solution_tokens * layers * k
    attempts = (4 if d_sae <= 2**15 else 6) * active * (counts["detector"] + counts["validation"])
    prefixes = round(trial.steps * counts["detector"])
    in_batch = min(options.batch, prefixes) * active / trial.steps
    state = 16 * (min(layers * d_sae, MOST_FEATURES) * options.width + 4 * options.hidden**2)
    return _Training(
        _LOOKUP * options.updates(prefixes) * in_batch * options.width,
        2 * attempts + _LOOKUP_BYTES * in_batch + state,
        attempts + state,
    )
