"""Where a long command works."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from circuits.errors import CircuitsError, explained
from circuits.hashing import digest
from circuits.store import Store

_SAME_RESULTS = re.compile(r"\0--(?:(?:batch|device|graphs|html|ray)[\0=][^\0]*|json(?=\0|$))")
"""Options that a user may change before going on."""


@contextmanager
def working(folder: Path | None, ray: str | None) -> Iterator[None]:
    """With the folder to itself, and on Ray if there is an address."""
    with ExitStack() as stack:
        if folder:
            stack.enter_context(Store(folder).locked())
        if ray is not None:
            from circuits.model.ray.cluster import on_ray

            stack.enter_context(on_ray(ray))
        yield


@contextmanager
def keeping(folder: Path | None, ray: str | None, count: int) -> Iterator[Path | None]:
    """As `working`, and gives the folder in which the results of `count` records are kept.

    If the user names none, it is one in their cache, which goes when the command has finished.
    """
    with working(folder, ray):
        if folder or count < 2:
            yield folder
        else:
            with _until_finished() as own:
                yield own


@contextmanager
def _until_finished() -> Iterator[Path | None]:
    from platformdirs import user_cache_path

    root = os.environ.get("CIRCUITS_WORK") or user_cache_path("reasoning-circuits") / "unfinished"
    folder = Path(root, digest(str(Path.cwd()), _SAME_RESULTS.sub("", "\0".join(sys.argv[1:]))))
    with ExitStack() as stack:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(Store(folder).locked())
        except (OSError, CircuitsError) as error:
            cause = explained(error) if isinstance(error, OSError) else "another run is using it"
            print(f"Results cannot be kept in {folder}: {cause}. See --work.", file=sys.stderr)
            is_ours = False
        else:
            is_ours = True
            stack.callback(_leave, folder)
        yield folder if is_ours else None
        if is_ours:
            shutil.rmtree(folder, ignore_errors=True)


def _leave(folder: Path) -> None:
    if any(path.is_file() and not path.name.startswith(".") for path in folder.rglob("*")):
        print(f"The finished results are in {folder}. The same command resumes.", file=sys.stderr)
    else:
        shutil.rmtree(folder, ignore_errors=True)
