"""Put transcoders in the place of a `TransformerBridge`'s MLPs: a replacement model."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor

from transcoders.bank import Bank
from transcoders.errors import TranscoderError
from transcoders.topk import TopKTranscoder


@contextmanager
def splice(
    bridge: Any, bank: Bank, layers: Iterable[int] | None = None, start: int = 1
) -> Iterator[None]:
    """Replace the MLPs of `layers` (all by default) with their transcoders, with no residue.

    Positions before `start` keep their real MLPs. Transcoders are not trained on the first, whose
    huge activations hold the attention sink, nor on a shared prompt. Run whole sequences, without
    a key-value cache. On exit these hooks are removed, and no others.
    """
    if not isinstance(bank, Bank):
        raise TranscoderError("only a Bank of this package's own transcoders can be spliced")
    with ExitStack() as hooks:
        for layer in range(len(bank)) if layers is None else set(layers):
            if not 0 <= layer < len(bank):
                raise TranscoderError(f"layer {layer} is not between 0 and {len(bank) - 1}")
            _replace(bridge, bank[layer], start, hooks)
        yield


def _replace(bridge: Any, transcoder: TopKTranscoder, start: int, hooks: ExitStack) -> None:
    inputs: list[Tensor] = []

    def read(_site: Any, _args: Any, mlp_in: Tensor) -> None:
        inputs[:] = [mlp_in]

    def write(_site: Any, _args: Any, mlp_out: Tensor) -> Tensor:
        replaced = transcoder.output(transcoder.code(inputs.pop()))
        replaced[:, :start] = mlp_out[:, :start]
        return replaced

    metadata = transcoder.cfg.metadata
    for name, hook in ((metadata.hook_name, read), (metadata.hook_name_out, write)):
        hooks.enter_context(bridge.hook_dict[name].register_forward_hook(hook))
