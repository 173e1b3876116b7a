"""The one way up to `circuits.viz`, by which an object draws itself when it is first shown."""

from importlib import import_module
from typing import Any


def draw(drawing: str, *arguments: Any) -> Any:
    """Calls the function of that name in `circuits.viz`."""
    return getattr(import_module("circuits.viz"), drawing)(*arguments)
