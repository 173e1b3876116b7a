"""Repair against no steering, its controls in the same loop, and steering that is always on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from bench import Bench, by, main, parser, percent, table
from repair_figures import against, first_wrong_steps, repair_sizes
from runs import SETS, Run, run_condition, unwatched
from vectors import vector_edits

from circuits import Edit, RepairOptions
from circuits.data.tasks.catalogue import label_steps
from circuits.steering.attempts import Scoring
from circuits.steering.kit.scorers import GraphScorer
from circuits.steering.options import CONTROLS

NAMES = {
    "plain": "no steering",
    "repair": "repair",
    "random": "random features",
    "resample": "resampling",
    "longer": "resampling, with more time",
    "token": "forced token",
    "always": "error features always on",
    "vector": "steering vectors always on",
    "ceiling": "repair with a perfect judge",
}
STRENGTHS, RATES = (1.0, 0.6), (0.004, 0.02)
"""For the error features, and for training the vectors. Validation problems choose among them."""
LONGER = (6, 18)
"""Times the resampling control's own budget and caps. It also flags all that the repair does."""


class PerfectJudge(GraphScorer):
    """The task's rule gives the risk, where it has a label. The detector says where to turn.

    After a wrong step nothing is retried: the rule would only let the loop guess the answer.
    """

    def __init__(self, kit, problem):
        super().__init__(kit)
        self.problem = problem

    def _score(self, step):
        verdict, (*earlier, wrong) = super()._score(step), label_steps(self.problem, step.steps)
        wrong = False if True in earlier else wrong
        return verdict if None in (wrong, verdict.risk) else replace(verdict, risk=float(wrong))


def ceiling(bench: Bench, name: str) -> list[Run]:
    solving = bench.solving(name, RepairOptions("repair", threshold=0.5))

    def condition(problem, blank, row):
        judge = PerfectJudge(bench.kit, problem).for_task(SETS[name])
        return replace(solving, scoring=Scoring(judge)).program(blank, row)

    return bench.runs(name, "ceiling", condition)


def resampling(bench: Bench, name: str, times: int) -> list[Run]:
    usual = bench.solving(name, RepairOptions("resample")).loop
    caps = (times * usual.options.retries, times * usual.options.trace_retries)
    lowest = min(bench.fitted(name).detector.threshold, usual.rule.threshold or 1)
    options = RepairOptions("resample", *caps, lowest, budget=times * usual.rule.budget)
    return bench.runs(name, f"resample-{times}", by(bench.solving(name, options)))


def for_as_long(bench: Bench, name: str, repaired: Sequence[Run]) -> list[Run]:
    """Resampling with the least budget that takes nearly repair's time, or else the largest."""
    runs = bench.runs(name, "resample")
    for times in LONGER:
        if sum(run.seconds for run in runs) < 0.9 * sum(run.seconds for run in repaired):
            runs = resampling(bench, name, times)
    return runs


def held(bench: Bench, name: str, kind: str, setting: float):
    """A task's setup, and the condition in which the edits of this kind act on every token."""
    if kind == "vector":
        setup, edits = vector_edits(bench.fitting, SETS[name], setting)
    else:
        setup = bench.setup(name)
        edits = [Edit(feature, 1 - setting * own) for feature, own in setup.strengths.items()]
    return setup, unwatched(setup.writer, edits)


def validated(bench: Bench, name: str, kind: str, setting: float) -> int:
    """The right answers among the problems that the loop was tuned on."""
    bench.claim(task := SETS[name])
    problems = bench.fitting.problems["validation"][task][: bench.fitting.recipe.tuning_problems]
    stage = f"runs/{task}/validation-{kind}-{setting}"
    runs = run_condition(bench.store, stage, *held(bench, name, kind, setting), problems)
    return sum(bool(run.trace.correct) for run in runs)


def always_on(bench: Bench, name: str, kind: str, setting: float) -> list[Run]:
    setup, condition = held(bench, name, kind, setting)
    return bench.runs(name, f"{kind}-{setting}", condition, setup)


