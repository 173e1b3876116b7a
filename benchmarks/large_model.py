"""A random model of Llama 3.1 8B's shape on a GPU, with a random set of CRV's: memory and time.

Its text means nothing, so the check of the set's fidelity is off, and a step's label is a coin's.
"""

import argparse
import gc
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from bench import positive, table
from memory import write_set
from meter import Meter, private_mb
from speed import main, parser
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

import circuits
from circuits.model.loading import Model, load_model
from circuits.scorers.scorer import Unscored

OFF, VOCABULARY = circuits.RepairOptions("off", threshold=1), 128_256


def random_model(layers: int, width: int, device: str) -> Model:
    """Its tokenizer reads a byte at a time, so prompts are long. One word in 12 ends a line."""
    pieces = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    pieces += [f"w{n}" + "Ċ" * (n % 12 == 0) for n in range(len(pieces), VOCABULARY)]
    words = {piece: number for number, piece in enumerate(pieces)}
    inner = Tokenizer(models.BPE(words, []))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    sizes = {"hidden_size": width, "intermediate_size": width * 7 // 2, "vocab_size": VOCABULARY}
    config = LlamaConfig(num_hidden_layers=layers, num_key_value_heads=8, **sizes)
    config.max_position_embeddings = 8192
    torch.manual_seed(0)
    with torch.device(device):
        module = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>")
    return load_model(module, tokenizer=tokenizer)


def coin(_problem: circuits.Problem, steps: list[str]) -> bool:
    return zlib.crc32(steps[-1].encode()) % 2 == 0


def works(model: Model, folder: Path, options: argparse.Namespace) -> Iterator[str]:
    """Yields the name of each as it ends."""
    problems = circuits.generate_problems("short-arithmetic", options.problems, 0)
    reasoner = circuits.load(model=model, transcoders=folder)
    yield "load"
    trace, *_ = reasoner.solve_many(problems[:32], OFF, scorer=Unscored("positions"))
    yield "solve 32 problems, with features"
    reasoner.graph(trace, 0, nodes=options.nodes)
    yield f"a graph of {options.nodes} nodes and {len(trace.tokens)} tokens"
    del reasoner
    gc.collect()
    torch.cuda.empty_cache()
    fitting = circuits.FitOptions(str(folder))
    circuits.fit_kit(problems, folder / "kit", model, fitting, labels=coin)
    yield f"fit on {options.problems} problems"


def measure(options: argparse.Namespace) -> dict[str, Any]:
    model, rows = random_model(options.layers, options.width, options.device), []
    unchecked = mock.patch("circuits.steering.kit.features.check_fidelity")
    with tempfile.TemporaryDirectory() as scratch, unchecked:
        write_set(folder := Path(scratch), model, options.features)
        each = works(model, folder, options)
        while True:
            with Meter(private_mb) as meter:
                name = next(each, None)
            if name is None:
                return {"rows": rows}
            peaks = (torch.cuda.max_memory_allocated() / 1e9, meter.peak_mb / 1e3)
            rows.append([name, meter.seconds, *peaks])
            print(rows[-1], file=sys.stderr)
            if torch.cuda.is_available():
                torch.cuda.reset_peak_memory_stats()


def report(figures: dict[str, Any]) -> Iterator[str]:
    rows = ([name, *(f"{own:.1f}" for own in rest)] for name, *rest in figures["rows"])
    yield table(["", "seconds", "GPU, GB", "host, GB"], rows)


if __name__ == "__main__":
    options = parser(__doc__)
    sizes = {"layers": 32, "width": 4096, "features": 131_072, "nodes": 512, "problems": 44}
    for name, usual in sizes.items():
        options.add_argument(f"--{name}", type=positive, default=usual)
    options.add_argument("--device", default="cuda")
    main(options, measure, report)
