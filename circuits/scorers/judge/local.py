"""A judge that runs here, read from its probabilities for the reply's first token."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model import pretrained
from circuits.model.encoding import Encoder, Tokens
from circuits.model.hardware import choose_device, choose_dtype
from circuits.model.loading import Model
from circuits.scorers.judge.questions import Backend, Question, Reply
from circuits.scorers.judge.reading import CacheReader, ModuleReader

_REPLY = 24
"""The most tokens of a written reply."""


class LocalBackend(Backend):
    """`model` is a loaded model, or the hub name or folder of any causal chat model.

    There is no verdict if yes and no together have less probability than `least_mass`.
    `device` and `dtype` are for a model that is not loaded yet.
    """

    shares_work = True

    def __init__(
        self,
        model: Model | str | Path,
        *,
        least_mass: float = 0.25,
        device: str = "auto",
        dtype: str = "auto",
    ) -> None:
        self._least_mass = least_mass
        self._reader: CacheReader | ModuleReader
        self._module: Callable[[], Any]
        if isinstance(model, Model):
            name, tokenizer, self._context = (
                model.checkpoint.name,
                model.tokenizer,
                model.network.context,
            )
            self._weights = f"{model.checkpoint.identity} {model.network.dtype}"
            self._reader, self._module = CacheReader(model.network), lambda: model.module
        else:
            name, place, folder = str(model), choose_device(device), pretrained.locate(model)
            tokenizer = pretrained.load_part("AutoTokenizer", folder)
            number_type = choose_dtype(dtype, place)
            module = pretrained.load_module("AutoModelForCausalLM", folder, place, number_type)
            self._context = pretrained.context_length(module)
            self._weights = pretrained.fingerprint(dict(module.named_parameters()), number_type)
            self._reader, self._module = ModuleReader(module), lambda: module
        self.name = Path(name).resolve().name if Path(name).is_dir() else name
        self._encoder = Encoder(tokenizer)
        yes, no = (self._first_tokens(word) for word in ("Yes", "No"))
        self._yes, self._no = sorted(yes - no), sorted(no - yes)
        if not self._yes or not self._no:
            raise CircuitsError(f"the tokenizer of {name} does not tell Yes from No")

    @cached_property
    def identity(self) -> str:
        template = self._encoder.tokenizer.chat_template
        return pretrained.fingerprint({}, self._weights, template, self._least_mass, self._context)

    @torch.no_grad()
    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        prompts = [self._prompt(question) for question in questions]
        problems: dict[str, list[Tokens]] = {}
        for prompt, question in dict(zip(prompts, questions, strict=True)).items():
            if len(prompt) <= self._context:
                problems.setdefault(question.problem, []).append(prompt)
        replies = {}
        if problems:
            opening = self._prompt(Question(questions[0].wording, "\N{REPLACEMENT CHARACTER}", ()))
            read = self._reader.read(opening, list(problems.values()))
            replies = {prompt: self._reply(logits) for prompt, logits in read}
        too_long = Reply(
            None, f"the text is beyond the judge's context of {self._context:,} tokens"
        )
        return [replies.get(prompt, too_long) for prompt in prompts]

    def complete(self, request: str) -> str:
        prompt = self._in_turns([{"role": "user", "content": self._encoder.plain(request)}])
        if len(prompt) + _REPLY > self._context:
            raise CircuitsError(
                f"the request is beyond the judge's context of {self._context:,} tokens"
            )
        module, tokenizer = self._module(), self._encoder.tokenizer
        ids = torch.tensor([prompt], device=module.device)
        options = {
            "do_sample": False,
            "max_new_tokens": _REPLY,
            "pad_token_id": tokenizer.eos_token_id,
        }
        written = module.generate(ids, attention_mask=torch.ones_like(ids), **options)
        return str(tokenizer.decode(written[0, len(prompt) :], skip_special_tokens=True))

    def _first_tokens(self, word: str) -> set[int]:
        """Of the spellings that are one token, or of all if none is."""
        cases = (word, word.lower(), word.upper())
        spellings = [self._encoder.encode(lead + case) for case in cases for lead in ("", " ")]
        return {
            tokens[0] for tokens in [s for s in spellings if len(s) == 1] or spellings if tokens
        }

    def _prompt(self, question: Question) -> Tokens:
        return self._in_turns(question.messages(self._encoder.plain))

    def _in_turns(self, messages: Sequence[dict[str, str]]) -> Tokens:
        if self._encoder.tokenizer.chat_template:
            return self._encoder.chat(messages)
        turns = "".join(f"{turn['role'].title()}: {turn['content']}\n" for turn in messages)
        return self._encoder.start + self._encoder.encode(f"{turns}Assistant:")

    def _reply(self, logits: Tensor) -> Reply:
        logprobs = logits.cpu().double().log_softmax(-1)
        yes, no = logprobs[self._yes].logsumexp(0), logprobs[self._no].logsumexp(0)
        if (mass := float(yes.exp() + no.exp())) < self._least_mass:
            return Reply(None, f"the judge gave yes and no only {mass:.0%} of its probability")
        return Reply(float((yes - no).sigmoid()))
