"""Load a model by name or from a folder, or take one that is loaded."""

import re
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from circuits.data.prompt import Prompt
from circuits.errors import CircuitsError
from circuits.model.adapters import base_of, merged
from circuits.model.architectures import refuse_unsupported
from circuits.model.encoding import Encoder
from circuits.model.hardware import choose_device, choose_dtype
from circuits.model.network import Network
from circuits.model.pretrained import has_words, load_module, load_part, locate, stored_type
from transcoders.linear import LARGE
from transcoders.pages import keep, note_mapped


def _twin(module: Any, dtype: torch.dtype, *, sharing: bool) -> Any:
    """A copy in that number type. With `sharing`, weights that are of it are in the same memory."""
    weights = {
        id(own): nn.Parameter(own.detach().to(dtype, copy=not sharing), own.requires_grad)
        for own in module.parameters()
    }
    twin = deepcopy(module, weights)
    twin.config.dtype = dtype
    if hasattr(embedding := twin.get_input_embeddings(), "embed_scale"):  # Gemma's was rounded
        scale = embedding.embedding_dim**0.5
        embedding.embed_scale = torch.tensor(scale, dtype=dtype, device=twin.device)
    return twin


def bridge_around(module: Any, tokenizer: Any, *, sharing: bool) -> Any:
    """Around a copy of the module, in float32."""
    from transformer_lens.model_bridge import TransformerBridge

    twin = _twin(module, torch.float32, sharing=sharing)
    with torch.random.fork_rng(devices=[]):
        return TransformerBridge.boot_transformers(
            module.name_or_path,
            hf_model=twin.eval(),
            tokenizer=deepcopy(tokenizer),
            device=str(module.device),
        )


def tokenizer_behind(bridge: Any) -> Any:
    """A bridge's tokenizer adds a start token, whether or not the model's own does."""
    if (given := bridge.tokenizer) is None:
        raise CircuitsError("the bridge has no tokenizer: give one with tokenizer=")
    if given("a")["input_ids"] == given("a", add_special_tokens=False)["input_ids"]:
        return given
    with suppress(CircuitsError):
        own = given.name_or_path and load_part("AutoTokenizer", given.name_or_path)
        if own and own.get_vocab() == given.get_vocab():
            own.chat_template = given.chat_template
            return own
    raise CircuitsError(
        "the bridge's tokenizer adds a start token, and its files are not there to say whether the "
        "model's own does: give that one with tokenizer="
    )


_OPENINGS = ("A", "the", "1", "(", "-", "/", "$", "'s", "é")
"""Ways for a problem to begin, among which tokenizers' rules for joining text differ."""


class Model:
    """A language model with its tokenizer."""

    def __init__(
        self,
        bridge: Any,
        name: str,
        revision: str | None = None,
        dtype: torch.dtype = torch.float32,
        tokenizer: Any = None,
        *,
        lent: bool = False,
    ) -> None:
        """`bridge` is a `TransformerBridge`, or with `tokenizer` a model from `transformers`.

        One that is `lent` is the user's own, so nothing that can write to it is handed out.
        """
        self.source = getattr(bridge, "original_model", bridge)
        """The module whose weights the network reads, in the type that they came in."""
        if self.source is not bridge:
            self.bridge = bridge
        self.tokenizer = tokenizer_behind(bridge) if tokenizer is None else tokenizer
        self.network = Network(self.source, dtype, name, revision)
        self.checkpoint, self._lent = self.network.checkpoint, lent
        if lent:
            self.network.watch.closely()
        self._check_tokenizer()

    def _check_tokenizer(self) -> None:
        if not hasattr(self.tokenizer, "added_tokens_decoder") or not has_words(self.tokenizer):
            raise CircuitsError("the tokenizer must be one from transformers, with a vocabulary")
        if (words := self.tokenizer.vocab_size) > len(self.network.embedding):
            raise CircuitsError(
                f"the tokenizer is another model's: it has {words:,} tokens, and "
                f"{self.checkpoint.name} has {len(self.network.embedding):,}"
            )
        if not self.end_tokens:
            raise CircuitsError("the tokenizer has no end token: set its eos_token")

    @cached_property
    def module(self) -> Any:
        """The model from `transformers`: the user's own, or one in the network's number type."""
        if self._lent:
            return self.source
        if self.source.dtype == self.network.dtype:
            keep((module := self.source).parameters())
        else:
            module = _twin(self.source, self.network.dtype, sharing=True)
        self.network.watch.also(module)
        return module

    @cached_property
    def bridge(self) -> Any:
        """A `TransformerBridge` with the same weights. `module` is left as it is."""
        self.network.watch.check()
        return bridge_around(self.source, self.tokenizer, sharing=not self._lent)

    def encode(self, text: str, *, markup: bool = False) -> list[int]:
        """Of text that follows other text. Special tokens are plain text unless `markup`."""
        if anchor := self._anchor:
            tokens = self._encode("\n" + text, markup)
            if tokens[: len(anchor)] == anchor:
                return tokens[len(anchor) :]
        return self._encode(text, markup)

    def encode_opening(self, text: str) -> list[int]:
        """Of the text that the model reads first, which may hold special tokens. None is added."""
        return self._encode(text, True)

    def encode_shared(self, prompt: Prompt) -> list[int]:
        """The tokens of the prompt's shared text that stand whatever problem follows."""
        texts = [prompt.shared, *(prompt.shared + prompt.lead + first for first in _OPENINGS)]
        columns = zip(*map(self.encode_opening, texts), strict=False)
        return [tokens[0] for tokens in takewhile(lambda tokens: len(set(tokens)) == 1, columns)]

    def encode_problem(self, prompt: Prompt, problem: str, shared: Sequence[int]) -> list[int]:
        """What follows `shared` in the tokens of the whole prompt. The problem is never markup."""
        special, start = self.special, len(prompt.shared + prompt.lead)
        whole = prompt.shared + prompt.lead + problem + prompt.close
        if not special.search(problem):
            tokens = self.encode_opening(whole)
        else:  # a tokenizer reads each stretch between special tokens by itself
            opened = max((found.end() for found in special.finditer(whole, 0, start)), default=0)
            closing = special.search(whole, start + len(problem))
            closed = closing.start() if closing else len(whole)
            stretch = whole[opened:closed]
            tokens = self.encode_opening(whole[:opened])
            tokens += self.encode(stretch) if opened else self._encode(stretch, False)
            tokens += self.encode(whole[closed:], markup=True)
        if tokens[: len(shared)] != list(shared):
            raise CircuitsError(
                f"the tokenizer joins the problem's opening, {problem[:8]!r}, to the prompt's last "
                "token: begin the problem otherwise"
            )
        return tokens[len(shared) :]

    @cached_property
    def special(self) -> re.Pattern[str]:
        """Finds a special token in a text."""
        return Encoder(self.tokenizer).special

    def _encode(self, text: str, markup: bool) -> list[int]:
        encoding = self.tokenizer(
            text, add_special_tokens=False, split_special_tokens=not markup, verbose=False
        )
        return list(encoding["input_ids"])

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of the tokens, less any end token."""
        kept = [token for token in tokens if token not in self.end_tokens]
        text = str(self.tokenizer.decode(self._anchor + kept))
        return text.partition("\n")[2] if self._anchor else text

    @cached_property
    def _anchor(self) -> list[int]:
        """A line break, for a tokenizer that puts a space before a text and takes it off again."""
        first = self.tokenizer.convert_ids_to_tokens(self._encode("a", False))[:1]
        return self._encode("\n", False) if "".join(first).startswith(("▁", "Ġ")) else []

    @cached_property
    def start_text(self) -> str:
        """The start token, if the tokenizer begins texts with one."""
        starts = self.tokenizer("a")["input_ids"][:1] == [self.tokenizer.bos_token_id]
        return str(self.tokenizer.bos_token) if starts else ""

    @cached_property
    def end_token(self) -> int:
        own = self.tokenizer.eos_token_id
        return min(self.end_tokens) if own is None else int(own)

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        """With those that end a turn of a chat, by the model's settings or by its template."""
        others = getattr(getattr(self.source, "generation_config", None), "eos_token_id", None)
        listed = [others] if isinstance(others, int) else others or []
        found = (self.tokenizer.eos_token_id, Encoder(self.tokenizer).end_of_turn(), *listed)
        return frozenset(token for token in found if token is not None)


