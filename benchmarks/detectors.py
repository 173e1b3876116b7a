"""The detector's learning curve, and detectors that read other things, on the same attempts."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

import torch
from bench import Bench, cell, main, parser, percent, positive, table
from readers import Reader, ShapeReader, TextReader, reread
from runs import SETS

from circuits.fitting.cases import Cases
from circuits.fitting.detectors import (
    FeatureReader,
    LocatorOptions,
    measure,
    reader_of,
    train,
    validation_loss,
)
from circuits.fitting.walks import walk_problems
from circuits.scorers.locator import Locator

READERS = {
    "features": partial(Reader, inputs=["features"]),
    "features and residues": partial(Reader, inputs=["features", "residues"]),
    "features and graph effects": partial(Reader, inputs=["features", "effects"]),
    "hidden states": partial(Reader, inputs=["hidden"]),
    "text alone": TextReader,
    "confidence alone": partial(Reader, inputs=[]),
    "length and position": ShapeReader,
    "features, shuffled labels": partial(Reader, inputs=["features"]),
}
RATES = (2e-3, 5e-4)
"""Each detector gets the one that is best on validation steps."""


def sized(options, cases):
    """With fewer prefixes the batch shrinks, so that an epoch still has some updates."""
    return replace(options, batch=min(options.batch, max(len(cases.prefixes) // 50, 32)))


def trained(name, cases, validation, options):
    torch.manual_seed(0)
    options = sized(options, cases)
    if "shuffled" in name:
        cases, validation = shuffled(cases), shuffled(validation)
    readers = [READERS[name](cases, options) for _ in RATES]
    for reader, rate in zip(readers, RATES, strict=True):
        train(reader, cases, validation, replace(options, learning_rate=rate), 0)
    return min(readers, key=lambda reader: validation_loss(reader, validation))


def shuffled(cases):
    order = torch.randperm(len(cases.wrong)).to(cases.wrong.device)
    return replace(cases, wrong=cases.wrong[order], parting=torch.full_like(cases.parting, -1))


def curve_point(cases, validation, tests, options, prefixes):
    torch.manual_seed(0)
    reader = FeatureReader(some := cases.first(prefixes), options)
    train(reader, some, validation, sized(options, some), 0)
    return on_tests(reader, tests)


def on_tests(reader, tests):
    return {name: measure(reader, own) for name, own in tests.items()}


def saved(store, name, compute):
    if (figures := store.get(str(name), dict)) is None:
        store.put(str(name), figures := compute())
    return figures


def measure_task(bench: Bench, task: str) -> dict[str, Any]:
    fitting = bench.fitting
    setup, device = fitting.setup(task), bench.model.network.device
    options = fitting.recipe.locators.get(task, LocatorOptions())
    unseen = {
        name: list(walk_problems(bench.store, f"walks/{name}", setup, bench.problems(name), 0))
        for name in bench.sets
        if SETS[name] == task
    }
    checking, given = list(fitting.walks("validation", task)), bench.options
    cases = Cases.of(fitting.walks("detector", task, given.curve_walks)).to(device)
    validation = Cases.of(checking).to(device)
    tests = {name: Cases.of(walks).to(device) for name, walks in unseen.items()}
    settings = (list(unseen), given.problems, given.seed, given.dtype, asdict(fitting.recipe))
    kept = bench.store.under(f"detectors/{task}", bench.kit.bank.fingerprint, *settings)
    sizes = [n for n in given.curve if n <= len(cases.prefixes)]
    curve = {
        n: saved(kept, n, partial(curve_point, cases, validation, tests, options, n)) for n in sizes
    }
    if isinstance(own := bench.kit.tasks[task].detector, Locator):
        size = bench.kit.card["validation"][task]["training_prefixes"]
        curve[size] = on_tests(reader_of(own, validation, options), tests)

    @cache
    def material():
        walks = list(fitting.walks("detector", task, given.walks))
        tests = {name: reread(setup, own) for name, own in unseen.items()}
        return reread(setup, walks), reread(setup, checking[: given.walks // 4]), tests

    def compared(name):
        cases, validation, tests = material()
        return on_tests(trained(name, cases, validation, options), tests)

    readers = {n: saved(kept, f"{n} {given.walks}", partial(compared, n)) for n in READERS}
    prefixes = len(Cases.of(fitting.walks("detector", task, given.walks)).prefixes)
    return {"curve": curve, "readers": readers, "prefixes": prefixes}


def measure_all(bench: Bench) -> dict[str, Any]:
    tasks = dict.fromkeys(SETS[name] for name in bench.sets)
    return {task: measure_task(bench, task) for task in tasks}


def figures_table(first: str, rows: dict[Any, Any]) -> str:
    sets = next(iter(rows.values()))
    header = [first, *(f"{name}: {what}" for name in sets for what in ("AUROC", "pairs, %"))]
    cells = {
        key: [(cell(own["step_auroc"]), percent(own["pairs_in_order"])) for own in row.values()]
        for key, row in rows.items()
    }
    return table(
        header, ([key, *(text for own in row for text in own)] for key, row in cells.items())
    )


def report(figures: dict[str, Any]) -> Iterator[str]:
    for task, found in figures.items():
        yield f"### {task}"
        yield figures_table("training prefixes", found["curve"])
        yield figures_table(f"reads ({found['prefixes']:,} prefixes)", found["readers"])


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--curve", nargs="+", type=int, default=[500, 1000, 2000, 4000])
    options.add_argument("--curve-walks", type=positive, default=2000, help="for the curve")
    options.add_argument("--walks", type=positive, default=1000, help="for the other detectors")
    main("detectors", options, measure_all, report)
