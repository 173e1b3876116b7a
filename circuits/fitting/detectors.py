"""Train a detector that gives each token a risk, from labels on whole steps.

A step is right if all its tokens are. The loss has three parts:

1. The cross-entropy of each step's label.
2. At each prefix, a wrong attempt must be riskier than a right one. The problem's difficulty is
   the same for both, so it is of no help here.
3. A wrong attempt's fault should lie where it leaves the right ones, or soon after. Without this,
   the blame could as well go to the step's last token.
"""

import math
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import trange

from circuits.fitting.cases import Cases, figures
from circuits.scorers.locator import FeatureEmbedding, Locator, TokenJudge, feature_ids, pack
from circuits.storage import read_tensors, write_tensors

_ROUNDS = 10
"""The state is saved, and measured on validation steps, this many times."""
_FEWEST_UPDATES, _STRETCH = 20, 8
"""In a round. Little data is gone through more often, but at most so many times as often."""
MOST_FEATURES = 2**15
"""That a locator embeds."""
_SAMPLED_ROWS = 50_000
_GROUPS = 4
_LOCATING, _LATENESS = 0.3, 0.5
"""The weight of the loss's third part, and its cost in nats for each token of delay."""


@dataclass(frozen=True)
class LocatorOptions:
    width: int = 64
    """Of a feature's embedding."""
    hidden: int = 256
    epochs: float = 8
    batch: int = 64
    """Prefixes in an update."""
    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    feature_dropout: float = 0.3
    dropout: float = 0.1

    def __post_init__(self) -> None:
        if min(self.width, self.hidden // 2, self.batch) < 1 or self.learning_rate <= 0:
            raise ValueError("a locator's sizes and its learning rate must be positive")
        if not (0 <= self.dropout < 1 and 0 <= self.feature_dropout < 1):
            raise ValueError("dropout runs from 0 to 1")

    def updates(self, prefixes: int) -> int:
        """In all the rounds."""
        asked = self.epochs * prefixes / self.batch / _ROUNDS
        return _ROUNDS * max(math.ceil(asked), min(_FEWEST_UPDATES, math.ceil(_STRETCH * asked)), 1)


class FeatureReader(nn.Module):
    """A locator while it trains. Any module with this `forward` can be trained in its place."""

    def __init__(self, cases: Cases, options: LocatorOptions) -> None:
        """It embeds the features that are active most often in `cases`."""
        super().__init__()
        rows = cases.rows[cases.prefixes[cases.prefixes >= 0]].unique()
        rows = rows[:: len(rows) // _SAMPLED_ROWS + 1]
        layers, usual = [], []
        for layer in range(cases.indices.shape[1]):
            sizes = cases.activations[rows, layer].float().abs()
            layers.append(cases.indices[rows, layer][sizes > 0].long().bincount(minlength=1))
            usual.append(sizes.sum() / sizes.count_nonzero().clamp(min=1))
        counts = pad_sequence(layers, True)
        ids = feature_ids(torch.arange(counts.shape[1]).to(counts).expand_as(counts)[None])[0]
        ids, counts = ids[counts > 0], counts[counts > 0]
        kept = ids[counts.topk(min(MOST_FEATURES, len(ids))).indices].sort().values
        self.embedding = FeatureEmbedding(kept, torch.stack(usual).clamp(min=1e-6), options.width)
        self.judge = TokenJudge(options.width, options.hidden, options.dropout)
        self.dropout = options.feature_dropout

    def vectors(self, cases: Cases, rows: Int[Tensor, " row"]) -> Float[Tensor, "row width"]:
        return self.embedding(cases.indices[rows], cases.activations[rows], self.dropout)

    def forward(
        self, cases: Cases, attempts: Tensor, length: int
    ) -> Float[Tensor, "attempt token"]:
        rows, places = cases.rows[attempts, : length + 1].unique(return_inverse=True)
        vectors = self.vectors(cases, rows)
        return judged(self.judge, vectors, places, cases, attempts)


def judged(
    judge: TokenJudge, vectors: Tensor, places: Tensor, cases: Cases, attempts: Tensor
) -> Float[Tensor, "attempt token"]:
    """`places` are rows of `vectors`. Attempts of like lengths go together, to spare padding."""
    lengths, order = cases.lengths[attempts].sort()
    parts, groups = [], min(_GROUPS, len(order))
    for own, sizes in zip(order.tensor_split(groups), lengths.tensor_split(groups), strict=True):
        length = int(sizes[-1])
        read = functional.embedding(places[own, : length + 1], vectors)
        logits = judge(read, cases.confidence[attempts[own], :length])
        parts.append(functional.pad(logits, (0, places.shape[1] - 1 - length)))
    return torch.cat(parts)[order.argsort()]


def _logits(reader: nn.Module, cases: Cases, attempts: Tensor) -> Float[Tensor, "attempt token"]:
    """Past an attempt's end they are so low as to count for nothing."""
    lengths = cases.lengths[attempts]
    logits = reader(cases, attempts, int(lengths.max()))
    beyond = torch.arange(logits.shape[1], device=logits.device) >= lengths[:, None]
    return logits.masked_fill(beyond, -1e4)


def _step_odds(logits: Tensor) -> Tensor:
    """The log-odds that some token is wrong."""
    surprise = functional.softplus(logits).sum(-1).clamp(min=1e-12)
    return surprise + (-(-surprise).expm1()).log()


def _log_blame(logits: Tensor) -> Tensor:
    """The log-probability that each token is the first wrong one."""
    return logits - functional.softplus(logits).cumsum(-1)


def _loss(reader: nn.Module, cases: Cases, prefixes: Int[Tensor, "prefix member"]) -> Tensor:
    present = prefixes >= 0
    attempts = prefixes[present]
    logits, wrong = _logits(reader, cases, attempts), cases.wrong[attempts]
    odds = _step_odds(logits)
    labels = functional.binary_cross_entropy_with_logits(odds, wrong.float())
    grid, bad = odds.new_zeros(present.shape).masked_scatter(present, odds), cases.wrong[prefixes]
    pairs = (present & bad)[:, :, None] & (present & ~bad)[:, None]
    ordering = (functional.softplus(grid[:, None] - grid[:, :, None]) * pairs).sum()
    parting = cases.parting[attempts, None]
    delay = torch.arange(logits.shape[1], device=logits.device) - parting
    blame = _log_blame(logits).log_softmax(-1) - torch.where(delay < 0, 1e4, _LATENESS * delay)
    locating = -(blame.logsumexp(-1, keepdim=True) * (parting >= 0)).mean()
    return labels + ordering / pairs.sum().clamp(min=1) + _LOCATING * locating


@torch.no_grad()
def validation_loss(reader: nn.Module, cases: Cases) -> float:
    reader.eval()
    batches = cases.prefixes.split(256)
    return sum(float(_loss(reader, cases, own)) * len(own) for own in batches) / len(cases.prefixes)


def train(
    reader: nn.Module,
    cases: Cases,
    validation: Cases,
    options: LocatorOptions,
    seed: int,
    path: Path | None = None,
) -> None:
    """Leaves `reader` as it was at its best on `validation`. Resumes from the state in `path`."""
    device, count = cases.rows.device, len(cases.prefixes)
    optimizer = torch.optim.AdamW(
        reader.to(device).parameters(), options.learning_rate, weight_decay=options.weight_decay
    )
    updates = options.updates(count) // _ROUNDS
    order = torch.Generator().manual_seed(seed)
    epochs = range(math.ceil(_ROUNDS * updates * options.batch / count))
    batches = torch.cat([torch.randperm(count, generator=order) for _ in epochs]).to(device)
    best, losses = _resume(reader, optimizer, path)
    for number in trange(
        len(losses), _ROUNDS, desc="detector", **{} if path else {"disable": True}
    ):
        with torch.random.fork_rng([device] * (device.type == "cuda")), torch.enable_grad():
            torch.manual_seed(_ROUNDS * seed + number)
            reader.train()
            for update in range(number * updates, (number + 1) * updates):
                done = (update + 1) / (_ROUNDS * updates)
                optimizer.param_groups[0]["lr"] = options.learning_rate * min(
                    20 * done, 1.02 - done
                )
                chosen = batches[update * options.batch :][: min(options.batch, count)]
                optimizer.zero_grad()
                _loss(reader, cases, cases.prefixes[chosen]).backward()
                nn.utils.clip_grad_norm_(reader.parameters(), 1.0)
                optimizer.step()
        losses.append(validation_loss(reader, validation))
        if losses[-1] <= min(losses):
            best = {name: tensor.clone() for name, tensor in reader.state_dict().items()}
        if path:
            states = {"best": best, "now": reader.state_dict(), **optimizer.state_dict()["state"]}
            flat = {
                f"{k}/{name}": own for k, state in states.items() for name, own in state.items()
            }
            write_tensors(path, "locator training", flat, {"losses": losses})
    reader.load_state_dict(best)
    reader.eval()


def _resume(
    reader: nn.Module, optimizer: torch.optim.Optimizer, path: Path | None
) -> tuple[dict[str, Tensor], list[float]]:
    if path is None or not path.exists():
        return {}, []
    flat, header = read_tensors(path, "locator training")
    states: dict[Any, dict[str, Tensor]] = {}
    for key, tensor in flat.items():
        owner, name = key.split("/")
        states.setdefault(int(owner) if owner.isdecimal() else owner, {})[name] = tensor
    reader.load_state_dict(states.pop("now"))
    best = states.pop("best")
    optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
    return best, header["losses"]


@torch.no_grad()
def token_logits(reader: nn.Module, cases: Cases) -> Float[Tensor, "attempt token"]:
    every, width = torch.arange(len(cases.rows), device=cases.rows.device), cases.rows.shape[1]
    parts = (_logits(reader.eval(), cases, attempts) for attempts in every.split(512))
    return torch.cat([functional.pad(p, (0, width - p.shape[1]), value=-1e4) for p in parts])


def step_risks(reader: nn.Module, cases: Cases) -> Float[Tensor, " attempt"]:
    return _step_odds(token_logits(reader, cases)).double().sigmoid()


def measure(reader: nn.Module, cases: Cases) -> dict[str, Any]:
    logits = token_logits(reader, cases)
    return figures(cases, _step_odds(logits).tolist(), _log_blame(logits).argmax(-1).tolist())


def calibrate(judge: TokenJudge, logits: Tensor, wrong: Tensor) -> None:
    """Scale and shift every token's log-odds to the best fit, of a grid, to these steps' labels."""
    grid = torch.cartesian_prod(torch.arange(0.4, 1.3, 0.05), torch.arange(-3, 1.6, 0.1)).tolist()
    losses = [
        functional.binary_cross_entropy_with_logits(_step_odds(a * logits + b), wrong.float())
        for a, b in grid
    ]
    scale, shift = grid[int(torch.stack(losses).argmin())]
    judge.out.weight.data *= scale
    judge.out.bias.data = judge.out.bias.data * scale + shift


def reader_of(locator: Locator, cases: Cases, options: LocatorOptions) -> FeatureReader:
    """To be measured or trained on. Of the options, only the dropouts count."""
    with torch.random.fork_rng(devices=[]):
        reader = FeatureReader(cases.first(1), options)
    reader.embedding, reader.judge = deepcopy(locator.modules)
    reader.judge.dropout.p = options.dropout
    return reader.to(cases.rows.device)


def train_locator(
    cases: Cases,
    validation: Cases,
    options: LocatorOptions,
    seed: int,
    path: Path | None = None,
    start: Locator | None = None,
) -> tuple[Locator, FeatureReader]:
    """It is calibrated on the model's own attempts among `validation`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        reader = reader_of(start, cases, options) if start else FeatureReader(cases, options)
    train(reader, cases, validation, options, seed, path)
    own = validation.own
    calibrate(reader.judge, token_logits(reader, validation)[own], validation.wrong[own])
    return Locator(pack(reader.embedding, reader.judge)), reader
