"""An endpoint's URL may hold a key in its path, query or fragment. This keeps it out of sight."""

import logging
import re
from collections.abc import Sequence
from urllib.parse import quote, quote_plus, unquote, unquote_plus, urlsplit

HIDDEN = "[key]"
_PLAIN_PART = re.compile(
    r"|v\d{1,2}(?:alpha|beta)?\d?|api|openai|chat|completions|deployments|engines|models|inference"
)
_SHORTEST_KEY = 4
_URL = re.compile(r"\bhttps?://?[^\s'\"]*[^\s'\".,:;)]", re.IGNORECASE)
"""One that was taken for a path has lost a slash."""


def shown(url: str) -> str:
    """Its host, and the parts of its path that many endpoints share."""
    scheme, _, rest = url.partition(":/")
    host, *path = re.split("[?#]", rest.lstrip("/"))[0].split("/")
    parts = (part if _PLAIN_PART.fullmatch(part) else "..." for part in path)
    return "/".join([f"{scheme}://{host.rpartition('@')[2]}", *parts])


def without_keys(text: str, url: str) -> str:
    """For an endpoint's reply, which may quote the request in any spelling."""
    parts = urlsplit(url)
    keys = [part for part in parts.path.split("/") if not _PLAIN_PART.fullmatch(part)]
    for pair in re.split("[&;]", f"{parts.query}&{parts.fragment}"):
        keys.append(pair.partition("=")[2].rstrip("=") or pair)
    plain = {spell(key) for key in keys for spell in (str, unquote, unquote_plus)}
    spellings = {
        x for key in plain for x in (key, quote(key), quote_plus(key), key.replace("/", r"\/"))
    }
    long = sorted((key for key in spellings if len(key) >= _SHORTEST_KEY), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, long)), HIDDEN, text, flags=re.I) if long else text


def without_secret_urls(message: str, typed: Sequence[str] = ()) -> str:
    """For a message that may repeat a URL that was `typed` in the wrong place."""

    def hidden(url: re.Match[str]) -> str:
        address = url[0].partition(":")[2].lstrip("/")
        may_hold_key = re.search(r"[?#@]|/v\d|/chat/completions", address)
        return shown(url[0]) if may_hold_key or any(address in word for word in typed) else url[0]

    return _URL.sub(hidden, message)


def _hide_in_log(record: logging.LogRecord) -> bool:
    """httpx2 logs each request's URL."""
    if isinstance(record.args, tuple):
        asks = "/chat/completions"
        record.args = tuple(shown(str(x)) if asks in str(x) else x for x in record.args)
    return True


def keep_out_of_logs() -> None:
    logging.getLogger("httpx2").addFilter(_hide_in_log)
