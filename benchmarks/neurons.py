"""The model's own neurons beside the kit's transcoders: sparsity, detection and repair.

Each gets error features and a detector from the same word problems, and the same unseen ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from bench import Bench, cell, main, parser, percent, positive, table

from circuits.attribution.live import LiveGraph
from circuits.attribution.signature import live_signature
from circuits.evaluation.statistics import auroc, mean, paired
from circuits.fitting.detectors import describe_live, train_on
from circuits.fitting.fit import Fitting, draw_problems
from circuits.fitting.problems import Mix
from circuits.fitting.recipe import Recipe
from circuits.fitting.walks import Tried
from circuits.fitting.workshop import Workshop
from circuits.steering.strengths import StrengthOptions
from circuits.tasks.problem import unit_of

TASK = "word"


def carrying(graph: LiveGraph, d_sae: int) -> int:
    """The fewest features that have 80% of the features' effect on the step."""
    sizes = graph.by_feature(graph.features[0], d_sae, "sum").abs().flatten()
    total = sizes.sort(descending=True).values.cumsum(0)
    return int((total < 0.8 * total[-1]).sum()) + 1


def residue(graph: LiveGraph) -> float:
    """The residues' share of the MLPs' effect, each MLP and token counted by its size."""
    left, explained = graph.residues[0].abs().sum(), graph.features[0].sum(-1).abs().sum()
    return float(left / (left + explained))


def fixed(step: Sequence[Tried], kind: str | float) -> bool:
    return any(tried.kind == kind and tried.wrong is False for tried in step)


def arm(bench: Bench, name: str, source: str) -> dict[str, Any]:
    options, model = bench.options, bench.model
    counts = (1, options.features_from, options.detector_from, 1)
    recipe = Recipe(
        model.checkpoint.name,
        *(Mix(templates=count) for count in counts),
        strengths=StrengthOptions(batch=3),
        features=source,
    )
    problems = draw_problems(recipe, None) | {"validation": {TASK: bench.problems(TASK)}}
    workshop = Workshop(options.work / "neurons" / name)
    fitting = Fitting(recipe, model, problems, workshop)
    watcher, bank = fitting.watcher(TASK), fitting.bank
    taught = fitting.walks("detector", TASK, watcher)
    path = workshop.folder / "detector" / "classifier.safetensors"
    classifier = train_on(taught, describe_live(bank.d_sae), path, 0)
    cases = [
        (step, unit_of(walk.problem))
        for walk in fitting.walks("validation", TASK, watcher)
        for step in walk.steps
        if step[0].wrong is not None
    ]
    firsts, units = [step[0] for step, _ in cases], [unit for _, unit in cases]
    wrong = [bool(first.wrong) for first in firsts]
    risks = [classifier.risk(live_signature(first.graph, bank.d_sae)) for first in firsts]
    doubts = [float(first.graph.entropies.max()) for first in firsts]
    slips, their_units = zip(*(case for case in cases if case[0][0].wrong), strict=True)
    retries = {kind: [fixed(step, kind) for step in slips] for kind in ("repair", "random", 0.8)}
    figures = {
        "features with 80% of the effect": mean(
            [carrying(f.graph, bank.d_sae) for f in firsts], units
        ),
        "residue, %": mean([residue(first.graph) for first in firsts], units),
        "step AUROC": auroc(risks, wrong, units),
        "highest entropy's AUROC": auroc(doubts, wrong, units),
        "fixed by repair, %": mean(retries["repair"], their_units),
        "by random features, %": mean(retries["random"], their_units),
        "by resampling at 0.8, %": mean(retries[0.8], their_units),
        "repair less random, %": paired(retries["repair"], retries["random"], their_units).gain,
    }
    sizes = {
        "active in a layer": f"{bank.k} of {bank.d_sae:,}",
        "error features": len(watcher.strengths),
        "steps (wrong)": f"{len(wrong)} ({sum(wrong)})",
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
    options.set_defaults(problems=48)
    main("neurons", options, measure, report)
