"""Train a probe network by class-weighted cross-entropy, and choose diverse problems for it."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_distances
from torch import Tensor
from torch.nn import functional

from circuits.errors import CircuitsError
from circuits.scorers.probes.scorer import (
    MOST_PARAMETERS,
    PROBES,
    ProbeNetwork,
    ProbeScorer,
    Shape,
    step_risk,
)
from circuits.scorers.scorer import Example
from circuits.statistics import auroc_value


def diverse_problems(
    texts: Sequence[str], count: int, embed: Callable[[Sequence[str]], Any] | None = None
) -> list[int]:
    """The numbers of `count` texts: the most typical, then always the farthest from those taken.

    Distance is the cosine's, between TF-IDF vectors of character n-grams, or those of `embed`.
    """
    if not 0 < count <= len(texts):
        raise CircuitsError(f"cannot choose {count} problems of {len(texts)}")
    embed = embed or TfidfVectorizer(analyzer="char", ngram_range=(1, 4)).fit_transform
    vectors = embed(texts)
    centre = np.asarray(vectors.mean(0)).reshape(1, -1)
    chosen = [int(cosine_distances(vectors, centre).argmin())]
    nearest = np.full(len(texts), np.inf)
    while len(chosen) < count:
        latest = vectors[chosen[-1] : chosen[-1] + 1]
        nearest = np.minimum(nearest, cosine_distances(vectors, latest)[:, 0])
        nearest[chosen[-1]] = -1
        chosen.append(int(nearest.argmax()))
    return chosen


@dataclass(frozen=True)
class ProbeOptions:
    width: int = 64
    """It is lowered if the network would have 10 million parameters."""
    epochs: int = 8
    batch: int = 32
    learning_rate: float = 2e-3
    """Of all but the projection, whose rate falls with the square root of its inputs."""
    weight_decay: float = 0.1
    dropout: float = 0.1


def train_probe(
    kind: str,
    examples: Sequence[Example],
    validation: Sequence[Example] = (),
    seed: int = 0,
    options: ProbeOptions = ProbeOptions(),
) -> ProbeScorer:
    """With validation steps of both classes it keeps the epoch with the best AUROC on them."""
    wrong = torch.tensor([example.wrong for example in examples], dtype=torch.float32)
    if len(wrong.unique()) < 2:
        raise CircuitsError("a probe needs both right and wrong steps to learn from")
    describe = PROBES[kind].features
    steps = [describe(example.evidence) for example in examples]
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        network = _untrained(steps, PROBES[kind].by_token, options)
        held = [describe(example.evidence) for example in validation]
        _optimise(network, steps, wrong, held, [e.wrong for e in validation], options)
    # It is stored in 16 bits, so it is rounded now and gives the same risks after loading.
    network.projection.weight.data = network.projection.weight.data.half().float()
    return ProbeScorer(kind, network.requires_grad_(False))


def _untrained(steps: Sequence[Tensor], by_token: bool, options: ProbeOptions) -> ProbeNetwork:
    inputs, count = steps[0].shape[1], sum(map(len, steps))
    width = min(options.width, int(0.95 * MOST_PARAMETERS / (inputs + 8 * options.width)) // 4 * 4)
    network = ProbeNetwork(Shape(inputs, width, by_token, dropout=options.dropout))
    network.mean.copy_(sum(step.float().sum(0) for step in steps) / count)  # type: ignore[arg-type]
    variance = torch.zeros(inputs)
    for step in steps:
        variance += (step - network.mean).square().sum(0) / count
    # An input that hardly varies in training must not be magnified when it does.
    network.spread.copy_((variance + 0.01 * variance.median() + 1e-8).sqrt())
    return network


def _optimise(
    network: ProbeNetwork,
    steps: Sequence[Tensor],
    wrong: Tensor,
    held: Sequence[Tensor],
    held_wrong: Sequence[bool],
    options: ProbeOptions,
) -> None:
    projection = network.projection.weight
    others = [parameter for parameter in network.parameters() if parameter is not projection]
    rates = [
        options.learning_rate * min(1, 8 / math.sqrt(projection.shape[1])),
        options.learning_rate,
    ]
    groups: list[dict[str, Any]] = [{"params": [projection]}, {"params": others}]
    optimiser = torch.optim.AdamW(groups, weight_decay=options.weight_decay, fused=True)
    updates = options.epochs * math.ceil(len(steps) / options.batch)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, max(updates, 20), pct_start=0.15, cycle_momentum=False
    )
    weights = torch.where(wrong > 0, 0.5 / wrong.mean(), 0.5 / (1 - wrong.mean()))
    best, kept = -1.0, None
    for _ in range(options.epochs):
        network.train()
        for rows in torch.randperm(len(steps)).split(options.batch):
            outputs = network([steps[row] for row in rows])
            losses = [
                functional.binary_cross_entropy_with_logits(odds, label.expand_as(odds))
                for odds, label in zip(outputs, wrong[rows], strict=True)
            ]
            optimiser.zero_grad()
            (torch.stack(losses) * weights[rows]).mean().backward()
            optimiser.step()
            schedule.step()
        if len(set(held_wrong)) == 2 and (found := _auroc(network, held, held_wrong)) >= best:
            best, kept = found, copy.deepcopy(network.state_dict())
    if kept:
        network.load_state_dict(kept)


@torch.no_grad()
def _auroc(network: ProbeNetwork, steps: Sequence[Tensor], wrong: Sequence[bool]) -> float:
    network.eval()
    batches = (steps[start : start + 32] for start in range(0, len(steps), 32))
    return auroc_value([step_risk(odds) for batch in batches for odds in network(batch)], wrong)
