"""A judge behind an OpenAI-compatible endpoint that the user names."""

import math
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import httpx

from circuits.errors import CircuitsError
from circuits.hashing import digest
from circuits.model.encoding import defuse
from circuits.scorers.judge import addresses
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


def read_choice(choice: dict[str, Any]) -> Reply:
    """A probability if the endpoint gave some for the word, and otherwise 0 or 1."""
    message = choice.get("message")
    text = message.get("content") if isinstance(message, dict) else None
    if choice.get("finish_reason") == "length":
        return Reply(None, "the judge's reply was cut off")
    if not isinstance(text, str) or (word := read_word(text)) is None:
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


_PAUSES = (1.0, 4.0, 15.0)
"""Seconds before each retry, unless the endpoint names a time."""
_LONGEST_PAUSE = 60.0
_EXTRAS = {"temperature": 0, "max_tokens": 2048, "logprobs": True, "top_logprobs": 5}
_REFUSALS = (400, 413, 422)
_ABOUT_THE_TEXT = re.compile(r"context|too (long|large)|content.?(filter|policy)", re.IGNORECASE)
_SPECIAL = re.compile(
    r"<[|｜][^\s<>]{1,60}[|｜]>|</?s>|<[be]os>|<\w{1,20}_of_turn>|\[/?(?:INST|SYSTEM_PROMPT)\]"
)
"""The endpoint's tokenizer is unknown: these are the forms of the common ones' special tokens."""


