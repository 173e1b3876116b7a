"""What is known about each feature of a kit. Reading a card needs no model."""

import weakref
from collections.abc import Callable, Mapping, Sequence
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
from circuits.text import quoted
from circuits.trace import Feature

BEFORE, AFTER = 12, 3
"""Tokens of a context on each side of the one at which the feature peaks."""
LEVELS = 255
"""A context's activations are stored in this many steps of the feature's highest."""
UNCLEAR, _LEAST_F1 = "unclear", 0.4
"""The label of a feature whose rule fits unseen text worse than this."""
_QUOTING = ("text", "starts", "places", "levels", "promotes", "suppresses", "rules", "fits")
"""The tensors that, with the header's vocabulary and facts, quote the cards' texts."""
_Place = tuple[int, int]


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


class Rule(NamedTuple):
    """Where a feature fires: at more than a quarter of its highest activation."""

    terms: tuple[str, ...]
    """All of them hold there."""
    f1: float
    """On problems that it was not fitted on."""
    firings: int
    """Of the feature in those."""

    def __str__(self) -> str:
        return ", ".join(self.terms)


@dataclass(frozen=True)
class FeatureCard:
    feature: Feature
    label: str
    """The user's own, or else a judge model's, or else its rule, or else `unclear`."""
    labelled_by: str
    """`user`, `model:NAME` or `rule`."""
    rule: Rule | None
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

    def __str__(self) -> str:
        return draw("card_text", self)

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
        """The user's own."""
        self.model_labels: dict[Feature, tuple[str, str]] = {}
        """Each with the name of the model that wrote it."""
        self.on_label: list[weakref.WeakMethod[Callable[[], None]]] = []
        """Called when the labels have changed."""
        self.removed: set[Feature] = set()
        """Those whose labels were taken off, and so are not to be kept in a file."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as that of one of Ray's workers, has no open explorer to tell."""
        return vars(self) | {"on_label": []}

    def __repr__(self) -> str:
        return f"FeatureCards({self._arrays['fired'].size:,} features)"

    def __getitem__(self, feature: tuple[int, int]) -> FeatureCard:
        at, arrays, words = self._check(feature), self._arrays, self._header.get("vocabulary")
        fired, total = int(arrays["fired"][at]), self._header.get("tokens") or len(arrays["text"])
        place = self._place(at)
        tasks = enumerate(self._header["tasks"])
        figures = {task: self._figures(n, task, at, place) for n, task in tasks} if place else {}
        by = f"model:{self.model_labels[at][1]}" if at in self.model_labels else "rule"
        named = (
            at,
            self.meaning(at) or UNCLEAR,
            "user" if at in self.labels else by,
            self.rule(at),
        )
        if words is None or place is None:
            return FeatureCard(*named, fired / total, total, (), (), (), figures, words is None)
        return FeatureCard(
            *named,
            fired / total,
            total,
            tuple(self._contexts(place)),
            tuple(words[n] for n in arrays["promotes"][place]),
            tuple(words[n] for n in arrays["suppresses"][place]),
            figures,
        )

    def _place(self, feature: Feature) -> _Place | None:
        """In the arrays. `None` for a neuron that is too rare to have a whole card."""
        if "kept" not in self._arrays:
            return feature
        found = np.flatnonzero(self._arrays["kept"][feature.layer] == feature.index)
        return (feature.layer, int(found[0])) if len(found) else None

    def rule(self, feature: tuple[int, int]) -> Rule | None:
        """`None` if it fired too seldom, or if no rule beats saying that it fires everywhere."""
        at = self._place(self._check(feature))
        if at is None or "rules" not in self._arrays or not self._arrays["rules"][at].any():
            return None
        terms = (
            [self._header["facts"][n] for n in term if n] for term in self._arrays["rules"][at]
        )
        said = (self._term(at, own[0][0], [value for _, value in own]) for own in terms if own)
        f1, firings = self._arrays["fits"][at].tolist()
        return Rule(tuple(said), f1, int(firings))

    def _term(self, at: _Place, template: str, values: Sequence[str]) -> str:
        """A feature that fires before a token may be promoting it, or holding it back."""
        said, words = template.strip().format(" or ".join(values)), self._header.get("vocabulary")
        for verb in ("promotes", "suppresses") if template == "before {}" and words else ():
            if {quoted(words[n]) for n in self._arrays[verb][at]} >= set(values):  # type: ignore[index]
                return f"{said}, which it {verb}"
        return said

    def meaning(self, feature: tuple[int, int], *, own: bool = True) -> str | None:
        """Its label, or `None` if that is unclear. Without `own`, yours is passed over."""
        at, rule = self._check(feature), self.rule(feature)
        fitting = str(rule) if rule and rule.f1 >= _LEAST_F1 else None
        return (own and self.labels.get(at)) or self.model_labels.get(at, [fitting])[0]

    def topic(self, feature: tuple[int, int]) -> str:
        """What features that are grouped have in common: a label, or the first term of a rule."""
        rule, meaning = self.rule(feature), self.meaning(feature)
        return rule.terms[0] if rule and meaning == str(rule) else meaning or UNCLEAR

    def _changed(self) -> None:
        self.on_label = [own for own in self.on_label if own()]
        for follower in filter(None, [own() for own in self.on_label]):
            follower()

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

    def _contexts(self, at: _Place) -> list[Context]:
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

    def _figures(self, number: int, task: str, feature: Feature, at: _Place) -> TaskFigures:
        sizes = self._header["tasks"][task]
        right, wrong = map(_share, self._arrays["active"][number, :, *at].tolist(), sizes["steps"])
        value, margin = self._arrays["ablation"][number, :, *at].tolist()
        share, problems = self._shares.get((task, feature)), sizes["problems"]
        ablation = Interval(value, value - margin, value + margin, problems)
        return TaskFigures(wrong, right, ablation, share and Interval(*share, problems))  # type: ignore[call-arg]

    def label(self, feature: tuple[int, int], text: str, *, model: str | None = None) -> None:
        """An empty text removes your label. With `model`, it is that model's and not yours."""
        at = self._check(feature)
        if model:
            self.model_labels[at] = (str(text), model)
        elif text:
            self.labels[at], self.removed = str(text), self.removed - {at}
        else:
            self.labels.pop(at, None)
            self.removed = self.removed | {at}
        self._changed()

    def save_labels(self, path: str | Path) -> None:
        """Labels that the file has already stay in it, unless they were changed or removed here."""
        check_output(path := Path(path), "labels")
        earlier, theirs = (
            self._read_labels(path) if path.exists() and path.stat().st_size else ({}, {})
        )
        kept = {feature: text for feature, text in earlier.items() if feature not in self.removed}
        content = {
            "labels": [
                [*feature, label] for feature, label in sorted((kept | self.labels).items())
            ],
            "model_labelled": [
                [*f, *own] for f, own in sorted((theirs | self.model_labels).items())
            ],
        }
        write_json(path, "labels", {"bank": self.bank} | content, indent=1)

    def load_labels(self, path: str | Path) -> None:
        """Adds them to those that are there."""
        own, theirs = self._read_labels(Path(path))
        self.labels |= own
        self.model_labels |= theirs
        self._changed()

    def _read_labels(self, path: Path) -> tuple[dict[Feature, str], dict[Feature, tuple[str, str]]]:
        stored = read_json(path, "labels")
        with reading(path):
            if stored["bank"] != self.bank:
                raise CircuitsError(f"{path} labels the features of other transcoders")
            own = {self._check((n, i)): str(text) for n, i, text in stored["labels"]}
            theirs = stored.get("model_labelled", ())
            return own, {self._check((n, i)): (str(text), str(by)) for n, i, text, by in theirs}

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
        header = {
            name: x for name, x in self._header.items() if name not in ("vocabulary", "facts")
        }
        bare = FeatureCards(tensors, header | {"tokens": len(self._arrays["text"])})
        bare.labels = self.labels  # a model's labels may quote the examples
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
