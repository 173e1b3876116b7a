"""Turn a question about a step into the graph that answers it."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from circuits.attribution.building import Budget, explain
from circuits.attribution.gradients import with_gradients
from circuits.attribution.graph import Graph
from circuits.attribution.roots import Logits, feature_root, logit_roots, top_logits
from circuits.errors import CircuitsError
from circuits.model.editing import Schedule, check_edits
from circuits.model.loading import Model
from circuits.model.recording import Recording
from circuits.trace import Edit, Feature, Step
from transcoders import FeatureBank

_MATTERS = re.compile(r"[\d()*/+=<>-]|\b(?:true|false|not|and|or)\b", re.IGNORECASE)
_PROSE = 0.1
"""In a step that calculates, what another token's doubt counts for: many words would do."""
_BLAMED = 0.8
"""The share of a flagged step's weight that goes by the detector's blame."""


@torch.no_grad()
def explain_prompt(
    model: Model,
    bank: FeatureBank,
    recording: Recording,
    top: int,
    budget: Budget,
    schedule: Schedule | None,
) -> Graph:
    """The graph of the likeliest tokens after the recording."""
    if not isinstance(top, int) or top < 1:
        raise CircuitsError(f"top is {top!r}, and must be a whole number from 1")
    wanted = top_logits(model.network, recording, top)
    roots, tokens = logit_roots(model.network, recording, wanted), wanted.tokens.tolist()
    graph = explain(model, bank, recording, roots, tokens[0], budget)
    graph = replace(graph, candidates=tuple(str(model.tokenizer.decode([t])) for t in tokens))
    return with_gradients(graph, model.network, bank, recording, schedule)


