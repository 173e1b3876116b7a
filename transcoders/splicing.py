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
    a key-value cache. Each layer's activations, `[batch, position, d_sae]`, are at the hook
    `blocks.L.mlp.hook_features`. On exit these hooks are removed, and no others.
    """
    if not isinstance(bank, Bank):
        raise TranscoderError("only a Bank of this package's own transcoders can be spliced")
    if not hasattr(bridge, "hook_dict"):
        raise TranscoderError(
            f"expected a TransformerBridge, as reasoner.model.bridge is, not {type(bridge)}"
        )
    with ExitStack() as hooks:
        for layer in range(len(bank)) if layers is None else set(layers):
            if not 0 <= layer < len(bank):
                raise TranscoderError(f"layer {layer} is not between 0 and {len(bank) - 1}")
            _replace(bridge, bank[layer], start, hooks)
        yield


def _replace(bridge: Any, transcoder: TopKTranscoder, start: int, hooks: ExitStack) -> None:
    from transformer_lens.hook_points import HookPoint

    inputs, features = list[Tensor](), HookPoint()
    features.name = name = transcoder.cfg.metadata.hook_name.replace("hook_in", "hook_features")
    # A bridge has no public way to take a hook point for a while.
    if bridge._hook_registry.setdefault(name, features) is not features:
        raise TranscoderError(f"{name} is spliced already")
    hooks.callback(bridge._hook_registry.pop, name)

    def read(_site: Any, _args: Any, mlp_in: Tensor) -> None:
        inputs[:] = [mlp_in]

    def write(_site: Any, _args: Any, mlp_out: Tensor) -> Tensor:
        activations, indices = transcoder.code(inputs.pop())
        dense = activations.new_zeros(*indices.shape[:-1], transcoder.cfg.d_sae)
        dense = features(dense.scatter(-1, indices, activations))
        replaced = dense @ transcoder.W_dec + transcoder.b_dec
        replaced[:, :start] = mlp_out[:, :start]
        return replaced

    metadata = transcoder.cfg.metadata
    for site, hook in ((metadata.hook_name, read), (metadata.hook_name_out, write)):
        hooks.enter_context(bridge.hook_dict[site].register_forward_hook(hook))
