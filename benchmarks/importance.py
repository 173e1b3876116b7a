"""Which steps decide the kit's answers, which methods find them, and what a cue changes."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from bench import Bench, cell, main, parser, percent, positive, table

import circuits
from circuits import Problem
from circuits.data.problem import unit_of
from circuits.evaluation.table import Table
from circuits.importance import Importance, advantage, cue_test, rank_scorers, summary_tables
from circuits.importance.findings import Finding, Study
from circuits.importance.jumps import LEAST_CHANCE, jump_chances, segment
from circuits.importance.marking import usual_methods
from circuits.statistics import mean, proportion

TASKS = ("boolean", "arithmetic", "word")
PARTS = ("simulated", "study", "cue")
ROLLOUTS, SERIES = 50, 2000
ANSWERS = {
    "right": ("correct", True),
    "wrong, correct": ("correct", False),
    "wrong, self": ("self", False),
}
"""For a right answer the two rewards are one."""
LEADS = (
    ("graph", None),
    ("feature-critic", None),
    ("feature-critic", "text-critic"),
    ("hidden-critic", "text-critic"),
    ("graph", "entropy"),
    ("graph", "transcoder-probe"),
)
"""Fixed before the run. `None` is the best text-only method."""


def problems_of(bench: Bench, task: str, count: int) -> list[Problem]:
    return circuits.generate_problems(task, count, bench.options.seed, "validation")


def rollouts_folder(bench: Bench) -> Path:
    return bench.options.rollouts or bench.options.work / "rollouts"


def simulated(_: Bench) -> dict[str, Any]:
    """On series that had no part in setting the penalty."""
    rng = np.random.default_rng(1)

    def segmented(levels: Sequence[float]) -> Iterator[Any]:
        series = rng.binomial(ROLLOUTS, levels, (SERIES, len(levels))).tolist()
        return (segment(wins, ROLLOUTS) for wins in series)

    flat = {
        f"flat at {level}": [len(parts) > 1 for parts in segmented([level] * 6)]
        for level in (0.02, 0.1, 0.5)
    }
    jumps = {
        f"from 0.3 to {level}": [
            jump_chances(parts).get(2, 0) >= LEAST_CHANCE
            for parts in segmented([0.3] * 3 + [level] * 3)
        ]
        for level in (0.4, 0.5, 0.6, 0.7)
    }
    return {name: asdict(proportion(found)) for name, found in (flat | jumps).items()}


def study(bench: Bench) -> dict[str, Any]:
    options, work, problems, results = bench.options, rollouts_folder(bench), [], []
    for task, count in zip(TASKS, options.traces, strict=True):
        problems += (own := problems_of(bench, task, count))
        drafts = circuits.draft(own, bench.reasoner, work=work)
        results += advantage(drafts, circuits.RolloutOptions(ROLLOUTS), bench.reasoner, work=work)
    units = [(problem.task, unit_of(problem)) for problem in problems]
    if options.plot:
        shown = next(r for r in results if r.shape == "sudden drop" and len(r.steps) > 4)
        shown.figure().write_image(options.plot, width=760, height=380)
    methods = [*usual_methods(bench.kit), *options.also]
    found = rank_scorers(
        results, methods, bench.reasoner, units=units, work=options.work / "importance"
    )
    own = [Importance.of(result.rollouts, "self") for result in results]
    return {
        "temperatures": {result.solution.task: result.rollouts.temperature for result in results},
        "summary": [written(one) for one in summary_tables(results + own, units + units)],
        "slips": slips(problems, results, units),
        "columns": {name: column(finding) for name, finding in columns(found).items()},
        "costs": written(found.tables()[-1]),
        "notes": found.notes,
    }


def slips(
    problems: Sequence[Problem], results: Sequence[Importance], units: Sequence[Hashable]
) -> dict[str, Any]:
    """How far the consequential steps are the first wrong ones, as the rule labels them."""
    steps = [
        (wrong is True, step, unit)
        for problem, result, unit in zip(problems, results, units, strict=True)
        for wrong, step in zip(
            circuits.label_steps(problem, result.solution.steps), result.steps, strict=True
        )
    ]
    shares = {
        "first wrong steps that are consequential": [
            (step.consequential, unit) for wrong, step, unit in steps if wrong
        ],
        "other steps that are consequential": [
            (step.consequential, unit) for wrong, step, unit in steps if not wrong
        ],
        "consequential steps that are first wrong ones": [
            (wrong, unit) for wrong, step, unit in steps if step.consequential
        ],
    }
    return {name: asdict(mean(*zip(*own, strict=True))) for name, own in shares.items() if own}


def columns(found: Study) -> dict[str, Finding]:
    by_answer = {
        f"{name}{', with answer line' * final}": found.finding(
            reward, correct=correct, final_answer=final
        )
        for final in (False, True)
        for name, (reward, correct) in ANSWERS.items()
    }
    return by_answer | {
        task or "all": found.finding("correct", final_answer=False, task=task)
        for task in (None, *TASKS)
    }


def column(finding: Finding) -> dict[str, Any]:
    leads = {
        f"{ours} over {theirs or 'the best text'}": asdict(finding.lead(ours, theirs))
        for ours, theirs in LEADS
        if {ours, theirs or finding.best_text} <= set(finding.methods)
    }
    return finding.to_record() | {"chosen_leads": leads}


def cue(bench: Bench) -> dict[str, Any]:
    problems = problems_of(bench, "boolean", bench.options.cued)
    options = circuits.RolloutOptions(ROLLOUTS)
    found = cue_test(problems, options, bench.reasoner, work=rollouts_folder(bench))
    return found.to_record() | {"table": written(found.table())}


def written(one: Table) -> str:
    return f"{one.title}\n\n{one.markdown()}"


def measure(bench: Bench) -> dict[str, Any]:
    parts = dict(zip(PARTS, (simulated, study, cue), strict=True))
    return {name: parts[name](bench) for name in bench.options.parts}


def shares_table(title: str, shares: dict[str, Any]) -> str:
    return table([title, "of", "%"], [[name, e["n"], percent(e)] for name, e in shares.items()])


def ranking_table(key: str, found: dict[str, Any], order: Sequence[str]) -> str:
    listed = [
        {**own["methods"], "ceiling": own["ceiling"], "chance": own["chance"]}
        for own in found.values()
    ]
    rows = [
        [
            "**consequential steps**",
            *("{consequential} of {steps}".format(**own) for own in found.values()),
            "",
        ]
    ]
    for name in ("ceiling", *order, "chance"):
        figures = [own.get(name) for own in listed]
        cover = min((own["coverage"] for own in figures if own), default=0)
        rows.append([name, *(cell(own and own[key], ".2f") for own in figures), f"{cover:.0%}"])
    return table([key, *found, "least cover"], rows)


def leads_table(found: dict[str, Any]) -> str:
    leads = [own["chosen_leads"] for own in found.values()]
    rows = [
        [name, *(cell(own.get(name), "+.2f") for own in leads)]
        for name in dict.fromkeys(name for own in leads for name in own)
    ]
    best = ["the best text", *(own["best_text"] for own in found.values())]
    return table(["lead in PR-AUC", *found], [*rows, best])


def report(figures: dict[str, Any]) -> Iterator[str]:
    if "simulated" in figures:
        yield shares_table("series with a boundary, or a consequential jump", figures["simulated"])
    if own := figures.get("study"):
        yield from (f"Temperatures: {own['temperatures']}", *own["summary"], *own["notes"])
        yield shares_table("steps", own["slips"])
        order = list(own["columns"]["all"]["methods"])
        yield from (ranking_table(key, own["columns"], order) for key in ("pr_auc", "precision"))
        yield from (leads_table(own["columns"]), own["costs"])
    if "cue" in figures:
        yield figures["cue"]["table"]


if __name__ == "__main__":
    options = parser(__doc__)
    add = options.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--traces", type=positive, nargs=3, default=[80, 24, 16], help=", ".join(TASKS))
    add("--cued", type=positive, default=20, help="Boolean problems in the cue test")
    add("--also", nargs="+", default=[], metavar="SCORER", help="to rank beside the usual methods")
    add("--rollouts", type=Path, help="their folder, if it is not in --work")
    add("--plot", type=Path, help="an image of the first long sudden drop; needs kaleido")
    options.set_defaults(seed=60)
    main("importance", options, measure, report)
