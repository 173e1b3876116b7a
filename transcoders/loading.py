"""Load transcoders in any known format, which is told from the files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from transcoders.bank import Bank
from transcoders.errors import TranscoderError
from transcoders.features import FeatureBank, Site
from transcoders.formats import circuit_tracer, cross_layer, gemma_scope, saelens, sparsify
from transcoders.hub import fetch_folder
from transcoders.published import LazyBank

_FORMATS = (circuit_tracer, cross_layer, sparsify, saelens, gemma_scope)
_FILES = (
    *("config.yaml", "*cfg.json", "layer_*.safetensors", "W_*.safetensors", "cross_*.safetensors"),
    *("*sae.safetensors", "*sae_weights.safetensors", "*params*.npz", "*params*.safetensors"),
)


def load(source: str | Path | Sequence[Any], site: Site | None = None) -> FeatureBank:
    """From a folder, from `OWNER/REPO[/FOLDER][@REVISION]` on the hub, or from SAELens objects.

    `site` says what they read, in place of what their files or their format say.
    """
    if site not in (None, *get_args(Site)):
        raise TranscoderError(f"there is no site {site!r}: choose from {', '.join(get_args(Site))}")
    if not isinstance(source, str | Path):
        layers, name = saelens.adopt(source), None
    else:
        folder = fetch_folder(source, _FILES, gemma_scope.check_one_a_layer)
        name = str(folder.resolve()) if Path(source).is_dir() else str(source)
        found = next((own for kind in _FORMATS if (own := kind.read(folder)) is not None), None)
        if found is None and not Bank.file(folder, 0).exists():
            raise TranscoderError(
                f"{source} holds no transcoders in the format of circuit-tracer (which needs its "
                "config.yaml), Gemma Scope, sparsify, SAELens or this package"
            )
        if found is None and site in (None, "mlp_in"):
            bank = Bank.load(folder)
            bank.source = name
            return bank
        layers = saelens.adopt(list(Bank.load(folder))) if found is None else found
    return LazyBank([replace(layer, site=site or layer.site) for layer in layers], name)
