"""Run a program on many problems, and save each problem's result as it finishes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from circuits.data.problem import Problem
from circuits.errors import CircuitsError
from circuits.model.engine import Engine, Program
from circuits.model.ray.running import spread
from circuits.model.row import Row
from circuits.store import Store

Piece = tuple[dict[str, Tensor], dict[str, Any]]
"""One problem's result: tensors, and anything that JSON can hold."""

BATCH = 64
_BATCHES = {"cuda": 256}
_CACHE, _USUAL_LENGTH = 8e9, 512


def rows_at_once(device: torch.device, keys: int) -> int:
    """For a model with so many numbers in a token's keys, over all its layers."""
    return max(min(_BATCHES.get(device.type, BATCH), int(_CACHE / (8 * keys * _USUAL_LENGTH))), 1)


def run_saved(
    store: Store,
    stage: str,
    engine: Engine,
    problems: Sequence[Problem],
    program: Callable[[Problem, Row], Program[Piece]],
    batch: int | None = None,
    *,
    forking: bool = False,
) -> Iterator[Piece]:
    """Runs those that the stage has no result for, by id. Gives all, in the order given."""
    own, names = store.part(stage, "piece"), [str(problem.id) for problem in problems]
    if len(set(names)) < len(names):
        raise CircuitsError(f"two problems of the stage {stage} have one id")
    missing = [number for number, name in enumerate(names) if not own.has_tensors(name)]
    programs = [lambda row, problem=problems[n]: program(problem, row) for n in missing]
    network = engine.network
    batch = batch or rows_at_once(
        network.device, network.n_layers * network.n_groups * network.d_head
    )
    results: Iterator[tuple[int, Piece]] = spread(engine, programs, batch, forking=forking)
    done = len(names) - len(missing)
    for number, piece in tqdm(results, stage, len(names), initial=done, mininterval=2):
        own.put_tensors(names[missing[number]], *piece)
    return map(own.get_tensors, names)
