"""circuit-tracer's half of attribution.py. It runs in circuit-tracer's environment."""

import json
import logging
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from circuit_tracer.attribution.attribute_transformerlens import attribute
from circuit_tracer.graph import compute_node_influence
from circuit_tracer.replacement_model.replacement_model_transformerlens import (
    TransformerLensReplacementModel,
)
from circuit_tracer.transcoder.activation_functions import TopK
from circuit_tracer.transcoder.single_layer_transcoder import load_transcoder_set
from meter import Meter
from safetensors.torch import save_file
from transformer_lens import HookedTransformerConfig
from transformer_lens.pretrained.weight_conversions import convert_llama_weights
from transformers import AutoModelForCausalLM, AutoTokenizer

_TRIAL_NODES = 32


def load(folder: Path, context: int) -> TransformerLensReplacementModel:
    """TransformerLens 2 does not list SmolLM2, so it is given the weights as a Llama's."""
    source = json.loads((folder / "model.json").read_text())
    original = AutoModelForCausalLM.from_pretrained(source["folder"], dtype=torch.float32)
    given = original.config
    config = HookedTransformerConfig(
        n_layers=given.num_hidden_layers,
        d_model=given.hidden_size,
        d_mlp=given.intermediate_size,
        d_head=given.head_dim,
        n_heads=given.num_attention_heads,
        n_key_value_heads=given.num_key_value_heads,
        d_vocab=given.vocab_size,
        n_ctx=context,
        eps=given.rms_norm_eps,
        act_fn="silu",
        gated_mlp=True,
        normalization_type="RMS",
        final_rms=True,
        positional_embedding_type="rotary",
        rotary_dim=given.head_dim,
        rotary_base=given.rope_theta,
        original_architecture="LlamaForCausalLM",
        init_weights=False,
        device="cpu",
    )
    model = TransformerLensReplacementModel(config, AutoTokenizer.from_pretrained(source["folder"]))
    model.load_state_dict(convert_llama_weights(original, config), strict=False)
    paths = {n: str(folder / f"layer_{n}.safetensors") for n in range(config.n_layers)}
    transcoders = load_transcoder_set(
        paths,
        "kit",
        "mlp.hook_in",
        "mlp.hook_out",
        torch.device("cpu"),
        lazy_encoder=False,
        lazy_decoder=False,
    )
    for transcoder in transcoders:
        transcoder.activation_function = torch.nn.Sequential(TopK(source["k"]), torch.nn.ReLU())
    model._configure_replacement_model(transcoders)
    return model


class FeatureTime(logging.Filter):
    """Reads from the peer's log how long the part took that grows with the nodes."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []

    def filter(self, record: logging.LogRecord) -> bool:
        if found := re.match(r"Feature attributions completed in ([\d.]+)", record.getMessage()):
            self.seconds.append(float(found[1]))
        return False


def best_batch(build: Callable[..., Any], nodes: int, sizes: list[int]) -> dict[int, float]:
    """The time that each size would take, from a small graph. Stops when it gets clearly worse."""
    logging.getLogger("attribution").addFilter(log := FeatureTime())
    projected: dict[int, float] = {}
    for size in sizes:
        trial = max(size, _TRIAL_NODES)
        with Meter() as meter:
            build(batch_size=size, max_feature_nodes=trial, verbose=True)
        projected[size] = meter.seconds + log.seconds.pop() * (nodes / trial - 1)
        if projected[size] > 1.05 * min(projected.values()):
            break
    return projected


def main(folder: Path, sizes: list[int]) -> None:
    """With several batch sizes it only tries them, so that the timed run has a fresh process."""
    case = json.loads((folder / "case.json").read_text())
    tokens, logits = torch.tensor(case["tokens"]), torch.tensor(case["logits"])
    build = partial(attribute, tokens, load(folder, len(tokens)), attribution_targets=logits)
    build(batch_size=1, max_feature_nodes=1)
    if sizes[1:]:
        (folder / "batches.json").write_text(json.dumps(best_batch(build, case["nodes"], sizes)))
        return
    (size,) = sizes
    with Meter() as meter:
        graph = build(batch_size=size, max_feature_nodes=case["nodes"])
    weights = torch.zeros(len(graph.adjacency_matrix))
    weights[-len(logits) :] = graph.logit_probabilities
    tensors = {
        "tokens": graph.input_tokens,
        "logits": graph.logit_token_ids,
        "active": graph.active_features,
        "chosen": graph.selected_features,
        "edges": graph.adjacency_matrix,
        "influence": compute_node_influence(graph.adjacency_matrix, weights),
    }
    save_file({name: t.contiguous() for name, t in tensors.items()}, folder / "peer.safetensors")
    figures = {"peer_s": meter.seconds, "peer_mb": meter.peak_mb, "peer_batch": size}
    (folder / "peer.json").write_text(json.dumps(figures))


if __name__ == "__main__" and sys.argv[1] != "--check":
    torch.set_num_threads(int(sys.argv[3]))
    main(Path(sys.argv[1]), [int(size) for size in sys.argv[2].split(",")])
