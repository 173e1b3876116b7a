"""The kit's detector against log-probability and entropy, on the unsteered model's steps."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from bench import Bench, cell, main, parser, percent, table
from detection_figures import (
    UNCERTAINTY,
    Case,
    Confidence,
    Score,
    at_threshold,
    compare,
    labelled_cases,
    predicting_answers,
)
from runs import SETS

from circuits.data.answers.declared import read_answer
from circuits.data.tasks.catalogue import label_steps
from circuits.fitting.pieces import run_saved
from circuits.fitting.whole_graphs import pick_step, whole_signatures
from circuits.model.engine import Follow
from circuits.scorers.locator import Locator
from circuits.scorers.signatures import last_two

OURS: dict[str, Score] = {"detector": lambda case: case.risk}


def confidence(bench: Bench, name: str) -> list[list[Confidence]]:
    """By problem and step."""
    traces = {run.problem.id: run.trace for run in bench.runs(name)}

    def program(problem, row):
        trace, steps = traces[problem.id], []
        row.tokens = list(trace.problem_tokens)
        for step in trace.steps:
            row.tokens += step.tokens
            read = yield Follow(len(step.tokens))
            steps.append({"logprobs": read.logprobs, "entropies": read.entropies})
        return {}, {"steps": steps}

    setting = (f"runs/{name}/confidence", bench.setup(name).writer.engine, bench.problems(name))
    return [header["steps"] for _, header in run_saved(bench.store, *setting, program, 32)]


@cache
def trained_on(bench: Bench, task: str) -> set[tuple[str, str]]:
    """Every pair of a line and an attempt after it, of those that the detector learned from."""
    seen = set()
    for walk in bench.fitting.walks("detector", task):
        path = [made[kept].text for made, kept in zip(walk.steps, walk.path, strict=False)]
        for number, made in enumerate(walk.steps):
            seen |= {last_two(walk.problem.text, [*path[:number], tried.text]) for tried in made}
    return seen


def measure_set(bench: Bench, name: str) -> dict[str, Any]:
    read = (bench.runs(name), confidence(bench, name))
    cases, new = labelled_cases(*read), []
    if isinstance(bench.fitted(name).detector, Locator):  # only its attempts can be made again
        seen = trained_on(bench, SETS[name])
        new = [c for c in cases if c.lines not in seen and read_answer(c.texts[-1]) is None]
    return {
        "steps": compare(cases, OURS, UNCERTAINTY),
        "new_steps": compare(new, OURS, UNCERTAINTY) if new else None,
        "flags": at_threshold(cases, bench.fitted(name).detector.threshold),
        "answers": predicting_answers(*read),
    }


def whole_graph_risks(bench: Bench, name: str, cases: list[Case]) -> dict[Any, Any]:
    """For one step of each of the first problems."""
    detector, picks = bench.fitted(name).whole_graph_detector, []
    runs = {case.run.problem.id: case.run for case in cases if case.risk is not None}
    for run in list(runs.values())[: bench.options.whole_graphs]:
        labels = label_steps(run.problem, [step.text for step in run.trace.steps])
        picks += pick_step(run.problem, [step.tokens for step in run.trace.steps], labels)
    nodes = bench.kit.graph_nodes
    stage = f"runs/{name}/whole-{nodes}"
    signatures = whole_signatures(bench.store, stage, bench.setup(name), picks, nodes)
    risks = map(detector.classifier.risk, signatures)
    return {(pick.problem.id, pick.step): risk for pick, risk in zip(picks, risks, strict=True)}


def measure_whole_graphs(bench: Bench) -> dict[str, Any] | None:
    """All tasks together, since each has so few."""
    cases, risks = [], {}
    for name in bench.sets:
        if name == SETS[name] and bench.fitted(name).whole_graph_detector:
            own = labelled_cases(bench.runs(name), confidence(bench, name))
            risks |= whole_graph_risks(bench, name, own)
            cases += [case for case in own if (case.run.problem.id, case.step) in risks]
    whole = {"whole graph": lambda case: risks[case.run.problem.id, case.step]}
    return compare(cases, OURS | whole, UNCERTAINTY) if cases else None


def measure(bench: Bench) -> dict[str, Any]:
    sets = {name: measure_set(bench, name) for name in bench.sets}
    return {"sets": sets, "whole_graphs": measure_whole_graphs(bench)}


def aurocs(sets: dict[str, Any]) -> str:
    first = next(iter(sets.values()))
    rows = {
        "steps (wrong)": [f"{s['steps']} ({s['wrong']})" for s in sets.values()],
        "steps with a verdict, %": [f"{100 * s['coverage']:.1f}" for s in sets.values()],
    }
    for scorer in first["auroc"]:
        rows[scorer] = [cell(s["auroc"][scorer]) for s in sets.values()]
    for scorer in first["lead"]:
        rows[f"{scorer}: lead over the best baseline"] = [
            cell(s["lead"][scorer], "+.3f") for s in sets.values()
        ]
        rows[f"{scorer}: calibration error"] = [
            f"{s['calibration_error'][scorer]:.3f}" for s in sets.values()
        ]
    return table(["", *sets], ([name, *cells] for name, cells in rows.items()))


def report(measured: dict[str, Any]) -> Iterator[str]:
    figures = measured["sets"]
    yield "### Step AUROC"
    yield aurocs({name: found["steps"] for name, found in figures.items()})
    if new := {name: own for name, found in figures.items() if (own := found["new_steps"])}:
        yield "### Step AUROC without answer lines, or steps that training had word for word"
        yield aurocs(new)
    yield "### Flags, and AUROC for a wrong answer"
    yield table(
        ["set", "threshold", "wrong steps flagged, %", "right steps flagged, %"]
        + ["highest risk", "lowest log-probability", "lead"],
        (
            [name, f["flags"]["threshold"]]
            + [percent(f["flags"][key]) for key in ("recall", "false_alarms")]
            + [cell(f["answers"][key]) for key in ("highest_risk", "lowest_logprob", "lead")]
            for name, f in figures.items()
        ),
    )
    if measured["whole_graphs"]:
        yield "### Step AUROC on the steps with whole graphs"
        yield aurocs({"all tasks": measured["whole_graphs"]})


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--whole-graphs", type=int, default=20, help="steps for each task")
    main("detection", options, measure, report)
