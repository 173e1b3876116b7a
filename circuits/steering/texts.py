"""Read and edit any text: a plain prompt, or a solution under its task's prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from circuits.display import draw
from circuits.errors import CircuitsError
from circuits.model.editing import Schedule
from circuits.model.engine import Engine, Program, Read, Write, Written
from circuits.model.loading import Model
from circuits.model.recording import Recording
from circuits.model.requests import Predict, Prediction
from circuits.model.row import Row
from circuits.text import as_typed, quoted
from circuits.trace import Edit, Feature
from transcoders import FeatureBank

MULTIPLES = (0, 0.25, 0.5, 0.75, 1, 1.5, 2)
_FOLLOWING = 16
"""The most tokens that a sweep writes at each strength."""


@dataclass(frozen=True, repr=False)
class Sweep:
    """The model's next token, and the rest of its line, at each strength of some edits."""

    features: str
    kind: str
    """What the strengths are: each edit's `scale` or `value`, or a `multiple` of its change."""
    strengths: tuple[float, ...]
    probabilities: dict[str, tuple[float, ...]]
    """By token, for those that are among the likeliest at some strength."""
    texts: tuple[str, ...]

    def __repr__(self) -> str:
        lines = []
        for number, (strength, text) in enumerate(zip(self.strengths, self.texts, strict=True)):
            chances = (f"{quoted(t)} {own[number]:.2f}" for t, own in self.probabilities.items())
            lines.append(f"{self.kind} {strength:<5g} {'  '.join(chances)}  | {as_typed(text)}")
        return "\n".join(lines)

    def figure(self) -> Any:
        """A plotly figure."""
        return draw("sweep_figure", self)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.figure()._repr_mimebundle_(**options)


def at_strength(edit: Edit, kind: str, strength: float) -> Edit:
    if kind == "value" or (kind == "multiple" and edit.value is not None):
        value = strength * (edit.value or 0) if kind == "multiple" else strength
        return replace(edit, scale=0.0, value=value)
    if edit.value is not None:
        raise CircuitsError(f"{edit} sets a value: sweep its values, or give no scales")
    return replace(edit, scale=strength if kind == "scale" else 1 + strength * (edit.scale - 1))


@dataclass(frozen=True)
class Text:
    """Tokens that follow an engine's shared prompt, with the edits that they are read under."""

    model: Model
    bank: FeatureBank
    engine: Engine
    tokens: tuple[int, ...]
    edits: tuple[Edit, ...]

    @property
    def schedule(self) -> Schedule | None:
        return Schedule(self.edits) if self.edits else None

    def _begin(self, row: Row, more: Sequence[Edit] = ()) -> None:
        row.tokens = list(self.tokens)
        row.add_edits((*self.edits, *more))

    def recording(self, *, hidden: bool = False) -> Recording:
        """Of every token."""

        def program(row: Row) -> Program[Recording]:
            self._begin(row)
            row.tokens.append(self.model.end_token)  # a row's last token is never read
            return (yield Read(record=True, hidden=hidden))

        return self.engine.run_one(program)

    def for_a_graph(self) -> Recording:
        """With no shared prompt, the first token's MLPs are left to the residues: transcoders are
        not trained on its huge activations."""
        recording = self.recording(hidden=True)
        if len(recording.prefix):
            return recording
        activity, first = recording.activity, recording.activity.indices.new_zeros(1)
        blank = {n: getattr(activity, n).index_fill(1, first, 0) for n in ("activations", "edited")}
        return replace(recording, activity=replace(activity, **blank))

    def activations(self) -> Tensor:
        activity = self.recording().activity
        values, indices = (
            part.transpose(0, 1).cpu() for part in (activity.edited, activity.indices)
        )
        places = torch.cat([values.nonzero()[:, :2], indices[values != 0][:, None]], 1)
        shape = (len(self.tokens), len(self.bank), self.bank.d_sae)
        return torch.sparse_coo_tensor(
            places.T, values[values != 0], shape, check_invariants=False
        ).coalesce()

    def complete(self, limit: int) -> str:
        def program(row: Row) -> Program[Written]:
            self._begin(row)
            return (yield Write(lambda new: new[-1] in self.model.end_tokens, self._room(limit)))

        return self.model.decode(self.engine.run_one(program).tokens)

    def _room(self, limit: int) -> int:
        return min(limit, self.engine.room - len(self.tokens))

    def sweep(
        self, edits: Sequence[Edit], kind: str, strengths: Sequence[float], top: int
    ) -> Sweep:
        def ends(new: Sequence[int]) -> bool:
            return new[-1] in self.model.end_tokens or "\n" in self.model.decode(new[-1:])

        def program(strength: float, row: Row) -> Program[tuple[Tensor, str]]:
            self._begin(row, [at_strength(edit, kind, strength) for edit in edits])
            prediction: Prediction = yield Predict()
            row.cached -= 1
            written = yield Write(ends, self._room(_FOLLOWING))
            return prediction.logits.softmax(-1).cpu(), self.model.decode(written.tokens)

        found = dict(self.engine.run([partial(program, strength) for strength in strengths]))
        chances, texts = zip(*(found[number] for number in sorted(found)), strict=True)
        table = torch.stack(chances)
        likeliest = table.amax(0).topk(min(top, table.shape[1])).indices.tolist()
        names = [str(self.model.tokenizer.decode([token])) for token in likeliest]
        columns = dict(zip(names, map(tuple, table[:, likeliest].T.tolist()), strict=True))
        features = ", ".join(dict.fromkeys(str(Feature(*edit.feature)) for edit in edits))
        return Sweep(features, kind, tuple(strengths), columns, texts)
