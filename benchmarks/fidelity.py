"""The transcoders against the MLPs that they replace, on the model's unseen solutions."""

from collections.abc import Iterator
from typing import Any

import torch
from bench import Bench, cell, main, parser, percent, table
from fidelity_figures import fidelity_figures


def measure(bench: Bench) -> dict[str, Any]:
    bank, sets = bench.kit.bank, {}
    fired = torch.zeros(len(bank), bank.d_sae, dtype=torch.bool)
    for name in bench.sets:
        traces = [run.trace for run in bench.runs(name)]
        sets[name] = fidelity_figures(bench.setup(name).writer, bank, traces, fired)
    return {"sets": sets, "dead_by_layer": (~fired).sum(1).tolist(), "d_sae": bank.d_sae}


def report(figures: dict[str, Any]) -> Iterator[str]:
    sets, dead = figures["sets"], figures["dead_by_layer"]
    rows = [
        ["problems (tokens)", *(f"{s['problems']} ({s['tokens']})" for s in sets.values())],
        ["unexplained variance", *(cell(s["unexplained_variance"]) for s in sets.values())],
    ]
    for kind in ("all", "computed", "copied"):
        found = [s.get(kind, {}) for s in sets.values()]
        rows.append([f"top-1 agreement, {kind}, %", *(percent(f.get("top_1")) for f in found)])
        rows.append([f"KL, {kind}, nats", *(cell(f.get("kl")) for f in found)])
    yield table(["", *sets], rows)
    yield f"{sum(dead)} of {len(dead) * figures['d_sae']} features fired on none of these tokens."
    yield table(
        ["layer", *sets, "never fired"],
        ([n, *(f"{s['by_layer'][n]:.3f}" for s in sets.values()), d] for n, d in enumerate(dead)),
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.set_defaults(problems=24, svamp_problems=16)
    main("fidelity", options, measure, report)
