"""What the speed benchmarks share: their options, their text, and running a peer."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

import circuits
from circuits.data.tasks.task import few_shot
from circuits.model.engine import Engine, Program, Read
from circuits.model.recording import Recording
from circuits.model.row import Row

TOLERANCE = 0.3
"""Of the approximate graphs that are timed."""


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--kit", type=Path)
    options.add_argument("--json", action="store_true", help="end with the figures as JSON")
    return options


def main(
    options: argparse.ArgumentParser,
    measure: Callable[[argparse.Namespace], dict[str, Any]],
    report: Callable[[dict[str, Any]], Iterable[str]],
) -> None:
    chosen = options.parse_args()
    try:
        figures = measure(chosen)
    except circuits.CircuitsError as error:
        options.exit(2, f"{error}\n")
    processor = torch.cpu.get_capabilities().get("cpu_name", "")
    figures["hardware"] = f"{processor}, {torch.backends.cpu.get_cpu_capability()}"
    figures["threads"] = torch.get_num_threads()
    print("\n\n".join(report(figures)))
    if chosen.json:
        print(json.dumps(figures))


def worked_examples(reasoner: circuits.Reasoner, length: int) -> list[int]:
    """`length` tokens of solved expressions, which end just before a value is worked out."""
    problems = circuits.generate_problems("arithmetic", length // 40 + 1, 0, "validation")
    text = few_shot("", "Expression", [(p.text, *p.solution) for p in problems])
    return reasoner.model.encode(f"{text} (3 - 8) * (2 + 4)\n= -5 * ")[-length:]


def record(engine: Engine, tokens: list[int]) -> Recording:
    """Of all but the last token."""

    def program(row: Row) -> Program[Recording]:
        row.tokens = list(tokens)
        return (yield Read(record=True))

    return engine.run_one(program)


def run_script(python: Path | str, script: str, *arguments: object) -> None:
    """Another script of this folder, in its own process, with as many threads as this one."""
    command = [python, Path(__file__).with_name(script), *arguments, torch.get_num_threads()]
    try:
        subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    except (OSError, subprocess.CalledProcessError) as error:
        raise circuits.CircuitsError(f"{script} failed under {python}: {error}") from error
