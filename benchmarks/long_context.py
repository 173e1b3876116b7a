"""The time and memory of a step's whole graph, against the length of the trace before it."""

import argparse
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from bench import positive, table
from meter import Meter, resident_mb
from plotly.subplots import make_subplots
from speed import TOLERANCE, main, parser, worked_examples

import circuits
from circuits.attribution.graph import FEATURE, Graph
from circuits.model.loading import load_model
from circuits.steering.kit.files import load_kit


def edge_errors(exact: Graph, rough: Graph) -> list[float]:
    """The median and the worst, over targets, of the largest error over the largest shared edge."""
    ours, theirs = (
        {tuple(node): n for n, node in enumerate(torch.stack(columns, 1).tolist())}
        for columns in ([g.kinds, g.layers, g.positions, g.indices] for g in (exact, rough))
    )
    nodes = torch.tensor([(n, theirs[key]) for key, n in ours.items() if key[0] and key in theirs])
    targets = nodes[nodes[:, 0] >= exact.first_target]
    true, found = (
        graph.edges[targets[:, side] - graph.first_target][:, nodes[:, side]]
        for side, graph in enumerate((exact, rough))
    )
    errors = (found - true).abs().amax(1) / true.abs().amax(1)
    return [float(errors.median()), float(errors.max())]


def measure_case(options: argparse.Namespace, length: int, threads: int) -> dict[str, Any]:
    torch.set_num_threads(threads)
    checkpoint = load_kit(options.kit).checkpoint
    model = load_model(checkpoint.name, checkpoint.revision, "cpu", options.dtype)
    model_mb = resident_mb()
    reasoner = circuits.Reasoner(model, load_kit(options.kit))
    solved = reasoner.solve("(3 - 8) * (2 + 4)", circuits.RepairOptions("off"))
    reasoner.graph(solved, 0, nodes=8)
    ready_mb, ending = resident_mb(), model.encode("6\n")
    print(f"The model takes {model_mb:.0f} MB.", file=sys.stderr)
    step = len(model.encode("= -5 * 6\n"))
    tokens = (*worked_examples(reasoner, length - len(ending)), *ending)
    last = replace(solved.steps[0], tokens=tokens[-step:])
    trace = replace(solved, problem_tokens=tokens[:-step], steps=(last,))
    with Meter() as meter:
        graph = reasoner.graph(trace, 0, nodes=options.nodes, residues=0)
    with Meter() as faster:
        rough = reasoner.graph(
            trace, 0, nodes=options.nodes, residues=0, tolerance=options.tolerance
        )
    residual = graph.edges.sum(1) + graph.omitted + graph.biases - graph.values
    return {
        "tokens": len(graph.tokens),
        "nodes": graph.count(FEATURE),
        "seconds": meter.seconds,
        "approximate_seconds": faster.seconds,
        "edge_errors": edge_errors(graph, rough),
        "model_mb": model_mb,
        "mb_beyond_model": meter.peak_mb - model_mb,
        "mb_beyond_ready": meter.peak_mb - ready_mb,
        "sum_error": float(residual.norm() / graph.values.norm()),
    }


def measure(options: argparse.Namespace) -> dict[str, Any]:
    """Each length has a process of its own, so that none inherits another's memory."""
    cases = []
    for length in sorted(options.lengths, reverse=True):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            cases.append(
                process.submit(measure_case, options, length, torch.get_num_threads()).result()
            )
        print(cases[-1], file=sys.stderr)
    if options.plot:
        plot(cases, options.plot)
    return {"cases": cases[::-1]}


def plot(cases: list[dict[str, Any]], path: Path) -> None:
    titles = ["Time, over the shortest's", "GB beyond the model"]
    figure, tokens = make_subplots(1, 2, subplot_titles=titles), [c["tokens"] for c in cases]
    least = min(case["seconds"] for case in cases)
    curves = ([c["seconds"] / least for c in cases], [c["mb_beyond_model"] / 1e3 for c in cases])
    for column, curve in enumerate(curves, 1):
        figure.add_scatter(x=tokens, y=curve, line_color="#0072b2", row=1, col=column)
    figure.update_xaxes(title="tokens", tickvals=tokens, rangemode="tozero")
    figure.update_yaxes(rangemode="tozero")
    figure.update_layout(template="simple_white", showlegend=False, margin={"t": 40, "b": 50})
    figure.write_image(path, width=760, height=280)


def report(figures: dict[str, Any]) -> Iterator[str]:
    first = figures["cases"][0]["seconds"]
    yield table(
        ["tokens", "nodes", "seconds", "times the first", "MB beyond the bare model"]
        + [
            "MB beyond a reasoner in use",
            "approximate: share of the time",
            "edge error",
            "at worst",
        ],
        (
            [c["tokens"], c["nodes"], f"{c['seconds']:.0f}", f"{c['seconds'] / first:.1f}"]
            + [f"{c['mb_beyond_model']:.0f}", f"{c['mb_beyond_ready']:.0f}"]
            + [f"{own:.2f}" for own in (c["approximate_seconds"] / c["seconds"], *c["edge_errors"])]
            for c in figures["cases"]
        ),
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--lengths", nargs="+", type=positive, default=[200, 500, 2000])
    options.add_argument("--nodes", type=positive, default=512)
    options.add_argument("--tolerance", type=float, default=TOLERANCE)
    options.add_argument("--dtype", default="float32")
    options.add_argument("--plot", type=Path, help="an image of the curves; needs kaleido")
    main(options, measure, report)
