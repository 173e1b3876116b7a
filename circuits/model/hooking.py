"""Hooks on a model that the user runs: from `transformers` or PEFT, or a `TransformerBridge`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.architectures import bare_name, mlp_ends
from circuits.model.checkpoint import differences, settings_of
from circuits.model.editing import FeatureTap, Setting
from circuits.model.loading import Model
from transcoders import FeatureBank

_SAMPLE = 251
_OTHER_DECODING = (
    *("num_beams", "guidance_scale", "assistant_model", "prompt_lookup_num_tokens"),
    "custom_generate",
)


class Pass(NamedTuple):
    """What one forward pass is given."""

    ids: Int[Tensor, "row column"]
    real: Bool[Tensor, "row column"]
    """Not padding."""
    cache: Any
    """Of earlier columns, if there are any."""


class Listener(Protocol):
    def before(self, given: Pass) -> Sequence[Setting | None]:
        """Returns the edits at each of the pass's tokens, row by row."""

    def after(self, hidden: Float[Tensor, "row column d_model"], cache: Any) -> None:
        """`hidden` is past the final norm."""

    def chosen(self, tokens: Int[Tensor, " row"], stopped: Bool[Tensor, " row"]) -> None:
        """By `generate`. A row that the user's criteria have `stopped` gets only padding next."""

    def end(self) -> None:
        """The sequences of the last pass will not go on."""


def inner_module(given: Any) -> Any:
    """The model from `transformers` that it is, or wraps."""
    module = getattr(given, "original_model", given)
    module = module.get_base_model() if hasattr(module, "get_base_model") else module
    if not all(hasattr(module, name) for name in ("config", "named_modules", "generate")):
        raise CircuitsError(
            "expected a causal language model from transformers or PEFT, or a TransformerBridge, "
            f"not {type(given).__name__}"
        )
    return getattr(module, "_orig_mod", module)


def _modules(module: Any) -> dict[str, Any]:
    """Of several with one bare name, the outermost."""
    named = reversed(list(module.named_modules(remove_duplicate=False)))
    return {bare_name(name): part for name, part in named}


