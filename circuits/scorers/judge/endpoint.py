"""A judge behind an OpenAI-compatible endpoint that the user names."""

import math
import os
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from circuits.errors import CircuitsError
from circuits.model.encoding import defuse
from circuits.scorers.judge.connection import RETRIES, Connection, Refused
from circuits.scorers.judge.questions import EXAM, Backend, Question, Reply

_DECORATION = re.compile(r"\\(?:boxed|text)|[*_`\"'#${}]")
_WORD = re.compile(r"\b(?:yes|no)\b")
_ALONE = re.compile(r"(?:^|[.:!?]|answer is) ?(yes|no) ?(?:[.,:;!—]|[-–] |$)", re.MULTILINE)


def read_word(text: str) -> str | None:
    """`yes` or `no` if it stands alone and the other is absent: `No errors` is not a no."""
    answer = text.rpartition("</think>")[2]
    if "<think>" in answer:
        return None
    lines = _DECORATION.sub("", answer.lower()).splitlines()
    bare = "\n".join(" ".join(line.split()) for line in lines)
    found = _ALONE.search(bare)
    return found[1] if found and len(set(_WORD.findall(bare))) == 1 else None


def _text(choice: dict[str, Any]) -> str | None:
    message = choice.get("message")
    text = message.get("content") if isinstance(message, dict) else None
    return text if isinstance(text, str) else None


def read_choice(choice: dict[str, Any]) -> Reply:
    """A probability if the endpoint gave some for the word, and otherwise 0 or 1."""
    if choice.get("finish_reason") in ("length", "content_filter", "error"):
        return Reply(None, "the judge's reply was cut off")
    if (word := read_word(_text(choice) or "")) is None:
        return Reply(None, "the judge's reply is not a clear yes or no")
    with suppress(LookupError, TypeError, AttributeError, ArithmeticError):
        first = choice["logprobs"]["content"][0]
        mass = {"yes": 0.0, "no": 0.0}
        for rival in first["top_logprobs"]:
            if (spelling := rival["token"].strip().lower()) in mass:
                mass[spelling] += math.exp(rival["logprob"])
        if first["token"].strip().lower() == word and mass[word] > 0:
            return Reply(mass["yes"] / (mass["yes"] + mass["no"]))
    return Reply(float(word == "yes"))


_JUDGE_TOKENS = 2048
_SAMPLING: tuple[dict[str, Any], ...] = ({"temperature": 0}, {"logprobs": True, "top_logprobs": 5})
_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
_SPECIAL = re.compile(
    r"<[|｜][^\s<>]{1,60}[|｜]>|</?s>|<[be]os>|<\w{1,20}_of_turn>|\[/?(?:INST|SYSTEM_PROMPT)\]"
)
"""The endpoint's tokenizer is unknown: these are the forms of the common ones' special tokens."""
_plain = partial(defuse, special=_SPECIAL)


