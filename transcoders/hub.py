"""Find a folder on this machine or on the Hugging Face hub."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from transcoders.errors import TranscoderError

_NAME = re.compile(r"(?:hf://)?(\w[\w.-]*/\w[\w.-]*)(?:/([^@?]*))?(?:(?:@|\?revision=)(.+))?")


def fetch_folder(
    name: str | Path, patterns: Sequence[str], check: Callable[[list[str]], None] | None = None
) -> Path:
    """A local folder, or `OWNER/REPO[/FOLDER][@REVISION]`, of which `patterns` are downloaded.

    `check` gets those files' names first, and may refuse them.
    """
    if Path(name).is_dir():
        return Path(name)
    match = _NAME.fullmatch(Path(name).as_posix() if isinstance(name, Path) else name)
    if Path(name).exists() or not match:
        raise TranscoderError(f"{name} is neither a folder nor a hub repository's name")
    from huggingface_hub import list_repo_files, snapshot_download

    within = (match[2] or "").strip("/")
    wanted = [f"{within}/{pattern}".lstrip("/") for pattern in patterns]
    if check:
        listed: list[str] = []
        with suppress(Exception):  # with no network, the cache may still hold the files
            listed = list_repo_files(match[1], revision=match[3])
        check([file for file in listed if any(fnmatch(file, pattern) for pattern in wanted)])
    found = _download(
        str(name), lambda: snapshot_download(match[1], revision=match[3], allow_patterns=wanted)
    )
    return found / within


def repository(name: str) -> str | None:
    """The `OWNER/REPO` that a name on the hub begins with."""
    return match[1] if (match := _NAME.fullmatch(name)) else None


def fetch_file(address: str) -> Path:
    """`hf://OWNER/REPO/FILE[?revision=REVISION]`"""
    if not (match := _NAME.fullmatch(address)) or not match[2]:
        raise TranscoderError(f"{address} names no file on the hub")
    from huggingface_hub import hf_hub_download

    return _download(address, lambda: hf_hub_download(match[1], match[2], revision=match[3]))


def login_advice(name: str, error: object) -> str | None:
    """If the error is that of a gated repository."""
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError):
        return (
            f"{name} is gated: accept its terms on its page on the hub, and log in with "
            "`hf auth login` or by setting HF_TOKEN."
        )
    return login_advice(name, error.__cause__) if isinstance(error, Exception) else None


def _download(name: str, download: Callable[[], str]) -> Path:
    """With no network, the hub's client falls back on its cache."""
    try:
        return Path(download())
    except Exception as error:  # the client passes on its HTTP library's own errors
        cause = str(error).strip().partition("\n")[0]
        raise TranscoderError(
            login_advice(name, error)
            or f"there is no folder {name}, and it cannot be downloaded from the hub: "
            f"check the name, the network and the free disk space ({cause})"
        ) from error
