"""The language models that `circuits draft-policy` can ask: one here, or one at an endpoint."""

from contextlib import closing
from typing import TYPE_CHECKING

from circuits.errors import CircuitsError
from circuits.model.encoding import Encoder
from circuits.monitors.drafting import Messages

if TYPE_CHECKING:
    from circuits.model.loading import Model
    from circuits.scorers.judge.endpoint import EndpointBackend

_MOST_TOKENS = 768


def ask_endpoint(backend: "EndpointBackend", messages: Messages) -> str:
    with closing(backend):
        text, is_cut = backend.chat(messages)
    if is_cut:
        raise CircuitsError(f"the reply of {backend.name} was cut off: raise --endpoint-tokens")
    return text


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
