"""What the benchmarks share: their options, the kit, the saved runs, and printing."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from runs import SETS, Condition, Run, run_condition, unseen_problems

import circuits
from circuits.cli.resuming import identity
from circuits.fitting.fit import Fitting, draw_problems
from circuits.fitting.recipe import parse_recipe
from circuits.hashing import digest
from circuits.statistics import Estimate
from circuits.steering.attempts import Scoring, TaskSetup
from circuits.steering.kit.contents import TaskKit
from circuits.steering.kit.files import DEFAULT_KIT, find_kit
from circuits.steering.kit.scorers import GraphScorer
from circuits.steering.solving import Solving, loop_for
from circuits.storage import read_json, write_json
from circuits.store import Store


class Bench:
    def __init__(self, options: argparse.Namespace, reasoner: circuits.Reasoner) -> None:
        self.options, self.reasoner = options, reasoner
        self.kit, self.model = self.reasoner.kit, self.reasoner.model
        self.store = Store(options.work)
        self.sets = options.sets or [name for name in SETS if name != "svamp" or options.data]
        self._setup = cache(partial(self.kit.setup, self.model))

    def setup(self, name: str) -> TaskSetup:
        return self._setup(SETS[name])

    @cached_property
    def fitting(self) -> Fitting:
        """The making of the kit, for baselines that learn from the same data. What the work
        folder of that `circuits fit` lacks is made again, with the kit's own error features."""
        stored = {key: own for key, own in self.kit.card["recipe"].items() if key != "retries"}
        recipe = parse_recipe(stored, "the kit's card")  # up to version 3 it had retry rules
        store = Store(self.options.fit_work or self.options.work / "fit")
        fitting = Fitting(recipe, self.model, draw_problems(recipe, self.options.data), store)
        fitting.bank = self.kit.bank
        fitting.setup = self._setup
        return fitting

    def fitted(self, name: str) -> TaskKit:
        return self.kit.tasks[SETS[name]]

    def problems(self, name: str) -> list[circuits.Problem]:
        count = self.options.svamp_problems if name == "svamp" else self.options.problems
        return unseen_problems(name, count, self.options.seed, self.options.data)

    def claim(self, name: str) -> None:
        """Saved results are used only with the features and the detector that made them."""
        own = replace(self.kit, tasks={SETS[name]: self.fitted(name)})
        alone = SimpleNamespace(kit=own, model=self.model)
        self.store.claim(f"runs/{name}", {"kit": digest(identity(alone, None))})

    def solving(self, name: str, options: circuits.RepairOptions) -> Solving:
        fitted, scoring = self.fitted(name), Scoring(GraphScorer(self.kit).for_task(SETS[name]))
        return Solving(self.setup(name), fitted, scoring, loop_for(fitted, scoring, options))

    def runs(
        self,
        name: str,
        title: str = "off",
        condition: Condition | None = None,
        setup: TaskSetup | None = None,
    ) -> list[Run]:
        """With no condition, `title` is a kind of steering."""
        self.claim(name)
        if condition is None:
            unflagged = 1 if title == "off" else None  # the same risks, and no suspects are sought
            condition = by(self.solving(name, circuits.RepairOptions(title, threshold=unflagged)))
        setting = (self.store, f"runs/{name}/{title}", setup or self.setup(name))
        with processor_time():
            return run_condition(*setting, condition, self.problems(name))


def processor_time() -> Any:
    """In the clock's place, so that other work on the machine does not inflate a run's time."""
    return mock.patch("time.perf_counter", time.process_time)


def by(solving: Solving) -> Condition:
    return lambda _, blank, row: solving.program(blank, row)


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    add = options.add_argument
    add("--kit", type=Path, default=DEFAULT_KIT)
    add("--data", type=Path, help="a folder with svamp/SVAMP.json and gsm8k/train.jsonl")
    add("--work", type=Path, default=Path("build/benchmarks"), help="for runs; they resume")
    add("--fit-work", type=Path, help="the work folder of the fit that made the kit")
    add("--sets", nargs="+", choices=SETS)
    add("--problems", type=positive, default=300, help="for each generated set")
    add("--svamp-problems", type=positive, default=300)
    add("--seed", type=int, default=1000, help="draws the problems")
    add("--device", default="auto")
    add("--dtype", default="float32", choices=["float32", "bfloat16"])
    add("--json", action="store_true", help="print the figures as JSON, not as tables")
    add("--card", action="store_true", help="also put the figures in the kit's card")
    return options


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main(
    title: str,
    options: argparse.ArgumentParser,
    measure: Callable[[Bench], dict[str, Any]],
    report: Callable[[dict[str, Any]], Iterable[str]],
) -> None:
    chosen = options.parse_args()
    try:
        figures = measure(
            Bench(chosen, circuits.load(chosen.kit, None, chosen.device, chosen.dtype))
        )
    except circuits.CircuitsError as error:
        options.exit(2, f"{error}\n")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command resumes.")
    if chosen.card:
        card = read_json(path := find_kit(chosen.kit) / "card.json", "card")
        card.setdefault("test", {}).setdefault(title, {}).update(figures, seed=chosen.seed)
        write_json(path, "card", card, indent=1)
    print(json.dumps(figures) if chosen.json else "\n\n".join(report(figures)))


def cell(estimate: dict[str, Any] | None, spec: str = ".3f", scale: float = 1) -> str:
    if estimate is None:
        return "none"
    scaled = {key: value * scale for key, value in estimate.items() if key != "n"}
    return format(Estimate(**scaled, n=estimate["n"]), spec)


def percent(estimate: dict[str, Any] | None, spec: str = ".1f") -> str:
    return cell(estimate, spec, 100)


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """In Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
