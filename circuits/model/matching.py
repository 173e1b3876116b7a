"""Refuse a model that has a kit's weights, and computes something else with them."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from circuits.errors import CircuitsError
from circuits.model.checkpoint import Checkpoint, differences, settings_of
from circuits.model.loading import Model
from circuits.model.neurons import NeuronBank
from circuits.model.pretrained import load_part
from transcoders import FeatureBank

_ROUNDING = {"float32": 5e-5, "bfloat16": 3e-4}
"""In a sample's novelty. On the default model, 1.3 times its `rope_theta` moves that by 1e-3."""


def check_settings(fitted: Checkpoint, model: Model) -> None:
    if fitted.settings:
        _refuse(fitted, model, differences(fitted.settings, model.checkpoint.settings).values())


def check_unrecorded_settings(
    fitted: Checkpoint,
    model: Model,
    bank: FeatureBank,
    measure: Callable[[Model, FeatureBank], float],
    measured: float,
    number_type: str | None,
) -> None:
    """For a kit with no record of its model's settings.

    A hub revision's config is that record. Otherwise `measure` must give again, within rounding,
    what it `measured` when the kit was fitted in `number_type`. Its text is short, so what acts
    only far along a text is compared with the folder that the kit names, if that is still there.
    """
    if fitted.settings or (fitted.revision and fitted.revision == model.checkpoint.revision):
        return
    if config := _config_of(fitted):
        changed = differences(settings_of(config), settings_of(model.source.config))
        _refuse(fitted, model, (how for n, how in changed.items() if fitted.revision or _is_far(n)))
    tolerance = _ROUNDING.get(number_type or "", _ROUNDING["float32"])
    for name in [number_type] if number_type in _ROUNDING else _ROUNDING:
        if abs(measure(*_in_type(model, bank, getattr(torch, name))) - measured) <= tolerance:
            return
    cause = "it reads a fixed text otherwise: look for a change in its config or its tokenizer"
    _refuse(fitted, model, [cause])


def _is_far(setting: str) -> bool:
    return "sliding" in setting or ("rotary" in setting and "rope_theta" not in setting)


def _config_of(fitted: Checkpoint) -> Any:
    with suppress(CircuitsError):
        if fitted.revision:
            options = {"revision": fitted.revision, "local_files_only": True}
            return load_part("AutoConfig", Path(fitted.name), False, **options)
        if Path(fitted.name).is_absolute():
            return load_part("AutoConfig", Path(fitted.name))
    return None


def _in_type(model: Model, bank: FeatureBank, dtype: torch.dtype) -> tuple[Model, FeatureBank]:
    if dtype == model.network.dtype:
        return model, bank
    other = Model(model.source, model.checkpoint.name, None, dtype, model.tokenizer)
    if isinstance(bank, NeuronBank):
        return other, NeuronBank(other.network, bank.k)
    return other, bank.to(bank.device, dtype)


def _refuse(fitted: Checkpoint, model: Model, causes: Iterable[str]) -> None:
    if cause := "; ".join(causes):
        raise CircuitsError(
            f"the kit was fitted on {fitted}, and {model.checkpoint.name} is another model with "
            f"those matrices ({cause}): load the kit's own, or make a kit with `circuits fit`"
        )


def check_weights(checkpoint: Checkpoint, model: Model) -> None:
    if model.checkpoint.fingerprint != checkpoint.fingerprint:
        raise CircuitsError(
            f"the kit was fitted on {checkpoint}, and cannot be used with {model.checkpoint}: "
            "load that model, name transcoders (or `neurons`) for this one, or make a kit with "
            "`circuits fit`, which for a fine-tuned model takes --from"
        )
    check_settings(checkpoint, model)
