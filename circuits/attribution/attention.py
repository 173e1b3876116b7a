"""One layer's attention, with its pattern frozen, as a linear map that gradients go back through.

Nearly all of a sweep's products are here, and most carry little of a target's gradient. So a target
may have a floor. A position is *faint* if the gradient's length there, times the length of what the
heads wrote there, is below it. That product bounds the summed effect of all paths through them.

1. The gradient to the few positions that attention reads most, its sinks, is exact.
2. To the others, the faint positions' gradients go back as one sum, along their mean pattern.
3. What reaches a position's values stops there, if it is below a fiftieth of the floor.

The summed effect that this moves or drops is known, and is given as `skipped`. So a target's inputs
still add up to it.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional

from circuits.model.network import Network
from circuits.model.recording import Recording

BLOCK = 192
"""Positions that are worked on together. A pattern's blocks above the diagonal are skipped."""
_SINKS, _AT_VALUES = 6, 0.02


class Passed(NamedTuple):
    """The effects that end in a layer's attention."""

    outside: Float[Tensor, "target 2"]
    """Of the shared prompt, and of the context."""
    biases: Float[Tensor, " target"]
    skipped: Float[Tensor, " target"]


class Attention:
    """On the first `length` positions of the recording."""

    def __init__(
        self, network: Network, recording: Recording, layer: int, length: int, *, skips: bool
    ) -> None:
        self.number, self._block, self._groups = layer, network.blocks[layer], network.n_groups
        self._heads = network.n_heads // network.n_groups
        activity = recording.activity[:length]
        norm, value = self._block.attention_norm, self._block.value
        self._gain = norm.gain * activity.attention_scale[layer]
        self._output_scale = activity.output_scale[layer]
        self._value_bias = value.bias if norm.bias is None else value(norm.bias)
        self._patterns: list[Float[Tensor, "group position head source"]] = []
        values = recording.values[layer, :, recording.start :][:, :length]
        self._read = self._attend(recording, activity.queries[layer], values if skips else None)
        if skips:
            self._values = values.transpose(0, 1).flatten(1)
            self._written = self._written_for(self._read)
            self._sizes = self._written[2].norm(dim=-1), self._values.norm(dim=-1)
            self._find_sinks(length)

    def _attend(
        self, recording: Recording, queries: Tensor, own: Tensor | None
    ) -> Float[Tensor, "source position head_and_d_head"]:
        """Keeps the patterns. Returns what was read from the shared prompt, from the context, and
        from any values of the recording's `own`."""
        layer, start, shared = self.number, recording.start, len(recording.prefix)
        keys = torch.cat([recording.prefix.keys[layer], recording.keys[layer]], 1)
        values = [recording.prefix.values[layer], recording.values[layer, :, :start]]
        read, end = [], 0
        for block in queries.unflatten(1, (self._groups, -1)).transpose(0, 1).split(BLOCK, 1):
            size, end = block.shape[1], end + block.shape[1]
            scores = block.flatten(1, 2) @ keys[:, : shared + start + end].mT
            later = scores.new_full((size, size), -torch.inf).triu(1)
            (scores := scores.unflatten(1, (size, -1)))[..., -size:] += later[:, None]
            positions = torch.arange(end - size, end, device=keys.device) + shared + start
            scores = self._block.reach(scores, positions[:, None]).flatten(1, 2)
            parts = scores.softmax(-1).split([shared, start, end], -1)
            self._patterns.append(parts[2].contiguous().unflatten(1, (size, -1)))
            sources = values if own is None else [*values, own[:, :end]]
            read.append(torch.stack([on @ v for on, v in zip(parts, sources, strict=False)]))
        return torch.cat(read, 2).unflatten(2, (len(queries), -1)).transpose(1, 2).flatten(2)

    def _written_for(self, read: Tensor) -> Float[Tensor, "source position d_model"]:
        """To the residual stream: for each source, and then for the output's bias."""
        out, after = self._block.out, self._block.after_attention
        written = out.linear(read)
        if out.bias is not None:
            written = torch.cat([written, out.bias.expand_as(written[:1])])
        return written * after.gain * self._output_scale if after else written

    def _find_sinks(self, length: int) -> None:
        """With the patterns' columns for them, and the output's weight by head."""
        read = self._gain.new_zeros(length)
        for pattern in self._patterns:
            read[: pattern.shape[3]] += pattern.sum((0, 1, 2))
        readers = torch.arange(length, 0, -1, device=read.device) + _SINKS
        self._sinks = (read / readers).topk(min(_SINKS, length)).indices
        columns = [
            own[..., self._sinks.clamp(max=own.shape[3] - 1)] * (self._sinks < own.shape[3])
            for own in self._patterns
        ]
        self._to_sinks = torch.cat(columns, 1).transpose(0, 1).flatten(1)
        self._by_head = self._block.out.weight.T.float()
        if after := self._block.after_attention:
            self._to_sinks = self._to_sinks * self._output_scale
            self._by_head = self._by_head * after.gain

    def backward(self, gradient: Float[Tensor, "target position d_model"]) -> Passed:
        """Along every path. Adds to `gradient` in place."""
        count, length, _ = gradient.shape
        out, after = self._block.out, self._block.after_attention
        d_out = after.back(gradient, self._output_scale[:length]) if after else gradient
        nothing = gradient.new_zeros(count)
        biases = nothing if out.bias is None else d_out.sum(1) @ out.bias
        d_read = out.back(d_out)
        outside = d_read.flatten(1) @ self._read[:2, :length].flatten(1).T
        d_values = self._to_values(d_read, None, length)
        d_normed = self._block.value.back(d_values).mul_(self._gain[:length])
        gradient += self._block.attention_norm.centred(d_normed)
        if self._value_bias is not None:
            biases = biases + d_values.sum(1) @ self._value_bias
        return Passed(outside, biases, nothing)

    def backward_above(
        self, floors: Float[Tensor, " target"], gradient: Float[Tensor, "target position d_model"]
    ) -> Passed:
        """Along the paths that are above each target's floor."""
        (count, length, _), block = gradient.shape, self._block
        ends = gradient.flatten(1) @ self._written[:, :length].flatten(1).T
        biases, skipped = ends[:, 3:].sum(1), ends[:, 2]
        sizes = gradient.norm(dim=-1)
        strong = sizes * self._sizes[0][:length] > floors[:, None]
        d_values = self._from_strong(gradient, strong)
        d_values += self._from_faint(gradient, ~strong, sizes)
        reached = self._sinks < length
        d_values[:, self._sinks[reached]] = self._at_sinks(gradient)[:, reached]
        strong = d_values.norm(dim=-1) * self._sizes[1][:length] > _AT_VALUES * floors[:, None]
        strong[:, self._sinks[reached]] = True
        targets, at = strong.nonzero().T
        rows = d_values[targets, at]
        d_normed = block.attention_norm.centred(block.value.back(rows).mul_(self._gain[at]))
        gradient.view(count * length, -1).index_add_(0, targets * length + at, d_normed)
        skipped = skipped.index_add(0, targets, -torch.linalg.vecdot(rows, self._values[at]))
        if self._value_bias is not None:
            biases = biases.index_add(0, targets, rows @ self._value_bias)
        return Passed(ends[:, :2], biases, skipped)

    def _from_strong(self, gradient: Tensor, strong: Bool[Tensor, "target position"]) -> Tensor:
        if not strong.any():
            return gradient.new_zeros(*strong.shape, self._values.shape[1])
        used, (targets, at) = strong.any(0), strong.nonzero().T
        d_out, after = gradient[targets, at], self._block.after_attention
        rows = self._block.out.back(after.back(d_out, self._output_scale[at]) if after else d_out)
        d_read = rows.new_zeros(len(gradient), int(used.sum()), rows.shape[1])
        d_read[targets, used.cumsum(0)[at] - 1] = rows
        return self._to_values(d_read, used, len(used))

    def _from_faint(self, gradient: Tensor, faint: Tensor, sizes: Tensor) -> Tensor:
        (count, length), after = faint.shape, self._block.after_attention
        scales = faint * self._output_scale[:length, 0] if after else faint.float()
        summed = (scales[:, None] @ gradient)[:, 0]
        d_read = self._block.out.back(summed * after.gain if after else summed)
        weights = functional.normalize(sizes * scales, 1, dim=1)
        mean = gradient.new_zeros(self._groups, count, self._heads, length)
        for own, pattern in zip(weights.split(BLOCK, 1), self._patterns, strict=False):
            part = (own @ pattern[:, : own.shape[1]].flatten(2)).unflatten(2, (self._heads, -1))
            mean[..., : part.shape[3]] += part[..., :length]
        by_head = d_read.view(count, self._groups, self._heads, -1)
        return (mean.permute(1, 0, 3, 2) @ by_head).transpose(1, 2).flatten(2)

    def _at_sinks(self, gradient: Tensor) -> Float[Tensor, "target sink group_and_d_head"]:
        """The pattern comes before the projection, which then has a row for each sink alone."""
        (count, length, width), heads = gradient.shape, self._groups * self._heads
        mixed = (self._to_sinks[:length].T @ gradient).view(count, heads, -1, width)
        each = mixed.transpose(0, 1).flatten(1, 2) @ self._by_head.unflatten(0, (heads, -1)).mT
        each = each.view(self._groups, self._heads, count, len(self._sinks), -1)
        return each.sum(1).permute(1, 2, 0, 3).flatten(2)

    def _to_values(
        self, d_read: Tensor, used: Bool[Tensor, " position"] | None, length: int
    ) -> Float[Tensor, "target position group_and_d_head"]:
        """From the gradient at what the heads read, at every position or at those `used`."""
        count, total = len(d_read), None
        # [group, position, head, target and d_head], so that the product sums a group's heads
        d_read = d_read.unflatten(2, (self._groups, self._heads, -1)).permute(2, 1, 3, 0, 4)
        d_read, stop = d_read.flatten(3), d_read.shape[1]
        for start in reversed(range(0, length, BLOCK)):
            pattern = self._patterns[start // BLOCK][:, : length - start, :, :length]
            if used is not None:
                pattern = pattern.index_select(1, used[start : start + BLOCK].nonzero()[:, 0])
            block, stop = d_read[:, stop - pattern.shape[1] : stop], stop - pattern.shape[1]
            if total is None:  # the last block reaches every position
                total = pattern.flatten(1, 2).mT @ block.flatten(1, 2)
            elif pattern.numel():
                total[:, : pattern.shape[3]] += pattern.flatten(1, 2).mT @ block.flatten(1, 2)
        assert total is not None
        return total.unflatten(2, (count, -1)).permute(2, 1, 0, 3).flatten(2)
