"""Where a long command works."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def working(folder: Path | None, ray: str | None) -> Iterator[None]:
    """With the folder to itself, and on Ray if there is an address."""
    with ExitStack() as stack:
        if folder:
            from circuits.fitting.workshop import Workshop

            stack.enter_context(Workshop(folder).locked())
        if ray is not None:
            from circuits.spreading.cluster import on_ray

            stack.enter_context(on_ray(ray))
        yield
