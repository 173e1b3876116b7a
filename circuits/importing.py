"""Take a function from a file of the user's."""

import runpy
import sys
from pathlib import Path
from typing import Any

from circuits.errors import CircuitsError


def import_named(name: str) -> Any:
    """`FILE.py:NAME`. The file is run, and can import the modules beside it."""
    file, _, inner = name.rpartition(":")
    if not Path(file).is_file():
        raise CircuitsError(f"{name} is not FILE.py:FUNCTION, with a file that exists")
    sys.path.append(str(Path(file).resolve().parent))
    try:
        found = runpy.run_path(file).get(inner)
    except Exception as error:
        raise CircuitsError(f"{file} failed: {type(error).__name__}: {error}") from error
    if not (callable(found) or hasattr(found, "score")):
        raise CircuitsError(f"{file} has no function {inner!r}")
    return found
