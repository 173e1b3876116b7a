"""`circuits graph`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from circuits.cli.display import Display
from circuits.errors import CircuitsError
from circuits.steering.options import RepairOptions
from circuits.tasks.problem import Problem

if TYPE_CHECKING:
    from circuits.reasoner import Reasoner

_SUFFIXES = (".html", ".graphml", ".safetensors")


def check_destination(out: Path) -> None:
    if out.suffix.lower() not in _SUFFIXES:
        raise CircuitsError(f"--out must end in one of {', '.join(_SUFFIXES)}, and {out} does not")
    if out.is_dir() or not out.parent.is_dir():
        raise CircuitsError(f"cannot write {out}: it is a folder, or its folder does not exist")


def write_graph(
    reasoner: "Reasoner", problem: Problem, step: int | None, nodes: int, out: Path
) -> None:
    """A page and GraphML get the pruned graph; safetensors gets all of it."""
    from circuits.attribution.export import save_graphml, save_page

    trace = reasoner.solve(problem, RepairOptions("off"))
    Display().finish(trace)
    if step is None:
        step = max(range(len(trace.steps)), key=lambda number: trace.steps[number].risk or 0)
    graph = reasoner.graph(trace, step, nodes=nodes)
    match out.suffix.lower():
        case ".html":
            save_page(graph, trace.steps[step].verdict.suspects, out)
        case ".graphml":
            save_graphml(graph.prune(), out)
        case _:
            graph.save(out)
    print(f"The graph of step {step} is in {out}.", file=sys.stderr)
