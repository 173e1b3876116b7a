"""circuit-tracer's sets and cross-layer transcoders, described by `config.yaml`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from transcoders.errors import TranscoderError
from transcoders.formats import gemma_scope
from transcoders.formats.files import Tensors, by_layer, naming, opened, site_of
from transcoders.hub import fetch_file
from transcoders.published import Activation, Layer

_ACTIVATIONS = (None, "relu", "jump_relu", "jumprelu", "topk")


def read(folder: Path) -> list[Layer] | None:
    if not (path := folder / "config.yaml").is_file():
        return None
    with naming(path):
        config = yaml.safe_load(path.read_text("utf-8-sig"))
        site = site_of(config["feature_input_hook"], config["feature_output_hook"])
        if (kind := config["model_kind"]) not in ("transcoder_set", "cross_layer_transcoder"):
            raise TranscoderError(f"the model_kind {kind!r} is unknown")
        if config.get("activation") not in _ACTIVATIONS:
            raise TranscoderError(f"the activation {config['activation']!r} is unknown")
        listed = [
            fetch_file(name) if name.startswith("hf://") else folder / name
            for name in config.get("transcoders") or ()
        ]
    if listed:
        layers = [_listed(file, layer, config) for layer, file in enumerate(listed)]
    elif kind == "transcoder_set":
        layers = [_single(f, config) for f in by_layer(folder, folder.glob("layer_*.safetensors"))]
    else:
        files = by_layer(folder, folder.glob("W_enc_*.safetensors"))
        layers = [_crossing(file, layer, config) for layer, file in enumerate(files)]
    early = str(config["feature_output_hook"]).endswith("mlp.hook_out")
    return [replace(layer, site=site, before_norm=early) for layer in layers]


def _listed(path: Path, layer: int, config: dict[str, Any]) -> Layer:
    return gemma_scope.read_layer(path, layer) if gemma_scope.wrote(path) else _single(path, config)


def _single(path: Path, config: dict[str, Any]) -> Layer:
    with opened(path) as tensors:
        weights = tensors.lazy("W_enc"), tensors.decoder("W_dec")
        layer = Layer(*weights, tensors.whole("b_enc"), tensors.whole("b_dec"))
        layer = replace(layer, skip=tensors.optional("W_skip"))
        return _activated(layer, tensors, "activation_function.threshold", config)


def _crossing(path: Path, number: int, config: dict[str, Any]) -> Layer:
    with opened(path.with_name(f"W_dec_{number}.safetensors")) as tensors:
        decoder = tensors.lazy(f"W_dec_{number}")
    with opened(path) as tensors:
        biases = tensors.whole(f"b_enc_{number}"), tensors.whole(f"b_dec_{number}")
        layer = Layer(tensors.lazy(f"W_enc_{number}"), decoder, *biases)
        return _activated(layer, tensors, f"threshold_{number}", config)


def _activated(layer: Layer, tensors: Tensors, name: str, config: dict[str, Any]) -> Layer:
    """A threshold beside another activation is left untaken, and so is refused."""
    wanted = config.get("activation")
    stored = int(tensors.whole("k")) if "k" in tensors and wanted in (None, "topk") else None
    if stored is not None and config.get("k") not in (None, stored):
        raise TranscoderError(f"its k is {stored}, and config.yaml says {config['k']}")
    if wanted == "topk" or stored:
        return replace(layer, activation="signed_top_k", k=stored or config.get("k"))
    if wanted == "relu" or (wanted is None and name not in tensors):
        return layer
    activation: Activation = "jump_relu"
    threshold = tensors.whole(name).flatten().expand(len(layer.b_enc))
    return replace(layer, activation=activation, threshold=threshold)
