"""Run programs and calls here or on the cluster that `on_ray` opened, and order the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from circuits.model.engine import Engine, Program
    from circuits.model.row import Row


Result = TypeVar("Result")


def in_order(
    numbered: Iterable[tuple[int, Result]], on_finish: Callable[[Result], object] | None = None
) -> Iterator[Result]:
    held, due = dict[int, Result](), 0
    for number, result in numbered:
        held[number] = result
        if on_finish:
            on_finish(result)
        while due in held:
            yield held.pop(due)
            due += 1


_FORKING_SHARD = 4
"""Programs that fork fill a batch by themselves."""


class Workers(Protocol):
    def map(self, calls: Iterable[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
        """Each call's number and result, once, as it finishes."""


WORKERS = ContextVar[Workers | None]("workers", default=None)


def is_spreading() -> bool:
    return WORKERS.get() is not None


def spread_calls(calls: Iterable[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
    """A call is run, or copied, before the next is asked for."""
    if workers := WORKERS.get():
        return workers.map(calls)
    return enumerate(call() for call in calls)


def spread(
    engine: "Engine",
    programs: Sequence[Callable[["Row"], "Program[Result]"]],
    batch: int,
    *,
    forking: bool = False,
) -> Iterator[tuple[int, Result]]:
    """`engine.run`. The shards do not depend on the number of workers, so neither do results."""
    if not is_spreading():
        yield from engine.run(programs, batch, forking=forking)
        return
    size = _FORKING_SHARD if forking else batch
    shards = (programs[start : start + size] for start in range(0, len(programs), size))
    calls = (partial(_run, engine, shard, batch, forking) for shard in shards)
    for shard, results in spread_calls(calls):
        yield from ((shard * size + number, result) for number, result in results)


def _run(
    engine: "Engine",
    programs: Sequence[Callable[["Row"], "Program[Result]"]],
    batch: int,
    forking: bool,
) -> list[tuple[int, Result]]:
    return list(engine.run(programs, batch, forking=forking))
