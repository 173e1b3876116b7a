"""Transcoder training beside EleutherAI's sparsify, or beside dense PyTorch if that is not given.

Both get one layer's activations, already harvested, and the same width, k, batch and threads. The
peer's optimiser and learning rate are tuned on validation tokens. We then train for more and more
updates, and the first run that matches the peer on validation tokens is the one compared.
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
from bench import table
from meter import Meter
from safetensors.torch import save_file
from speed import main, parser, run_script
from torch import Tensor
from training_peer import unexplained

import circuits
from circuits.model.layerwise import Passage, harvest
from transcoders import TrainingOptions, train

_LADDER = (0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1, 2)
"""Our updates, as shares of the peer's."""


def activations(reasoner: circuits.Reasoner, layer: int, problems: int) -> dict[str, Tensor]:
    """Of problems and their reference solutions, by split."""
    model, data = reasoner.model, {}
    writers = [reasoner.kit.watcher(model, task).writer for task in reasoner.kit.tasks]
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
    data = activations(reasoner, options.layer, options.problems)
    shape = {"d_sae": reasoner.kit.bank.d_sae, "k": reasoner.kit.bank.k, "batch": options.batch}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_file(data, folder / "data.safetensors")
        task = shape | {"updates": options.updates, "sparsify": bool(options.peer_python)}
        (folder / "task.json").write_text(json.dumps(task))
        run_script(options.peer_python or sys.executable, "training_peer.py", folder)
        peer = json.loads((folder / "peer.json").read_text())
    runs: list[dict[str, float]] = []
    for share in _LADDER:
        if not runs or share == 1 or min(r["validation"] for r in runs) > peer["validation"]:
            runs.append(ours(data, TrainingOptions(updates=int(share * options.updates), **shape)))
    matched = next((run for run in runs if run["validation"] <= peer["validation"]), None)
    for run in (peer, *runs):
        run["tokens_a_second"] = run["updates"] * options.batch / run["seconds"]
    return {
        "time_ratio": matched and matched["seconds"] / peer["seconds"],
        "peer": peer,
        "ours": runs,
        "tokens": {split: pair.shape[1] for split, pair in data.items()},
    }


def report(figures: dict[str, Any]) -> Iterator[str]:
    yield table(
        ["trainer", "updates", "seconds", "tokens a second", "unexplained: validation", "test"],
        (
            [run.get("name", "ours"), run["updates"], f"{run['seconds']:.1f}"]
            + [f"{run['tokens_a_second']:.0f}", f"{run['validation']:.3f}", f"{run['test']:.3f}"]
            for run in (figures["peer"], *figures["ours"])
        ),
    )
    ratio = figures["time_ratio"]
    yield f"The peer's fidelity took {ratio:.2f} of its time." if ratio else "The peer did better."


if __name__ == "__main__":
    options = parser(__doc__)
    add = options.add_argument
    add("--peer-python", type=Path, help="of an environment with eai-sparsify")
    add("--layer", type=int, default=10)
    add("--problems", type=int, default=100, help="of each task, to train on")
    add("--updates", type=int, default=1000, help="the peer's")
    add("--batch", type=int, default=256)
    main(options, measure, report)
