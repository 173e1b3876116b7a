"""The folder that holds a long run's partial results."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor
from tqdm.auto import tqdm

from circuits.errors import CircuitsError, explained
from circuits.model.engine import Engine, Program
from circuits.model.row import Row
from circuits.model.ray.running import spread
from circuits.storage import read_json, read_tensors, write_json, write_tensors
from circuits.data.problem import Problem

Piece = tuple[dict[str, Tensor], dict[str, Any]]
"""One problem's result: tensors, and anything that JSON can hold."""

BATCH = 64
_BATCHES = {"cuda": 256}


class Workshop:
    """Results are filed by stage and problem id, so a stopped run loses only unfinished rows."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def locked(self) -> Iterator["Workshop"]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise CircuitsError(
                f"another run is working in {self.folder}: wait for it, or use another folder"
            ) from None
        except OSError as error:
            cause = explained(error)
            raise CircuitsError(f"cannot use {self.folder} as a folder: {cause}") from error
        with lock:
            yield self

    def claim(self, stage: str, settings: Mapping[str, Any]) -> Path:
        """The stage's folder. Results made under other settings are refused, not mixed in."""
        path, wanted = self.folder / stage / "settings.json", json.loads(json.dumps(settings))
        if not path.exists():
            write_json(path, "settings", wanted)
        stored = read_json(path, "settings")
        if changed := sorted(key for key in stored | wanted if stored.get(key) != wanted.get(key)):
            raise CircuitsError(
                f"{path.parent} holds work that was done with another {', '.join(changed)}: "
                "use a new folder, or delete that one"
            )
        return path.parent

    def gather(
        self,
        stage: str,
        engine: Engine,
        problems: Sequence[Problem],
        program: Callable[[Problem, Row], Program[Piece]],
        batch: int | None = None,
        *,
        forking: bool = False,
    ) -> Iterator[Piece]:
        """Run `program` on each problem that has no result yet. Gives all, in the order given."""
        paths = [self.folder / stage / f"{problem.id}.safetensors" for problem in problems]
        if len(set(paths)) < len(paths):
            raise CircuitsError(f"two problems of the stage {stage} have one id")
        missing = [number for number, path in enumerate(paths) if not path.exists()]
        programs = [lambda row, problem=problems[n]: program(problem, row) for n in missing]
        batch = batch or _BATCHES.get(engine.network.device.type, BATCH)
        results: Iterator[tuple[int, Piece]] = spread(engine, programs, batch, forking=forking)
        done = len(paths) - len(missing)
        for number, piece in tqdm(results, stage, len(paths), initial=done, mininterval=2):
            write_tensors(paths[missing[number]], "piece", *piece)
        return (read_tensors(path, "piece") for path in paths)
