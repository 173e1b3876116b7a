"""What graphs and edits need of a model's features, whatever made them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import torch
from jaxtyping import Float, Int
from torch import Tensor

from transcoders.codes import Code, combine
from transcoders.linear import Linear

if TYPE_CHECKING:
    from transcoders.layer_view import LayerView

Site = Literal["residual", "normalised", "mlp_in"]
"""Before the MLP's norm; after the norm but before its gain; after the gain."""


class FeatureBank(ABC):
    """The features of every layer. A layer's MLP output is described as `output` sums it."""

    d_model: int
    d_sae: int
    k: int | None
    """The width of every code. `None` if it varies, and active features then come first."""
    device: torch.device
    site: Site = "mlp_in"
    source: str | None = None
    """A folder or a hub name that `load` can read them from again."""
    cross_layer = False
    """Whether a feature also writes to the outputs of all later MLPs."""
    needs_inputs = False
    """Whether `encoders` or `output` reads its `inputs`, which must then be recorded."""
    has_encoders = True
    """Whether `code` takes products that the model has not made already."""

    @property
    def streams(self) -> bool:
        """Whether `code` reads files, so that it should be called as seldom as can be."""
        return False

    def __getitem__(self, layer: int) -> "LayerView | Any":
        from transcoders.layer_view import LayerView

        return LayerView(self, range(len(self))[layer])

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Tells these features from any others."""

    @abstractmethod
    def code(self, layer: int, x: Float[Tensor, "... d_model"]) -> Code:
        """`x` is from the bank's site."""

    def code_of(self, layer: int, x: Float[Tensor, "... d_model"], features: Sequence[int]) -> Code:
        """A code that is right for these features, and may lack others."""
        return self.code(layer, x)

    @abstractmethod
    def encoders(
        self, layer: int, indices: Int[Tensor, " n"], inputs: Float[Tensor, "n d_model"]
    ) -> tuple[Float[Tensor, "n d_model"], Float[Tensor, " n"]]:
        """For features that are active at `inputs`, the rows and biases that give their values."""

    @abstractmethod
    def decoders(self, layer: int, indices: Tensor, to: int) -> Float[Tensor, "... d_model"]:
        """What the features write to the output of the MLP `to`, for each unit of activation."""

    @abstractmethod
    def bias(self, layer: int) -> Float[Tensor, " d_model"]: ...

    @abstractmethod
    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "FeatureBank":
        """Use the bank that this returns. `dtype` is that of the encoders' products."""

    def skip(self, layer: int) -> Linear | None:
        """The path from the input straight to the output, if there is one."""
        return None

    def sources(self, to: int) -> range:
        """The layers whose features write to the output of the MLP `to`."""
        return range(0 if self.cross_layer else to, to + 1)

    def targets(self, layer: int) -> range:
        """The MLPs to whose outputs the layer's features write."""
        return range(layer, len(self) if self.cross_layer else layer + 1)

    def write(self, layer: int, code: Code, to: int) -> Float[Tensor, "... d_model"]:
        """Only the decoders of the features in the code are read."""
        used, places = code.indices.unique(return_inverse=True)
        return combine(Code(code.activations, places), self.decoders(layer, used, to))

    def written(self, codes: Sequence[Code] | Mapping[int, Code], to: int) -> Tensor:
        """By the features of all the `sources`. `codes` is indexed by layer."""
        first, *rest = (self.write(layer, codes[layer], to) for layer in self.sources(to))
        return sum(rest, first)

    def output(self, codes: Sequence[Code] | Mapping[int, Code], to: int, inputs: Tensor) -> Tensor:
        """What stands in for the output of the MLP `to`, whose inputs are `inputs`."""
        output, skip = self.written(codes, to) + self.bias(to), self.skip(to)
        return output if skip is None else output + skip(inputs)
