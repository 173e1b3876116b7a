"""A judge's agreement with ProcessBench's human labels, beside a control that calls all right.

Only labelled steps are judged: those up to a solution's first wrong one. The step figures are over
the steps that got a verdict. In first-error F1, a solution with an unjudged step is a miss.
"""

import argparse
import hashlib
import json
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from bench import cell, positive, table
from numpy.typing import NDArray
from tqdm import tqdm

from circuits.data.readers.solutions import read_solutions
from circuits.errors import CircuitsError
from circuits.model.loading import load_model
from circuits.scorers.judge.endpoint import EndpointBackend
from circuits.scorers.judge.local import LocalBackend
from circuits.scorers.judge.questions import WORDINGS, Backend
from circuits.scorers.judge.scorer import Judge
from circuits.scorers.scorer import text_evidence
from circuits.solution import Solution
from circuits.statistics import Estimate, auroc, bootstrap, mean
from circuits.steering.kit.files import DEFAULT_KIT
from circuits.storage import read_json, write_json

Flags = NDArray[np.bool_]
Risks = list[float | None]
BATCH = 4


def backend(chosen: argparse.Namespace) -> Backend:
    if chosen.endpoint:
        return EndpointBackend(chosen.endpoint, chosen.model)
    if chosen.model:
        return LocalBackend(chosen.model, device=chosen.device, dtype=chosen.dtype)
    own = read_json(DEFAULT_KIT / "kit.json", "kit")["checkpoint"]
    return LocalBackend(load_model(own["name"], own["revision"], chosen.device, chosen.dtype))


def sample(path: Path, count: int, seed: int) -> list[Solution]:
    """A larger sample begins with the smaller one, so a run can be extended."""
    solutions = [solution for solution in read_solutions(path) if solution.labelled_steps()]
    if not solutions:
        raise CircuitsError(f"{path} holds no labelled step")
    random.Random(seed).shuffle(solutions)
    return solutions[:count]


def judge_all(judge: Judge, solutions: Sequence[Solution], work: Path) -> list[Risks]:
    """The risks of each solution's labelled steps, filed under the judge and the text."""
    steps = [[text_evidence(s)[n] for n, _ in s.labelled_steps()] for s in solutions]
    names = [hashlib.sha256(repr(own).encode()).hexdigest()[:24] for own in steps]
    paths = [work / judge.identity / f"{name}.json" for name in names]
    missing = [number for number, path in enumerate(paths) if not path.exists()]
    for start in tqdm(range(0, len(missing), BATCH), "judging", unit="batch"):
        numbers = missing[start : start + BATCH]
        verdicts = iter(judge.score([step for number in numbers for step in steps[number]]))
        for number in numbers:
            write_json(
                paths[number], "risks", {"risks": [next(verdicts).risk for _ in steps[number]]}
            )
    return [read_json(path, "risks")["risks"] for path in paths]


def share(outcomes: Flags) -> float:
    return float(outcomes.mean()) if len(outcomes) else np.nan


def agreement(flagged: Flags, wrong: Flags) -> float:
    return share(flagged == wrong)


def balanced_accuracy(flagged: Flags, wrong: Flags) -> float:
    return (share(flagged[wrong]) + share(~flagged[~wrong])) / 2


def kappa(flagged: Flags, wrong: Flags) -> float:
    chance = share(flagged) * share(wrong) + share(~flagged) * share(~wrong)
    return (agreement(flagged, wrong) - chance) / (1 - chance) if chance < 1 else np.nan


def harmonic_mean(exact: Flags, flawed: Flags) -> float:
    found, cleared = share(exact[flawed]), share(exact[~flawed])
    return 2 * found * cleared / (found + cleared) if found + cleared else 0.0


def estimate(
    statistic: Callable[[Flags, Flags], float], ours: Flags, truth: Flags, problems: Sequence[str]
) -> Estimate | None:
    """`None` where the truth is of one class."""
    if len(set(truth)) < 2:
        return None
    return bootstrap(lambda rows: statistic(ours[rows], truth[rows]), problems)


def figures(
    solutions: Sequence[Solution], risks: Sequence[Risks], threshold: float
) -> dict[str, Any]:
    rows = [
        [(s.problem, risk, wrong) for (_, wrong), risk in zip(s.labelled_steps(), own, strict=True)]
        for s, own in zip(solutions, risks, strict=True)
    ]
    steps = [step for own in rows for step in own]
    judged = [(problem, risk, wrong) for problem, risk, wrong in steps if risk is not None]
    problems, scores, labels = ([step[n] for step in judged] for n in range(3))
    flagged, truth = np.array(scores) > threshold, np.array(labels, dtype=bool)
    exact = [all(r is not None and (r > threshold) == w for _, r, w in own) for own in rows]
    flawed = np.array([True in solution.labels for solution in solutions])
    found = {
        "coverage": mean([risk is not None for _, risk, _ in steps], [step[0] for step in steps]),
        "steps flagged": mean(flagged.tolist(), problems) if judged else None,
        "step agreement": estimate(agreement, flagged, truth, problems),
        "balanced accuracy": estimate(balanced_accuracy, flagged, truth, problems),
        "Cohen's kappa": estimate(kappa, flagged, truth, problems),
        "AUROC": auroc(scores, labels, problems) if len(set(labels)) == 2 else None,
        "first-error F1": estimate(
            harmonic_mean, np.array(exact), flawed, [s.problem for s in solutions]
        ),
    }
    return {name: value and asdict(value) for name, value in found.items()}


def measure(chosen: argparse.Namespace) -> dict[str, Any]:
    path = chosen.data / "processbench" / f"{chosen.set}.json"
    solutions = sample(path, chosen.solutions, chosen.seed)
    with Judge(backend(chosen), wording=chosen.wording) as judge:
        risks = judge_all(judge, solutions, chosen.work)
    control: list[Risks] = [[None if risk is None else 0.0 for risk in own] for own in risks]
    return {
        "model": judge.backend.name,
        "solutions": len(solutions),
        "steps": sum(map(len, risks)),
        "wrong_steps": sum(True in solution.labels for solution in solutions),
        "judge": figures(solutions, risks, judge.threshold),
        "control": figures(solutions, control, judge.threshold),
    }


def report(found: dict[str, Any]) -> str:
    title = "{model}: {solutions} solutions, {steps} labelled steps, {wrong_steps} wrong"
    rows = [
        (name, cell(found["judge"][name]), cell(found["control"][name])) for name in found["judge"]
    ]
    return f"{title.format(**found)}\n\n{table(['', 'judge', 'always right'], rows)}"


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    add = options.add_argument
    add("--data", type=Path, required=True, help="a folder with processbench/")
    add("--set", default="gsm8k", help="the name of a file there, less .json")
    add("--solutions", type=positive, default=100)
    add("--model", help="a local model, or the endpoint's; the default kit's if left out")
    add("--endpoint", help="an OpenAI-compatible URL; its key is CIRCUITS_JUDGE_KEY")
    add("--wording", choices=WORDINGS, default="correct")
    add("--work", type=Path, default=Path("build/benchmarks"), help="for runs; they resume")
    add("--seed", type=int, default=1000, help="draws the solutions")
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
