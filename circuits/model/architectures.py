"""Where each architecture keeps its weights, and what it does with them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.parts import Affine, Block, Norm, Reach, Rotary

_FIXED_ROTARIES = ("default", "linear", "llama3", "yarn")
"""The others change with a text's length, so a cache of keys would not hold."""
_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts")


@dataclass(frozen=True)
class Decoder:
    embedding: Tensor
    blocks: list[Block]
    final_norm: Norm
    unembedding: Tensor
    embedding_scale: float = 1.0
    position_embedding: Tensor | None = None
    parallel: bool = False
    """Whether a layer's MLP reads what its attention reads, and not what that wrote."""
    logit_cap: float | None = None


class _Weights:
    """A module's own matrices, and its vectors in float32."""

    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        self.config, self.dtype = module.config.get_text_config(), dtype
        named = module.named_parameters(remove_duplicate=False)
        self._named = {bare_name(name): parameter for name, parameter in named}
        if any(".lora_" in name for name in self._named):
            raise CircuitsError("the model has adapters: give their folder, or merge them into it")
        self._read = cache(lambda own: own.detach() if own.ndim > 1 else own.detach().float())
        self._running = [b for name, b in module.named_buffers() if name.endswith("inv_freq")]
        self.rotary = cache(lambda kind: self._as_running(self._rotary(kind)))
        self.d_head: int = head_width(self.config)

    def __contains__(self, name: str) -> bool:
        return name in self._named

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise CircuitsError(
                f"the model has no {name}: give a causal language model with its head"
            )
        return self._read(self._named[name])

    def bias(self, name: str) -> Tensor | None:
        return self[bias] if (bias := f"{name}.bias") in self else None

    def affine(self, name: str, *, transposed: bool = False) -> Affine:
        weight = self[f"{name}.weight"]
        return Affine(weight.T if transposed else weight, self.bias(name), self.dtype)

    def norm(self, name: str) -> Norm:
        names = ("rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon")
        epsilon = next(getattr(self.config, n) for n in names if hasattr(self.config, n))
        gain = self[f"{name}.weight"]
        is_gemma = self.config.model_type.startswith("gemma")
        return Norm(1 + gain if is_gemma else gain, self.bias(name), epsilon)

    def split(self, joint: Affine, blocks: int) -> list[Affine]:
        """Queries, keys and values, of which there is a run in each of so many blocks of rows."""

        def third(rows: Tensor, number: int) -> Tensor:
            return rows.unflatten(0, (blocks, 3, -1))[:, number].flatten(0, 1)

        bias = joint.bias
        return [
            Affine(third(joint.weight, n), None if bias is None else third(bias, n), self.dtype)
            for n in range(3)
        ]

    def _as_running(self, rotary: Rotary) -> Rotary:
        """A module works out its frequencies when it is built, and may have rounded them since."""
        ours = rotary.frequencies.cpu()
        alike = [b.float().cpu() for b in self._running if b.shape == ours.shape]
        if alike and not any(b.allclose(ours, rtol=0.01, atol=1e-6) for b in alike):
            raise CircuitsError(
                "the model does not run with the rotary settings in its config, such as "
                "rope_theta: they were changed after it was built, so build it again"
            )
        return rotary

    def _rotary(self, kind: str | None) -> Rotary:
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        device, settings = next(iter(self._named.values())).device, self.config.rope_parameters
        own = settings.get(kind, settings)
        if (name := own.get("rope_type", "default")) != "default":
            by_kind = {"layer_type": kind} if kind in settings else {}
            frequencies, factor = ROPE_INIT_FUNCTIONS[name](self.config, **by_kind)
            return Rotary(frequencies.to(device), factor)
        width = int(self.d_head * own.get("partial_rotary_factor", 1))
        steps = torch.arange(0, width, 2, device=device) / width
        return Rotary(1.0 / own["rope_theta"] ** steps)