def _sampled_weights(module: Any) -> Iterator[tuple[str, Tensor]]:
    """With what any LoRA adapters add."""
    modules = _modules(module)
    for name, weight in module.named_parameters(remove_duplicate=False):
        owner, _, kind = (name := bare_name(name)).rpartition(".")
        if ".lora_A." in name or ".lora_B." in name:
            continue
        layer, weight = modules[owner], weight.detach()
        if kind == "weight" and hasattr(layer, "lora_A") and not layer.disable_adapters:
            for adapter in {*layer.active_adapters} & {*layer.lora_A} - {*layer.merged_adapters}:
                weight = weight + layer.get_delta_weight(adapter).detach()
        yield name, weight.flatten()[:: weight.numel() // _SAMPLE + 1].cpu()


def check_same(given: Any, model: Model) -> None:
    """Its weights may be rounded to fewer bits."""
    module, ours = inner_module(given), dict(_sampled_weights(model.source))
    if getattr(given, "compatibility_mode", False):
        raise CircuitsError("the bridge's compatibility mode folds its weights: load it without")
    theirs = dict(_sampled_weights(module))
    causes = list(
        differences(settings_of(model.source.config), settings_of(module.config)).values()
    )
    named = [
        (bare_name(name), id(own)) for name, own in module.named_parameters(remove_duplicate=False)
    ]
    known = {own for name, own in named if name in ours}  # a bridge has two names for some
    causes += [f"it has {name} too" for name, own in named if name in theirs and own not in known]
    for name, own in ours.items():
        other = theirs.get(name, own[:0])
        if own.shape != other.shape or not own.to(other.dtype).allclose(other, 1e-5, 1e-7):
            causes.append(f"its {name} differs")
    if causes:
        raise CircuitsError(
            f"the kit is for {model.checkpoint}, and this is another model ({causes[0]}): "
            "for a fine-tuned one, adapt the kit with `circuits fit --from`"
        )


class _Hooks:
    def __init__(self, model: Model, bank: FeatureBank, listener: Listener) -> None:
        self._network, self._bank, self._listener = model.network, bank, listener
        self._tap: FeatureTap | None = None
        self._read: Tensor = torch.empty(0)

    def before(self, _module: Any, args: Sequence[Any], options: Mapping[str, Any]) -> None:
        ids = args[0] if args else options.get("input_ids")
        mask, cache = options.get("attention_mask"), options.get("past_key_values")
        if ids is None:
            raise CircuitsError("an attached model needs input_ids, and was given embeddings")
        if mask is not None and getattr(mask, "ndim", None) != 2:
            raise CircuitsError(
                "an attached model needs an attention mask of rows and columns: "
                "use the default cache, and not a static one"
            )
        real = torch.ones_like(ids) if mask is None else mask[:, -ids.shape[1] :]
        filled = cache if cache is not None and cache.get_seq_length() else None
        settings = self._listener.before(Pass(ids.cpu(), real.bool().cpu(), filled))
        self._tap = FeatureTap(self._bank, settings) if any(settings) else None

    def after(self, _module: Any, _args: Any, output: Any) -> None:
        self._listener.after(output[0].detach(), getattr(output, "past_key_values", None))

    def read(self, _module: Any, args: Sequence[Any]) -> None:
        self._read = args[0]

    def write(self, layer: int, _module: Any, _args: Any, output: Tensor) -> Tensor | None:
        if self._tap is None:
            return None
        flat = output.flatten(0, 1).to(self._bank.device, torch.float32)
        edited = self._tap.edit(layer, flat, partial(self._inputs, layer))
        return edited.view(output.shape).to(output.device, output.dtype)

    def _inputs(self, layer: int) -> Tensor:
        norm = self._network.blocks[layer].mlp_norm
        x = self._read.flatten(0, 1).to(self._bank.device, torch.float32)
        if self._bank.site != "residual":
            x = norm(x) if self._bank.site == "mlp_in" else norm.centred(x) * norm.scale(x)
        return x


@contextmanager
def hooked(given: Any, model: Model, bank: FeatureBank, listener: Listener) -> Iterator[None]:
    """`given` has the weights of `model`. On exit it is as it was."""
    module, hooks = inner_module(given), _Hooks(model, bank, listener)
    if isinstance(vars(module).get("generate"), _Generate):
        raise CircuitsError("the model is attached already: give all the edits to one attach")
    modules = _modules(module)
    with ExitStack() as stack:
        backbone = module.base_model
        stack.enter_context(backbone.register_forward_pre_hook(hooks.before, with_kwargs=True))
        stack.enter_context(backbone.register_forward_hook(hooks.after))
        for layer in range(len(bank)):
            first, last = (modules[name] for name in mlp_ends(module.config.model_type, layer))
            stack.enter_context(first.register_forward_pre_hook(hooks.read))
            stack.enter_context(last.register_forward_hook(partial(hooks.write, layer)))
        for owner in (module, *[given] * hasattr(given, "original_model")):
            own = vars(owner)
            if "generate" in own:
                stack.callback(own.update, generate=own["generate"])
            stack.callback(own.pop, "generate", None)
            own["generate"] = _Generate(
                owner.generate, module.generation_config, model.tokenizer, listener
            )
        yield


@dataclass(frozen=True)
class _Generate:
    """In the place of `generate`, whose last token no forward pass would show."""

    generate: Callable[..., Any]
    usual: Any
    """The model's `GenerationConfig`."""
    tokenizer: Any
    listener: Listener

    def __call__(self, *args: Any, **options: Any) -> Any:
        from transformers import StoppingCriteria, StoppingCriteriaList

        configs = (own for own in (*args, *options.values()) if hasattr(own, "num_beams"))
        given = vars(next(configs, self.usual))
        settings = vars(self.usual) | {k: v for k, v in given.items() if v is not None} | options
        # These reorder, rewind or interleave their rows.
        for name in _OTHER_DECODING:
            if settings.get(name) not in (None, 1):
                raise CircuitsError(
                    f"an attached model decodes greedily or by sampling, and cannot follow {name}"
                )
        listener, stops = self.listener, StoppingCriteriaList(self._criteria(settings))

        class Telling(StoppingCriteria):  # type: ignore[misc]
            def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
                stopped = stops(input_ids, scores)
                listener.chosen(input_ids[:, -1], stopped)
                return stopped

        listener.end()
        options["stopping_criteria"] = StoppingCriteriaList([Telling()])
        result = self.generate(*args, **options)
        listener.end()
        return result

    def _criteria(self, settings: Mapping[str, Any]) -> Iterator[Any]:
        from transformers import EosTokenCriteria, StopStringCriteria

        given = settings.get("stopping_criteria") or []
        yield from given if isinstance(given, list | tuple) else [given]
        if strings := settings.get("stop_strings"):
            yield StopStringCriteria(self.tokenizer, strings)
        if settings.get("eos_token_id") is not None and settings.get("stop_at_eos", True):
            yield EosTokenCriteria(settings["eos_token_id"])
