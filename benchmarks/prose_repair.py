"""The chat kit's repair and its controls, on GSM8K's test problems.

python benchmarks/prose_repair.py --data DATA --dtype bfloat16
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from bench import Bench, main, parser, percent, table
from repair import NAMES, OUTCOME, outcome
from repair_figures import against, repair_sizes
from runs import Run, blank_trace

import circuits
from circuits.cli.resuming import identity
from circuits.data.answers.grading import graded
from circuits.data.prompt import OWN
from circuits.data.readers.datasets import read_gsm8k
from circuits.fitting.pieces import run_saved
from circuits.records import from_record, to_record
from circuits.statistics import proportion
from circuits.steering.attempts import Scoring
from circuits.steering.kit.scorers import GraphScorer
from circuits.steering.options import CONTROLS
from circuits.steering.solving import Memory, Solving, loop_for


def shared_runs(bench: Bench, kinds: Sequence[str]) -> dict[str, list[Run]]:
    """The loops share the attempts that they have in common, so they are not timed."""
    fitted = bench.kit.tasks[OWN]
    setup, scoring = bench.kit.setup(bench.model, OWN), Scoring(GraphScorer(bench.kit))
    loops = {kind: loop_for(fitted, scoring, circuits.RepairOptions(kind)) for kind in kinds}
    loops["plain"] = loop_for(fitted, scoring, circuits.RepairOptions("off", threshold=1))

    def program(problem, row):
        solving, traces = Solving(setup, fitted, scoring, loops["plain"], memory=Memory()), {}
        checked = yield from solving.check(blank_trace(problem, setup), row)
        for kind, loop in reversed(loops.items()):
            traces[kind] = to_record((yield from replace(solving, loop=loop).write(checked, row)))
        return {}, traces

    every = read_gsm8k(bench.options.data / "gsm8k" / "test.jsonl")
    random.Random(bench.options.seed).shuffle(every)
    problems = [replace(p, task=OWN) for p in every[: bench.options.problems]]
    store = bench.store.under("runs", identity(bench.reasoner, None), kinds)
    pieces = list(run_saved(store, "gsm8k", setup.writer.engine, problems, program))
    return {
        kind: [
            Run(problem, graded(from_record(traces[kind]), problem.answer), 1.0)
            for problem, (_, traces) in zip(problems, pieces, strict=True)
        ]
        for kind in reversed(loops)
    }


def measure_repair(bench: Bench) -> dict:
    runs = shared_runs(bench, ["repair", *bench.options.controls])
    rows = {kind: against(own, runs["plain"]) for kind, own in runs.items()}
    named = [edit.feature for run in runs["repair"] for s in run.trace.steps for edit in s.edits]
    cards = [bench.kit.feature_cards[feature] for feature in named]
    return {
        "conditions": {
            k: {n: x for n, x in row.items() if n != "time_ratio"} for k, row in rows.items()
        },
        "repair_over": {
            k: against(runs["repair"], runs[k])["gain"] for k in bench.options.controls
        },
        "sizes": repair_sizes(runs["repair"]),
        "with_card": cards and asdict(proportion([bool(card.tasks) for card in cards])),
        "with_label": cards and asdict(proportion([card.label != "unclear" for card in cards])),
    }


def report(found: dict) -> Iterator[str]:
    leads = {kind: percent(lead, "+.1f") for kind, lead in found["repair_over"].items()}
    yield table(
        ["condition", *OUTCOME, "repair's lead", "tokens"],
        (
            [NAMES[kind], *outcome(row), leads.get(kind, ""), f"{row['tokens']:.0f}"]
            for kind, row in found["conditions"].items()
        ),
    )
    if sizes := found["sizes"]:
        yield (
            f"{sizes['repairs']} repairs were kept, with a median of {sizes['median']} features. "
            f"Of those, {percent(found['with_card'])}% have a whole card, and "
            f"{percent(found['with_label'])}% a label."
        )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--controls", nargs="*", choices=CONTROLS, default=CONTROLS)
    options.set_defaults(kit=Path("chat"), problems=200, work=Path("build/benchmarks/prose"))
    main("repair", options, measure_repair, report)
