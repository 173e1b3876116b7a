"""The one store for resumable work: a folder of finished entries, each written whole.

An entry's name is a digest of all that it depends on, or else its stage is claimed for one set of
settings. An entry that is damaged counts as missing, and so is computed again.
"""

import json
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from safetensors import SafetensorError, safe_open

from circuits.errors import CircuitsError, DamagedError, explained
from circuits.hashing import digest
from circuits.storage import read_json, read_tensors, reading, write_json, write_tensors

if TYPE_CHECKING:
    from torch import Tensor

Value = TypeVar("Value")
_LOG = logging.getLogger(__name__)
_LOCK = ".lock"


@dataclass(frozen=True)
class Store:
    folder: Path
    kind: str = "result"
    """What its files say that they hold."""

    @contextmanager
    def locked(self, *, tidy: bool = False) -> Iterator[Self]:
        """No other run can lock it meanwhile. If it is left empty, it goes again if it was made
        for this, or with `tidy`.
        """
        from filelock import FileLock, Timeout

        try:
            made = [own for own in (self.folder, *self.folder.parents) if not own.exists()]
            made = made or [self.folder] * tidy
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder / _LOCK).acquire(timeout=0)
        except Timeout:
            raise CircuitsError(
                f"another run is working in {self.folder}: wait for it, or use another folder"
            ) from None
        except OSError as error:
            cause = explained(error)
            raise CircuitsError(f"cannot use {self.folder} as a folder: {cause}") from error
        with lock:
            try:
                yield self
            finally:
                with suppress(OSError):
                    if made and [path.name for path in self.folder.iterdir()] == [_LOCK]:
                        (self.folder / _LOCK).unlink()
                    for folder in made:
                        folder.rmdir()

    def part(self, stage: str, kind: str = "") -> Self:
        return replace(self, folder=self.folder / stage, kind=kind or self.kind)

    def under(self, stage: str, *settings: object) -> Self:
        """A part for these settings alone. What the stage holds for others is left whole."""
        own = self.part(f"{stage}-{digest(*settings)}")
        others = (*self.folder.glob(stage), *self.folder.glob(f"{stage}-*"))
        if not own.folder.exists() and any(other.is_dir() for other in others):
            _LOG.warning(
                "%s holds results from other settings or another release. They are left as they "
                "are, and these are computed again.",
                self.folder,
            )
        return own

    def claim(self, stage: str, settings: Mapping[str, Any], kind: str = "settings") -> Path:
        """The stage's folder. Results made under other settings are refused, not mixed in."""
        path, wanted = self.folder / stage / "settings.json", json.loads(json.dumps(settings))
        if not path.exists():
            write_json(path, kind, wanted)
        stored = read_json(path, kind)
        if changed := sorted(key for key in stored | wanted if stored.get(key) != wanted.get(key)):
            raise CircuitsError(
                f"{path.parent} holds work that was done with another {', '.join(changed)}: "
                "use a new folder, or delete that one"
            )
        for saved in path.parent.glob("*.safetensors"):
            _is_whole(saved)
        return path.parent

    def get(self, name: str, parse: Callable[[dict[str, Any]], Value]) -> Value | None:
        """`None` if it is missing, or if `parse` cannot use it."""

        def read(path: Path) -> Value:
            with reading(path):
                return parse(read_json(path, self.kind))

        return self.get_file(f"{name}.json", read)

    def put(self, name: str, content: Mapping[str, Any]) -> None:
        write_json(self.folder / f"{name}.json", self.kind, content)

    def get_file(self, name: str, read: Callable[[Path], Value]) -> Value | None:
        """For an entry that has a format of its own."""
        if (path := self.folder / name).is_file():
            try:
                return read(path)
            except DamagedError:
                path.unlink(missing_ok=True)
        return None

    def has_tensors(self, name: str) -> bool:
        return _is_whole(self.folder / f"{name}.safetensors")

    def get_tensors(self, name: str) -> tuple[dict[str, "Tensor"], dict[str, Any]]:
        """With their header. Ask `has_tensors` first."""
        return read_tensors(self.folder / f"{name}.safetensors", self.kind)

    def put_tensors(
        self, name: str, tensors: Mapping[str, "Tensor"], header: Mapping[str, Any]
    ) -> None:
        write_tensors(self.folder / f"{name}.safetensors", self.kind, tensors, header)

    def clear(self) -> None:
        """The folder above goes too if that leaves it empty: all else in it is the user's."""
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            self.folder.parent.rmdir()


def _is_whole(path: Path) -> bool:
    """A file of tensors that is not is deleted."""
    if path.is_file():
        try:
            with safe_open(path, "np"):
                return True
        except SafetensorError:
            path.unlink(missing_ok=True)
    return False


def store_beside(out: Path) -> Store:
    """In `OUT.work`, for a command that writes one file. Each entry is filed by its content."""
    return _work_of(out).under("finished")


def _work_of(out: Path) -> Store:
    return Store(out.with_name(f"{out.name}.work"))


def finish(store: Store, out: Path, *, has_gaps: bool) -> None:
    """Once `out` is written. One with gaps may be replaced, for as long as it is not changed."""
    if has_gaps:
        store.put(digest("output", out.read_bytes()), {"has_gaps": True})
    else:
        store.clear()


def has_gaps(out: Path) -> bool:
    store = _work_of(out).part(f"finished-{digest()}")
    is_there = store.folder.is_dir() and out.is_file()
    return is_there and bool(store.get(digest("output", out.read_bytes()), bool))