def plain(bench: Bench, name: str) -> list[Run]:
    return bench.runs(name, "plain", unwatched(bench.setup(name).writer))


def conditions(bench: Bench, name: str) -> dict[str, list[Run]]:
    def tuned(kind: str, settings: Sequence[float]) -> list[Run]:
        best = max(settings, key=lambda setting: validated(bench, name, kind, setting))
        return always_on(bench, name, kind, best)

    special = {
        "plain": lambda: plain(bench, name),
        "longer": lambda: for_as_long(bench, name, bench.runs(name, "repair")),
        "always": lambda: tuned("always", STRENGTHS),
        "vector": lambda: tuned("vector", RATES),
        "ceiling": lambda: ceiling(bench, name),
    }
    chosen = (title for title in NAMES if title in ("plain", "repair", *bench.options.controls))
    return {t: special[t]() if t in special else bench.runs(name, t) for t in chosen}


def operators(run: Run) -> int:
    return len(re.findall(r" [-+*/] ", run.problem.text))


def measure_set(bench: Bench, name: str) -> dict[str, Any]:
    runs = conditions(bench, name)
    base, repaired = runs["plain"], runs["repair"]
    loops = {title: runs[title] for title in ("repair", *CONTROLS) if title in runs}
    counts = sorted(set(map(operators, base))) if SETS[name] == "arithmetic" else []
    return {
        "conditions": {title: against(own, base) for title, own in runs.items()},
        "repair_over": {
            title: against(repaired, own)["gain"]
            for title, own in runs.items()
            if title not in ("plain", "repair", "ceiling")
        },
        "by_operators": {
            count: against(*([r for r in own if operators(r) == count] for own in (repaired, base)))
            for count in counts
        },
        "sizes": repair_sizes(repaired),
        "first_wrong_step": first_wrong_steps(base, loops),
    }


def outcome(row: dict[str, Any]) -> list[object]:
    changes = f"{row['fixed']}, {row['broken']}"
    gain = percent(row["gain"], "+.1f")
    return [percent(row["accuracy"]), gain, changes, percent(row["broken_share"])]


OUTCOME = ["right, %", "gain, points", "fixed, broken", "broken, % of right"]


def report(figures: dict[str, Any]) -> Iterator[str]:
    for name, found in figures.items():
        rows, leads = found["conditions"], found["repair_over"]
        yield f"### {name}, {rows['plain']['accuracy']['n']} problems"
        yield table(
            ["condition", *OUTCOME, "repair's lead", "tokens", "time"],
            (
                [
                    NAMES[title],
                    *outcome(row),
                    percent(leads[title], "+.1f") if title in leads else "",
                ]
                + [f"{row['tokens']:.0f}", f"{row['time_ratio']['value']:.1f}"]
                for title, row in rows.items()
            ),
        )
        if by_count := found["by_operators"]:
            yield table(
                ["operators", "problems", *OUTCOME],
                ([count, row["accuracy"]["n"], *outcome(row)] for count, row in by_count.items()),
            )
    yield "### The repairs that were kept"
    yield table(
        ["set", "repairs", "median features", "at most 4, %", "at most 16, %"]
        + ["gradients a problem", "trials a problem"],
        (
            [name, own["repairs"], own["median"], *(percent(own[f"at_most_{n}"]) for n in (4, 16))]
            + [f"{found['conditions']['repair'][cost]:.1f}" for cost in ("gradients", "trials")]
            for name, found in figures.items()
            if (own := found["sizes"])
        ),
    )
    if firsts := {name: own for name, f in figures.items() if (own := f["first_wrong_step"])}:
        yield "### The first retry of the first wrong step is right, %"
        yield table(
            ["set", "steps", *map(NAMES.get, next(iter(firsts.values())))],
            (
                [name, own["repair"]["n"], *map(percent, own.values())]
                for name, own in firsts.items()
            ),
        )


def measure(bench: Bench) -> dict[str, Any]:
    return {name: measure_set(bench, name) for name in bench.sets}


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--controls", nargs="*", choices=[*NAMES][2:], default=[*NAMES][2:])
    main("repair", options, measure, report)
