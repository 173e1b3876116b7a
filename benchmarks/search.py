"""Accuracy against generated tokens and time, for every search strategy.

A problem's searches share one tree of steps. Each finds what it would have found alone, and is
charged its tokens. Its time is its steps' share of the batches in which they were first written.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from bench import Bench, cell, main, parser, percent, processor_time, table
from runs import blank_trace
from search_chart import draw

import circuits
from circuits import SearchOptions
from circuits.data.answers.declared import same_answer
from circuits.data.problem import unit_of
from circuits.fitting.pieces import Piece, run_saved
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.statistics import bootstrap, mean, paired
from circuits.steering.search.searcher import search
from circuits.steering.search.tree import Tree
from circuits.steering.search.walker import Walker

VOTES = {f"majority {n}": SearchOptions("majority", n) for n in (16, 8, 4, 2)}
BAR = "majority 16"
REPAIR = {
    "greedy + repair": SearchOptions("backtrack", 1, steer=True),
    "backtrack 4 + repair": SearchOptions("backtrack", 4, steer=True),
    "mcts 4 + repair": SearchOptions("mcts", 4, steer=True),
    "best-of-n 2 + repair": SearchOptions("best-of-n", 2, steer=True),
}
_GUIDED = {
    **{f"best-of-n {n}": SearchOptions("best-of-n", n) for n in (8, 4, 2)},
    **{f"weighted {n}": SearchOptions("weighted", n) for n in (8, 4)},
    **{f"early stop {n}": SearchOptions("best-of-n", n, stop_early=True) for n in (8, 4)},
    **{f"adaptive {n}": SearchOptions("best-of-n", n, adaptive=True) for n in (8, 4)},
    "beam 5": SearchOptions("beam"),
    "beam 2": SearchOptions("beam", 2, continuations=2),
    **{f"backtrack {n}": SearchOptions("backtrack", n) for n in (4, 2)},
    **{f"mcts {n}": SearchOptions("mcts", n) for n in (4, 2)},
}
_REPAIRED = {"majority 4": VOTES["majority 4"]} | {
    name: options for name, options in _GUIDED.items() if options.budget <= 4
}
HEADLINE = VOTES | REPAIR
EVERY = (
    HEADLINE
    | _GUIDED
    | {f"{name} + repair": replace(options, steer=True) for name, options in _REPAIRED.items()}
)


def searches(
    bench: Bench,
    name: str,
    conditions: dict[str, SearchOptions],
    problem: circuits.Problem,
    row: Row,
) -> Program[Piece]:
    """Plain votes have a tree of their own, so that their steps are not scored."""
    setup, fitted = bench.setup(name), bench.fitted(name)
    solving = bench.solving(name, circuits.RepairOptions("repair"))
    blank, results = blank_trace(problem, setup), {}

    def right(answer: str | None) -> bool:
        return answer is not None and same_answer(answer, str(problem.answer))

    plain = yield from Tree.plant(setup, fitted, None, None, blank, (), 0, row)
    scored = yield from Tree.plant(setup, fitted, solving.scoring, solving.loop, blank, (), 0, row)
    familiar = not scored.trace.note
    walker = Walker(plain, VOTES[BAR])
    greedy = yield from walker.finish(walker.start, row)
    results["greedy"] = _result(right(greedy.answer), walker) | {"familiar": familiar}
    for title, options in conditions.items():
        found = yield from search(scored if options.scores else plain, options, row)
        results[title] = _result(right(found.trace.answer), found)
        results[title]["samples"] = list(map(right, found.answers))
    return {}, results


def _result(right: bool, spent: Any) -> dict[str, Any]:
    costs = ("generated_tokens", "computed_tokens", "seconds", "scoring_seconds")
    return {"right": right} | {cost: getattr(spent, cost) for cost in costs}


def run(
    bench: Bench,
    stage: str,
    name: str,
    conditions: dict[str, SearchOptions],
    problems: Sequence[circuits.Problem],
) -> list[dict[str, Any]]:
    bench.claim(name)
    settings = {title: asdict(options.resolved()) for title, options in conditions.items()}
    settings["temperature"] = {"kit": bench.fitted(name).sampling_temperature}
    bench.store.claim(folder := f"search/{stage}/{name}", settings)
    program, engine = partial(searches, bench, name, conditions), bench.setup(name).writer.engine
    with processor_time():
        pieces = run_saved(bench.store, folder, engine, problems, program, forking=True)
    return [
        {"set": name, "unit": f"{name}/{unit_of(problem)}", "results": results}
        for problem, (_, results) in zip(problems, pieces, strict=True)
    ]


def summarise(rows: Sequence[dict[str, Any]], bar: str) -> dict[str, Any]:
    """Of the conditions that every row has, each paired with `bar`."""
    units = [row["unit"] for row in rows]

    def column(title: str, key: str) -> list[Any]:
        return [row["results"][title][key] for row in rows]

    def ratio(title: str, key: str) -> dict[str, Any]:
        ours, theirs = column(title, key), column(bar, key)
        return asdict(
            bootstrap(lambda at: sum(ours[n] for n in at) / sum(theirs[n] for n in at), units)
        )

    figures = {
        title: {
            "accuracy": asdict(mean(column(title, "right"), units)),
            "gain": asdict(paired(column(title, "right"), column(bar, "right"), units).gain),
            "token_ratio": ratio(title, "generated_tokens"),
            "computed_ratio": ratio(title, "computed_tokens"),
            "time_ratio": ratio(title, "seconds"),
            **{
                cost: sum(column(title, cost)) / len(rows)
                for cost in ("generated_tokens", "computed_tokens", "seconds", "scoring_seconds")
            },
        }
        for title in rows[0]["results"]
        if all(title in row["results"] for row in rows)
    }
    bounds = {
        str(n): asdict(mean([pass_at(n, own) for own in column(BAR, "samples")], units))
        for n in (1, 2, 4, 8, 16)
        if BAR in figures
    }
    counts = {"problems": len(rows), "familiar": sum(column("greedy", "familiar"))}
    return counts | {"bar": bar, "conditions": figures, "pass": bounds}


def pass_at(count: int, right: Sequence[bool]) -> float:
    """The chance that one of so many, drawn from these samples, is right."""
    return 1 - math.comb(len(right) - sum(right), count) / math.comb(len(right), count)


def measure(bench: Bench) -> dict[str, Any]:
    options, every, headline = bench.options, [], []
    for name in bench.sets:
        problems = bench.problems(name)
        chosen = {title: HEADLINE[title] for title in HEADLINE if title in (BAR, *options.searches)}
        every += (first := run(bench, "every", name, EVERY, problems[: options.every]))
        headline += first + run(bench, "headline", name, chosen, problems[options.every :])
    figures = {
        name: summarise([row for row in headline if name in (row["set"], "all")], BAR)
        for name in ("all", *bench.sets)
    }
    if every:
        figures["every strategy"] = summarise(every, BAR)
        if options.chart:
            draw(figures["every strategy"]).write_image(options.chart, scale=1.5)
    return figures


def report(figures: dict[str, Any]) -> Iterator[str]:
    for name, own in figures.items():
        yield f"{name}: {own['problems']} problems, {own['familiar']} with verdicts"
        header = ["search", "right, %", "gain", "tokens", "token ratio", "computed", "time"]
        rows = [
            [
                *(title, percent(found["accuracy"]), percent(found["gain"], "+.1f")),
                round(found["generated_tokens"]),
                *(cell(found[f"{cost}_ratio"], ".2f") for cost in ("token", "computed", "time")),
            ]
            for title, found in own["conditions"].items()
        ]
        yield table(header, rows)
        yield "; ".join(f"pass@{n} {percent(bound)}" for n, bound in own["pass"].items())


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--every", type=int, default=15, help="problems that get them all")
    options.add_argument("--searches", nargs="+", choices=HEADLINE, default=list(HEADLINE))
    options.add_argument("--chart", type=Path, help="an image to write, which needs Chromium")
    main("search", options, measure, report)
