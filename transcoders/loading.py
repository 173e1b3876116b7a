"""Load transcoders in any known format, which is told from the files."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import yaml

from transcoders.bank import Bank
from transcoders.errors import TranscoderError
from transcoders.features import FeatureBank, Site
from transcoders.formats import circuit_tracer, cross_layer, gemma_scope, saelens, sparsify
from transcoders.formats.files import naming
from transcoders.hub import fetch_folder, repository
from transcoders.published import LazyBank

_FORMATS = (circuit_tracer, cross_layer, sparsify, saelens, gemma_scope)
_CRV, _CRV_K = "facebook/crv-8b-instruct-transcoders", 128
"""That repository's config leaves its k out."""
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
        if not Path(source).is_dir() and repository(str(source)) == _CRV:
            layers = [replace(layer, k=layer.k or _CRV_K) for layer in layers]
    return LazyBank([replace(layer, site=site or layer.site) for layer in layers], name)


def model_name(source: str | Path | Sequence[Any]) -> str | None:
    """Of the model that a set was trained on, if it says. Only its settings are downloaded."""
    if not isinstance(source, str | Path):
        configs = [own.cfg.to_dict() for own in source[:1] if hasattr(own, "cfg")]
    else:
        folder, configs = fetch_folder(source, ("config.yaml", "config.json", "*cfg.json")), []
        for path in (*folder.glob("config.*"), *sorted(folder.rglob("cfg.json"))[:1]):
            with naming(path):
                parse = {".yaml": yaml.safe_load, ".json": json.loads}.get(path.suffix)
                configs.append(dict(parse(path.read_text("utf-8-sig")) if parse else {}))
    settings = (config | (config.get("metadata") or {}) for config in configs)
    names = (own.get(key) for own in settings for key in ("model_name", "model"))
    return next((name for name in names if name and isinstance(name, str)), None)
