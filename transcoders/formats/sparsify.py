"""EleutherAI's sparsify: a folder for each MLP, with `cfg.json` and `sae.safetensors`."""

import json
from pathlib import Path

from transcoders.errors import TranscoderError
from transcoders.formats.files import by_layer, naming, opened
from transcoders.published import Layer


def read(folder: Path) -> list[Layer] | None:
    return [_layer(path) for path in by_layer(folder, folder.rglob("sae.safetensors"))] or None


def _layer(path: Path) -> Layer:
    with naming(settings := path.with_name("cfg.json")):
        config = json.loads(settings.read_text("utf-8-sig"))
        if config.get("activation", "topk") != "topk" or config.get("signed"):
            raise TranscoderError("only sparsify's plain TopK activation is supported")
        k = config["k"]
    with opened(path) as tensors:
        encoder, b_dec = tensors.lazy("encoder.weight"), tensors.whole("b_dec")
        b_enc = tensors.whole("encoder.bias")
        if not config.get("transcode"):  # it then takes the bias off the input
            b_enc = b_enc - encoder.read() @ b_dec
        decoder, skip = tensors.decoder("W_dec"), tensors.optional("W_skip")
        return Layer(encoder, decoder, b_enc, b_dec, "top_k", k, skip=skip, before_norm=True)