@dataclass(frozen=True)
class Question:
    """The fields are those of `Reasoner.graph`. Bad ones are refused before the model runs."""

    model: Model
    bank: FeatureBank
    step: Step
    at: int | slice | str | None = None
    rather_than: str | None = None
    feature: Feature | None = None
    rival: int | None = None
    """In place of `rather_than`, a token for the one place that `at` names."""

    def __post_init__(self) -> None:
        self._span()
        if self.feature is not None:
            check_edits([Edit(self.feature)], self.bank)
            if self.rather_than is not None:
                raise CircuitsError("a graph explains a feature or a choice of token, not both")
        if self.rather_than is not None:
            self._rival(self.rather_than)

    @torch.no_grad()
    def answer(self, recording: Recording, budget: Budget, schedule: Schedule | None) -> Graph:
        """`recording` ends at the position that predicts the step's last token."""
        network, tokens = self.model.network, (*recording.tokens, self.step.tokens[-1])
        span, rival, first = self._span(), self.rival, len(recording) - len(self.step.tokens)
        if self.rather_than is not None:
            place, rival = self._rival(self.rather_than)
            span = range(place, place + 1)
        if self.feature is None:
            positions = torch.tensor(span, device=network.device) + first
            wanted = Logits(positions, positions.new_tensor(tokens)[positions + 1], rival=rival)
            roots = logit_roots(network, recording, wanted)
            roots = replace(roots, weights=self._weights(span, roots.weights))
        else:
            roots = feature_root(
                network, self.bank, recording, *self._peak(self.feature, recording)
            )
        end, verdict = int(roots.positions.max()) + 1, self.step.verdict
        at = None if verdict.suspects_token is None else first + verdict.suspects_token
        if at is not None:
            budget = replace(budget, wanted=[(n, at, index) for n, index in verdict.suspects])
        recording = recording.up_to(end)
        graph = explain(self.model, self.bank, recording, roots, tokens[end], budget)
        named = None if rival is None else (rival, str(self.model.tokenizer.decode([rival])))
        graph = replace(graph, suspects=verdict.suspects, suspects_at=at, rival=named)
        return with_gradients(graph, network, self.bank, recording, schedule)

    def _weights(self, span: range, doubts: Tensor) -> Tensor:
        """The budget goes to the tokens at risk: those that are blamed, or else that calculate."""
        texts, verdict = (
            [self.model.decode([token]) for token in self.step.tokens],
            self.step.verdict,
        )
        matters = [1.0 if _MATTERS.search(texts[place]) else _PROSE for place in span]
        weights = functional.normalize(doubts * doubts.new_tensor(matters), 1, 0)
        blame = doubts.new_zeros(len(texts))
        if verdict.flagged and verdict.token_risks:
            risks = doubts.new_tensor(verdict.token_risks)
            blame = risks * functional.pad((1 - risks).cumprod(0), (1, -1), value=1)
        if verdict.suspects_token is not None:
            blame[verdict.suspects_token] += blame.max() or 1
        if not (blame := blame[span.start : span.stop]).any():
            return weights
        return weights.lerp(functional.normalize(blame, 1, 0), _BLAMED)

    def _offsets(self) -> list[int]:
        """Where each token starts in the step's text, and where the last one ends."""
        tokens = self.step.tokens
        return [len(self.model.decode(tokens[:count])) for count in range(len(tokens) + 1)]

    def _characters(self) -> tuple[int, int]:
        if not isinstance(self.at, str):
            span, offsets = self._span(), self._offsets()
            return offsets[span[0]], offsets[span[-1] + 1]
        if not self.at or self.at not in self.step.text:
            raise CircuitsError(f"{self.at!r} is not in the step {self.step.text!r}")
        start = self.step.text.rindex(self.at)
        return start, start + len(self.at)

    def _span(self) -> range:
        """The numbers of the step's tokens that `at` names."""
        every, at = range(len(self.step.tokens)), self.at
        if isinstance(at, str):
            (start, stop), bounds = self._characters(), enumerate(pairwise(self._offsets()))
            inside = [n for n, (a, b) in bounds if a < stop and (start < b or start == a)]
            return range(inside[0], inside[-1] + 1)
        try:
            span = every if at is None else every[at]
        except (IndexError, TypeError, ValueError):
            span = range(0)
        span = range(span, span + 1) if isinstance(span, int) else span
        if not span or span.step != 1:
            raise CircuitsError(f"at={at!r} names no run of the step's {len(every)} tokens")
        return span

    def _rival(self, other: str) -> tuple[int, int]:
        """With `other` in place of the span: the first token that differs, and what it becomes."""
        if not isinstance(other, str):
            raise CircuitsError(f"rather_than takes text, not {other!r}")
        text, first, (start, stop) = self.step.text, self._span()[0], self._characters()
        if self.at is None:
            if len(self.model.encode(other)) < 2:
                raise CircuitsError(f"say with `at` what {other!r} replaces, or give a whole step")
            start, stop = len(text) - len(text.lstrip()), len(text.rstrip())
            other = other.strip()
        first = max(first - 1, 0)  # a minus sign, for one, joins the token before it
        changed = self.model.encode(text[self._offsets()[first] : start] + other + text[stop:])
        if other != text[start:stop]:
            pairs = zip(self.step.tokens[first:], [*changed, self.model.end_token], strict=False)
            for place, (said, rival) in enumerate(pairs, first):
                if said != rival:
                    return place, rival
        raise CircuitsError(f"{other!r} does not part from what the model wrote")

    def _peak(self, feature: Feature, recording: Recording) -> tuple[int, int, int]:
        """The layer, position and slot at which the feature is most active."""
        (layer, index), activity = feature, recording.activity
        values = activity.activations[layer].abs() * (activity.indices[layer] == index)
        first, span = len(recording) - len(self.step.tokens), self._span()
        # A named token is where the feature fires: one after the position that predicts it.
        first += self.at is not None
        start, stop = first + span.start, first + span.stop
        if start >= len(recording):
            raise CircuitsError("the model reads a step's last token only for the next step")
        if self.at is None and not values[start:stop].any():
            start = 0
        if not values[start:stop].any():
            where = "up to the end of this step" if self.at is None else f"at {self.at!r}"
            raise CircuitsError(f"{Feature(layer, index)} is not active {where}")
        position, slot = divmod(int(values[start:stop].argmax()), values.shape[1])
        return layer, start + position, slot
