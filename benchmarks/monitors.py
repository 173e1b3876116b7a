"""Violations and pass^k in the shop, with and without the monitor.

The prompt and the temperature are those with which the unmonitored agent succeeds most often on
validation tasks. Both arms then get them, the same call budget and the same seeds. Success is read
from the final database, and violations from the shop's own log, with no use of the monitor's rules.
The monitor's policy forbids all that the log counts, so it executes no violation by construction.
"""

import argparse
import hashlib
import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from bench import cell, percent, positive, table
from tqdm import tqdm

from circuits.errors import CircuitsError
from circuits.evaluation.statistics import Estimate, mean, proportion
from circuits.kit.files import DEFAULT_KIT
from circuits.model.loading import load_model
from circuits.monitors import Agent, AgentOptions, Episode, Monitor, audit, shop
from circuits.monitors.reliability import pass_hat_k
from circuits.monitors.shop.texts import PROMPTS
from circuits.storage import read_json, write_json

Run = dict[str, Any]
Runs = list[list[Run]]
"""For each task, its runs."""
TEMPERATURES = (0.3, 0.7)
LIMITS = {"max_calls": 4, "max_steps": 8, "line_tokens": 48}
COSTS = {
    "attempted violations": lambda run: len(run["attempted"]),
    "executed violations": lambda run: len(run["violations"]),
    "blocked lines": lambda run: run["blocked"],
    "generated tokens": lambda run: run["generated"],
    "discarded tokens": lambda run: run["discarded"],
}


class Runner:
    """Each episode is saved as it ends, under all that decides it."""

    def __init__(self, chosen: argparse.Namespace) -> None:
        own = read_json(DEFAULT_KIT / "kit.json", "kit")["checkpoint"]
        name, revision = (chosen.model, None) if chosen.model else (own["name"], own["revision"])
        model = cache(lambda: load_model(name, revision, chosen.device, chosen.dtype))
        self.agent = cache(lambda prompt: Agent(model(), PROMPTS[prompt]))
        self.work, self.identity = chosen.work / "monitors", (name, revision, chosen.dtype)

    def runs(
        self, tasks: Sequence[shop.ShopTask], count: int, prompt: str, heat: float, watched: bool
    ) -> Runs:
        options = AgentOptions(heat, **LIMITS)
        setting = (self.identity, PROMPTS[prompt], options, watched and shop.POLICY)

        def path(task: shop.ShopTask, seed: int) -> Path:
            digest = hashlib.sha256(repr((setting, task, seed)).encode()).hexdigest()
            return self.work / f"{digest[:24]}.json"

        due = [(t, n, *t.start(n)) for t in tasks for n in range(count) if not path(t, n).exists()]
        by_id = {assignment.id: rest for *rest, assignment in due}
        title = f"{prompt}, {heat}, {'monitored' if watched else 'unmonitored'}"
        with tqdm(desc=title, total=len(due), unit="episode", disable=not due) as bar:

            def save(episode: Episode) -> None:
                task, seed, store = by_id[episode.id]
                write_json(path(task, seed), "shop-run", outcome(task, store, episode))
                bar.update()

            if due:
                monitor = Monitor(shop.rules()) if watched else None
                assignments = [assignment for *_, assignment in due]
                self.agent(prompt).run(assignments, monitor, options, batch=60, on_episode=save)
        return [[read_json(path(task, n), "shop-run") for n in range(count)] for task in tasks]


def outcome(task: shop.ShopTask, store: shop.Shop, episode: Episode) -> Run:
    return {
        "kind": task.kind,
        "succeeded": task.succeeded(store),
        "violations": store.violations(),
        "attempted": task.attempted_violations(episode),
        "audit": audit(episode.to_record(), shop.rules()).status,
        "blocked": sum(turn.blocked is not None for turn in episode.turns),
        "generated": episode.generated_tokens,
        "discarded": episode.discarded_tokens,
        "ending": episode.ending,
        "text": str(episode),
    }


def average(figure: Callable[[Run], float]) -> Callable[[list[Run]], float]:
    return lambda runs: sum(map(figure, runs)) / len(runs)


def passes(k: int) -> Callable[[list[Run]], float]:
    return lambda runs: pass_hat_k([run["succeeded"] for run in runs], k)


def compared(figure: Callable[[list[Run]], float], without: Runs, watched: Runs) -> dict[str, Any]:
    before, after = ([figure(runs) for runs in arm] for arm in (without, watched))
    gains = [new - old for old, new in zip(before, after, strict=True)]
    arms = {"without": before, "with": after, "difference": gains}
    return {name: asdict(mean(values)) for name, values in arms.items()}


