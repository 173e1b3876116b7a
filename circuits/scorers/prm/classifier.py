"""A token classifier under training, which computes only what the training needs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from circuits.errors import CircuitsError
from circuits.model import pretrained
from circuits.scorers.prm.conventions import padded, places
from circuits.scorers.prm.examples import Example

_LABELS: dict[str, Any] = {
    "id2label": {0: "wrong", 1: "right"},
    "label2id": {"wrong": 0, "right": 1},
}


class _Reached(Exception):
    """Ends a forward pass early, with the output of the layer that raised it."""


class Classifier:
    """The backbone's first `depth` layers with a new head. The top `layers` of them learn.

    There is no dropout, so a run depends on its seed only through the order of the examples.
    """

    def __init__(
        self,
        folder: Path,
        layers: int | None,
        depth: int | None,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        kind = "AutoModelForTokenClassification"
        self.module = pretrained.load_module(
            kind, folder, device, torch.float32, new_head=True, **_LABELS
        )
        self.module.config.use_cache = False
        self._dtype = dtype
        self._layers = _find_layers(self.module)
        self._keep(depth or len(self._layers))
        if (layers or 0) > len(self._layers):
            raise CircuitsError(f"cannot train {layers} layers of {len(self._layers)}")
        if not pretrained.is_causal(self.module):
            raise CircuitsError("the backbone must be causal, or a step would see the later ones")
        self.frozen_layers = list(self._layers)[:-layers] if layers else []
        self._in_tuples = bool(self.frozen_layers) and isinstance(self._lower([(3, 4)]), tuple)
        self.module.requires_grad_(True)
        embeddings = [part for part in self.module.modules() if isinstance(part, nn.Embedding)]
        for part in (*embeddings, *self.frozen_layers):
            part.requires_grad_(False)
        self.weights: dict[str, Tensor] = {
            name: weight for name, weight in self.module.named_parameters() if weight.requires_grad
        }

    def _keep(self, depth: int) -> None:
        if depth > len(self._layers):
            raise CircuitsError(f"the depth is {depth}, and the backbone's is {len(self._layers)}")
        del self._layers[depth:]
        config = self.module.config
        config.num_hidden_layers = depth
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:depth]

    @torch.no_grad()
    def start_at(self, share_wrong: float) -> None:
        """Make the head give this risk to every step, so that no update goes on learning it."""
        for name, weight in self.weights.items():
            if not name.startswith(f"{self.module.base_model_prefix}."):
                prior = torch.tensor([share_wrong, 1 - share_wrong]).log()
                weight.copy_(prior) if name.endswith("bias") else weight.zero_()

    def _forward(self, sequences: Sequence[tuple[int, ...]]) -> Tensor:
        device = self.module.device
        with torch.autocast(device.type, torch.bfloat16, self._dtype == torch.bfloat16):
            return self.module(**padded(sequences, device)).logits

    @torch.no_grad()
    def _lower(self, sequences: Sequence[tuple[int, ...]]) -> Any:
        def stop(_layer: nn.Module, _given: object, output: object) -> None:
            raise _Reached(output)

        with self.frozen_layers[-1].register_forward_hook(stop):
            try:
                self._forward(sequences)
            except _Reached as reached:
                return reached.args[0]

    def frozen_outputs(self, batch: Sequence[Example]) -> list[Float[Tensor, "token d_model"]]:
        output = self._lower([example.tokens for example in batch])
        rows = output[0] if self._in_tuples else output
        return [row[: len(example.tokens)] for row, example in zip(rows, batch, strict=True)]

    def log_odds(
        self, batch: Sequence[Example], frozen: Sequence[Tensor]
    ) -> Float[Tensor, " step"]:
        """That each labelled step is wrong. `frozen` is what `frozen_outputs` gave, if any."""
        at = places([example.positions for example in batch])
        with ExitStack() as stack:
            if self.frozen_layers:
                known = pad_sequence(list(frozen), batch_first=True).to(self.module.device)
                output = (known,) if self._in_tuples else known
                for layer in self.frozen_layers:
                    stack.enter_context(_replaced(layer, lambda *_, **__: output))
            if hasattr(mlp := getattr(self._layers[-1], "mlp", None), "down_proj"):
                stack.enter_context(_only_at(mlp, at))
            logits = self._forward([example.tokens for example in batch])[at].float()
        return logits[:, 0] - logits[:, 1]


def _find_layers(module: Any) -> nn.ModuleList:
    for part in module.base_model.modules():
        if isinstance(part, nn.ModuleList) and len(part) == module.config.num_hidden_layers:
            return part
    raise CircuitsError(f"cannot find the layers of a {module.config.model_type!r} backbone")


@contextmanager
def _replaced(part: Any, forward: Any) -> Iterator[None]:
    part.forward = forward
    try:
        yield
    finally:
        del part.forward


def _only_at(mlp: Any, at: tuple[Tensor, Tensor]) -> Any:
    """Nothing reads the last MLP's output at other positions, and it is most of its layer."""
    whole = mlp.forward

    def forward(x: Tensor) -> Tensor:
        return torch.zeros_like(x).index_put(at, whole(x[at]).to(x.dtype))

    return _replaced(mlp, forward)
