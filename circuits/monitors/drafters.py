"""The language models that `circuits draft-policy` can ask: one here, or one at an endpoint."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import httpx

from circuits.errors import CircuitsError
from circuits.model.encoding import Encoder, defuse
from circuits.monitors.drafting import Messages
from circuits.scorers.judge import endpoint

if TYPE_CHECKING:
    from circuits.model.loading import Model

_MOST_TOKENS = 768


class EndpointDrafter(endpoint.EndpointBackend):
    """With the judge's key, retries and messages."""

    def __call__(self, messages: Messages) -> str:
        plain = partial(defuse, special=endpoint._SPECIAL)
        turns = [turn | {"content": plain(turn["content"])} for turn in messages]
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        with httpx.Client(headers=headers, timeout=self._timeout) as client:
            response = self._post(client, {"model": self.name, "messages": turns})
        if not response.is_success:
            raise CircuitsError(self._complaint(response))
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            choice = response.json()["choices"][0]
            if choice.get("finish_reason") == "length":
                raise CircuitsError(f"the reply from {self._shown} was cut off")
            if isinstance(text := choice["message"]["content"], str):
                return text
        excerpt = self._excerpt(response.text)
        raise CircuitsError(f"{self._shown} gave no chat completion: {excerpt}")


def ask_locally(model: "Model", messages: Messages) -> str:
    """Greedily. A reply that is cut off could be a valid policy that lacks its last rules."""
    from circuits.model.engine import Engine, Program, Write, Written
    from circuits.model.row import Row

    encoder, engine = Encoder(model.tokenizer), Engine(model.network, None, ())
    prompt = encoder.chat([turn | {"content": encoder.plain(turn["content"])} for turn in messages])
    if (limit := min(_MOST_TOKENS, engine.room - len(prompt))) < 1:
        raise CircuitsError(f"the prose is too long for the model's {engine.room:,} tokens")

    def program(row: Row) -> Program[Written]:
        row.rewind(prompt, ())
        return (yield Write(lambda tokens: tokens[-1] in model.end_tokens, limit))

    tokens = engine.run_one(program).tokens
    if tokens[-1] not in model.end_tokens:
        raise CircuitsError(
            f"the model's draft did not end in {limit} tokens: use a larger model, or less prose"
        )
    return model.decode(tokens)
