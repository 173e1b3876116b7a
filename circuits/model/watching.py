"""Notice when a model changes under a network that was made from it.

A network shares some tensors with the model and keeps packed copies of others, so after any change
it would compute a mixture of the old model and the new.
"""

from typing import Any

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.checkpoint import differences, settings_of
from transcoders.pages import is_mapped

_GLANCE = 8


class Watch:
    """torch counts writes to a tensor, but not those through `.data`, so values are kept too."""

    def __init__(self, module: Any) -> None:
        self._module, self._settings = module, settings_of(module.config)
        self._parameters = list(module.parameters())
        self._marks = self._read_marks()
        weights = [parameter.detach() for parameter in self._parameters]
        self._few = [_spread(weight) for weight in weights]
        self._many = [line for weight in weights for line in _cross(weight)]
        self._few_values, self._many_values = _bits(self._few), _bits(self._many)
        self._sums: list[int] | None = None
        self._others: list[Watch] = []

    def closely(self) -> "Watch":
        """From now on `check` reads every weight, which costs as much as one token's pass."""
        self._sums = _sums(self._parameters)
        return self

    def also(self, module: Any) -> None:
        """For a module that the user holds as this model."""
        self._others.append(Watch(module).closely())

    def _read_marks(self) -> list[tuple[int, int]]:
        return [(p.data_ptr(), 0 if p.is_inference() else p._version) for p in self._parameters]

    def glance(self) -> None:
        """Cheap enough for every forward pass."""
        if self._read_marks() != self._marks or not _bits(self._few).equal(self._few_values):
            raise _changed("its weights were trained, edited or moved")
        for other in self._others:
            other.glance()

    def check(self) -> None:
        """For the start of a run."""
        self.glance()
        if set(map(id, self._module.parameters())) != set(map(id, self._parameters)):
            raise _changed("it has other parameters, such as an adapter's")
        differs = self._sums is not None and _sums(self._parameters) != self._sums
        if differs or not _bits(self._many).equal(self._many_values):
            raise _changed("its weights were edited")
        if changed := differences(self._settings, settings_of(self._module.config)):
            raise _changed("; ".join(changed.values()))
        for other in self._others:
            other.check()


def _spread(weight: Tensor) -> Tensor:
    """A view of a few entries."""
    line = weight.diagonal() if weight.ndim == 2 and not is_mapped(weight) else _cross(weight)[0]
    return line[:: len(line) // _GLANCE + 1]


def _cross(weight: Tensor) -> list[Tensor]:
    """Views that hold an entry of every row and of every column.

    A column of a matrix that was left in its file would bring all of it into memory.
    """
    if is_mapped(weight):
        return [weight[0]]
    return [weight[0], weight[:, 0]] if weight.ndim == 2 else [weight.flatten()]


def _bits(views: list[Tensor]) -> Tensor:
    """So that NaN equals itself."""
    return torch.cat(views).view(torch.uint8)


def _sums(weights: list[Tensor]) -> list[int]:
    """Of each one's bits, which a change of any one entry changes."""
    flat = (weight.detach().reshape(-1).view(torch.uint8) for weight in weights)
    aligned = (b if len(b) % 8 or b.storage_offset() % 8 else b.view(torch.int64) for b in flat)
    return [int(own.sum()) for own in aligned]


def _changed(how: str) -> CircuitsError:
    return CircuitsError(
        f"the model has changed since it was loaded ({how}): give it to circuits.load again"
    )
