"""The model's own neurons beside the kit's transcoders: sparsity, detection and repair.

Each gets error features and a detector from the same word problems, and the same unseen ones.
"""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from bench import Bench, cell, main, parser, percent, positive, table
from runs import blank_trace

from circuits import Problem
from circuits.attribution.live import LiveGraph, by_feature, live_graph
from circuits.data.problem import unit_of
from circuits.data.tasks.catalogue import label_step
from circuits.fitting.fit import Fitting, draw_problems
from circuits.fitting.pieces import Piece, run_saved
from circuits.fitting.problems import Mix
from circuits.fitting.recipe import Recipe
from circuits.model.engine import Follow, Program
from circuits.model.row import Row
from circuits.statistics import auroc, mean, paired
from circuits.steering.attempts import Attempts, Scoring, TaskSetup
from circuits.steering.kit.scorers import GraphScorer
from circuits.steering.repair import is_new
from circuits.steering.retries import policy_for
from circuits.steering.strengths import StrengthOptions
from circuits.store import Store

TASK, TEMPERATURE = "word", 0.8
RETRIES = {
    "repair": "fixed by repair, %",
    "random": "by random features, %",
    "resample": f"by resampling at {TEMPERATURE}, %",
}


def carrying(graph: LiveGraph, d_sae: int) -> int:
    """The fewest features that have 80% of the features' effect on the step."""
    sizes = by_feature(graph.indices, graph.features[:1], d_sae, "sum").values().abs()
    total = sizes.sort(descending=True).values.cumsum(0)
    return int((total < 0.8 * total[-1]).sum()) + 1


def residue(graph: LiveGraph) -> float:
    """The residues' share of the MLPs' effect, each MLP and token counted by its size."""
    left, explained = graph.residues[0].abs().sum(), graph.features[0].sum(-1).abs().sum()
    return float(left / (left + explained))


def examine(setup: TaskSetup, scoring: Scoring, problem: Problem, row: Row) -> Program[Piece]:
    """The model's own steps up to its first wrong one, which is retried once in each way.

    A step for which no suspects are found counts as not fixed.
    """
    writer, trace, steps = setup.writer, blank_trace(problem, setup), []
    while not writer.is_over(trace.steps, len(trace.problem_tokens)):
        attempts = Attempts(setup, scoring, trace, row)
        first = yield from attempts.write()
        read = yield Follow(len(first.step.tokens), record=True)
        graph = live_graph(writer.model.network, setup.bank, read)
        found = {
            "wrong": label_step(problem, first.step.text),
            "risk": first.step.risk,
            "doubt": max(read.entropies),
            "carrying": carrying(graph, setup.bank.d_sae),
            "residue": residue(graph),
        }
        steps.append(found)
        if found["wrong"]:
            earlier = [step.text for step in trace.steps]
            for name in RETRIES:
                retry = yield from policy_for(name, TEMPERATURE)(attempts, first).retry()
                new = retry is not None and is_new(retry.step.text, earlier)
                found[name] = new and label_step(problem, retry.step.text) is False
            break
        trace = replace(trace, steps=(*trace.steps, first.step))
    return {}, {"steps": [step for step in steps if step["wrong"] is not None]}


def arm(bench: Bench, name: str, source: str) -> dict[str, Any]:
    options, model, problems = bench.options, bench.model, bench.problems(TASK)
    counts = (1, options.features_from, options.detector_from, options.validation)
    recipe = Recipe(
        model.checkpoint.name,
        *(Mix(templates=count) for count in counts),
        strengths=StrengthOptions(batch=3),
        features=source,
    )
    store = Store(options.work / "neurons" / name)
    fitting = Fitting(recipe, model, draw_problems(recipe, None), store)
    setup, bank, (locator, _) = fitting.refined(TASK), fitting.bank, fitting.locator(TASK)
    tasks = {TASK: replace(bench.fitted(TASK), detector=locator, whole_graph_detector=None)}
    scorer = GraphScorer(replace(bench.kit, bank=bank, tasks=tasks))
    store.claim("unseen", {"detector": scorer.identity, "seed": options.seed})
    program = partial(examine, setup, Scoring(scorer))
    pieces = run_saved(store, "unseen", setup.writer.engine, problems, program, 16)
    steps = [
        step | {"unit": unit_of(problem)}
        for problem, (_, header) in zip(problems, pieces, strict=True)
        for step in header["steps"]
    ]
    slips = [step for step in steps if step["wrong"]]

    def columns(rows: list[dict[str, Any]], *keys: str) -> Iterator[list[Any]]:
        return ([row[key] for row in rows] for key in (*keys, "unit"))

    figures = {
        "features with 80% of the effect": mean(*columns(steps, "carrying")),
        "residue, %": mean(*columns(steps, "residue")),
        "step AUROC": auroc(*columns(steps, "risk", "wrong")),
        "highest entropy's AUROC": auroc(*columns(steps, "doubt", "wrong")),
        **{title: mean(*columns(slips, key)) for key, title in RETRIES.items()},
        "repair less random, %": paired(*columns(slips, "repair", "random")).gain,
    }
    sizes = {
        "active in a layer": f"{bank.k} of {bank.d_sae:,}",
        "error features": len(setup.strengths),
        "steps (wrong)": f"{len(steps)} ({len(slips)})",
    }
    return sizes | {key: asdict(estimate) for key, estimate in figures.items()}


def measure(bench: Bench) -> dict[str, Any]:
    sources = {"neurons": "neurons", "transcoders": str(bench.options.kit / "transcoders")}
    return {name: arm(bench, name, source) for name, source in sources.items()}


def report(figures: dict[str, Any]) -> Iterator[str]:
    def shown(key: str, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return percent(value, ".0f") if "," in key else cell(value, ".2f" if "AU" in key else ".0f")

    rows = [
        [key, *(shown(key, own[key]) for own in figures.values())] for key in figures["neurons"]
    ]
    yield table(["", *figures], rows)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--features-from", type=positive, default=54, help="training problems")
    options.add_argument("--detector-from", type=positive, default=40, help="training problems")
    options.add_argument("--validation", type=positive, default=24, help="validation problems")
    options.set_defaults(problems=48)
    main("neurons", options, measure, report)
