"""Apply edits inside a forward pass.

An edit adds `(scale - 1) * activation * W_dec[feature]` to the real MLP's output, and for a
cross-layer feature to the later ones too. The residue is never computed, so it cannot cancel the
edit, and a scale of 1 adds exactly nothing. A feature that is set to a value where it is inactive
gets a further slot in the code, and no other feature makes way for it.
"""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from numbers import Integral, Real
from operator import itemgetter

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.errors import CircuitsError, listed
from circuits.model.network import LayerState
from circuits.model.neurons import read_code
from circuits.model.recording import Activity
from circuits.trace import Edit, Feature
from transcoders import Code, FeatureBank
from transcoders.codes import alike, stacked

_LAYER, _SETTING = 2**32, 2**48
"""A scale is found by one number, of its setting, its layer and its index."""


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


@dataclass(frozen=True, eq=False)
class Setting:
    """What the edits do at one position."""

    scales: Mapping[Feature, float]
    values: Mapping[Feature, float] = field(default_factory=dict)

    @cached_property
    def changed(self) -> dict[int, list[int]]:
        """By layer, the features whose scale is not 1."""
        named = sorted(feature for feature, scale in self.scales.items() if scale != 1)
        return {layer: [index for _, index in own] for layer, own in groupby(named, itemgetter(0))}

    @cached_property
    def table(self) -> tuple[Int[Tensor, " feature"], Float[Tensor, " feature"]]:
        """Each feature's key, in order, and its scale."""
        named = sorted(self.scales)
        keys = torch.tensor([layer * _LAYER + index for layer, index in named], dtype=torch.long)
        return keys, torch.tensor([float(self.scales[feature]) for feature in named])


class Schedule:
    """What a list of edits does at each position. For a feature, the last wins."""

    def __init__(self, edits: Sequence[Edit]) -> None:
        self._edits = edits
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
        return Setting(scales, values) if acting else None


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
        inputs: Sequence[int] = (),
        differentiate: bool = False,
    ) -> None:
        """`settings` has one for each token of the pass. Without `code`, a record's codes have no
        width. `inputs` are the tokens of which to keep what the features read."""
        self._bank, self._record, self._hidden = bank, record, hidden
        self._reads, self._differentiate = code or differentiate, differentiate
        self._kept = torch.tensor(inputs, device=bank.device) if inputs else None
        self.inputs: list[Float[Tensor, "kept d_model"]] = []
        self.nudges: list[Float[Tensor, "token k"]] = []
        """With `differentiate`, zeros that are added to each active feature's scale."""
        self.outputs: list[Float[Tensor, "token d_model"]] = []
        """And what each MLP wrote."""
        self._codes: list[Code] = []
        self.seconds = 0.0
        """Spent on finding the active features."""
        self._layers: list[tuple[Tensor, ...]] = []
        self._changes: dict[int, Code] = {}
        self._settings = settings
        self._distinct = distinct = list(dict.fromkeys(filter(None, settings)))
        self._edited_layers = {layer for own in distinct for layer in own.changed}
        self._values = [{}, *(own.values for own in distinct)]
        if self._edited_layers:
            order = {own: number for number, own in enumerate([None, *distinct])}
            self._which = torch.tensor([[order[own]] for own in settings], device=bank.device)
            keys = torch.cat([own.table[0] + order[own] * _SETTING for own in distinct])
            self._keys = keys.to(bank.device)
            self._scales = torch.cat([own.table[1] for own in distinct]).to(bank.device)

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
        if layer in self._edited_layers:
            keys = self._which * _SETTING + layer * _LAYER + indices
            found = torch.searchsorted(self._keys, keys).clamp(max=len(self._keys) - 1)
            edited = activations * self._scales[found].where(self._keys[found] == keys, 1)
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

    def edit(self, layer: int, output: Tensor, inputs: Callable[[], Tensor]) -> Tensor:
        """An MLP's output under the edits. Only the tokens that have any in it are encoded."""
        if layer in self._edited_layers:
            rows = [n for n, own in enumerate(self._settings) if own and layer in own.changed]
            named = sorted({n for own in self._distinct for n in own.changed.get(layer, ())})
            at = torch.tensor(rows, device=self._bank.device)
            code = self._timed(lambda: self._bank.code_of(layer, inputs()[at], named))
            whole = (
                own.new_zeros(len(output), own.shape[1]).index_copy(0, at, own) for own in code
            )
            self._edited(layer, Code(*whole))
        return self._with_changes(layer, output)

    def _timed(self, read: Callable[[], Code]) -> Code:
        began = time.perf_counter()
        code = read()
        self.seconds += time.perf_counter() - began
        return code

    def __call__(self, layer: int, state: LayerState) -> Tensor:
        bank, x = self._bank, state.at(self._bank.site)
        nothing = x.new_zeros(len(x), 0)
        if self._kept is not None:
            self.inputs.append(x[self._kept])
        if self._reads or (layer in self._edited_layers and not bank.has_encoders):
            code = self._timed(lambda: read_code(bank, layer, state))
            activations, indices, edited = self._edited(layer, code)
            self._codes.append(Code(edited.detach(), indices))
            output = self._with_changes(layer, state.mlp_out)
        else:
            activations, indices, edited = nothing, nothing.long(), nothing
            output = self.edit(layer, state.mlp_out, lambda: x)
        if self._differentiate:
            self.outputs.append(output)
        if self._record:
            frozen = (state.queries, state.attention_scale, state.output_scale, state.mlp_scale)
            hidden = state.residual + output if self._hidden else nothing
            inputs = x if bank.needs_inputs else nothing
            self._layers.append((*frozen, output, indices, activations, edited, hidden, inputs))
        return output

    def code(self) -> Code:
        """`[layer, token, k]`, on the CPU, after the edits."""
        return on_cpu(stacked(self._codes))

    def activity(self) -> Activity:
        return Activity(*(torch.stack(alike(parts)) for parts in zip(*self._layers, strict=True)))


def on_cpu(code: Code) -> Code:
    return Code(code.activations.cpu(), code.indices.int().cpu())