def load_model(
    name: Any,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    tokenizer: Any = None,
) -> Model:
    """A hub model, a folder, or one that is loaded. A cached revision needs no network.

    For an adapter's folder, `revision` is that of its base model.
    """
    if isinstance(name, Model):
        return name
    if not isinstance(name, str | Path):
        return _adopt(name, tokenizer, dtype)
    place = choose_device(device)
    number_type = choose_dtype(dtype, place)
    base, own_revision = (adapter := base_of(name)) or (name, None)
    folder = Path(base) if Path(base).is_dir() else locate(base, revision=own_revision or revision)
    refuse_unsupported(load_part("AutoConfig", folder))
    stored = torch.float32 if adapter else stored_type(folder)  # 16 bits would round a merge away
    module = load_module("AutoModelForCausalLM", locate(folder), place, stored)
    if stored != torch.float32:
        large = (own for own in module.parameters() if own.ndim == 2 and own.numel() >= LARGE)
        note_mapped(large, folder.glob("*.safetensors"))
    revision = None if Path(base).is_dir() else folder.name
    if adapter:
        module = merged(module, Path(name))
        folder = Path(name) if Path(name, "tokenizer_config.json").exists() else folder
    tokenizer = load_part("AutoTokenizer", folder) if tokenizer is None else tokenizer
    name = Path(name).resolve() if Path(name).is_dir() else name
    return Model(module, str(name), revision, number_type, tokenizer)


def _adopt(given: Any, tokenizer: Any, dtype: str) -> Model:
    """It is not changed, and stays on its device."""
    module: Any = getattr(given, "original_model", given)
    if not hasattr(module, "config") or not hasattr(module, "named_parameters"):
        raise CircuitsError(
            "a model is a hub name, a folder, a model from transformers or a TransformerBridge, "
            f"not {type(given).__name__}"
        )
    if getattr(given, "compatibility_mode", False):
        raise CircuitsError("the bridge's compatibility mode folds its weights: load it without")
    refuse_unsupported(module.config)
    if len(devices := {parameter.device for parameter in module.parameters()}) > 1:
        raise CircuitsError("the model lies on several devices: move it to one")
    name = module.config.name_or_path
    keep(module.parameters())
    if tokenizer is None and getattr(given, "tokenizer", None) is not None:
        tokenizer = tokenizer_behind(given)
    if tokenizer is None:
        if not name:
            raise CircuitsError("the model does not say where it is from: give its tokenizer")
        tokenizer = load_part("AutoTokenizer", locate(name))
    number_type = choose_dtype(dtype, devices.pop())
    return Model(given, name or "an unnamed model", None, number_type, tokenizer, lent=True)
