"""Start or join a Ray cluster, and keep its workers busy."""

import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import islice
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from circuits.errors import CircuitsError
from circuits.model.ray.running import WORKERS, Result

_RETRIES = 5
"""Of a call whose worker dies."""
_MEMORY = 2
"""A worker's, over its model's weights in float32."""


@contextmanager
def on_ray(address: str = "local") -> Iterator[None]:
    """In the block, solving, search, checking, rollouts and fitting run on Ray's workers.

    `address` is a cluster's, or `local` or `local:WORKERS` to start Ray on this machine. If Ray is
    connected already, that connection is used. Take results from iterators inside the block.
    """
    if not find_spec("ray"):
        raise CircuitsError("Ray is not installed: install this package with its extra `ray`")
    with ExitStack() as stack:
        if not address.startswith("local:") and address != "local":
            _connect(address, stack)
        else:
            _start(address.partition(":")[2], stack)
        stack.callback(WORKERS.reset, WORKERS.set(_Cluster()))
        yield


def _start(workers: str, stack: ExitStack) -> None:
    """On loopback, with no usage statistics and no dashboard."""
    if workers and not (workers.isdecimal() and int(workers) > 0):
        raise CircuitsError(f"local:{workers} needs a number of workers from 1")
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    stack.enter_context(mock.patch.dict(os.environ, quiet))
    import ray

    if ray.is_initialized():
        return
    # Ray reads that variable when it is first imported, which may have been earlier.
    stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
    stack.callback(ray.shutdown)
    # Even with both off, Ray starts the dashboard's process, to ask cloud providers' metadata
    # addresses where it is running. It has no setting for that.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            "local",
            num_cpus=int(workers) if workers else None,
            include_dashboard=False,
            object_store_memory=2**30,
            _node_ip_address="127.0.0.1",
            logging_level="error",
            log_to_driver=False,
        )


def _connect(address: str, stack: ExitStack) -> None:
    import ray

    if ray.is_initialized():
        return
    try:
        if address != "auto":  # Ray itself would try for minutes
            place = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((place.hostname, place.port or 6379), timeout=10).close()
        stack.callback(ray.shutdown)
        ray.init(address, logging_level="error", log_to_driver=False)
    except (OSError, ValueError) as error:
        raise CircuitsError(
            f"no Ray cluster answers at {address}: check the address, or use local ({error})"
        ) from error


class _Cluster:
    """A call takes a GPU if the cluster has any, and else a core, with memory for its model."""

    def __init__(self) -> None:
        import ray

        from circuits.model.ray.shipping import run_packed

        self._task: Any = ray.remote(max_retries=_RETRIES, max_calls=0)(run_packed)
        self._banks: dict[str, Any] = {}

    def map(self, calls: Iterable[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
        import ray

        waiting, running = enumerate(calls), dict[Any, int]()
        try:
            while True:
                have = ray.cluster_resources()
                room = 2 * max(int(have.get("GPU") or have.get("CPU", 1)), 1) - len(running)
                for number, call in islice(waiting, max(room, 0)):
                    running[self._submit(call, gpus=int("GPU" in have))] = number
                if not running:
                    return
                (done,), _ = ray.wait(list(running))
                yield running.pop(done), self._result(done)
        finally:
            for reference in running if ray.is_initialized() else ():
                ray.cancel(reference)

    def _submit(self, call: Callable[[], object], gpus: int) -> Any:
        import ray

        from circuits.model.ray.shipping import Packer

        packed = Packer(call, self._banks)
        largest = max(node["Resources"].get("memory", 0) for node in ray.nodes())
        memory = 0 if gpus else int(min(_MEMORY * packed.model_bytes, largest))
        task = self._task.options(num_cpus=1, num_gpus=gpus, memory=memory)
        return task.remote(packed.content, self._banks)

    def _result(self, reference: Any) -> Any:
        import ray

        try:
            result, refusal = ray.get(reference)
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError) as error:
            raise CircuitsError(
                f"a worker died {_RETRIES + 1} times on the same work, perhaps for lack of memory: "
                "lower the batch or the number of workers. What was saved is whole"
            ) from error
        if refusal:
            raise refusal
        return result
