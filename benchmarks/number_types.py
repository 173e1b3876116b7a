"""How many of the kit's verdicts change between float32 and bfloat16.

Each problem is solved unsteered in both. Verdicts are compared on the steps that both write alike;
after the first step that differs, the two are no longer judging the same text.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import takewhile
from typing import Any

from bench import Bench, cell, main, parser, percent, table

import circuits
from circuits.statistics import mean, proportion


def changes(first: Sequence[circuits.Trace], second: Sequence[circuits.Trace]) -> dict[str, Any]:
    traces = list(zip(first, second, strict=True))
    steps = [
        (one.id, a, b)
        for one, other in traces
        for a, b in takewhile(
            lambda pair: pair[0].tokens == pair[1].tokens, zip(one.steps, other.steps, strict=False)
        )
    ]
    changed = [
        (a.verdict.flagged, a.risk is None) != (b.verdict.flagged, b.risk is None)
        for _, a, b in steps
    ]
    moves = [(abs(a.risk - b.risk), name) for name, a, b in steps if None not in (a.risk, b.risk)]
    shares = {
        "verdicts_changed": proportion(changed),
        "text_changed": proportion([a.tokens != b.tokens for a, b in traces]),
        "answer_changed": proportion([a.answer != b.answer for a, b in traces]),
        "risk_change": mean(*zip(*moves, strict=True)) if moves else None,
    }
    return {name: estimate and asdict(estimate) for name, estimate in shares.items()} | {
        "problems": len(traces),
        "steps": len(steps),
        "all_steps": sum(len(trace.steps) for trace in first),
        "changed": sum(changed),
        "right": [sum(bool(trace.correct) for trace in side) for side in (first, second)],
    }


def measure(bench: Bench) -> dict[str, Any]:
    if bench.options.dtype != "float32":
        raise circuits.CircuitsError("the saved runs are the float32 side: leave --dtype out")
    rounded = circuits.load(bench.options.kit, device=bench.options.device, dtype="bfloat16")
    figures = {}
    for name in bench.sets:
        problems, unsteered = bench.problems(name), circuits.RepairOptions("off")
        exact = [run.trace for run in bench.runs(name)]
        figures[name] = changes(exact, list(rounded.solve_many(problems, unsteered, batch=64)))
    return figures


def report(figures: dict[str, Any]) -> Iterator[str]:
    yield table(
        ["set", "problems (steps)", "verdicts changed", "%", "mean change in risk", "other text, %"]
        + ["other answer, %", "right: float32, bfloat16"],
        (
            [
                name,
                f"{f['problems']} ({f['all_steps']})",
                f"{f['changed']} of {f['steps']}",
                percent(f["verdicts_changed"]),
            ]
            + [cell(f["risk_change"]), percent(f["text_changed"]), percent(f["answer_changed"])]
            + [", ".join(map(str, f["right"]))]
            for name, f in figures.items()
        ),
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.set_defaults(problems=50, svamp_problems=24)
    main("number_types", options, measure, report)
