"""Apply edits inside a forward pass.

An edit adds `(scale - 1) * activation * W_dec[feature]` to the real MLP's output, and for a
cross-layer feature to the later ones too. The residue is never computed, so it cannot cancel the
edit, and a scale of 1 adds exactly nothing. A feature that is set to a value where it is inactive
gets a further slot in the code, and no other feature makes way for it.
"""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.errors import CircuitsError, listed
from circuits.model.network import LayerState
from circuits.model.neurons import read_code
from circuits.model.recording import Activity, alike
from circuits.trace import Edit, Feature
from transcoders import Code, FeatureBank


def check_edits(edits: Iterable[Edit], bank: FeatureBank) -> tuple[Edit, ...]:
    """The edits, if every one names a feature of `bank`, a finite scale and a real range."""
    edits = tuple(listed(edits, "edits"))
    for edit in edits:
        if not isinstance(edit, Edit) or not isinstance(edit.feature, tuple):
            raise CircuitsError(f"expected Edit(Feature(layer, index), scale), not {edit!r}")
        limits = (len(bank), bank.d_sae)
        if len(edit.feature) != 2 or not all(map(_within, edit.feature, limits)):
            raise CircuitsError(
                f"there is no feature {edit.feature}: layers run from 0 to {len(bank) - 1}, "
                f"and indices from 0 to {bank.d_sae - 1}"
            )
        for name, size in (("scale", edit.scale), ("value", edit.value or 0)):
            if not isinstance(size, Real) or not math.isfinite(size):
                raise CircuitsError(f"the {name} of {edit.feature} is {size!r}, not a number")
        if edit.value is not None and edit.scale:
            raise CircuitsError(f"the edit of {edit.feature} has a scale and a value: give one")
        bounds = [bound for bound in (edit.start, edit.stop) if bound is not None]
        if not all(_within(bound, math.inf) for bound in bounds) or bounds != sorted(bounds):
            raise CircuitsError(
                f"the edit of {edit.feature} runs from {edit.start} to {edit.stop}: "
                "positions are whole numbers from 0, in order"
            )
    return edits


def _within(number: object, limit: float) -> bool:
    return isinstance(number, Integral) and 0 <= int(number) < limit


def places(features: Iterable[Feature]) -> tuple[Tensor, Tensor]:
    """The features' layers and indices, to index a `[layer, d_sae]` table on any device."""
    layers, indices = torch.tensor(list(features), dtype=torch.long).view(-1, 2).T
    return layers, indices


def without_idle(edits: Iterable[Edit], earlier: Sequence[Edit] = ()) -> tuple[Edit, ...]:
    """Less those of scale 1 that undo no other, which would only keep a repair off the feature."""
    edits = tuple(edits)
    changed = {edit.feature for edit in (*earlier, *edits) if edit.scale != 1}
    return tuple(edit for edit in edits if edit.feature in changed)


class Setting(NamedTuple):
    """What the edits do at one position."""

    scales: Float[Tensor, "layer d_sae"]
    """On the CPU."""
    values: Mapping[Feature, float] = {}


class Schedule:
    """What a list of edits does at each position. For a feature, the last wins."""

    def __init__(self, edits: Sequence[Edit], bank: FeatureBank) -> None:
        self._edits, self._bank = edits, bank
        self._bounds = {bound or 0 for edit in edits for bound in (edit.start, edit.stop)}
        self._tables: dict[int, Setting | None] = {}

    def at(self, position: int) -> Setting | None:
        """`None` where no edit acts."""
        segment = sum(bound <= position for bound in self._bounds)
        if segment not in self._tables:
            self._tables[segment] = self._table(position)
        return self._tables[segment]

    def _table(self, position: int) -> Setting | None:
        acting = {edit.feature: edit for edit in self._edits if edit.acts_at(position)}
        scales = {feature: float(edit.scale) for feature, edit in acting.items()}
        values = {feature: float(e.value) for feature, e in acting.items() if e.value is not None}
        return Setting(scale_table(scales, self._bank), values) if acting else None


def scale_table(scales: Mapping[Feature, float], bank: FeatureBank) -> Float[Tensor, "layer d_sae"]:
    table = torch.ones(len(bank), bank.d_sae)
    table[places(scales)] = table.new_tensor(list(scales.values()))
    return table


