"""To and from TransformerLens, which rewrites any module and tokenizer that it is given."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from circuits.errors import CircuitsError
from circuits.model.pretrained import load_part


def bridge_around(module: Any, tokenizer: Any, *, sharing: bool) -> Any:
    """Around a copy of the module. With `sharing`, its weights are in the same memory."""
    from transformer_lens.model_bridge import TransformerBridge

    shared = module.parameters() if sharing else ()
    twin = deepcopy(module, {id(p): nn.Parameter(p.detach(), p.requires_grad) for p in shared})
    with torch.random.fork_rng(devices=[]):
        return TransformerBridge.boot_transformers(
            module.name_or_path,
            hf_model=twin.eval(),
            tokenizer=deepcopy(tokenizer),
            device=str(module.device),
        )


def tokenizer_behind(bridge: Any) -> Any:
    """A bridge's tokenizer adds a start token, whether or not the model's own does."""
    if (given := bridge.tokenizer) is None:
        raise CircuitsError("the bridge has no tokenizer: give one with tokenizer=")
    if given("a")["input_ids"] == given("a", add_special_tokens=False)["input_ids"]:
        return given
    with suppress(CircuitsError):
        own = given.name_or_path and load_part("AutoTokenizer", given.name_or_path)
        if own and own.get_vocab() == given.get_vocab():
            own.chat_template = given.chat_template
            return own
    raise CircuitsError(
        "the bridge's tokenizer adds a start token, and its files are not there to say whether the "
        "model's own does: give that one with tokenizer="
    )
