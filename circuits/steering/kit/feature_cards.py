"""What is known about each feature of a kit. Reading a card needs no model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from circuits.data.prompt import OWN
from circuits.display import draw
from circuits.errors import CircuitsError
from circuits.outputs import check_output
from circuits.statistics import wilson
from circuits.storage import read_json, read_tensors, reading, write_json, write_tensors
from circuits.trace import Feature

BEFORE, AFTER = 12, 3
"""Tokens of a context on each side of the one at which the feature peaks."""
LEVELS = 255
"""A context's activations are stored in this many steps of the feature's highest."""
_QUOTING = ("text", "starts", "places", "levels", "promotes", "suppresses")
"""The tensors that, with the header's vocabulary, hold the cards' texts or tokens of them."""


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
    withheld: bool = False
    """Whether the contexts and tokens are left out, as they are from a user's own problems."""

    def _repr_html_(self) -> str:
        return draw("card_html", self)


class FeatureCards:
    """`cards[feature]` is a `FeatureCard`. Labels are kept apart from the kit, which is fixed."""

    def __init__(self, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
        """`circuits.fitting.cards` describes the two."""
        self._tensors, self._header = tensors, header
        self._arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        self._shares = {(t, Feature(n, i)): share for t, n, i, share in header["shares"]}
        self.bank: str = header["bank"]
        self.labels: dict[Feature, str] = {}
        self.removed: set[Feature] = set()
        """Those whose labels were taken off, and so are not to be kept in a file."""

    def __repr__(self) -> str:
        return f"FeatureCards({self._arrays['fired'].size:,} features)"

    def __getitem__(self, feature: tuple[int, int]) -> FeatureCard:
        at, arrays, words = self._check(feature), self._arrays, self._header.get("vocabulary")
        fired, total = int(arrays["fired"][at]), self._header.get("tokens") or len(arrays["text"])
        figures = {task: self._figures(n, task, at) for n, task in enumerate(self._header["tasks"])}
        if words is None:
            label = self.labels.get(at, "")
            return FeatureCard(at, label, fired / total, total, (), (), (), figures, withheld=True)
        return FeatureCard(
            at,
            self.labels.get(at, ""),
            fired / total,
            total,
            tuple(self._contexts(at)),
            tuple(words[n] for n in arrays["promotes"][at]),
            tuple(words[n] for n in arrays["suppresses"][at]),
            figures,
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
        right, wrong = map(_share, self._arrays["active"][number, :, *at].tolist(), sizes["steps"])
        value, margin = self._arrays["ablation"][number, :, *at].tolist()
        share, problems = self._shares.get((task, at)), sizes["problems"]
        ablation = Interval(value, value - margin, value + margin, problems)
        return TaskFigures(wrong, right, ablation, share and Interval(*share, problems))  # type: ignore[call-arg]

    def label(self, feature: tuple[int, int], text: str) -> None:
        """An empty text removes the label."""
        self.labels[self._check(feature)] = str(text)
        self.removed = self.removed - {feature} if text else self.removed | {self._check(feature)}
        self.labels = {feature: label for feature, label in self.labels.items() if label}

    def save_labels(self, path: str | Path) -> None:
        """Labels that the file has already stay in it, unless they were changed or removed here."""
        check_output(path := Path(path), "labels")
        earlier = self._read_labels(path) if path.exists() and path.stat().st_size else {}
        kept = {feature: text for feature, text in earlier.items() if feature not in self.removed}
        labels = [[*feature, label] for feature, label in sorted((kept | self.labels).items())]
        write_json(path, "labels", {"bank": self.bank, "labels": labels}, indent=1)

    def load_labels(self, path: str | Path) -> None:
        """Adds them to those that are there."""
        self.labels |= self._read_labels(Path(path))

    def _read_labels(self, path: Path) -> dict[Feature, str]:
        stored = read_json(path, "labels")
        with reading(path):
            if stored["bank"] != self.bank:
                raise CircuitsError(f"{path} labels the features of other transcoders")
            return {self._check((n, i)): str(text) for n, i, text in stored["labels"]}

    @property
    def _is_private(self) -> bool:
        is_own = OWN in self._header["tasks"] and not self._header.get("shared")
        return is_own and "vocabulary" in self._header

    def shared(self) -> "FeatureCards":
        """With the user's leave to quote their problems in the kit and in pages."""
        return FeatureCards(self._tensors, {**self._header, "shared": True})

    def for_sharing(self) -> "FeatureCards":
        """With the same labels, and no text or token from a user's own problems."""
        if not self._is_private:
            return self
        tensors = {name: x for name, x in self._tensors.items() if name not in _QUOTING}
        header = {name: x for name, x in self._header.items() if name != "vocabulary"}
        bare = FeatureCards(tensors, header | {"tokens": len(self._arrays["text"])})
        bare.labels = self.labels
        return bare

    def save(self, path: Path) -> None:
        write_tensors(Path(path), "feature cards", self._tensors, self._header)

    def save_in_kit(self, path: Path, kit: Path) -> None:
        """What must not travel with the folder `kit` is saved beside it."""
        if self._is_private:
            self.save(examples_file(kit))
        self.for_sharing().save(path)

    @classmethod
    def load(cls, path: Path) -> "FeatureCards":
        """A kit's, with the examples that lie beside its folder if they are its own."""
        with reading(path):
            cards = cls(*read_tensors(path, "feature cards"))
        beside = examples_file(path.parent)
        if "vocabulary" in cards._header or not beside.is_file():
            return cards
        with reading(beside):
            whole = cls(*read_tensors(beside, "feature cards"))
        is_own = whole.bank == cards.bank and whole._tensors["peak"].equal(cards._tensors["peak"])
        return whole if is_own else cards


def examples_file(kit: Path) -> Path:
    """Outside the kit's folder, so that the folder can be shared."""
    folder = Path(kit).resolve()
    return folder.parent / f"{folder.name}.examples.safetensors"


def _share(count: int, n: int) -> Interval | None:
    return Interval(**vars(share)) if (share := wilson(count, n)) else None
