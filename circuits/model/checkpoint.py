"""Which model this is: its weights, and the settings that decide what they compute."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from circuits.model.architectures import Decoder

_SETTINGS = (
    *("model_type", "num_attention_heads", "use_parallel_residual", "sliding_window"),
    *("rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon"),
    *("hidden_act", "hidden_activation", "activation_function"),
    *("query_pre_attn_scalar", "scale_attn_weights", "scale_attn_by_inverse_layer_idx"),
    *("attn_logit_softcapping", "final_logit_softcapping"),
)
"""With the rotary settings and the layers' types, all of a config that the forward pass reads."""
SMALL_WEIGHTS = "gains, biases and positions"


@dataclass(frozen=True)
class Checkpoint:
    """Which model a kit was fitted on. The fingerprint and settings decide, and not the name."""

    name: str
    revision: str | None
    fingerprint: str
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """What the fingerprint leaves out. Empty if a kit did not record it."""

    @property
    def identity(self) -> str:
        """For filing results that depend on the model."""
        both = (self.fingerprint, sorted(self.settings.items()))
        return hashlib.sha256(repr(both).encode()).hexdigest()

    def __str__(self) -> str:
        return f"{self.name} (weights {self.fingerprint[:12]})"


def checkpoint_of(decoder: Decoder, config: Any, name: str, revision: str | None) -> Checkpoint:
    settings = settings_of(config) | {SMALL_WEIGHTS: _sampled(_small_weights(decoder))[:12]}
    return Checkpoint(name, revision, fingerprint_of(decoder), settings)


def fingerprint_of(decoder: Decoder) -> str:
    """A hash of a sample of every matrix: quick, and any fine-tuning of them changes it."""
    matrices = [decoder.embedding, decoder.unembedding, decoder.final_norm.gain]
    for block in decoder.blocks:
        products = (block.query, block.key, block.value, block.out, block.gate, block.up)
        matrices += [affine.weight for affine in (*products, block.down) if affine]
    return _sampled(matrices)


def _small_weights(decoder: Decoder) -> list[Tensor]:
    parts = [decoder.final_norm, *(part for b in decoder.blocks for part in vars(b).values())]
    found = [getattr(part, name, None) for part in parts for name in ("gain", "bias")]
    return [one for one in (*found, decoder.position_embedding) if isinstance(one, Tensor)]


def _sampled(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        sample = tensor.flatten()[:: tensor.numel() // 1021 + 1]
        digest.update(sample.float().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()


def settings_of(config: Any) -> dict[str, Any]:
    """Flat, for JSON. What is unset, or set to what leaving it out means, is left out."""
    text = config.get_text_config()
    found = {name: getattr(text, name, None) for name in _SETTINGS}
    kinds = getattr(text, "layer_types", None) or ()
    found["sliding layers"] = [n for n, kind in enumerate(kinds) if "sliding" in kind] or None
    rope = getattr(text, "rope_parameters", None) or {}
    for kind, own in {"": rope, **rope}.items():
        for name, value in own.items() if isinstance(own, dict) else ():
            usual = (name, value) in (("rope_type", "default"), ("partial_rotary_factor", 1))
            if not (usual or isinstance(value, dict) or name == "type"):
                found[f"{kind} rotary {name}".strip()] = value
    return {name: value for name, value in found.items() if value is not None}


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """By setting, in words."""
    return {
        name: f"{name}: {then.get(name, 'unset')} then, {now.get(name, 'unset')} now"
        for name in {**then, **now}
        if then.get(name) != now.get(name)
    }
