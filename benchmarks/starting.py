"""`circuits solve` from a cold start: beside a plain script, and beside a program on one core."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

from bench import positive, table
from speed import main, parser

import circuits

PLAIN = """
import sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
folder, dtype, tokens, prompt = sys.argv[1:]
ids = AutoTokenizer.from_pretrained(folder)(prompt, return_tensors="pt", add_special_tokens=False)
model = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))
print("=", model.generate(**ids, max_new_tokens=int(tokens), do_sample=False).shape)
"""
PROBLEM = "(3 - 8) * (2 + 4)"
OURS = "from circuits.cli.main import main; main()"
THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT")


def seconds(*arguments: str) -> tuple[float, float]:
    """Until a script prints its first step, and until it ends. With the default threads."""
    settings = {name: own for name, own in os.environ.items() if name not in THREADS}
    command, began = [sys.executable, "-uc", *arguments], time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=settings, text=True, **pipes) as process:
        steps = [time.perf_counter() - began for line in process.stdout if "=" in line]
    if process.returncode or not steps:
        raise circuits.CircuitsError(f"a timed run failed: {' '.join(arguments[1:3])}")
    return steps[0], time.perf_counter() - began


def measure(options: argparse.Namespace) -> dict[str, Any]:
    reasoner = circuits.load(options.kit)
    first = reasoner.solve(PROBLEM, circuits.RepairOptions("off")).steps[0]
    dtype = str(reasoner.model.network.dtype).removeprefix("torch.")
    plain = (reasoner.model.source.name_or_path, dtype, str(len(first.tokens)))
    solve = (OURS, "solve", PROBLEM, *(["--kit", str(options.kit)] if options.kit else []))
    ratios = []
    for _ in range(options.repeats):
        theirs, ours = seconds(PLAIN, *plain, reasoner.prompt(PROBLEM)), seconds(*solve)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                busy = seconds(*solve)
            finally:
                other.kill()
        ratios.append((ours[0] / theirs[0], busy[1] / ours[1]))
    return dict(zip(("first_step", "busy_core"), zip(*ratios, strict=True), strict=True))


def report(figures: dict[str, Any]) -> Iterator[str]:
    names = {"first_step": "first step, over a plain script's", "busy_core": "with a core taken"}
    yield table(
        ["time", "least", "median", "most"],
        ([n, *(f"{f(figures[key]):.2f}" for f in (min, median, max))] for key, n in names.items()),
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--repeats", type=positive, default=3)
    main(options, measure, report)
