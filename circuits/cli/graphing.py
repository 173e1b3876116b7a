"""`circuits graph`, and the page of `circuits solve --html`."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from circuits.data.problem import Problem
from circuits.errors import CircuitsError
from circuits.outputs import GRAPHML, NEURONPEDIA, PAGE, check_output
from circuits.steering.options import RepairOptions
from circuits.trace import Trace
from circuits.viz.terminal import Display

if TYPE_CHECKING:
    from circuits.attribution.graph import Graph
    from circuits.steering.diagnosis import Diagnosis
    from circuits.steering.reasoner import Reasoner
    from circuits.viz.contents import Which

_GRAPH_KINDS = {".html": PAGE, ".json": NEURONPEDIA, ".graphml": GRAPHML, ".safetensors": "graph"}


@dataclass(frozen=True)
class Wanted:
    """What the options of `circuits graph` ask of any graph."""

    out: Path
    nodes: int
    tolerance: float
    model_id: str | None
    source_set: str | None

    def __post_init__(self) -> None:
        check_destination(self.out)
        if (self.model_id or self.source_set) and self.out.suffix.lower() != ".json":
            raise CircuitsError("--model-id and --source-set are for Neuronpedia's .json")


def check_destination(out: Path, page: str | None = None) -> None:
    """Before any work is done. It is for a graph, or for the kind of `page`."""
    kinds = dict.fromkeys((".html", ".htm"), page) if page else _GRAPH_KINDS
    if out.suffix.lower() not in kinds:
        raise CircuitsError(f"the file must end in one of {', '.join(kinds)}, and {out} does not")
    if out.is_dir() or not out.parent.is_dir():
        raise CircuitsError(f"cannot write {out}: it is a folder, or its folder does not exist")
    check_output(out, kinds[out.suffix.lower()])


def write_graph(reasoner: "Reasoner", problem: Problem, step: int | None, wanted: Wanted) -> None:
    trace = reasoner.solve(problem, RepairOptions("off"))
    Display().finish(trace)
    if step is None:
        step = max(range(len(trace.steps)), key=lambda number: trace.steps[number].risk or 0)
    graph = reasoner.graph(trace, step, nodes=wanted.nodes, tolerance=wanted.tolerance)
    _write(reasoner, graph, wanted, f"step {step}", (trace, step, 0))


def write_prompt_graph(reasoner: "Reasoner", prompt: str, top: int, wanted: Wanted) -> None:
    graph = reasoner.graph(prompt, top=top, nodes=wanted.nodes, tolerance=wanted.tolerance)
    for token, logprob in zip(graph.candidates, graph.logprobs.tolist(), strict=True):
        print(f"{math.exp(logprob):.3f}  {token!r}")
    _write(reasoner, graph, wanted, "the prompt")


def _write(
    reasoner: "Reasoner",
    graph: "Graph",
    wanted: Wanted,
    name: str,
    attempt: tuple[Trace, int, int] | None = None,
) -> None:
    """JSON and GraphML get the pruned graph; a page and safetensors get all of it."""
    from circuits.viz.contents import of_graphs
    from circuits.viz.page import save_page
    from circuits.viz.scene import caption

    match (out := wanted.out).suffix.lower():
        case ".html":
            contents = of_graphs([graph], reasoner.kit.feature_cards)
            save_page(replace(contents, attempts={"0": attempt} if attempt else {}), out, ["0"])
        case ".safetensors":
            graph.save(out)
        case _:
            graph.prune().export(out, model_id=wanted.model_id, source_set=wanted.source_set)
    print(f"The graph of {name} is in {out}. {caption(graph)}", file=sys.stderr)


def write_page(
    reasoner: "Reasoner", traces: Sequence["Trace | Diagnosis"], which: "Which", out: Path
) -> None:
    """If it is interrupted, the page has every trace and the graphs built so far."""
    from circuits.viz.contents import of_traces
    from circuits.viz.page import save_page

    contents = of_traces(traces, reasoner, which=which)
    try:
        opening = {entry["first"] for entry in contents.entries}
        keys = sorted(contents.builders, key=lambda key: key not in opening)
        for key in tqdm(keys, "graphs", disable=None):
            contents.graph(key)
    finally:
        save_page(contents, out, contents.built)
        print(f"The page is in {out}.", file=sys.stderr)
