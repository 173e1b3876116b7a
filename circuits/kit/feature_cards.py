"""What is known about each feature of a kit. Reading a card needs no model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.storage import read_json, read_tensors, reading, write_json, write_tensors
from circuits.trace import Feature

BEFORE, AFTER = 12, 3
"""Tokens of a context on each side of the one at which the feature peaks."""
LEVELS = 255
"""A context's activations are stored in this many steps of the feature's highest."""


class Context(NamedTuple):
    tokens: tuple[str, ...]
    activations: tuple[float, ...]


class Interval(NamedTuple):
    """With its 95% interval, and the size of its sample."""

    value: float
    low: float
    high: float
    n: int


@dataclass(frozen=True)
class TaskFigures:
    """A feature in one task."""

    wrong: Interval | None
    """The share of the model's wrong steps in which it is active."""
    right: Interval | None
    ablation: Interval
    """To first order, what ablating it adds to a right solution's log-probability, in nats."""
    share: Interval | None
    """For an error feature, its share of the measured gain from suppressing the whole set."""


@dataclass(frozen=True)
class FeatureCard:
    feature: Feature
    label: str
    """The user's own."""
    frequency: float
    """The share of tokens at which it is active."""
    sample_tokens: int
    contexts: tuple[Context, ...] = field(repr=False)
    """Where it was most active, the strongest first, and one from a problem at most."""
    promotes: tuple[str, ...]
    """Of the tokens in the cards' texts, those whose logits it raises most directly."""
    suppresses: tuple[str, ...]
    tasks: Mapping[str, TaskFigures]

    def _repr_html_(self) -> str:
        from circuits.viewing.card import card_html

        return card_html(self)


class FeatureCards:
    """`cards[feature]` is a `FeatureCard`. Labels are kept apart from the kit, which is fixed."""

    def __init__(self, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
        """`circuits.fitting.cards` describes the two."""
        self._tensors, self._header = tensors, header
        self._arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        self._shares = {(t, Feature(n, i)): share for t, n, i, share in header["shares"]}
        self.bank: str = header["bank"]
        self.labels: dict[Feature, str] = {}

    def __repr__(self) -> str:
        return f"FeatureCards({self._arrays['fired'].size:,} features)"

    def __getitem__(self, feature: tuple[int, int]) -> FeatureCard:
        at, arrays, words = self._check(feature), self._arrays, self._header["vocabulary"]
        fired, total = int(arrays["fired"][at]), len(arrays["text"])
        return FeatureCard(
            at,
            self.labels.get(at, ""),
            fired / total,
            total,
            tuple(self._contexts(at)),
            tuple(words[n] for n in arrays["promotes"][at]),
            tuple(words[n] for n in arrays["suppresses"][at]),
            {task: self._figures(n, task, at) for n, task in enumerate(self._header["tasks"])},
        )

    def _check(self, feature: object) -> Feature:
        shape = self._arrays["fired"].shape
        if not isinstance(feature, tuple) or len(feature) != 2:
            raise CircuitsError(f"expected Feature(layer, index), not {feature!r}")
        if not all(
            isinstance(n, Integral) and 0 <= int(n) < m for n, m in zip(feature, shape, strict=True)
        ):
            raise CircuitsError(
                f"there is no feature {feature}: the kit has {shape[0]} layers of {shape[1]}"
            )
        return Feature(*map(int, feature))

    def _contexts(self, at: Feature) -> list[Context]:
        arrays, words, contexts = self._arrays, self._header["vocabulary"], []
        for place, levels in zip(arrays["places"][at].tolist(), arrays["levels"][at], strict=True):
            if place >= 0:
                passage = int(np.searchsorted(arrays["starts"], place, "right"))
                first, last = arrays["starts"][passage - 1 : passage + 1].tolist()
                start, stop = max(place - BEFORE, first), min(place + AFTER + 1, last)
                values = levels[start - place + BEFORE :][: stop - start] * (
                    arrays["peak"][at] / LEVELS
                )
                tokens = tuple(words[n] for n in arrays["text"][start:stop])
                contexts.append(Context(tokens, tuple(values.tolist())))
        return contexts

    def _figures(self, number: int, task: str, at: Feature) -> TaskFigures:
        sizes = self._header["tasks"][task]
        right, wrong = map(_wilson, self._arrays["active"][number, :, *at].tolist(), sizes["steps"])
        value, margin = self._arrays["ablation"][number, :, *at].tolist()
        share, problems = self._shares.get((task, at)), sizes["problems"]
        ablation = Interval(value, value - margin, value + margin, problems)
        return TaskFigures(wrong, right, ablation, share and Interval(*share, problems))  # type: ignore[call-arg]

    def label(self, feature: tuple[int, int], text: str) -> None:
        """An empty text removes the label."""
        self.labels[self._check(feature)] = str(text)
        self.labels = {feature: label for feature, label in self.labels.items() if label}

    def save_labels(self, path: str | Path) -> None:
        labels = [[*feature, label] for feature, label in sorted(self.labels.items())]
        write_json(Path(path), "labels", {"bank": self.bank, "labels": labels}, indent=1)

    def load_labels(self, path: str | Path) -> None:
        """Adds them to those that are there."""
        stored = read_json(Path(path), "labels")
        with reading(Path(path)):
            if stored["bank"] != self.bank:
                raise CircuitsError(f"{path} labels the features of other transcoders")
            self.labels |= {self._check((n, i)): str(text) for n, i, text in stored["labels"]}

    def save(self, path: Path) -> None:
        write_tensors(path, "feature cards", self._tensors, self._header)

    @classmethod
    def load(cls, path: Path) -> "FeatureCards":
        with reading(path):
            return cls(*read_tensors(path, "feature cards"))


def _wilson(count: int, n: int) -> Interval | None:
    """In closed form, since a page holds thousands of these."""
    if not n:
        return None
    z = 1.959964
    middle, half = count + z**2 / 2, z * (count * (n - count) / n + z**2 / 4) ** 0.5
    return Interval(count / n, max(middle - half, 0) / (n + z**2), (middle + half) / (n + z**2), n)