class EndpointBackend(Backend):
    """`url` is the API's base, which usually ends in `/v1`.

    The key is `api_key` or else `CIRCUITS_JUDGE_KEY`. `timeout` is in seconds, and `parallel` is
    how many requests are open at once.
    """

    def __init__(
        self,
        url: str,
        model: str,
        api_key: str | None = None,
        *,
        timeout: float = 120.0,
        parallel: int = 4,
    ) -> None:
        self._url = _completions_url(url)
        self._shown = addresses.shown(str(self._url))
        addresses.keep_out_of_logs()
        if not model:
            raise CircuitsError(f"name the model to ask at {self._shown}")
        if parallel < 1 or not timeout > 0:
            raise CircuitsError("timeout and parallel must be above 0")
        self._key = (api_key or os.environ.get("CIRCUITS_JUDGE_KEY") or "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise CircuitsError("the endpoint's key holds a space or an unusual character")
        self.name, self._timeout, self._parallel = model, timeout, parallel
        self._client: httpx.Client | None = None
        self._takes_extras = True

    @property
    def identity(self) -> str:
        return f"{self._shown} {digest(self._url.path)[:6]} {self.name}"

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        if not questions:
            return []
        ask = partial(self._ask_one, self._connected())
        first = ask(questions[0])  # alone, so that a wrong key or address costs one request
        with ThreadPoolExecutor(self._parallel) as pool:
            return [first, *pool.map(ask, questions[1:])]

    def ask_each(
        self, questions: Sequence[Question], keep: Callable[[Question, Reply], None]
    ) -> None:
        client, stopped = self._connected(), threading.Event()

        def answer(question: Question) -> None:
            try:
                if not stopped.is_set():
                    keep(question, self._ask_past_failure(client, question))
            except BaseException:
                stopped.set()
                raise

        with ThreadPoolExecutor(self._parallel) as pool:
            list(pool.map(answer, questions))

    def complete(self, request: str) -> str:
        messages = [{"role": "user", "content": defuse(request, _SPECIAL)}]
        response = self._post(self._connected(), {"model": self.name, "messages": messages})
        if not response.is_success:
            raise CircuitsError(self._complaint(response))
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            return str(
                response.json()["choices"][0]["message"]["content"].rpartition("</think>")[2]
            )
        raise CircuitsError(
            f"{self._shown} gave no chat completion: {self._excerpt(response.text)}"
        )

    def _connected(self) -> httpx.Client:
        if self._client is None:
            headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
            self._client = httpx.Client(headers=headers, timeout=self._timeout)
        return self._client

    def _ask_past_failure(self, client: httpx.Client, question: Question) -> Reply:
        """An easy question tells this one's failure, which costs only its reply, from an outage."""
        try:
            return self._ask_one(client, question)
        except CircuitsError:
            easy = Question(question.wording, EXAM[0].problem, EXAM[0].steps)
            self._ask_one(client, easy, ())
        try:
            return self._ask_one(client, question, ())
        except CircuitsError as error:
            return Reply(None, f"failed: {error}", ask_again=True)

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
        self._client = None

    def _ask_one(
        self, client: httpx.Client, question: Question, pauses: Sequence[float] | None = None
    ) -> Reply:
        body = {
            "model": self.name,
            "messages": question.messages(partial(defuse, special=_SPECIAL)),
        }
        extras = _EXTRAS if self._takes_extras else {}
        response = self._post(client, body | extras, pauses)
        if extras and response.status_code in _REFUSALS:  # some models take none of these options
            about_options, response = (
                not _about_the_text(response),
                self._post(client, body, pauses),
            )
            if about_options and response.is_success:
                self._takes_extras = False
        if _about_the_text(response):
            return Reply(
                None, f"failed: the endpoint refused this text: {self._excerpt(response.text)}"
            )
        if not response.is_success:
            raise CircuitsError(self._complaint(response))
        with suppress(ValueError, LookupError, TypeError):
            if isinstance(choices := response.json()["choices"], list):
                return read_choice(dict(choices[0]) if choices else {})
        raise CircuitsError(
            f"{self._shown} gave no chat completion: {self._excerpt(response.text)}"
        )

    def _post(
        self, client: httpx.Client, body: dict[str, Any], pauses: Sequence[float] | None = None
    ) -> httpx.Response:
        """Tries again while the endpoint is busy or out of reach, and then gives up."""
        pauses = _PAUSES if pauses is None else pauses
        for pause in (*pauses, None):
            asked = ""
            try:
                response = client.post(self._url, json=body)
            except httpx.RequestError as error:
                cause = self._excerpt(f"{type(error).__name__} {error}")
                complaint = f"cannot reach {self._shown}: {cause}"
            else:
                if response.status_code not in (408, 429) and not response.is_server_error:
                    return response
                complaint, asked = (
                    self._complaint(response),
                    response.headers.get("Retry-After", ""),
                )
            if pause is not None:
                time.sleep(min(float(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)
        raise CircuitsError(f"{complaint} (tried {len(pauses) + 1} times)" if pauses else complaint)

    def _complaint(self, response: httpx.Response) -> str:
        status = f"{self._shown} answered with status {response.status_code}"
        if response.status_code in (401, 403):  # such a reply may quote a part of the key
            return f"{status}: check the key in CIRCUITS_JUDGE_KEY"
        if response.status_code == 404 or response.is_redirect:
            status += ", so check the URL and the model's name"
        return f"{status}: {self._excerpt(response.text)}"

    def _excerpt(self, text: str) -> str:
        hidden = text.replace(self._key, "[key]") if self._key else text
        hidden = addresses.without_keys(hidden, str(self._url))
        return "".join(filter(str.isprintable, " ".join(hidden.split())[:200]))


def _about_the_text(response: httpx.Response) -> bool:
    """Whether this question alone was refused, so that the others may still be answered."""
    named = response.status_code in _REFUSALS and _ABOUT_THE_TEXT.search(response.text)
    return response.status_code == 413 or bool(named)


def _completions_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        raise CircuitsError("the endpoint is not a valid URL") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise CircuitsError("the endpoint must be a URL that begins with http:// or https://")
    if url.userinfo:
        raise CircuitsError("give the endpoint's key in CIRCUITS_JUDGE_KEY, not in its URL")
    base = url.path.rstrip("/").removesuffix("/chat/completions")
    return url.copy_with(path=f"{base}/chat/completions")
