"""What fitting a kit will take, by stage, from a trial of each prompt and the stages' sizes."""

import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from circuits.errors import CircuitsError
from circuits.fitting.cards import MOST_CARDS
from circuits.fitting.detectors import MOST_FEATURES, LocatorOptions
from circuits.fitting.footprint import LIBRARIES, Footprint
from circuits.fitting.own_prompt import Trial
from circuits.fitting.own_task import OwnTask
from circuits.fitting.pieces import rows_at_once
from circuits.fitting.recipe import Recipe

_READ = {"labelled": 1.5, "references": 1.5, "labelled-validation": 1, "references-validation": 1.5}
_PASSES = {"corpus": 1.5, "error_features": 3.0, "detector": 6.5, "validation": 6.5} | _READ
"""A problem's cost in each stage, in plain solutions."""
_SHARE_PASSES, _TUNING_PASSES, _VOTING_PASSES, _GRAPH_PASSES = 7.0, 8.0, 30.0, 0.1
"""For a problem on which the features are measured; for one way of retrying it; for its votes; and
for each node of its whole graph."""
_CARD_PASSES = 1.5
"""For a problem that the feature cards quote. They are counted with the tuning."""
_ROLLOUT_PASSES = 1.6
"""More for each step of a problem whose steps are labelled by rollouts."""
_PROSE_PASSES, _PROSE_TUNING_PASSES = 2.5, 3.0
"""In place of those, rollouts included, for a chat that a reference solution labels."""
_ROWS, _PROSE_ROWS = 3.0, 1.5
"""The positions that the attempts at a step leave, for each of its own."""
_LOOKUP, _LOOKUP_BYTES = 50, 100
"""In training a locator: the products that take as long as one number of an active feature's
embedding, and the memory for an active feature."""
_CHEAPER = {
    "transcoders": ("lower --features, or give --transcoders", "[corpus], [transcoders]"),
    "error features": (
        "lower --limit, or give --detector-only",
        "[error_features], [corrections]",
    ),
    "attempts": ("lower --limit; rollouts cost more than --labels", "[detector], [validation]"),
    "detector": ("lower --limit", "[detector], [locators]"),
    "tuning": (
        "lower --limit, or give --detector-only",
        "[tuning], tuning_problems, voting_problems, share_problems",
    ),
    "whole graphs": ("", "[whole_graphs]"),
}
"""By stage, what makes it cheaper: among the options, and in a recipe."""


class Stage(NamedTuple):
    name: str
    seconds: float
    working: float
    """Bytes where the model is, beside its own and its features'."""
    host: float = 0.0
    """Bytes in the machine's memory, wherever the model is."""
    disk: float = 0.0


