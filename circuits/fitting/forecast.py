"""What fitting a kit will take, from a trial of the prompt and the sizes of the stages."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from circuits.errors import CircuitsError
from circuits.fitting.own_prompt import Trial
from circuits.fitting.recipe import Recipe
from circuits.model.network import Network
from circuits.tasks.problem import Problem
from transcoders import FeatureBank

_PASSES = {"corpus": 1.5, "error_features": 3.0, "detector": 3.0, "validation": 5.0}
"""A problem's cost in each stage, in plain solutions."""
_ROLLOUT_PASSES = 0.8
"""More for each step of a problem whose steps are labelled by rollouts."""
_ATTEMPTS = 1.6
"""At a step."""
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
    layers, width, training = network.n_layers, network.d_model, recipe.transcoders
    d_sae, k = (given.d_sae, given.k or 128) if given else (training.d_sae, training.k)
    counts = {stage: len(own) for stage, own in problems.items()} | ({"corpus": 0} if given else {})
    walked, length = (
        counts["detector"] + counts["validation"],
        trial.problem_tokens + trial.solution_tokens,
    )
    solutions = sum(_PASSES[stage] * count for stage, count in counts.items())
    solutions += _ROLLOUT_PASSES * trial.steps * walked * rollouts
    trained = 0 if given else 2 * layers * d_sae * width
    harvested = 16 * counts["corpus"] * length * width
    products = trained * training.updates * training.batch
    if recipe.cross_layer:
        trained, harvested = trained * (layers + 3) // 4, harvested * layers / 2
        products += 40 * trained * recipe.cross_layer.updates
    seconds = trial.seconds * (solutions + products / (network.n_weights * length))
    profiles = 2 * 16 * layers * d_sae * _ATTEMPTS * trial.steps * counts["detector"]
    learning = harvested + (16 if recipe.cross_layer else 4) * trained
    graphs = 14 * layers * k * _ATTEMPTS * trial.solution_tokens * walked
    return Forecast(
        seconds,
        _LIBRARIES + 8 * network.n_weights + max(profiles, learning),
        graphs + 2 * (4 if recipe.cross_layer else 1) * trained + 400 * layers * d_sae,
    )