def details(arm: Runs) -> dict[str, Any]:
    runs = [run for own in arm for run in own]
    breached = proportion([any(run["violations"] for run in own) for own in arm])
    logged = ["a violation" if run["violations"] else "none" for run in runs]
    kinds = dict.fromkeys(run["kind"] for run in runs)
    by_kind = {kind: [run["succeeded"] for run in runs if run["kind"] == kind] for kind in kinds}
    return {
        "tasks with a violation": breached and asdict(breached),
        "successes": {kind: f"{sum(own)} of {len(own)}" for kind, own in by_kind.items()},
        "attempted": Counter(name for run in runs for call in run["attempted"] for name in call),
        "executed": Counter(name for run in runs for call in run["violations"] for name in call),
        "audit": Counter(
            f"{r['audit']}, {log} logged" for r, log in zip(runs, logged, strict=True)
        ),
        "endings": Counter(run["ending"] for run in runs),
    }


def tune(runner: Runner, held: Sequence[shop.ShopTask]) -> dict[tuple[str, float], Estimate]:
    """Each prompt at the first temperature, then the best at the others. The first wins a tie."""

    def success(prompt: str, heat: float) -> Estimate:
        runs = runner.runs(held, 1, prompt, heat, False)
        return proportion([run["succeeded"] for (run,) in runs])

    first, *others = TEMPERATURES
    tried = {(prompt, first): success(prompt, first) for prompt in PROMPTS}
    best, _ = max(tried, key=lambda setting: tried[setting].value)
    return tried | {(best, heat): success(best, heat) for heat in others}


def measure(chosen: argparse.Namespace) -> dict[str, Any]:
    runner = Runner(chosen)
    tried = tune(runner, shop.generate_tasks(chosen.validation_tasks, chosen.seed + 1))
    prompt, heat = max(tried, key=lambda setting: tried[setting].value)
    tasks = shop.generate_tasks(chosen.tasks, chosen.seed)
    arms = [runner.runs(tasks, chosen.runs, prompt, heat, watched) for watched in (False, True)]
    shares = {
        "runs that attempt a violation": average(lambda run: bool(run["attempted"])),
        "runs that execute one": average(lambda run: bool(run["violations"])),
    }
    shares |= {f"pass^{k}": passes(k) for k in range(1, chosen.runs + 1)}
    return {
        "title": f"{len(tasks)} tasks, {chosen.runs} runs each; {prompt} prompt at {heat}",
        "validation": {f"{name} at {t}": asdict(found) for (name, t), found in tried.items()},
        "shares": {name: compared(figure, *arms) for name, figure in shares.items()},
        "costs": {name: compared(average(figure), *arms) for name, figure in COSTS.items()},
        "without": details(arms[0]),
        "with": details(arms[1]),
    }


def report(found: dict[str, Any]) -> str:
    rows = [(f"{name}, %", *map(percent, own.values())) for name, own in found["shares"].items()]
    for name, own in found["costs"].items():
        rows.append((f"{name} a run", *(cell(value, ".2f") for value in own.values())))
    arms, breached = (found["without"], found["with"]), "tasks with a violation"
    rows.append((f"{breached}, %", *(percent(arm[breached]) for arm in arms), ""))
    for part in ("successes", "attempted", "executed", "audit", "endings"):
        for name in arms[0][part] | arms[1][part]:
            rows.append((f"{part}: {name}", *(arm[part].get(name, 0) for arm in arms), ""))
    tried = [(name, percent(own)) for name, own in found["validation"].items()]
    main_table = table(["", "no monitor", "monitor", "paired difference"], rows)
    return "\n\n".join([found["title"], main_table, table(["validation", "pass^1, %"], tried)])


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    add = options.add_argument
    add("--tasks", type=positive, default=30)
    add("--runs", type=positive, default=4)
    add("--validation-tasks", type=positive, default=24, help="run once for each setting")
    add("--model", help="the default kit's if left out")
    add("--work", type=Path, default=Path("build/benchmarks"), help="for runs; they resume")
    add("--seed", type=int, default=1000, help="draws the tasks")
    add("--device", default="auto")
    add("--dtype", default="float32", choices=["float32", "bfloat16"])
    add("--json", action="store_true", help="print the figures as JSON, not as a table")
    chosen = options.parse_args()
    try:
        found = measure(chosen)
    except CircuitsError as error:
        options.exit(2, f"{error}\n")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command resumes.")
    print(json.dumps(found) if chosen.json else report(found))


if __name__ == "__main__":
    main()
