"""Learn a task's error features on training problems, and measure them on validation problems."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from circuits.data.problem import Problem
from circuits.fitting.walks import Walk
from circuits.model.editing import places
from circuits.model.writer import Writer
from circuits.statistics import bootstrap, mean
from circuits.steering.attempts import TaskSetup
from circuits.steering.kit.contents import ErrorFeature
from circuits.steering.strengths import (
    Example,
    StrengthLearner,
    StrengthOptions,
    attribute_gain,
    solution_losses,
)
from circuits.storage import read_tensors, write_tensors
from circuits.trace import Feature
from transcoders import FeatureBank

_WEAKEST = 0.02
"""A feature with less strength than this is dropped."""
_EVERY = 0.99
"""A feature that is active in this share of the steps counts as active in every one."""


def reference_solutions(writer: Writer, problems: Sequence[Problem]) -> list[Example]:
    return [Example(writer.encode(p.text), writer.encode_solution(p.solution)) for p in problems]


def _batches(examples: Sequence[Example], size: int) -> list[Sequence[Example]]:
    return [examples[start : start + size] for start in range(0, len(examples), size)]


def _table(bank: FeatureBank, strengths: Mapping[Feature, float]) -> Tensor:
    table = torch.zeros(len(bank), bank.d_sae, device=bank.device)
    table[places(strengths)] = table.new_tensor(list(strengths.values()))
    return table


def learn_strengths(
    start: TaskSetup, examples: Sequence[Example], options: StrengthOptions, path: Path
) -> TaskSetup:
    """Goes on from the strengths of `start`. Saves its state in `path` after every update."""
    network = start.writer.model.network
    learner = StrengthLearner(network, start.bank, start.writer.engine.prefix, options)
    learner.state["strengths"] = _table(start.bank, start.strengths)
    batches, losses = _batches(examples, options.batch), []
    if path.exists():
        state, header = read_tensors(path, "strengths")
        learner.state = {name: tensor.to(network.device) for name, tensor in state.items()}
        losses = header["losses"]
    name = f"{path.parent.name}/{path.stem}"
    for batch in tqdm(batches[len(losses) :], name, len(batches), initial=len(losses)):
        losses.append(learner.update(batch, len(losses) + 1, len(batches)))
        write_tensors(path, "strengths", learner.state, {"losses": losses})
    table = learner.state["strengths"]
    strong = (table >= _WEAKEST).nonzero().tolist()
    return replace(start, strengths={Feature(*at): float(table[*at]) for at in strong})


def common_features(walks: Iterable[Walk], setup: TaskSetup) -> frozenset[Feature]:
    """The error features that are active in every one of the model's own steps."""
    at, d_sae = places(setup.strengths), setup.bank.d_sae
    active = [walk.active(made[0], d_sae)[at] for walk in walks for made in walk.steps]
    rates = torch.stack(active).float().mean(0).tolist()
    return frozenset(f for f, rate in zip(setup.strengths, rates, strict=True) if rate >= _EVERY)


def measure_shares(
    setup: TaskSetup, problems: Sequence[Problem], path: Path
) -> tuple[tuple[ErrorFeature, ...], dict[str, Any]]:
    """The features, the largest share first, and the set's gain in nats a problem."""
    strengths = dict(setup.strengths)
    if not path.exists():
        write_tensors(path, "gains", _gains(setup.writer, setup.bank, strengths, problems))
    measured, _ = read_tensors(path, "gains")
    parts = measured["parts"].numpy()
    whole = parts.sum(1)

    def share(column: int) -> tuple[float, float, float]:
        estimate = bootstrap(
            lambda rows: parts[rows, column].sum() / (whole[rows].sum() or 1), range(len(parts))
        )
        return estimate.value, estimate.low, estimate.high

    features = [
        ErrorFeature(feature, strength, share(n), feature in setup.common)
        for n, (feature, strength) in enumerate(strengths.items())
    ]
    effect = {
        "loss_before": asdict(mean(measured["before"].tolist())),
        "gain": asdict(mean((measured["before"] - measured["after"]).tolist())),
        "sum_of_parts": asdict(mean(whole.tolist())),
    }
    return tuple(sorted(features, key=lambda feature: -feature.share[0])), effect


def _gains(
    writer: Writer, bank: FeatureBank, strengths: dict[Feature, float], problems: Sequence[Problem]
) -> dict[str, Tensor]:
    setting = (writer.model.network, bank, writer.engine.prefix)
    table, (layers, indices) = _table(bank, strengths), places(strengths)
    measured: dict[str, list[Tensor]] = {"before": [], "after": [], "parts": []}
    for batch in tqdm(_batches(reference_solutions(writer, problems), 6), "shares"):
        for name, used in (("before", 0 * table), ("after", table)):
            measured[name].append(solution_losses(*setting, batch, used.expand(len(batch), -1, -1)))
        measured["parts"].append(attribute_gain(*setting, batch, table)[:, layers, indices])
    return {name: torch.cat(parts) for name, parts in measured.items()}
