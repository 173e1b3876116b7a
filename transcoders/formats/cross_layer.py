"""The cross-layer transcoders that this package trains: `cross_NN.safetensors`."""

import json
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save

from transcoders.formats.files import by_layer, opened
from transcoders.published import Layer, LazyBank
from transcoders.storage import FORMAT_VERSION, check_version, write_whole


def read(folder: Path) -> list[Layer] | None:
    return [_layer(path) for path in by_layer(folder, folder.glob("cross_*.safetensors"))] or None


def _layer(path: Path) -> Layer:
    with opened(path) as tensors, safe_open(path, "numpy") as file:
        check_version(header := json.loads(file.metadata()["transcoder"]))
        weights = tensors.lazy("W_enc"), tensors.lazy("W_dec")
        return Layer(*weights, tensors.whole("b_enc"), tensors.whole("b_dec"), "top_k", header["k"])


def write(bank: LazyBank, folder: Path) -> None:
    """Layer 0 comes last, so a folder that has it is whole."""
    header = {"transcoder": json.dumps({"format_version": FORMAT_VERSION, "k": bank.k})}
    for number, layer in reversed(list(enumerate(bank.layers))):
        tensors = {"W_enc": layer.encoder.read(), "W_dec": layer.decoder.read()}
        content = save(tensors | {"b_enc": layer.b_enc, "b_dec": layer.b_dec}, header)
        write_whole(folder / f"cross_{number:02d}.safetensors", content)
