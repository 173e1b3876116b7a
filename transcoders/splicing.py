"""Put transcoders in the place of a `TransformerBridge`'s MLPs: a replacement model."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from transcoders.codes import Code, from_dense, to_dense
from transcoders.errors import TranscoderError
from transcoders.features import FeatureBank

_READS = {"residual": "ln2.hook_in", "normalised": "ln2.hook_normalized", "mlp_in": "mlp.hook_in"}


@contextmanager
def splice(
    bridge: Any, bank: FeatureBank, layers: Iterable[int] | None = None, start: int = 1
) -> Iterator[None]:
    """Replace the MLPs of `layers` (all by default) with their transcoders, with no residue.

    Positions before `start` keep their real MLPs. Transcoders are not trained on the first, whose
    huge activations hold the attention sink, nor on a shared prompt. Run whole sequences, without
    a key-value cache. Each layer's activations, `[batch, position, d_sae]`, are at the hook
    `blocks.L.mlp.hook_features`. On exit these hooks are removed, and no others.
    """
    if not isinstance(bank, FeatureBank):
        raise TranscoderError(f"expected a bank, as reasoner.kit.bank is, not {type(bank)}")
    if not hasattr(bridge, "hook_dict"):
        raise TranscoderError(
            f"expected a TransformerBridge, as reasoner.model.bridge is, not {type(bridge)}"
        )
    replaced = set(range(len(bank)) if layers is None else layers)
    if outside := replaced - set(range(len(bank))):
        raise TranscoderError(f"layer {min(outside)} is not between 0 and {len(bank) - 1}")
    codes, inputs = dict[int, Code](), dict[int, Tensor]()

    def read(layer: int, features: Any, _site: Any, _args: Any, x: Tensor) -> None:
        inputs[layer] = x.float()
        codes[layer] = from_dense(features(to_dense(bank[layer].code(inputs[layer]), bank.d_sae)))

    def write(layer: int, _site: Any, _args: Any, mlp_out: Tensor) -> Tensor:
        output = bank.output(codes, layer, inputs.pop(layer)).to(mlp_out.dtype)
        return torch.cat([mlp_out[:, :start], output[:, start:]], 1)

    with ExitStack() as hooks:
        for layer in {source for to in replaced for source in bank.sources(to)}:
            site = bridge.hook_dict[f"blocks.{layer}.{_READS[bank.site]}"]
            hook = partial(read, layer, _feature_hook(bridge, layer, hooks))
            hooks.enter_context(site.register_forward_hook(hook))
        for layer in replaced:
            site = bridge.hook_dict[f"blocks.{layer}.hook_mlp_out"]
            hooks.enter_context(site.register_forward_hook(partial(write, layer)))
        yield


def _feature_hook(bridge: Any, layer: int, hooks: ExitStack) -> Any:
    from transformer_lens.hook_points import HookPoint

    features = HookPoint()
    features.name = name = f"blocks.{layer}.mlp.hook_features"
    # A bridge has no public way to take a hook point for a while.
    if bridge._hook_registry.setdefault(name, features) is not features:
        raise TranscoderError(f"{name} is spliced already")
    hooks.callback(bridge._hook_registry.pop, name)
    return features