class EndpointBackend(Backend):
    """`url` is the API's base, which usually ends in `/v1`.

    The key is `api_key` or else `CIRCUITS_JUDGE_KEY`, and the limit on a reply is `max_tokens` or
    else `CIRCUITS_ENDPOINT_TOKENS`. `timeout` is in seconds, and `parallel` is how many requests
    are open at once.
    """

    def __init__(
        self,
        url: str,
        model: str,
        api_key: str | None = None,
        *,
        timeout: float = 120.0,
        parallel: int = 4,
        max_tokens: int | None = None,
    ) -> None:
        self._connection = Connection(url, api_key, timeout)
        if not model:
            raise CircuitsError(f"name the model to ask at {self._connection.shown}")
        if parallel < 1 or not timeout > 0:
            raise CircuitsError("timeout and parallel must be above 0")
        limit = os.environ.get("CIRCUITS_ENDPOINT_TOKENS", "") if max_tokens is None else max_tokens
        if not re.fullmatch(r"|[1-9][0-9]*", str(limit)):
            raise CircuitsError(f"the token limit must be a whole number above 0, not {limit!r}")
        self.name, self._parallel, self._limit = model, parallel, int(limit or 0)
        self._options = _SAMPLING[0] | _SAMPLING[1] | {"max_tokens": self._limit or _JUDGE_TOKENS}

    @property
    def identity(self) -> str:
        return f"{self._connection.identity} {self.name} {self._limit or ''}".strip()

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        if not questions:
            return []
        first = self._ask_one(questions[0])  # alone, so that a wrong key costs one request
        with ThreadPoolExecutor(self._parallel) as pool:
            return [first, *pool.map(self._ask_one, questions[1:])]

    def ask_each(
        self, questions: Sequence[Question], keep: Callable[[Question, Reply], None]
    ) -> None:
        self._connection.open()  # before the threads, so that they share it
        stopped = threading.Event()

        def answer(question: Question) -> None:
            try:
                if not stopped.is_set():
                    keep(question, self._ask_past_failure(question))
            except BaseException:
                stopped.set()
                raise

        with ThreadPoolExecutor(self._parallel) as pool:
            list(pool.map(answer, questions))

    def complete(self, request: str) -> str:
        return self.chat([{"role": "user", "content": request}])[0].rpartition("</think>")[2]

    def chat(self, messages: Sequence[dict[str, str]]) -> tuple[str, bool]:
        """The reply, and whether it was cut off."""
        turns = [turn | {"content": _plain(turn["content"])} for turn in messages]
        body = {"model": self.name, "messages": turns}
        choice = None
        if self._limit:
            with suppress(Refused):
                choice = self._connection.choice(body | {"max_tokens": self._limit})
        if choice is None:
            limit = {"max_completion_tokens": self._limit} if self._limit else {}
            choice = self._connection.choice(body | limit)
        text, is_cut = _text(choice), choice.get("finish_reason") == "length"
        if text is None and not is_cut:
            raise CircuitsError(f"the reply from {self._connection.shown} holds no text")
        return text or "", is_cut

    def close(self) -> None:
        self._connection.close()

    def _ask_past_failure(self, question: Question) -> Reply:
        """An easy question tells this one's failure, which costs only its reply, from an outage."""
        try:
            return self._ask_one(question)
        except CircuitsError:
            self._ask_one(_easy(question), retries=0)
        try:
            return self._ask_one(question, retries=0)
        except CircuitsError as error:
            return Reply(None, f"failed: {error}", ask_again=True)

    def _ask_one(self, question: Question, retries: int = RETRIES) -> Reply:
        """Endpoints word their refusals in many ways, so an easy question tells what it was for."""
        easy, options = _easy(question), self._options
        with suppress(Refused):
            return self._send(question, options, retries)
        if self._takes(easy, options):
            if not self._limit:  # the text may fit in the context without room for a long reply
                options = {key: options[key] for key in options if key not in _LIMIT_NAMES}
        else:
            options = self._options = self._taken_options(easy)
        try:
            return self._send(question, options, retries)
        except Refused as error:
            return Reply(None, f"failed: the endpoint refused this text: {error}")

    def _taken_options(self, easy: Question) -> dict[str, Any]:
        self._send(easy, {})  # if even this is refused, no question will be answered
        taken: dict[str, Any] = {}
        for option in _SAMPLING:
            taken |= option if self._takes(easy, taken | option) else {}
        for name in _LIMIT_NAMES:
            if self._takes(easy, limited := taken | {name: self._limit or _JUDGE_TOKENS}):
                return limited
        if self._limit:
            raise CircuitsError(f"{self._connection.shown} refuses a token limit of {self._limit}")
        return taken

    def _takes(self, question: Question, options: dict[str, Any]) -> bool:
        try:
            self._send(question, options)
        except Refused:
            return False
        return True

    def _send(self, question: Question, options: dict[str, Any], retries: int = RETRIES) -> Reply:
        body = {"model": self.name, "messages": question.messages(_plain)} | options
        return read_choice(self._connection.choice(body, retries))


def _easy(like: Question) -> Question:
    return Question(like.wording, EXAM[0].problem, EXAM[0].steps)