@dataclass(frozen=True)
class Forecast:
    """Good to about a factor of two. The time is for one process, and sizes are in bytes."""

    stages: tuple[Stage, ...]
    resting: float
    device: torch.device
    by_recipe: bool = False

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages)

    @property
    def memory(self) -> float:
        """At the peak."""
        return max(self._memory(stage)[0] for stage in self.stages)

    @property
    def device_memory(self) -> float:
        """Of a GPU, at the peak."""
        return max(self._memory(stage)[1] for stage in self.stages)

    @property
    def disk(self) -> float:
        """For the kit and its partial results."""
        return sum(stage.disk for stage in self.stages)

    def _memory(self, stage: Stage) -> tuple[float, float]:
        own, host = self.resting + stage.working, LIBRARIES + stage.host
        return (host, own) if self.device.type == "cuda" else (host + own, 0.0)

    def __str__(self) -> str:
        gpu = f", {self.device_memory / 1e9:.1f} GB on the GPU" * (self.device_memory > 0)
        lines = [
            f"Estimate, to about a factor of two: {max(self.seconds / 60, 1):,.0f} min, "
            f"{self.memory / 1e9:.1f} GB of memory{gpu} and {self.disk / 1e9:.2f} GB of disk.",
            f"  {'stage':14}{'min':>8}{'GB':>7}{'GPU, GB':>9}{'disk, GB':>10}  to make it cheaper",
        ]
        for stage in self.stages:
            host, device = (size / 1e9 for size in self._memory(stage))
            lines.append(
                f"  {stage.name:14}{stage.seconds / 60:8,.1f}{host:7.1f}{device:9.1f}"
                f"{stage.disk / 1e9:10.2f}  {_CHEAPER[stage.name][self.by_recipe]}"
            )
        return "\n".join(lines)

    def check_room(self, work: Path) -> str:
        """Refuses a disk that is too full. Returns a warning if the memory may be too small."""
        used = sum(path.stat().st_size for path in work.rglob("*") if path.is_file())
        if (free := shutil.disk_usage(work).free) < self.disk - used:
            raise CircuitsError(
                f"the disk of {work} has {free / 1e9:.2f} GB free, and about {self.disk / 1e9:.2f} "
                "GB is needed: free some space, or use fewer problems (--limit)"
            )
        limits = {"This machine": (self.memory, psutil.virtual_memory().total)}
        if self.device.type == "cuda":
            limits["The GPU"] = (self.device_memory, torch.cuda.mem_get_info(self.device)[1])
        return " ".join(
            f"{name} has {total / 1e9:.1f} GB of memory: make its largest stage cheaper, or use "
            "--dtype bfloat16 or a smaller model."
            for name, (needed, total) in limits.items()
            if needed > total
        )

    def tell(self, work: Path) -> None:
        print(self, file=sys.stderr)
        if warning := self.check_room(work):
            print(warning, file=sys.stderr)


def forecast(
    sizes: Footprint,
    device: torch.device,
    recipe: Recipe,
    problems: Mapping[str, Mapping[str, Sequence[object]]],
    trials: Mapping[str, Trial],
    own: OwnTask | None = None,
    *,
    by_recipe: bool = False,
) -> Forecast:
    """`problems` are by stage and task. A stage that they lack is not run."""
    stages: dict[str, list[Stage]] = {}
    counts = {t: {s: len(problems.get(s, {}).get(t, ())) for s in _PASSES} for t in trials}
    texts = {
        t: counts[t]["corpus"] + len(problems.get("labelled-corpus", {}).get(t, ())) for t in trials
    }
    for task, trial in trials.items():
        locator = recipe.locators.get(task, LocatorOptions())
        rows = rows_at_once(device, sizes.layers * sizes.d_keys)
        for stage in _Task(sizes, recipe, counts[task], trial, rows, own).stages(locator):
            stages.setdefault(stage.name, []).append(stage)
    if not recipe.features and any(texts.values()):
        tokens = sum(texts[task] * trial.tokens for task, trial in trials.items())
        rate = min(trial.seconds / trial.tokens for trial in trials.values()) / sizes.weights
        stages.setdefault("transcoders", []).append(_transcoders(sizes, recipe, tokens, rate))
    joined = (_together(stages[name]) for name in _CHEAPER if name in stages)
    return Forecast(tuple(joined), sizes.resting, device, by_recipe)


def _together(parts: Sequence[Stage]) -> Stage:
    """The parts of one stage run in turn."""
    names, seconds, working, host, disk = zip(*parts, strict=True)
    return Stage(names[0], sum(seconds), max(working), max(host), sum(disk))


