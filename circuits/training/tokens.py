"""Spread rewards over a policy's tokens. They go by characters, as the kit's tokens may differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tokenizers.decoders import DecodeStream

from circuits.errors import CircuitsError
from circuits.steering.checking.checker import Checked
from circuits.training.credit import Rewards

if TYPE_CHECKING:
    from circuits.model.loading import Model


@dataclass(frozen=True)
class Decoded:
    text: str
    spans: tuple[slice, ...]
    """Of each token. A special one's is empty, and a part of a character has the whole of it."""


def decoded(ids: Any, tokenizer: Any) -> Decoded:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    if not isinstance(ids, Sequence) or not all(isinstance(i, int) and i >= 0 for i in ids):
        raise CircuitsError("`completion_ids` must hold a list of token ids for each completion")
    if (backend := getattr(tokenizer, "backend_tokenizer", None)) is None:
        raise CircuitsError(f"expected the policy's fast tokenizer, not {type(tokenizer).__name__}")
    special = {n for n, added in backend.get_added_tokens_decoder().items() if added.special}
    stream, text, spans = DecodeStream(skip_special_tokens=True), "", []
    for token in ids:
        piece = "" if token in special else stream.step(backend, token) or ""
        spans.append(slice(len(text), len(text) + (len(piece) or token not in special)))
        text += piece
    return Decoded(text, tuple(spans))


def token_rewards(
    completion: Decoded, checked: Checked, rewards: Rewards, reader: "Model | None"
) -> Rewards:
    """`reader` is the model whose tokens the verdicts' `token_risks` are of."""
    marks: list[float | None] = []
    for step, verdict, reward in zip(
        checked.solution.steps, checked.verdicts, rewards, strict=True
    ):
        own = [reward] * len(step)
        if reader is not None and reward is not None and verdict.token_risks:
            own = _by_token_risks(step, verdict.token_risks, reader) or own
        marks += own
    return tuple(_least(marks[span]) for span in completion.spans)


def _by_token_risks(step: str, risks: Sequence[float], reader: "Model") -> list[float | None]:
    """For each character. There are none if the reader's tokenizer respelled the step."""
    read = decoded(reader.encode(f"{step.strip()}\n"), reader.tokenizer)
    if read.text.rstrip() != step.strip() or len(read.spans) != len(risks):
        return []
    marks: list[float | None] = [None] * len(read.text)
    for span, risk in zip(read.spans, risks, strict=True):
        marks[span] = [_least([mark, 1 - risk]) for mark in marks[span]]
    indent = len(step) - len(step.lstrip())
    return (marks[:1] * indent + marks + marks[-1:] * len(step))[: len(step)]


def _least(marks: Sequence[float | None]) -> float | None:
    return min((mark for mark in marks if mark is not None), default=None)