def head_width(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _activation(name: str) -> Callable[[Tensor], Tensor]:
    from transformers.activations import ACT2FN

    return ACT2FN[name].forward


def _llama(weights: _Weights) -> Decoder:
    """Mistral and Qwen too."""
    blocks = [_llama_block(weights, layer) for layer in range(weights.config.num_hidden_layers)]
    embedding, final = weights["model.embed_tokens.weight"], weights.norm("model.norm")
    return Decoder(embedding, blocks, final, weights["lm_head.weight"])


def _llama_block(weights: _Weights, layer: int) -> Block:
    config, at = weights.config, f"model.layers.{layer}."
    kinds = None if config.model_type in ("llama", "mistral") else config.layer_types
    kind = kinds[layer] if kinds else None
    slides = kind == "sliding_attention" or config.model_type == "mistral"
    query, key, value, out = (weights.affine(f"{at}self_attn.{name}_proj") for name in "qkvo")
    gate, up, down = (weights.affine(f"{at}mlp.{name}_proj") for name in ("gate", "up", "down"))
    normed = f"{at}self_attn.q_norm.weight" in weights
    return Block(
        *(weights.norm(f"{at}input_layernorm"), query, key, value, out),
        *(weights.norm(f"{at}post_attention_layernorm"), gate, up, down),
        _activation(getattr(config, "hidden_activation", None) or config.hidden_act),
        weights.d_head**-0.5,
        weights.rotary(kind),
        Reach(config.sliding_window if slides else None),
        weights.norm(f"{at}self_attn.q_norm") if normed else None,
        weights.norm(f"{at}self_attn.k_norm") if normed else None,
    )


def _gemma(weights: _Weights) -> Decoder:
    config, plain = weights.config, _llama(weights)
    cap = config.attn_logit_softcapping if config.model_type == "gemma2" else None
    blocks = [
        replace(
            block,
            after_attention=block.mlp_norm,
            mlp_norm=weights.norm(f"model.layers.{layer}.pre_feedforward_layernorm"),
            after_mlp=weights.norm(f"model.layers.{layer}.post_feedforward_layernorm"),
            score_scale=config.query_pre_attn_scalar**-0.5,
            reach=replace(block.reach, cap=cap),
        )
        for layer, block in enumerate(plain.blocks)
    ]
    scale, logit_cap = config.hidden_size**0.5, config.final_logit_softcapping
    return replace(plain, blocks=blocks, embedding_scale=scale, logit_cap=logit_cap)


def _gpt2(weights: _Weights) -> Decoder:
    config, blocks = weights.config, []
    for layer in range(config.n_layer):
        at, names = (
            f"transformer.h.{layer}.",
            ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"),
        )
        joint, out, up, down = (weights.affine(at + name, transposed=True) for name in names)
        query, key, value = weights.split(joint, 1)
        scale = weights.d_head**-0.5 if config.scale_attn_weights else 1.0
        blocks.append(
            Block(
                *(weights.norm(f"{at}ln_1"), query, key, value, out),
                *(weights.norm(f"{at}ln_2"), None, up, down),
                _activation(config.activation_function),
                scale / (layer + 1) if config.scale_attn_by_inverse_layer_idx else scale,
            )
        )
    tokens, positions = (weights[f"transformer.{name}.weight"] for name in ("wte", "wpe"))
    final = weights.norm("transformer.ln_f")
    return Decoder(tokens, blocks, final, weights["lm_head.weight"], position_embedding=positions)


def _neox(weights: _Weights) -> Decoder:
    config, blocks = weights.config, []
    for layer in range(config.num_hidden_layers):
        at = f"gpt_neox.layers.{layer}."
        joint, out = (weights.affine(f"{at}attention.{n}") for n in ("query_key_value", "dense"))
        up, down = (weights.affine(f"{at}mlp.dense_{name}") for name in ("h_to_4h", "4h_to_h"))
        query, key, value = weights.split(joint, config.num_attention_heads)
        blocks.append(
            Block(
                *(weights.norm(f"{at}input_layernorm"), query, key, value, out),
                *(weights.norm(f"{at}post_attention_layernorm"), None, up, down),
                *(_activation(config.hidden_act), weights.d_head**-0.5, weights.rotary(None)),
            )
        )
    embedding, final = (
        weights["gpt_neox.embed_in.weight"],
        weights.norm("gpt_neox.final_layer_norm"),
    )
    head = weights["embed_out.weight" if "embed_out.weight" in weights else "lm_head.weight"]
    return Decoder(embedding, blocks, final, head, parallel=config.use_parallel_residual)


_ARCHITECTURES = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), _llama),
    **dict.fromkeys(("gemma2", "gemma3", "gemma3_text"), _gemma),
    "gpt2": _gpt2,
    "gpt_neox": _neox,
}


def read_decoder(module: Any, dtype: torch.dtype) -> Decoder:
    refuse_unsupported(module.config)
    return _ARCHITECTURES[module.config.model_type](_Weights(module, dtype))


def refuse_unsupported(config: Any) -> None:
    """Raise for a model that would not be reproduced, or traced, exactly."""
    name, text = config.model_type, config.get_text_config()
    if name not in _ARCHITECTURES:
        is_mixture = any(getattr(text, field, None) for field in _EXPERTS)
        why = " is a mixture of experts, which cannot be traced exactly" * is_mixture
        raise CircuitsError(
            f"the {name!r} architecture{why or ' is not supported'}: "
            f"the supported ones are {', '.join(_ARCHITECTURES)}"
        )
    rope = getattr(text, "rope_parameters", None) or {}
    settings = [own for own in (rope, *rope.values()) if isinstance(own, dict)]
    kinds = {own.get("rope_type", "default") for own in settings}
    unsupported = {f"{kind!r} rotary scaling": kind not in _FIXED_ROTARIES for kind in kinds} | {
        "quantised weights": getattr(config, "quantization_config", None),
        "cross-attention": getattr(text, "add_cross_attention", False),
        "bidirectional attention": getattr(text, "use_bidirectional_attention", False),
    }
    for feature, present in unsupported.items():
        if present:
            raise CircuitsError(f"a {name} model with {feature} is not supported")


def mlp_ends(model_type: str, layer: int) -> tuple[str, str]:
    """The names of the norm before a layer's MLP, and of the module whose output is added to the
    residual stream for that MLP."""
    if model_type == "gpt2":
        return f"transformer.h.{layer}.ln_2", f"transformer.h.{layer}.mlp"
    at = f"{'gpt_neox' if model_type == 'gpt_neox' else 'model'}.layers.{layer}."
    if model_type.startswith("gemma"):
        return f"{at}pre_feedforward_layernorm", f"{at}post_feedforward_layernorm"
    return f"{at}post_attention_layernorm", f"{at}mlp"


def bare_name(name: str) -> str:
    """Of a module or a parameter, without the levels that TransformerLens and PEFT add."""
    return re.sub(r"\.(?:_original_component|language_model|base_layer)\b", "", name)
