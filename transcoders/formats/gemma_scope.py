"""Gemma Scope's `params.npz` and Gemma Scope 2's safetensors. Both are JumpReLU."""

import re
from collections.abc import Iterable
from pathlib import Path

from transcoders.errors import TranscoderError
from transcoders.formats.files import by_layer, naming, opened
from transcoders.lazy import open_tensors
from transcoders.published import Layer


def read(folder: Path) -> list[Layer] | None:
    found = [path for kind in ("npz", "safetensors") for path in folder.rglob(f"params*.{kind}")]
    check_one_a_layer(path.relative_to(folder).as_posix() for path in found)
    return [read_layer(path, layer) for layer, path in enumerate(by_layer(folder, found))] or None


def check_one_a_layer(files: Iterable[str]) -> None:
    """Its repositories hold several widths and sparsities of each layer."""
    first = sorted(
        f for f in files if re.search(r"layer_0\D", f) and re.search(r"\bparams[^/]*$", f)
    )
    if len(first) > 1:
        raise TranscoderError(
            f"there are {len(first)} transcoders for layer 0, such as {first[0]} and {first[1]}: "
            "choose one for each layer, by listing their files under `transcoders` in the "
            "config.yaml of a folder of your own (see the manual's page on transcoders)"
        )


def wrote(path: Path) -> bool:
    with naming(path):
        return path.suffix == ".npz" or "w_enc" in open_tensors(path)


def read_layer(path: Path, layer: int) -> Layer:
    with opened(path) as tensors:
        second = "w_enc" in tensors
        encoder, decoder = ("w_enc", "w_dec") if second else ("W_enc", "W_dec")
        rows, skip = tensors.lazy(decoder), tensors.optional("affine_skip_connection")
        return Layer(
            tensors.lazy(encoder).T,
            # A cross-layer decoder has a place for every layer, the earlier ones included.
            rows.view(slice(None), slice(layer, None) if len(rows.shape) == 3 else None),
            tensors.whole("b_enc"),
            tensors.whole("b_dec"),
            "jump_relu",
            threshold=tensors.whole("threshold"),
            skip=None if skip is None else skip.T,
            site="mlp_in" if second else "normalised",
        )