@dataclass(frozen=True)
class _Task:
    sizes: Footprint
    recipe: Recipe
    counts: Mapping[str, int]
    trial: Trial
    rows: int
    task: OwnTask | None

    def stages(self, locator: LocatorOptions) -> Iterator[Stage]:
        worked = bool(self.task and self.task.few_rollouts)
        rollouts = bool(self.task and not self.task.function)
        sizes, recipe, counts, trial = self.sizes, self.recipe, self.counts, self.trial
        passes = {stage: _PASSES[stage] * count for stage, count in counts.items()}
        checked, table = counts["validation"], sizes.layers * sizes.d_sae
        if counts["corpus"] and not recipe.features:
            yield Stage("transcoders", trial.seconds * passes["corpus"], self._solving("corpus"))
        if counts["error_features"]:
            own = passes["error_features"]
            tokens = recipe.strengths.batch * trial.solution_tokens
            working = sizes.gradient(tokens, trial.shared_tokens + trial.tokens) + 100 * table
            yield Stage("error features", self._seconds(own), working, 0, 16 * table)
        walked, rows = counts["detector"] + checked, _PROSE_ROWS if worked else _ROWS
        active = rows * trial.solution_tokens * sizes.layers * sizes.k
        read = sum(passes[stage] for stage in _READ)
        attempts = (4 if sizes.d_sae <= 2**15 else 6) * active * (walked + read / rows)
        if worked:
            own = _PROSE_PASSES * walked
        else:
            own = passes["detector"] + passes["validation"]
            own += _ROLLOUT_PASSES * trial.steps * walked * rollouts
        yield Stage("attempts", self._seconds(own + read), self._solving("detector"), 0, attempts)
        prefixes = round(
            trial.steps * (counts["detector"] + counts["labelled"] + counts["references"])
        )
        in_batch = min(locator.batch, prefixes) * active / trial.steps
        state = 16 * (min(table, MOST_FEATURES) * locator.width + 4 * locator.hidden**2)
        products = _LOOKUP * locator.updates(prefixes) * in_batch * locator.width
        seconds = trial.seconds * products / (sizes.weights * trial.tokens)
        working = attempts + _LOOKUP_BYTES * in_batch + state
        cards = 400 * table * (sizes.d_sae <= MOST_CARDS)
        yield Stage("detector", seconds, working, attempts, state + cards)
        own = _PROSE_TUNING_PASSES if worked else _TUNING_PASSES
        own *= min(checked, recipe.tuning_problems) * len(recipe.tuning.policies())
        own += _VOTING_PASSES * min(checked, recipe.voting_problems)
        own += _SHARE_PASSES * min(checked, recipe.share_problems) * bool(counts["error_features"])
        own += _CARD_PASSES * min(counts["detector"], recipe.card_problems) * bool(cards)
        if not (self.task and self.task.detector_only):
            yield Stage("tuning", self._seconds(own), self._solving("validation"))
        if (graphs := recipe.whole_graphs).train:
            own = _GRAPH_PASSES * graphs.nodes * (graphs.train + graphs.validation)
            working = sizes.graph(round(trial.tokens), graphs.nodes, trial.shared_tokens)
            yield Stage("whole graphs", self._seconds(own), working)

    def _seconds(self, passes: float) -> float:
        """The trial had no features to encode."""
        sizes = self.sizes
        encoders = sizes.layers * sizes.d_sae * sizes.d_model * sizes.has_encoders
        return self.trial.seconds * passes * (1 + encoders / sizes.weights)

    def _solving(self, stage: str) -> float:
        trial, rows = self.trial, min(self.rows, max(self.counts[stage], self.counts["labelled"]))
        return self.sizes.solving(rows, trial.problem_tokens, trial.tokens, trial.shared_tokens)


def _transcoders(sizes: Footprint, recipe: Recipe, tokens: float, rate: float) -> Stage:
    """`rate` is the seconds for a product."""
    layers, width, training = sizes.layers, sizes.d_model, recipe.transcoders
    weights, harvested = 2 * layers * training.d_sae * width, 16 * tokens * width
    products = weights * training.updates * training.batch
    if not recipe.cross_layer:
        return Stage("transcoders", rate * products, harvested, 0, 2 * weights)
    weights = weights * (layers + 3) // 4
    products += 40 * weights * recipe.cross_layer.updates
    working = harvested * layers / 2 + 16 * weights
    return Stage("transcoders", rate * products, working, 0, 8 * weights)
