"""Finished results beside a command's output, so that the same command goes on from them.

Unlike `storage`, this needs no torch, which a judge at an endpoint and a formal check do without.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from circuits.errors import CircuitsError
from circuits.hashing import digest
from circuits.data.readers.text_files import write_text

_HEADER = {"format": "finished", "format_version": 1}


class Shelf:
    """Each result is filed in `OUT.work` under all that it depends on."""

    def __init__(self, out: Path) -> None:
        self._out, self.folder = out, out.with_name(f"{out.name}.work")
        self._own = self.folder / "finished"

    def get(self, *key: object) -> Any:
        """`None` if it is not there. A damaged one is worked out again."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(self._path(key).read_bytes())
            if (version := stored["format_version"]) != _HEADER["format_version"]:
                raise CircuitsError(
                    f"{self.folder} has format version {version!r}, and this release reads "
                    "version 1: upgrade reasoning-circuits"
                )
            return stored["result"]
        return None

    def put(self, result: object, *key: object) -> None:
        write_text(self._path(key), json.dumps(_HEADER | {"result": result}))

    def clear(self) -> None:
        shutil.rmtree(self._own, ignore_errors=True)
        with suppress(OSError):  # all else in it is the user's
            self.folder.rmdir()

    def finish(self, *, has_gaps: bool) -> None:
        """Once the output is written. One with gaps may be replaced, for as long as it is as is."""
        if has_gaps:
            self.put(True, "output", self._out.read_bytes())
        else:
            self.clear()

    def output_has_gaps(self) -> bool:
        is_there = self._own.is_dir() and self._out.is_file()
        return is_there and bool(self.get("output", self._out.read_bytes()))

    def _path(self, key: object) -> Path:
        return self._own / f"{digest(key)}.json"
