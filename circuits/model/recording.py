"""What the model computed over a span of one sequence: all that a sweep needs."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.model.cache import Prefix
from transcoders import Code
from transcoders.codes import alike

_CODE = ("indices", "activations", "edited")


@dataclass(frozen=True)
class Activity:
    """The state of every layer at some positions."""

    queries: Float[Tensor, "layer position head d_head"]
    attention_scale: Float[Tensor, "layer position 1"]
    output_scale: Float[Tensor, "layer position 1"]
    mlp_scale: Float[Tensor, "layer position 1"]
    mlp_out: Float[Tensor, "layer position d_model"]
    """What was added to the residual stream, edits included."""
    indices: Int[Tensor, "layer position k"]
    activations: Float[Tensor, "layer position k"]
    """Before the edits."""
    edited: Float[Tensor, "layer position k"]
    """After the edits."""
    hidden: Float[Tensor, "layer position d_model"]
    """The residual stream after the layer. It has no width unless it was asked for."""
    inputs: Float[Tensor, "layer position d_model"]
    """What the features read. It has no width unless their bank needs it."""

    def codes(self) -> list[Code]:
        """For each layer, after the edits."""
        return list(map(Code, self.edited, self.indices))

    def trimmed(self) -> "Activity":
        """For codes of any width: without the slots that other sequences of a batch needed."""
        used = ((self.activations != 0) | (self.edited != 0)).flatten(0, 1).any(0).nonzero()
        width = int(used.max()) + 1 if len(used) else 1
        return replace(self, **{name: getattr(self, name)[..., :width] for name in _CODE})

    def without_hidden(self) -> "Activity":
        return replace(self, hidden=self.hidden[..., :0])

    def clone(self) -> "Activity":
        return Activity(*(getattr(self, field.name).clone() for field in fields(self)))

    def __getitem__(self, positions: slice) -> "Activity":
        return Activity(*(getattr(self, field.name)[:, positions] for field in fields(self)))

    @staticmethod
    def join(parts: Sequence["Activity"]) -> "Activity":
        names = [field.name for field in fields(Activity)]
        return Activity(
            *(torch.cat(alike([getattr(part, name) for part in parts]), 1) for name in names)
        )


Part = tuple[Activity, Tensor]
"""What one pass recorded of a row, with the residual stream after the last layer."""


@dataclass(frozen=True)
class Recording:
    """The positions from `start` on, with the keys and values of all that they attend to."""

    start: int
    """Counted from the end of the shared prompt."""
    tokens: tuple[int, ...]
    activity: Activity
    final: Float[Tensor, "position d_model"]
    """The residual stream after the last layer."""
    prefix: Prefix
    keys: Float[Tensor, "layer group all_positions d_head"]
    """From position 0, not from `start`."""
    values: Float[Tensor, "layer group all_positions d_head"]

    def __len__(self) -> int:
        return len(self.tokens)

    def up_to(self, length: int) -> "Recording":
        """Of its first `length` positions."""
        keys, values = (part[:, :, : self.start + length] for part in (self.keys, self.values))
        parts = (self.tokens[:length], self.activity[:length], self.final[:length])
        return Recording(self.start, *parts, self.prefix, keys, values)
