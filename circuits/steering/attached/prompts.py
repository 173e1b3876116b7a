"""What a prompt that the user tokenised asks, and whether it is one of the kit's."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from circuits.data.prompt import OWN
from circuits.data.tasks.catalogue import recognise_leniently
from circuits.model.loading import Model
from circuits.model.writer import Writer
from circuits.steering.kit.contents import Kit
from circuits.trace import PLAIN, Trace

_ROLE = re.compile(r"\A\s*(?:system|user|assistant|model)\s*(?:\n|\Z)|\[/?INST\]|</?think>")
_LEAD = re.compile(r"(?:\A|\n)(?:expression|problem|question|q):\s*", re.IGNORECASE)
_CLOSE = re.compile(r"\n\s*(?:solution|answer|a):\s*\Z", re.IGNORECASE)


class Opening(NamedTuple):
    blank: Trace
    """With no steps."""
    shared: int
    """How many tokens come before the trace's own."""


def opening_of(
    tokens: Sequence[int], model: Model, kit: Kit, writer_of: Callable[[str], Writer]
) -> Opening:
    """After a problem in one of the kit's prompts, `tokens` may hold steps."""
    for task, fitted in kit.tasks.items():
        shared = model.encode_shared(fitted.prompt) if len(tokens) > 1 else [-1]
        if list(tokens[: len(shared)]) == shared and (
            found := _problem_in(tokens[len(shared) :], task, writer_of(task))
        ):
            return Opening(found, len(shared))
    return Opening(Trace("", last_problem(tokens, model), PLAIN, tuple(tokens)), 0)


def _problem_in(tokens: Sequence[int], task: str, writer: Writer) -> Trace | None:
    prompt, decode = writer.prompt, writer.model.tokenizer.decode
    shared = list(writer.engine.prefix.tokens)
    before = len(decode(writer.model.encode_opening(prompt.shared)).rstrip(" "))
    # Only the problems of a user's own task can have several lines.
    first = len(tokens) if task == OWN and prompt.close == "\n" else 1
    for end in range(first, len(tokens) + 1):
        text = decode([*shared, *tokens[:end]])[before:].lstrip(" ")
        if text.endswith(prompt.close):
            problem = text.removesuffix(prompt.close).removeprefix(prompt.lead.strip()).strip()
            more_examples = task != OWN and "\n\n" in decode(tokens).rstrip()
            return None if more_examples else Trace("", problem, task, tuple(tokens[:end]))
    return None


def last_problem(tokens: Sequence[int], model: Model) -> str:
    """The last turn of a chat, or the last of several examples, without its heading."""
    turns = model.special.split(model.tokenizer.decode(tokens))
    said = [text for turn in turns if (text := _ROLE.sub("", turn).strip())]
    return _CLOSE.sub("", _LEAD.split(said[-1])[-1]).strip() if said else ""


def task_of(problem: str, kit: Kit) -> tuple[str, str]:
    """With the text that the model is given under the kit's prompt."""
    return recognise_leniently(problem, kit.task_for(None))
