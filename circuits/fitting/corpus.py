"""Let the model reason, and train a transcoder for every MLP on what it read and wrote."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from torch import Tensor
from tqdm.auto import tqdm

from circuits.data.problem import Problem
from circuits.fitting.pieces import Piece, run_saved
from circuits.model.engine import Program
from circuits.model.layerwise import Passage, harvest
from circuits.model.network import Network
from circuits.model.ray.running import spread_calls
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.storage import write_bytes
from circuits.store import Store
from transcoders import Bank, CrossLayerOptions, TrainingOptions, train, train_cross_layer
from transcoders.formats import cross_layer
from transcoders.storage import transcoder_bytes

_SAMPLED_EVERY = 3
_TEMPERATURE = 0.7


def write_corpus(
    store: Store,
    writers: Mapping[str, Writer],
    problems: Mapping[str, Sequence[Problem]],
    seed: int,
) -> list[Passage]:
    """Right and wrong solutions as they come. Every third is sampled, for variety."""
    return [
        passage
        for task, writer in writers.items()
        for passage in _solve(store, f"corpus/{task}", writer, problems[task], seed)
    ]


def _solve(
    store: Store, stage: str, writer: Writer, problems: Sequence[Problem], seed: int
) -> list[Passage]:
    sampled = {problem.id for problem in problems[::_SAMPLED_EVERY]}

    def program(problem: Problem, row: Row) -> Program[Piece]:
        writer.begin(row, writer.encode(problem.text), seed)
        yield from writer.complete(row, len(row.tokens), _TEMPERATURE * (problem.id in sampled))
        return {}, {"tokens": row.tokens}

    pieces = run_saved(store, stage, writer.engine, problems, program)
    return [Passage(writer.engine.prefix, header["tokens"][:-1]) for _, header in pieces]


def train_bank(
    network: Network, passages: Sequence[Passage], options: TrainingOptions, folder: Path
) -> Bank:
    """Saves each layer as it is trained, and trains only those that `folder` lacks.

    The bank is read back from its int8 files, so later stages see exactly what is shipped.
    """
    paths = [Bank.file(folder, layer) for layer in range(network.n_layers)]
    if missing := [layer for layer, path in enumerate(paths) if not path.exists()]:
        harvested = enumerate(islice(harvest(network, passages), missing[-1] + 1))
        calls = (partial(_train, *pair, n, options) for n, pair in harvested if n in missing)
        done = len(paths) - len(missing)
        trained = tqdm(spread_calls(calls), "transcoders", len(paths), unit="layer", initial=done)
        for number, content in trained:
            write_bytes(paths[missing[number]], content)
    return Bank.load(folder)


def _train(inputs: Tensor, outputs: Tensor, layer: int, options: TrainingOptions) -> bytes:
    return transcoder_bytes(train(inputs, outputs, layer, options), int8=True)


def train_across(
    network: Network,
    passages: Sequence[Passage],
    start: Bank,
    options: CrossLayerOptions,
    folder: Path,
) -> None:
    """Every layer's activations are held at once."""
    tokens = sum(len(passage.tokens) for passage in passages)
    inputs, outputs = network.zeros(2, network.n_layers, tokens, network.d_model)
    for layer, pair in enumerate(harvest(network, passages)):
        inputs[layer], outputs[layer] = pair
    cross_layer.write(train_cross_layer(start.to(network.device), inputs, outputs, options), folder)
