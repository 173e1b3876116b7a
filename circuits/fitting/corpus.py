"""Let the model reason, and train a transcoder for every MLP on what it read and wrote."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tqdm.auto import tqdm

from circuits.fitting.workshop import Piece, Workshop
from circuits.model.engine import Program
from circuits.model.layerwise import Passage, harvest
from circuits.model.network import Network
from circuits.model.row import Row
from circuits.steering.steps import Writer
from circuits.tasks.problem import Problem
from transcoders import Bank, TrainingOptions, train
from transcoders.storage import save_transcoder

_SAMPLED_EVERY = 3
_TEMPERATURE = 0.7


def write_corpus(
    workshop: Workshop,
    writers: Mapping[str, Writer],
    problems: Mapping[str, Sequence[Problem]],
    seed: int,
) -> list[Passage]:
    """Right and wrong solutions as they come. Every third is sampled, for variety."""
    return [
        passage
        for task, writer in writers.items()
        for passage in _solve(workshop, f"corpus/{task}", writer, problems[task], seed)
    ]


def _solve(
    workshop: Workshop, stage: str, writer: Writer, problems: Sequence[Problem], seed: int
) -> list[Passage]:
    sampled = {problem.id for problem in problems[::_SAMPLED_EVERY]}

    def program(problem: Problem, row: Row) -> Program[Piece]:
        writer.begin(row, writer.encode(problem.text), seed)
        yield from writer.complete(row, len(row.tokens), _TEMPERATURE * (problem.id in sampled))
        return {}, {"tokens": row.tokens}

    pieces = workshop.gather(stage, writer.engine, problems, program)
    return [Passage(writer.engine.prefix, header["tokens"][:-1]) for _, header in pieces]


def train_bank(
    network: Network, passages: Sequence[Passage], options: TrainingOptions, folder: Path
) -> Bank:
    """Saves each layer as it is trained, and trains only those that `folder` lacks.

    The bank is read back from its int8 files, so later stages see exactly what is shipped.
    """
    paths = [Bank.file(folder, layer) for layer in range(network.n_layers)]
    if not all(path.exists() for path in paths):
        layers = tqdm(harvest(network, passages), "transcoders", len(paths), unit="layer")
        for layer, (inputs, outputs) in enumerate(layers):
            if not paths[layer].exists():
                save_transcoder(train(inputs, outputs, layer, options), paths[layer], int8=True)
    return Bank.load(folder)
