"""Send a call to a worker without its model, features and shared prompt, which it loads once.

This is Ray's own way of sending functions, between the processes of one run. Nothing is stored.
"""

import io
import os
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import ray
import torch
from ray import cloudpickle

from circuits.errors import CircuitsError, is_out_of_memory
from circuits.model.checkpoint import Checkpoint
from circuits.model.engine import Engine
from circuits.model.hardware import choose_device
from circuits.model.loading import Model, load_model
from circuits.model.matching import check_weights
from circuits.model.network import Network
from circuits.model.neurons import NeuronBank
from transcoders import Bank, FeatureBank, TopKTranscoder, load
from transcoders.published import LazyBank

_BANKS: dict[str, Any] = {}
"""On a worker: by fingerprint, Ray's reference to a function that makes the bank."""


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, call: Callable[[], object], banks: dict[str, Any]) -> None:
        """A bank that `banks` lacks is put in Ray's store, and added."""
        super().__init__(file := io.BytesIO())
        self._banks = banks
        self.model_bytes = 0
        try:
            self.dump(call)
        except (TypeError, AttributeError, cloudpickle.pickle.PicklingError) as error:
            raise CircuitsError(
                f"a scorer or a function cannot be sent to Ray's workers: {error}"
            ) from error
        self.content = file.getvalue()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Model):
            value.network.watch.check()
            return _model, (value.checkpoint, value.network.dtype)
        if isinstance(value, Network):
            value.watch.check()
            self.model_bytes = 4 * value.n_weights
            return _network, (value.checkpoint, value.dtype)
        if isinstance(value, Engine):
            return _engine, (value.network, value.bank, value.prefix.tokens)
        if isinstance(value, NeuronBank):
            return _neurons, (value.network, value.k)
        if isinstance(value, Bank | LazyBank):
            if value.fingerprint not in self._banks:
                self._banks[value.fingerprint] = ray.put(_maker(value))
            return _bank, (value.fingerprint, value.dtype)
        if isinstance(value, torch.Tensor) and value.device.type != "cpu":
            return _here, (value.cpu(),)
        return super().reducer_override(value)


def _maker(bank: Bank | LazyBank) -> Callable[[], FeatureBank]:
    if isinstance(bank, LazyBank):
        return (
            partial(load, bank.source, bank.site) if bank.source else partial(LazyBank, bank.layers)
        )
    layers = [(t.cfg.to_dict(), {k: v.cpu() for k, v in t.state_dict().items()}) for t in bank]
    return partial(_own_bank, layers)


def _own_bank(layers: list[tuple[dict[str, Any], dict[str, torch.Tensor]]]) -> Bank:
    made = [TopKTranscoder.from_dict(config | {"device": "cpu"}) for config, _ in layers]
    for transcoder, (_, weights) in zip(made, layers, strict=True):
        transcoder.requires_grad_(False).load_state_dict(weights)
    return Bank(made)


def run_packed(content: bytes, banks: Mapping[str, Any]) -> tuple[object, Exception | None]:
    """On a worker. An error that is the user's to mend comes back as it is, to be raised."""
    # That is the caller's GPU: a worker sees only the one that it is given.
    if os.environ.get("CIRCUITS_DEVICE", "").startswith("cuda"):
        del os.environ["CIRCUITS_DEVICE"]
    _BANKS.update(banks)
    try:
        return cloudpickle.loads(content)(), None
    except Exception as error:
        if isinstance(error, CircuitsError) or is_out_of_memory(error):
            return None, error
        raise


@lru_cache(maxsize=1)
def _model(checkpoint: Checkpoint, dtype: torch.dtype) -> Model:
    try:
        model = load_model(checkpoint.name, checkpoint.revision, dtype=str(dtype))
        check_weights(checkpoint, model)
    except CircuitsError as error:
        raise CircuitsError(
            f"Ray's workers load the model by its hub name or from a shared folder: {error}"
        ) from error
    return model


def _network(checkpoint: Checkpoint, dtype: torch.dtype) -> Network:
    return _model(checkpoint, dtype).network


@lru_cache(maxsize=1)
def _bank(fingerprint: str, dtype: torch.dtype) -> FeatureBank:
    return ray.get(_BANKS[fingerprint])().to(choose_device(), dtype)


@lru_cache(maxsize=1)
def _neurons(network: Network, k: int) -> NeuronBank:
    return NeuronBank(network, k)


@lru_cache(maxsize=8)
def _engine(network: Network, bank: FeatureBank | None, shared: tuple[int, ...]) -> Engine:
    return Engine(network, bank, shared)


def _here(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(choose_device())