class FeatureTap:
    """Reads the features in one forward pass, applies edits, and keeps the layers' states."""

    def __init__(
        self,
        bank: FeatureBank,
        settings: Sequence[Setting | None],
        *,
        record: bool = False,
        hidden: bool = False,
        code: bool = False,
        differentiate: bool = False,
    ) -> None:
        """`settings` has one for each token of the pass."""
        self._bank, self._record, self._hidden = bank, record, hidden
        self._reads, self._differentiate = record or code or differentiate, differentiate
        self.nudges: list[Float[Tensor, "token k"]] = []
        """With `differentiate`, zeros that are added to each active feature's scale."""
        self.outputs: list[Float[Tensor, "token d_model"]] = []
        """And what each MLP wrote."""
        self._codes: list[Code] = []
        self.seconds = 0.0
        """Spent on finding the active features."""
        self._layers: list[tuple[Tensor, ...]] = []
        self._changes: dict[int, Code] = {}
        self._edited_layers: frozenset[int] = frozenset()
        self._scales: Float[Tensor, "table layer d_sae"] | None = None
        self._values: list[Mapping[Feature, float]] = []
        if distinct := {id(own.scales): own for own in settings if own}:
            tables = [own.scales for own in distinct.values()]
            self._scales = torch.stack([torch.ones_like(tables[0]), *tables]).to(bank.device)
            self._values = [{}, *(own.values for own in distinct.values())]
            changed = (self._scales != 1).any(2).any(0).nonzero()[:, 0]
            self._edited_layers = frozenset(changed.tolist())
            order = {key: number for number, key in enumerate(distinct, start=1)}
            which = [[order[id(own.scales)] if own else 0] for own in settings]
            self._which: Int[Tensor, "token 1"] = torch.tensor(which, device=bank.device)

    def _set(self, layer: int, code: Code, edited: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The activations before the edits, the indices, and the activations after them."""
        activations, indices = code
        named = sorted({index for own in self._values for at, index in own if at == layer})
        if not named:
            return activations, indices, edited
        table = [[own.get(Feature(layer, n), 0.0) for n in named] for own in self._values]
        values, more = edited.new_tensor(table)[self._which[:, 0]], indices.new_tensor(named)
        active = (indices[..., None] == more) & (activations != 0)[..., None]
        edited = edited + (active * values[:, None]).sum(-1)  # its scale was 0
        return (
            functional.pad(activations, (0, len(named))),
            torch.cat([indices, more.expand_as(values)], 1),
            torch.cat([edited, values * ~active.any(1)], 1),
        )

    def _edited(self, layer: int, code: Code) -> tuple[Tensor, Tensor, Tensor]:
        """As `_set`, with the scales too. Notes the change."""
        activations, indices = code
        edited = activations
        if self._scales is not None and layer in self._edited_layers:
            edited = activations * self._scales[self._which, layer, indices]
            activations, indices, edited = self._set(layer, code, edited)
            self._changes[layer] = Code(edited - activations, indices)
        if self._differentiate:
            self.nudges.append(torch.zeros_like(edited, requires_grad=True))
            change = edited.detach() * self.nudges[-1]
            if layer in self._edited_layers:
                change = change + edited - activations
            self._changes[layer] = Code(change, indices)
        return activations, indices, edited

    def _with_changes(self, layer: int, output: Tensor) -> Tensor:
        for source in self._bank.sources(layer):
            if source in self._changes:
                output = output + self._bank.write(source, self._changes[source], layer)
        return output

    def edit(self, layer: int, output: Tensor, code: Callable[[], Code]) -> Tensor:
        """An MLP's output under the edits. `code` is asked for only in a layer that has any."""
        if layer in self._edited_layers:
            self._edited(layer, code())
        return self._with_changes(layer, output)

    def _code(self, layer: int, state: LayerState) -> Code:
        began = time.perf_counter()
        code = read_code(self._bank, layer, state)
        self.seconds += time.perf_counter() - began
        return code

    def __call__(self, layer: int, state: LayerState) -> Tensor:
        if not self._reads:
            return self.edit(layer, state.mlp_out, lambda: self._code(layer, state))
        activations, indices, edited = self._edited(layer, self._code(layer, state))
        self._codes.append(Code(edited.detach(), indices))
        output = self._with_changes(layer, state.mlp_out)
        if self._differentiate:
            self.outputs.append(output)
        if self._record:
            frozen = (state.queries, state.attention_scale, state.output_scale, state.mlp_scale)
            nothing = output.new_zeros(len(output), 0)
            hidden = state.residual + output if self._hidden else nothing
            inputs = state.at(self._bank.site) if self._bank.needs_inputs else nothing
            self._layers.append((*frozen, output, indices, activations, edited, hidden, inputs))
        return output

    def code(self) -> Code:
        """`[layer, token, k]`, on the CPU, after the edits."""
        activations, indices = (torch.stack(alike(own)) for own in zip(*self._codes, strict=True))
        return Code(activations.cpu(), indices.int().cpu())

    def activity(self) -> Activity:
        return Activity(*(torch.stack(alike(parts)) for parts in zip(*self._layers, strict=True)))
