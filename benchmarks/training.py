"""Transcoder training beside dense PyTorch, and beside EleutherAI's sparsify if that is given.

All get one layer's activations, already harvested, and the same width, k, batch and threads. A
peer's optimiser and learning rate are tuned on validation tokens. Everyone trains for several
lengths, and each run of a peer is set against our shortest that matches it on validation tokens.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from bench import positive, table
from meter import Meter
from safetensors.torch import save_file
from speed import main, parser, run_script
from torch import Tensor
from training_peer import unexplained

import circuits
from circuits.model.layerwise import Passage, harvest
from transcoders import TrainingOptions, train

_OURS = (0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1)
_PEERS = (0.1, 0.3, 1)
"""The lengths of the runs, as shares of `--updates`."""


def activations(reasoner: circuits.Reasoner, layer: int, problems: int) -> dict[str, Tensor]:
    """Of problems and their reference solutions, by split."""
    model, data = reasoner.model, {}
    writers = [reasoner.kit.setup(model, task).writer for task in reasoner.kit.tasks]
    for split, count in (("train", problems), ("validation", 12), ("test", 24)):
        passages = [
            Passage(w.engine.prefix, [*w.encode(p.text), *model.encode("\n".join(p.solution))])
            for task, w in zip(reasoner.kit.tasks, writers, strict=True)
            for p in circuits.generate_problems(task, count, 0, split)
        ]
        with torch.no_grad():
            data[split] = torch.stack(next(islice(harvest(model.network, passages), layer, None)))
    return data


def ours(data: dict[str, Tensor], options: TrainingOptions) -> dict[str, float]:
    with Meter() as meter:
        transcoder = train(*data["train"], 0, options)
    left = {split: unexplained(transcoder, data[split]) for split in ("validation", "test")}
    return {"updates": options.updates, "seconds": meter.seconds, **left}


def measure(options: argparse.Namespace) -> dict[str, Any]:
    reasoner = circuits.load(options.kit, device="cpu", dtype="float32")
    if not 0 <= options.layer < len(reasoner.kit.bank):
        raise circuits.CircuitsError(f"the model has no layer {options.layer}")
    data = activations(reasoner, options.layer, options.problems)

    def lengths(shares: tuple[float, ...]) -> list[int]:
        return [max(round(share * options.updates), 1) for share in shares]

    shape = {"d_sae": reasoner.kit.bank.d_sae, "k": reasoner.kit.bank.k, "batch": options.batch}
    peers = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_file(data, folder / "data.safetensors")
        for python in filter(None, (sys.executable, options.peer_python)):
            task = shape | {"updates": lengths(_PEERS), "sparsify": python is options.peer_python}
            (folder / "task.json").write_text(json.dumps(task))
            run_script(python, "training_peer.py", folder)
            peers += json.loads((folder / "peer.json").read_text())
    ours(data, TrainingOptions(updates=2, **shape))
    runs = [ours(data, TrainingOptions(updates=count, **shape)) for count in lengths(_OURS)]
    for run in (*peers, *runs):
        run["tokens_a_second"] = run["updates"] * options.batch / run["seconds"]
    for peer in peers:
        matching = [run["seconds"] for run in runs if run["validation"] <= peer["validation"]]
        peer["time_ratio"] = min(matching) / peer["seconds"] if matching else None
    return {
        "peers": peers,
        "ours": runs,
        "tokens": {split: pair.shape[1] for split, pair in data.items()},
    }


def report(figures: dict[str, Any]) -> Iterator[str]:
    yield table(
        ["trainer", "updates", "seconds", "tokens a second", "unexplained: validation", "test"]
        + ["our time to match it, over its own"],
        (
            [run.get("name", "ours"), run["updates"], f"{run['seconds']:.1f}"]
            + [f"{run['tokens_a_second']:.0f}", f"{run['validation']:.3f}", f"{run['test']:.3f}"]
            + [f"{run['time_ratio']:.2f}" if run.get("time_ratio") else "-"]
            for run in (*figures["peers"], *figures["ours"])
        ),
    )


if __name__ == "__main__":
    options = parser(__doc__)
    add = options.add_argument
    add("--peer-python", type=Path, help="of an environment with eai-sparsify")
    add("--layer", type=int, default=10)
    add("--problems", type=positive, default=100, help="of each task, to train on")
    add("--updates", type=positive, default=1000, help="in the longest runs")
    add("--batch", type=positive, default=256)
    main(options, measure, report)
