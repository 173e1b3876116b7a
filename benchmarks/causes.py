"""Diagnoses of the model's own first wrong steps, their graphs, and the labels of features."""

import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from statistics import median
from typing import Any

import numpy as np
import torch
from bench import Bench, cell, main, parser, percent, positive, table
from repair import plain

from circuits import Edit, Feature, Trace, label_steps
from circuits.attribution.graph import FEATURE
from circuits.statistics import bootstrap, mean, proportion
from circuits.steering.diagnosis import DRAWS

TOP = 8
"""Of a graph's features, by influence, that are ablated."""


def wrong_steps(bench: Bench, name: str) -> list[Trace]:
    """Each up to its first wrong step."""
    labelled = (
        (r.trace, label_steps(r.problem, [s.text for s in r.trace.steps]))
        for r in plain(bench, name)
    )
    return [replace(t, steps=t.steps[: own.index(True) + 1]) for t, own in labelled if True in own]


def diagnoses(bench: Bench, traces: Sequence[Trace]) -> dict[str, Any]:
    began = time.process_time()
    found = list(bench.reasoner.diagnose_many((trace, None, None) for trace in traces))
    sizes = [len(one.edits) for one in found if one.fixed]
    return {
        "fixed": asdict(proportion([one.fixed for one in found])),
        "by_suppression": asdict(proportion([one.fixed and one.only_suppresses for one in found])),
        "random": asdict(mean([one.random_fixed / DRAWS for one in found])),
        "median_edits": median(sizes) if sizes else None,
        "seconds": (time.process_time() - began) / len(found),
    }


def ablations(bench: Bench, trace: Trace, nodes: int) -> dict[str, Any]:
    """On the chief logit: of the top feature nodes, and of the top features at every position."""
    reasoner, graph = bench.reasoner, bench.reasoner.graph(trace, -1, nodes=nodes)
    chief, network = graph.first_target + int(graph.logit_weights.argmax()), reasoner.model.network
    name, at, token = graph.names[chief], int(graph.positions[chief]), int(graph.indices[chief])
    text = replace(reasoner._text(trace), tokens=trace.tokens[: at + 1])

    def logit(*edits: Edit) -> float:
        return float(
            network.leads(replace(text, edits=edits).recording().final[-1:], [token], None)
        )

    nodes = (graph.influence * (graph.kinds == FEATURE)).topk(TOP).indices
    places = torch.stack([graph.layers, graph.indices, graph.positions], 1)[nodes].tolist()
    kinds = {
        "nodes": [Edit(Feature(layer, index), 0, at, at + 1) for layer, index, at in places],
        "features": [Edit(feature, start=0) for feature in list(graph.feature_influence())[:TOP]],
    }
    before, shares = logit(), [graph.residue_share, graph.dead_end_share, *graph.scores]
    ways = ((graph, False), (replace(graph, curvatures=None), False), (graph, True))
    return {"shares": shares} | {
        kind: [
            (logit(e) - before, *(g.predict(e, frozen=frozen)[name] for g, frozen in ways))
            for e in edits
        ]
        for kind, edits in kinds.items()
    }


def graphs(bench: Bench, traces: Sequence[Trace]) -> dict[str, Any]:
    rows = [ablations(bench, trace, bench.kit.graph_nodes) for trace in traces]

    def correlation(kind: str, column: int) -> dict[str, Any]:
        effects = np.concatenate([row[kind] for row in rows])
        units = [number for number, row in enumerate(rows) for _ in row[kind]]
        return asdict(bootstrap(lambda at: np.corrcoef(effects[at].T)[0, column], units))

    names = ("residue share", "dead-end share", "replacement", "completeness")
    columns = zip(*(row["shares"] for row in rows), strict=True)
    figures = {
        f"correlation for {kind}, by the {way}": correlation(kind, column)
        for kind in ("nodes", "features")
        for column, way in enumerate(("gradient and curvature", "gradient", "edges"), 1)
    }
    return figures | {name: asdict(mean(own)) for name, own in zip(names, columns, strict=True)}


def labels(bench: Bench, name: str) -> dict[str, Any]:
    """The share with an F1 of 0.5 or more: of the features in kept repairs, and of any."""
    cards, bank = bench.kit.feature_cards, bench.kit.bank
    used = sorted({e.feature for run in bench.runs(name, "repair") for e in run.trace.all_edits})
    rng = random.Random(0)
    others = [(layer, rng.randrange(bank.d_sae)) for layer, _ in used]
    shares = (
        proportion([bool(r and r.f1 >= 0.5) for r in map(cards.rule, own)])
        for own in (used, others)
    )
    return {key: own and asdict(own) for key, own in zip(("used", "others"), shares, strict=True)}


def measure(bench: Bench) -> dict[str, Any]:
    figures, options = {}, bench.options
    for name in bench.sets:
        traces = wrong_steps(bench, name)
        figures[name] = {
            "diagnoses": diagnoses(bench, traces[: options.diagnoses]),
            "graphs": graphs(bench, traces[-options.graphs :]),
            "labels": labels(bench, name),
        }
    return figures


def report(figures: dict[str, Any]) -> Iterator[str]:
    for name, found in figures.items():
        own = found["diagnoses"]
        yield f"### {name}"
        yield table(
            [
                "wrong steps",
                "come right, %",
                "by suppression",
                "by random features",
                "median edits",
                "s",
            ],
            [
                [
                    own["fixed"]["n"],
                    *(percent(own[key]) for key in ("fixed", "by_suppression", "random")),
                    own["median_edits"],
                    f"{own['seconds']:.1f}",
                ]
            ],
        )
        yield table(
            ["of graphs", ""], ([key, cell(one, ".2f")] for key, one in found["graphs"].items())
        )
        yield table(
            ["features", "F1 of 0.5 or more, %"],
            ([k, percent(v)] for k, v in found["labels"].items()),
        )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--diagnoses", type=positive, default=100)
    options.add_argument("--graphs", type=positive, default=12)
    options.set_defaults(sets=["short-arithmetic"])
    main("causes", options, measure, report)
