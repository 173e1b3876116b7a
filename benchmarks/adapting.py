"""Adapt a kit to the model that `policy_training.py` fine-tunes, against fitting a new one.

Finished stages are kept in WORK, which may be that benchmark's, so the same command resumes. A
stage that was interrupted is timed from where it went on.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from bench import table
from policy_traces import TASK, draw, solve
from policy_training import MODEL, Supervised, fine_tune

import circuits
from circuits.data.prompt import OWN
from circuits.data.tasks.catalogue import label_step
from circuits.statistics import auroc
from circuits.steering.checking.reading import Reader
from circuits.steering.kit.scorers import GraphScorer
from circuits.storage import read_json, write_json
from circuits.store import Store

STAGES = ("sft", "base", "full", "adapted", "test")


def is_wrong(problem, steps):
    return label_step(replace(problem, task=TASK), steps[-1])


def timed(work: Path, name: str, make: Callable[[Path], object]) -> None:
    if not (work / name).exists():
        began = time.process_time()
        make(work / name)
        write_json(work / f"{name}.json", "timing", {"seconds": time.process_time() - began})


def report(work: Path, count: int) -> str:
    """Each kit's detector on the fine-tuned model's own steps, up to its first wrong one."""
    full, problems = circuits.load(work / "full", dtype="float32"), draw(count, "test")
    kits = {"full": full.kit, "adapted": circuits.load(work / "adapted", full.model).kit}
    kits["base"] = circuits.load(work / "base").kit
    traces, solutions = solve(full.kit.setup(full.model, OWN).writer, problems), []
    for problem, trace in zip(problems, traces, strict=True):
        labels = circuits.label_steps(problem, [step.text for step in trace.steps])
        solutions.append(replace(circuits.Solution.of_trace(trace), labels=labels, task=OWN))
    steps = [(n, *step) for n, own in enumerate(solutions) for step in own.labelled_steps()]
    units, _, wrong = zip(*steps, strict=True)
    risks = {}
    for name, kit in kits.items():
        scorer = GraphScorer(kit)
        read = dict(Reader(full.model, kit).read(solutions, scorer.needs))
        evidence = [replace(read[n].evidence[step], unfamiliar="") for n, step, _ in steps]
        risks[name] = [verdict.risk for verdict in scorer.score(evidence)]
    seconds = {n: read_json(work / f"{n}.json", "timing")["seconds"] for n in ("full", "adapted")}
    rows = (
        [name, f"{auroc(own, wrong, units):.3f}", f"{auroc(own, wrong, units, risks['full']):+.3f}"]
        + [f"{seconds.get(name, 0) / seconds['full']:.2f}"]
        for name, own in risks.items()
    )
    counts = f"{len(steps)} steps of {count} problems, {sum(wrong)} of them wrong"
    return f"{counts}\n\n{table(['kit', 'step AUROC', 'less the full fit', 'time'], rows)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--limit", type=int, default=120, help="problems of a full fit")
    parser.add_argument("--adapting", type=int, default=40, help="problems to adapt on")
    parser.add_argument("--problems", type=int, default=200, help="to test on")
    given = parser.parse_args()
    work, problems = given.work, draw(given.limit + 4, "train", seed=2)
    shared = {"labels": is_wrong, "dtype": "float32"}
    options, adapter = circuits.FitOptions(features=256), work / "sft" / "adapter"
    makers = {
        "base": lambda out: circuits.fit_kit(problems, out, MODEL, options, **shared),
        "full": lambda out: circuits.fit_kit(problems, out, adapter, options, **shared),
        "adapted": lambda out: circuits.adapt_kit(
            work / "base", adapter, out, problems, limit=given.adapting, **shared
        ),
    }
    for stage in given.stages:
        if stage in makers:
            timed(work, stage, makers[stage])
        elif stage == "test":
            print(report(work, given.problems))
        elif not adapter.exists():
            fine_tune(work, Store(work).claim("sft", asdict(Supervised())), Supervised())


if __name__ == "__main__":
    main()
