"""Memory and reads with a larger model and a wide random set, and their projection to 8B."""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import yaml
from bench import positive, table
from meter import Meter, private_mb
from safetensors.torch import save_file
from speed import main, parser

import circuits
import transcoders
from circuits.fitting.footprint import LIBRARIES, Footprint
from circuits.fitting.forecast import forecast
from circuits.fitting.own_prompt import Trial
from circuits.fitting.problems import Mix
from circuits.fitting.recipe import Recipe
from circuits.model.loading import Model, load_model
from circuits.scorers.scorer import Unscored
from circuits.steering.kit.features import bare_kit
from circuits.steering.strengths import Example, solution_losses
from transcoders import published
from transcoders.lazy import Lazy

PROBLEM, OFF, NODES = "(3 - 8) * (2 + 4)", circuits.RepairOptions("off"), 64
LLAMA = Footprint(32, 4096, 14336, 32, 1024, 128_256, 7_504_658_432, 0, 131_072, 128, 0)
LLAMA = replace(LLAMA, model=2 * 8_030_261_248, features=2 * 32 * 4096 * (131_072 + 4096))
"""Llama 3.1 8B with CRV's encoders, and skip paths besides, in bfloat16."""


def peak_of_solve(model: str, dtype: str) -> int:
    """In bytes: all that was resident, libraries and mapped files too."""
    command = [sys.executable, "-c", "from circuits.cli.main import main; main()", "solve", PROBLEM]
    command += ["--model", model, "--transcoders", "neurons", "--dtype", dtype, "--device", "cpu"]
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise circuits.CircuitsError(f"solve failed in {dtype}")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def write_set(folder: Path, model: Model, features: int) -> None:
    """In circuit-tracer's format, with CRV's activation. All layers have one file."""
    width = model.network.d_model
    hooks = {"feature_input_hook": "mlp.hook_in", "feature_output_hook": "hook_mlp_out"}
    config = {"model_kind": "transcoder_set", "activation": "topk", "k": 128}
    (folder / "config.yaml").write_text(yaml.dump(config | hooks))
    shapes = {"W_enc": (features, width), "W_dec": (features, width)}
    shapes |= {"b_enc": (features,), "b_dec": (width,)}
    tensors = {name: (torch.randn(shape) / width).bfloat16() for name, shape in shapes.items()}
    save_file(tensors, first := folder / "layer_0.safetensors")
    for layer in range(1, model.network.n_layers):
        (folder / f"layer_{layer}.safetensors").hardlink_to(first)


def cost(work: Callable[[], object]) -> tuple[float, float]:
    """The GB that it reads from the set's files, and the peak GB that no file backs."""
    read, stored = [], Lazy.stored

    def counted(self: Lazy, *key: Any) -> torch.Tensor:
        read.append((part := stored(self, *key)).nbytes)
        return part

    with mock.patch.object(Lazy, "stored", counted), Meter(private_mb) as meter:
        work()
    return sum(read) / 1e9, meter.peak_mb / 1e3


def with_a_set(model: Model, folder: Path, *, held: bool) -> Iterator[list[Any]]:
    with mock.patch.object(published, "ENCODER_SHARE", float(held)), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        reasoner = circuits.Reasoner(model, bare_kit(model, transcoders.load(folder)))
    bank, trace = reasoner.kit.bank, reasoner.solve(PROBLEM, OFF)
    sizes, asked = Footprint.of(model.network, bank), len(trace.problem_tokens)
    prefix, length = reasoner._setup(trace.task).writer.engine.prefix, len(trace.tokens)

    def gradient() -> None:
        strengths = model.network.zeros(1, len(bank), bank.d_sae).requires_grad_()
        example = Example(trace.problem_tokens, trace.tokens[asked:])
        solution_losses(model.network, bank, prefix, [example], strengths).sum().backward()

    solving, scorer = sizes.solving(1, asked, length, len(prefix)), Unscored("positions")
    works = {
        "solve": (lambda: reasoner.solve(PROBLEM, OFF), solving),
        "solve, with features": (lambda: reasoner.solve(PROBLEM, OFF, scorer=scorer), solving),
        "a graph": (
            lambda: reasoner.graph(trace, -1, nodes=NODES, residues=0),
            sizes.graph(length, NODES, len(prefix)),
        ),
        "a gradient": (gradient, sizes.gradient(length, len(prefix) + length)),
    }
    for name, (work, working) in list(works.items())[: None if held else 2]:
        counted = (LIBRARIES + sizes.resting + working) / 1e9
        yield [name, "held" if held else "on disk", len(trace.steps), *cost(work), counted]


def projection() -> list[list[Any]]:
    """For problems of 80 tokens with 200 in 8 steps, after 800 shared. Each has a GPU's GB."""
    trial, solving = Trial("", None, 0, 0, 80, 200, 8, 0, 800), LLAMA.solving(32, 80, 280, 800)
    counts = {"error_features": 160, "detector": 320, "validation": 80}
    problems = {stage: {"own": range(count)} for stage, count in counts.items()}
    recipe = Recipe("", Mix(), Mix(), Mix(), Mix(), features="published")
    fit = forecast(LLAMA, torch.device("cuda"), recipe, problems, {"own": trial})
    rows = [["solve, 32 at once", solving, 0], ["a graph", LLAMA.graph(280, 4096, 800), 0]]
    rows += [[f"fit: {stage.name}", stage.working, stage.host] for stage in fit.stages]
    return [[n, (LLAMA.resting + own) / 1e9, (LIBRARIES + host) / 1e9] for n, own, host in rows]


def measure(options: argparse.Namespace) -> dict[str, Any]:
    peaks = {dtype: peak_of_solve(options.model, dtype) for dtype in ("float32", "bfloat16")}
    model = load_model(options.model, device="cpu", dtype="float32")
    with tempfile.TemporaryDirectory() as scratch:
        write_set(folder := Path(scratch), model, options.features)
        rows = [row for held in (False, True) for row in with_a_set(model, folder, held=held)]
    each = {dtype: peak / model.source.num_parameters() for dtype, peak in peaks.items()}
    return {"bytes_a_parameter": each, "with_a_set": rows, "projected": projection()}


def report(figures: dict[str, Any]) -> Iterator[str]:
    def shown(rows: Any) -> Any:
        return ([f"{own:.2f}" if isinstance(own, float) else own for own in row] for row in rows)

    yield table(["type", "bytes a parameter"], shown(figures["bytes_a_parameter"].items()))
    columns = ["", "encoders", "steps", "GB read", "GB at the peak", "GB by the accounting"]
    yield table(columns, shown(figures["with_a_set"]))
    yield table(["8B, projected", "GPU, GB", "host, GB"], shown(figures["projected"]))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    options.add_argument("--features", type=positive, default=32_768, help="in each layer")
    main(options, measure, report)
