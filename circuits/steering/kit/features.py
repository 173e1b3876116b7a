"""Features from elsewhere, a model's neurons or published transcoders, and a bare kit on them."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.data.prompt import OWN
from circuits.data.tasks.catalogue import TASKS
from circuits.errors import CircuitsError
from circuits.model.cache import Cache, Chunk, Prefix
from circuits.model.loading import Model
from circuits.model.network import LayerState
from circuits.model.neurons import NeuronBank, names_neurons, neurons_of
from circuits.model.pretrained import shape_of
from circuits.model.writer import chat_prompt
from circuits.scorers.familiarity import Familiarity
from circuits.steering.kit.contents import Kit, TaskKit, measure_sample
from transcoders import FeatureBank, TranscoderError, load
from transcoders.features import Site
from transcoders.loading import model_name
from transcoders.published import LazyBank

_TEMPERATURE, _GRAPH_NODES = 0.7, 128


def bare_kit(model: Model, bank: FeatureBank, *, chat: bool = False) -> Kit:
    prompts = {name: task.prompt.after(model.start_text) for name, task in TASKS.items()}
    anything = Familiarity(1.0, model.network.context, needs_value=False)
    tasks = {
        task: TaskKit(prompt, (), None, anything, _TEMPERATURE)
        for task, prompt in ({OWN: chat_prompt(model)} if chat else prompts).items()
    }
    card = {"model": asdict(model.checkpoint)}
    return Kit(model.checkpoint, bank, tasks, _GRAPH_NODES, measure_sample(model, bank), card)


_SAMPLES = (
    "The river rose during the night, and by morning the road to the village was under water. "
    "Nobody was hurt, but the school stayed closed for a week while the teachers dried the books.",
    "Problem: A shop has 24 pens and sells 9. How many are left?\nPens left: 24 - 9 = 15\n"
    "Answer: 15\n\nExpression: (7 - 2) * (-3 + 8)\n= 5 * (-3 + 8)\n= 5 * 5\n= 25\nAnswer: 25\n",
)
"""A set is judged on the one that it describes better, since it may know only one kind of text."""
_SITES: tuple[Site, ...] = get_args(Site)
_WORST = 0.8
"""The share of the variance that may be left unexplained."""
_MARGIN = 0.05
"""By which another site must be better, for the given one to be wrong."""


def open_features(source: Any, model: Model, site: Site | None = None) -> FeatureBank:
    """`neurons`, or what `transcoders.load` takes or gives. A set that does not fit is refused."""
    if site and (names_neurons(source) or isinstance(source, FeatureBank)):
        raise CircuitsError("a site is for transcoders that are still to be loaded")
    if names_neurons(source):
        return neurons_of(model.network, source)
    bank = source if isinstance(source, FeatureBank) else _load(source, site)
    check_fidelity(model, bank := bank.to(model.network.device, model.network.dtype))
    return bank


def model_for(source: Any, given: Any) -> Any:
    """The model that is given, or else the one that a set names, or else `None`.

    Only settings are downloaded. A model of the set's shape may well be a fine-tuned one, so it is
    left to `check_fidelity`.
    """
    if names_neurons(source) or not isinstance(source, str | Path | list | tuple):
        return given
    try:
        named = model_name(source)
    except TranscoderError as error:
        raise CircuitsError(str(error)) from error
    if not named or (given is not None and not isinstance(given, str | Path)):
        return given
    if "/" not in named and not Path(named).is_dir():
        from transformer_lens.supported_models import get_official_model_name

        with suppress(ValueError):
            named = get_official_model_name(named)
    if given is None:
        return named
    if str(given) != named and (own := shape_of(given)) and (shape_of(named) or own) != own:
        raise CircuitsError(
            f"the transcoders are for {named}, and {given} has another depth or width: "
            "leave the model out, or give one that was made from theirs"
        )
    return given


def _load(source: Any, site: Site | None = None) -> FeatureBank:
    try:
        return load(source, site)
    except TranscoderError as error:
        raise CircuitsError(str(error)) from error


def describe_features(bank: FeatureBank) -> dict[str, Any]:
    """For a kit that does not hold them."""
    if isinstance(bank, NeuronBank):
        return {"source": f"neurons:{bank.k}"}
    if bank.source is None:
        raise CircuitsError("a kit names its transcoders: give their folder or their hub name")
    return {"source": bank.source, "site": bank.site, "fingerprint": bank.fingerprint}


def reopen_features(stored: Mapping[str, Any], model: Callable[[], Model]) -> FeatureBank:
    if names_neurons(source := stored["source"]):
        return neurons_of(model().network, source)
    if (bank := _load(source, stored["site"])).fingerprint != stored["fingerprint"]:
        raise CircuitsError(
            f"the transcoders in {source} are not those that the kit was fitted on: "
            "put those back, or fit the kit again"
        )
    return bank


def check_fidelity(model: Model, bank: FeatureBank) -> None:
    network, refusal = model.network, f"the transcoders do not fit {model.checkpoint}"
    if (len(bank), bank.d_model) != (network.n_layers, network.d_model):
        raise CircuitsError(
            f"{refusal}: they have {len(bank)} layers of width {bank.d_model}, and it has "
            f"{network.n_layers} of width {network.d_model}"
        )
    if isinstance(bank, LazyBank) and bank.before_norm and network.blocks[0].after_mlp:
        raise CircuitsError(
            f"{refusal}: they give an MLP's output before the norm that follows it, and only sets "
            "that give it after that norm (hook_mlp_out) can be traced"
        )
    shares = unexplained(bank, [_states(model, text) for text in _SAMPLES])
    by_site = {site: min(own, key=_overall) for site, own in zip(_SITES, shares, strict=True)}
    left, best = _overall(by_site[bank.site]), min(by_site, key=lambda s: _overall(by_site[s]))
    if (least := _overall(by_site[best])) < left - _MARGIN:
        raise CircuitsError(
            f"{refusal} at the site {bank.site}, where they leave {left:.2f} of a sample "
            f"unexplained, against {least:.2f} at {best}: load them with site={best!r}, "
            f"or --site {best}"
        )
    if left > _WORST:
        raise CircuitsError(
            f"{refusal}: they leave {left:.2f} of a sample's variance unexplained, and the limit "
            f"is {_WORST}. Check which model they were trained on"
        )
    if bad := (by_site[bank.site] > 1).nonzero()[:, 0].tolist():
        warnings.warn(f"the transcoders of layers {bad} explain nothing of a sample", stacklevel=4)


def _overall(by_layer: Tensor) -> float:
    return float(by_layer.clamp(max=1).mean())


@torch.no_grad()
def _states(model: Model, text: str) -> list[LayerState]:
    """Less the first token, whose huge activations would flatter any set."""
    network, states = model.network, []
    first, *rest = model.encode_opening(model.start_text + text)[: network.context]

    def keep(_layer: int, state: LayerState) -> Tensor:
        states.append(state)
        return state.mlp_out

    Cache(network, Prefix.compute(network, [first]), 1).forward([Chunk(0, 0, rest)], keep)
    return states


@torch.no_grad()
def unexplained(
    bank: FeatureBank, samples: list[list[LayerState]]
) -> Float[Tensor, "site sample layer"]:
    """Each layer's encoder is used once."""
    codes, shares = [], []
    for layer, states in enumerate(zip(*samples, strict=True)):
        inputs = torch.stack([torch.cat([state.at(site) for state in states]) for site in _SITES])
        codes.append(bank.code(layer, inputs))
        outputs = bank.output(codes, layer, inputs).split([len(s.mlp_out) for s in states], 1)
        own = [
            (real - output).square().sum((1, 2)) / (real - real.mean(0)).square().sum()
            for real, output in zip((state.mlp_out for state in states), outputs, strict=True)
        ]
        shares.append(torch.stack(own, 1))
    return torch.stack(shares, 2).nan_to_num(torch.inf)
