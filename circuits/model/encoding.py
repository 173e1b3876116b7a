"""Text to tokens, such that a user's text never becomes a special token."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from circuits.errors import CircuitsError

Tokens = tuple[int, ...]
Message = Mapping[str, str]


def defuse(text: str, special: re.Pattern[str]) -> str:
    """Put a space after the first character of whatever would be read as a special token."""
    encodable = text.encode(errors="replace").decode()
    return re.sub(f"(?={special.pattern})(.)", r"\1 ", encodable, flags=re.DOTALL)


FIXED_DAY: dict[str, Any] = {"date_string": "01 Jan 2025"}
"""For chat templates that state today's date, whose runs could otherwise not be repeated."""
PLACE = "\ue000"
"""Stands for the problem while a chat template is filled in."""


class Encoder:
    """A tokenizer. Pass users' text through `plain` before it is joined to any markup.

    The joined text is then tokenised whole, so that its pieces merge as they did in training.
    """

    def __init__(self, tokenizer: Any, tags: Iterable[str] = ()) -> None:
        self.tokenizer = tokenizer
        added = [
            token.content for token in tokenizer.added_tokens_decoder.values() if token.special
        ]
        names = sorted(filter(str.strip, {*added, *tokenizer.all_special_tokens, *tags}))
        self.special = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self.start: Tokens = () if tokenizer.bos_token_id is None else (tokenizer.bos_token_id,)

    def plain(self, text: str) -> str:
        return defuse(text, self.special)

    def encode(self, text: str) -> Tokens:
        """With no start token added."""
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def end_of_turn(self) -> int | None:
        """The token that the chat template puts after a reply, if it is one of its own."""
        if not self.tokenizer.chat_template:
            return None
        turns = (("user", "a"), ("assistant", PLACE), ("user", "b"))
        messages = [{"role": role, "content": content} for role, content in turns]
        for count in (3, 2):  # some end a turn only when another follows, and some take only one
            with suppress(TemplateError, ValueError, TypeError):
                text = self.tokenizer.apply_chat_template(
                    messages[:count], tokenize=False, **FIXED_DAY
                )
                after = self.encode(text.partition(PLACE)[2].lstrip())
                if after and after[0] in self.tokenizer.added_tokens_decoder:
                    return after[0]
        return None

    def chat(self, messages: Sequence[Message]) -> Tokens:
        """After a user's message, the tokens run up to where the assistant's reply begins."""
        if not self.tokenizer.chat_template:
            raise CircuitsError("the checkpoint's tokenizer has no chat template")
        options = {
            "add_generation_prompt": messages[-1]["role"] == "user",
            "enable_thinking": False,
        }
        try:
            text = self.tokenizer.apply_chat_template(
                list(messages), tokenize=False, **FIXED_DAY, **options
            )
        except TemplateError as error:
            raise CircuitsError(f"the checkpoint's chat template failed: {error}") from error
        return self.encode(text)
