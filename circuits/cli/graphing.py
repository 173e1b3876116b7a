"""`circuits graph`, and the page of `circuits solve --html`."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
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


def check_destination(out: Path, page: str | None = None) -> None:
    """Before any work is done. It is for a graph, or for the kind of `page`."""
    kinds = dict.fromkeys((".html", ".htm"), page) if page else _GRAPH_KINDS
    if out.suffix.lower() not in kinds:
        raise CircuitsError(f"the file must end in one of {', '.join(kinds)}, and {out} does not")
    if out.is_dir() or not out.parent.is_dir():
        raise CircuitsError(f"cannot write {out}: it is a folder, or its folder does not exist")
    check_output(out, kinds[out.suffix.lower()])


def write_graph(
    reasoner: "Reasoner", problem: Problem, step: int | None, nodes: int, out: Path
) -> None:
    trace = reasoner.solve(problem, RepairOptions("off"))
    Display().finish(trace)
    if step is None:
        step = max(range(len(trace.steps)), key=lambda number: trace.steps[number].risk or 0)
    _write(
        reasoner, reasoner.graph(trace, step, nodes=nodes), out, f"step {step}", (trace, step, 0)
    )


def write_prompt_graph(reasoner: "Reasoner", prompt: str, top: int, nodes: int, out: Path) -> None:
    graph = reasoner.graph(prompt, top=top, nodes=nodes)
    for token, logprob in zip(graph.candidates, graph.logprobs.tolist(), strict=True):
        print(f"{math.exp(logprob):.3f}  {token!r}")
    _write(reasoner, graph, out, "the prompt")


def _write(
    reasoner: "Reasoner",
    graph: "Graph",
    out: Path,
    name: str,
    attempt: tuple[Trace, int, int] | None = None,
) -> None:
    """JSON and GraphML get the pruned graph; a page and safetensors get all of it."""
    from circuits.viz.contents import of_graphs
    from circuits.viz.page import save_page
    from circuits.viz.scene import caption

    match out.suffix.lower():
        case ".html":
            contents = of_graphs([graph], reasoner.kit.feature_cards)
            save_page(replace(contents, attempts={"0": attempt} if attempt else {}), out, ["0"])
        case ".safetensors":
            graph.save(out)
        case _:
            graph.prune().export(out)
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
