"""The training loop, which saves its state as it goes."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from tqdm.auto import tqdm

from circuits.errors import CircuitsError
from circuits.scorers.prm.classifier import Classifier
from circuits.scorers.prm.conventions import by_length
from circuits.scorers.prm.examples import Example, step_labels
from circuits.statistics import auroc_value
from circuits.storage import read_tensors, reading, write_tensors


@dataclass(frozen=True)
class PRMOptions:
    backbone: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A causal model, on the hub or in a folder."""
    epochs: int = 3
    layers: int | None = None
    """Train only the top this many. Those below run once, not in each epoch. `None` trains all."""
    depth: int | None = None
    """Keep only this many of the backbone's layers, from the bottom. `None` keeps all."""
    learning_rate: float = 3e-4
    """The peak, after a tenth of the updates. It then falls in a straight line to nothing."""
    batch: int = 8
    """Solutions in one update."""
    seed: int = 0
    outcome: bool = False
    """Trains an outcome reward model: every step is labelled by its solution's final answer."""

    def __post_init__(self) -> None:
        for name in ("epochs", "layers", "depth", "batch"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise CircuitsError(f"{name} must be at least 1, not {value}")
        if not 0 < self.learning_rate < math.inf:
            raise CircuitsError(f"the learning rate must be above 0, not {self.learning_rate}")


_SAVE_SECONDS = 60.0
"""Between saves. Where a save takes over a second, the gap grows in proportion."""
_WARM_UP = 0.1
_JITTER = 0.05
"""Lengths are blurred by this share, so that the batches differ between epochs."""


@dataclass
class Progress:
    updates: int = 0
    loss: float = 0.0
    """Summed over the steps of the epoch so far."""
    epochs: list[dict[str, float]] = field(default_factory=list)
    kept_epoch: int = 0
    """From 1: the best on validation, or the last."""
    kept_log_odds: list[float] = field(default_factory=list)
    """Of the validation steps, after that epoch."""


class Trainer:
    def __init__(
        self,
        classifier: Classifier,
        training: Sequence[Example],
        validation: Sequence[Example],
        options: PRMOptions,
        work: Path,
    ) -> None:
        self.classifier, self.options, self.work = classifier, options, work
        self.examples = [*training, *validation]
        self.training = range(len(training))
        self.validation = range(len(training), len(self.examples))
        labels = step_labels(training)
        classifier.start_at(sum(labels) / len(labels))
        self.steps, self.per_epoch = len(labels), math.ceil(len(training) / options.batch)
        self.optimiser = torch.optim.AdamW(
            classifier.weights.values(), betas=(0.9, 0.98), fused=True
        )
        self.progress = Progress()
        self.best: dict[str, Tensor] = {}
        self._shards: dict[int, Path] = {}

    def run(self) -> Progress:
        """Leaves the kept epoch's weights in the classifier."""
        self._run_frozen_layers()
        self._restore()
        batches = [batch for n in range(self.options.epochs) for batch in self._epoch(n)]
        done, due = self.progress.updates, time.monotonic() + _SAVE_SECONDS
        for batch in tqdm(batches[done:], "PRM", len(batches), initial=done, mininterval=2):
            self._update(batch, self._rate(self.progress.updates, len(batches)))
            if self.progress.updates % self.per_epoch == 0:
                self._end_epoch()
            if (started := time.monotonic()) >= due:
                self._save()
                due = time.monotonic() + _SAVE_SECONDS * max(1, time.monotonic() - started)
        self.classifier.module.load_state_dict(self.best, strict=False)
        return self.progress

    def _by_length(self, numbers: Sequence[int]) -> list[list[int]]:
        lengths = [len(self.examples[number].tokens) for number in numbers]
        return [[numbers[index] for index in batch] for batch in by_length(lengths)]

    def _run_frozen_layers(self) -> None:
        """Their outputs stay on disk, so that memory does not grow with the data."""
        if not self.classifier.frozen_layers:
            return
        batches = self._by_length(range(len(self.examples)))
        for shard, numbers in enumerate(tqdm(batches, "frozen layers", mininterval=2)):
            path = self.work / f"frozen_{shard}.safetensors"
            self._shards |= dict.fromkeys(numbers, path)
            if not path.exists():
                outputs = self.classifier.frozen_outputs([self.examples[n] for n in numbers])
                write_tensors(
                    path, "prm inputs", dict(zip(map(str, numbers), outputs, strict=True))
                )

    def _frozen(self, number: int) -> Tensor:
        with reading(self._shards[number]), safe_open(self._shards[number], "pt") as file:
            return file.get_tensor(str(number))

    def _log_odds(self, numbers: Sequence[int]) -> Tensor:
        frozen = [self._frozen(number) for number in numbers] if self._shards else []
        return self.classifier.log_odds([self.examples[number] for number in numbers], frozen)

    def _wrong(self, numbers: Sequence[int]) -> Tensor:
        return torch.tensor(step_labels([self.examples[number] for number in numbers])).float()

    def _epoch(self, epoch: int) -> list[list[int]]:
        rng, size = random.Random(f"{self.options.seed} {epoch}"), self.options.batch
        blurred = [len(e.tokens) * rng.uniform(1 - _JITTER, 1 + _JITTER) for e in self.examples]
        order = sorted(self.training, key=blurred.__getitem__)
        batches = [order[start : start + size] for start in range(0, len(order), size)]
        rng.shuffle(batches)
        return batches

    def _rate(self, update: int, updates: int) -> float:
        rising = math.ceil(_WARM_UP * updates)
        falling = (updates - update) / (updates - rising + 1)
        return self.options.learning_rate * min((update + 1) / rising, falling)

    def _update(self, batch: Sequence[int], rate: float) -> None:
        for numbers in self._by_length(batch):
            log_odds = self._log_odds(numbers)
            wrong = self._wrong(numbers).to(log_odds.device)
            loss = binary_cross_entropy_with_logits(log_odds, wrong, reduction="sum")
            # One divisor for all batches, or the steps of short solutions would count for more.
            (loss * self.per_epoch / self.steps).backward()
            self.progress.loss += loss.item()
        if not torch.nn.utils.clip_grad_norm_(self.classifier.weights.values(), 1.0).isfinite():
            raise CircuitsError("the training diverged: try a lower learning rate")
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.progress.updates += 1

    def _end_epoch(self) -> None:
        progress = self.progress
        figures, log_odds = {"training_loss": progress.loss / self.steps}, self._validate()
        if log_odds:
            wrong = self._wrong(self.validation)
            loss = binary_cross_entropy_with_logits(torch.tensor(log_odds), wrong).item()
            auroc = auroc_value(log_odds, wrong.numpy())
            figures |= {"validation_loss": loss, "validation_auroc": auroc}
        if not log_odds or all(auroc >= past["validation_auroc"] for past in progress.epochs):
            progress.kept_epoch, progress.kept_log_odds = len(progress.epochs) + 1, log_odds
            weights = self.classifier.weights if log_odds else {}
            self.best = {name: weight.detach().clone() for name, weight in weights.items()}
        progress.epochs.append(figures)
        progress.loss = 0.0

    @torch.no_grad()
    def _validate(self) -> list[float]:
        found: dict[int, Tensor] = {}
        for numbers in self._by_length(self.validation):
            counts = [len(self.examples[number].wrong) for number in numbers]
            found.update(zip(numbers, self._log_odds(numbers).split(counts), strict=True))
        return [value for number in self.validation for value in found[number].tolist()]

    def _save(self) -> None:
        groups: dict[Any, Any] = {"weights": self.classifier.weights, "best": self.best}
        groups |= self.optimiser.state_dict()["state"]
        tensors = {f"{key}/{n}": t for key, group in groups.items() for n, t in group.items()}
        write_tensors(self.work / "state.safetensors", "prm state", tensors, asdict(self.progress))

    def _restore(self) -> None:
        if not (path := self.work / "state.safetensors").exists():
            return
        tensors, header = read_tensors(path, "prm state")
        groups: dict[str, dict[str, Tensor]] = {}
        with reading(path):
            for name, tensor in tensors.items():
                key, inner = name.split("/")
                groups.setdefault(key, {})[inner] = tensor.clone()
            self.progress, self.best = Progress(**header), groups.pop("best", {})
            self.classifier.module.load_state_dict(groups.pop("weights"), strict=False)
            moments = {int(key): group for key, group in groups.items()}
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
