"""Repair against no steering, random features, resampling, and the error features always on."""

from collections.abc import Iterator
from typing import Any

from bench import Bench, cell, main, parser, percent, table

from circuits.evaluation.repair import against_baseline, repair_figures
from circuits.evaluation.runs import match_resampling, run_fewer_features

NAMES = {
    "off": "no steering",
    "repair": "repair",
    "random": "random features",
    "resample": "resampling",
    "always": "always on",
}


def measure(bench: Bench) -> dict[str, Any]:
    return {name: measure_set(bench, name) for name in bench.sets}


def measure_set(bench: Bench, name: str) -> dict[str, Any]:
    setting = (bench.workshop, name, bench.watcher(name), fitted := bench.fitted(name))
    runs, topped_up = bench.runs(name), 0
    if not bench.options.equal_caps:
        runs, topped_up = match_resampling(*setting, runs)
    figures = repair_figures(runs) | {"resampling_topped_up": topped_up}
    if name in bench.options.curve_sets:
        runs, counts = runs[: bench.options.curve_problems], bench.options.curve
        problems = [run.problem for run in runs]
        fewer = list(run_fewer_features(*setting, problems, counts))
        by_count = {
            0: [run.traces["off"] for run in runs],
            **{count: [row[count] for row in fewer] for count in counts},
            len(fitted.error_features): [run.traces["always"] for run in runs],
        }
        figures["by_features"] = {str(n): against_baseline(t, runs) for n, t in by_count.items()}
    return figures


def comparison(first: str, rows: dict[str, Any]) -> str:
    return table(
        [first, "right, %", "gain, points", "p", "fixed", "broken", "broken, % of right", "tokens"],
        (
            [
                *(NAMES.get(name, name), percent(row["accuracy"]), percent(row["gain"], "+.1f")),
                *(f"{row['p']:.2g}", row["fixed"], row["broken"], percent(row["broken_share"])),
                f"{row['tokens']['value']:.0f}",
            ]
            for name, row in rows.items()
        ),
    )


def report(figures: dict[str, Any]) -> Iterator[str]:
    for name, found in figures.items():
        yield f"### {name}, {found['familiar']['n']} problems"
        yield comparison("condition", found["conditions"])
        if "by_features" in found:
            count = found["by_features"]["0"]["accuracy"]["n"]
            yield comparison(f"features always on, {count} problems", found["by_features"])
    yield "### Repair against each control, in points of accuracy"
    yield table(
        ["set", *(NAMES[name] for name in ("random", "resample", "always")), "familiar, %"],
        (
            [name]
            + [f"{percent(r['gain'], '+.1f')}, p = {r['p']:.2g}" for r in f["repair_over"].values()]
            + [percent(f["familiar"])]
            for name, f in figures.items()
        ),
    )
    yield "### The first retry of the first wrong step is right, %"
    yield table(
        ["set", "steps", "suspects", "random features", "resampling", "p", "features in a repair"],
        (
            [name, step["right"]["repair"]["n"], *map(percent, step["right"].values())]
            + [
                f"{step['repair_over_random']['p']:.2g}",
                cell(f["features_in_a_kept_repair"], ".0f"),
            ]
            for name, f in figures.items()
            if (step := f["first_wrong_step"])
        ),
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--curve", nargs="+", type=int, default=[16, 96])
    options.add_argument("--curve-problems", type=int, default=100)
    options.add_argument("--curve-sets", nargs="*", default=["arithmetic"])
    options.add_argument("--equal-caps", action="store_true", help="do not top up resampling")
    main("repair", options, measure, report)
