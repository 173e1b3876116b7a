"""SAELens's transcoders: objects, or a folder for each with `cfg.json` and its weights."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from transcoders.errors import TranscoderError
from transcoders.features import Site
from transcoders.formats.files import Tensors, naming, opened, site_of
from transcoders.lazy import Lazy
from transcoders.published import Activation, Layer

_ACTIVATIONS: dict[str, Activation] = {
    "transcoder": "relu",
    "skip_transcoder": "relu",
    "jumprelu_transcoder": "jump_relu",
    "jumprelu_skip_transcoder": "jump_relu",
    "topk_transcoder": "top_k",
    "topk_skip_transcoder": "top_k",
}
_HF_HOOKS = {
    "pre_feedforward_layernorm.input": "hook_resid_mid",
    "pre_feedforward_layernorm.output": "mlp.hook_in",
    "pre_feedforward_layernorm": "mlp.hook_in",
    "mlp.input": "mlp.hook_in",
    "mlp.output": "mlp.hook_out",
    "post_feedforward_layernorm.output": "hook_mlp_out",
    "post_feedforward_layernorm": "hook_mlp_out",
}
"""Those that mean one site in every architecture. Gemma's `post_attention_layernorm` does not."""
_ROWS = 4096


def read(folder: Path) -> list[Layer] | None:
    layers = []
    for path in sorted(folder.rglob("sae_weights.safetensors")):
        with naming(settings := path.with_name("cfg.json")):
            config = json.loads(settings.read_text("utf-8-sig"))
        with opened(path) as tensors:
            layers.append(_layer(config, tensors))
    return _in_order(layers) or None


def adopt(transcoders: Sequence[Any]) -> list[Layer]:
    layers = []
    for transcoder in transcoders:
        if not hasattr(transcoder, "cfg") or not hasattr(transcoder, "state_dict"):
            raise TranscoderError(f"expected SAELens transcoders, not {type(transcoder).__name__}")
        tensors = Tensors({name: Lazy.of(t) for name, t in transcoder.state_dict().items()})
        layers.append(_layer(transcoder.cfg.to_dict(), tensors))
        tensors.finish()
    return _in_order(layers)


def _in_order(layers: Sequence[tuple[int, Layer]]) -> list[Layer]:
    numbers = sorted(number for number, _ in layers)
    if numbers != list(range(len(layers))):
        raise TranscoderError(f"one transcoder is needed for each layer, and these are {numbers}")
    return [dict(layers)[number] for number in numbers]


def _layer(config: dict[str, Any], tensors: Tensors) -> tuple[int, Layer]:
    if (activation := _ACTIVATIONS.get(config.get("architecture", ""))) is None:
        raise TranscoderError(
            f"its architecture is {config.get('architecture')!r}: "
            f"expected one of {', '.join(_ACTIVATIONS)}"
        )
    if config.get("normalize_activations") not in (None, "none"):
        raise TranscoderError("it rescales its input (normalize_activations): fold that in first")
    if config.get("apply_b_dec_to_input"):
        raise TranscoderError("it takes b_dec off its input, as SAELens's transcoders never do")
    hooks = config | config.get("metadata", {})
    site, before_norm = _sites(hooks)
    encoder, decoder, b_enc = tensors.lazy("W_enc").T, tensors.lazy("W_dec"), tensors.whole("b_enc")
    if config.get("rescale_acts_by_decoder_norm"):
        parts = (decoder.read(slice(n, n + _ROWS)) for n in range(0, decoder.shape[0], _ROWS))
        norms = torch.cat([rows.norm(dim=-1) for rows in parts]).clamp(min=1e-8)
        encoder, decoder, b_enc = encoder.scaled(norms), decoder.scaled(1 / norms), b_enc * norms
    return int(hooks["hook_name"].split(".")[1]), Layer(
        encoder,
        decoder.view(slice(None), None),
        b_enc,
        tensors.whole("b_dec"),
        activation,
        config.get("k") if activation == "top_k" else None,
        # Its JumpReLU has a ReLU too.
        tensors.whole("threshold").clamp(min=0) if activation == "jump_relu" else None,
        tensors.optional("W_skip"),
        site,
        before_norm,
    )


def _sites(hooks: dict[str, Any]) -> tuple[Site, bool]:
    """What it reads, and whether it writes before the norm that may follow the MLP.

    A name in `transformers` is where the set was trained. SAELens has mistranslated some of those.
    """
    reads, writes = hooks.get("hook_name"), hooks.get("hook_name_out")
    if theirs := hooks.get("hf_hook_name"):
        reads = _HF_HOOKS.get(_within_layer(theirs), reads)
    if theirs := hooks.get("hf_hook_name_out"):
        writes = _HF_HOOKS.get(_within_layer(theirs), writes)
    return site_of(reads, writes), str(writes).endswith("mlp.hook_out")


def _within_layer(name: str) -> str:
    return re.sub(r"^.*?\.\d+\.", "", name)
