"""The `openai` client, held to one address and one key. Its errors never show a key."""

import os
import re
from contextlib import suppress
from typing import Any

import httpx2
import openai

from circuits.errors import CircuitsError
from circuits.hashing import digest
from circuits.scorers.judge import addresses

RETRIES = 3
_RETRIES_AT_A_LIMIT = 14
"""The client's pauses between so many add up to more than a minute."""


class Refused(CircuitsError):
    """The endpoint turned the request down: for its text, for an option, or for any request."""


class _Client(openai.OpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Without those from `OPENAI_*` variables, which are meant for another address."""
        return {"Content-Type": "application/json", "User-Agent": self.user_agent}


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        self._url, self._timeout = _completions_url(url), timeout
        self.shown = addresses.shown(str(self._url))
        self.identity = f"{self.shown} {digest(self._url.path)[:6]}"
        addresses.keep_out_of_logs()
        self._key = (api_key or os.environ.get("CIRCUITS_JUDGE_KEY") or "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise CircuitsError("the endpoint's key holds a space or an unusual character")
        self._client: _Client | None = None

    def open(self) -> _Client:
        if self._client is None:
            # This one follows no redirect, which would send the user's text elsewhere.
            http = httpx2.Client(event_hooks={"response": [_reveal_error]})
            self._client = _Client(
                api_key="unused", base_url=self._url, timeout=self._timeout, http_client=http
            )
        return self._client

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
        self._client = None

    def choice(self, body: dict[str, Any], retries: int = RETRIES) -> dict[str, Any]:
        """The first of a chat completion, or an empty one."""
        try:
            try:
                response = self._post(body, retries)
            except openai.RateLimitError as error:
                if error.code == "insufficient_quota":
                    raise
                response = self._post(body, _RETRIES_AT_A_LIMIT)
        except openai.APIStatusError as error:
            kind = Refused if error.status_code in (400, 403, 413, 422) else CircuitsError
            raise kind(self._complaint(error.response)) from None
        except openai.APIConnectionError as error:
            cause = self._excerpt(f"{type(error.__cause__).__name__} {error.__cause__}")
            raise CircuitsError(f"cannot reach {self.shown}: {cause}") from None
        with suppress(ValueError, LookupError, TypeError):
            if isinstance(choices := response.json()["choices"], list):
                return dict(choices[0]) if choices else {}
        raise CircuitsError(f"{self.shown} gave no chat completion: {self._excerpt(response.text)}")

    def _post(self, body: dict[str, Any], retries: int) -> httpx2.Response:
        """To the whole URL, since the client would put its path after a query."""
        key: str | openai.Omit = f"Bearer {self._key}" if self._key else openai.omit
        options = openai.RequestOptions(headers={"Authorization": key}, max_retries=retries)
        return self.open().post(str(self._url), body=body, cast_to=httpx2.Response, options=options)

    def _complaint(self, response: httpx2.Response) -> str:
        status = f"{self.shown} answered with status {response.status_code}"
        if response.status_code in (401, 403):  # such a reply may quote a part of the key
            return f"{status}: check the key in CIRCUITS_JUDGE_KEY, and what it permits"
        if response.status_code == 404 or response.is_redirect:
            status += ", so check the URL and the model's name"
        return f"{status}: {self._excerpt(response.text)}"

    def _excerpt(self, text: str) -> str:
        hidden = text.replace(self._key, addresses.HIDDEN) if self._key else text
        hidden = addresses.without_keys(hidden, str(self._url))
        return "".join(filter(str.isprintable, " ".join(hidden.split())[:200]))


def _reveal_error(response: httpx2.Response) -> None:
    """A gateway that has already sent status 200 reports a failure in the body."""
    response.read()
    with suppress(ValueError, AttributeError):
        if response.is_success and (error := response.json().get("error")):
            code: Any = error.get("code") if isinstance(error, dict) else None
            response.status_code = code if code in range(400, 600) else 502


def _completions_url(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        raise CircuitsError("the endpoint is not a valid URL") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise CircuitsError("the endpoint must be a URL that begins with http:// or https://")
    if url.userinfo:
        raise CircuitsError("give the endpoint's key in CIRCUITS_JUDGE_KEY, not in its URL")
    base = url.path.rstrip("/").removesuffix("/chat/completions")
    return url.copy_with(path=f"{base}/chat/completions")
