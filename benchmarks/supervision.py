"""Process supervision against outcome supervision: the same solutions, labelled three ways."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from bench import Bench, cell, main, parser, percent, positive, table

import circuits
from circuits import Problem, Solution
from circuits.data.problem import unit_of
from circuits.evaluation.cache import SignalCache
from circuits.evaluation.trial import open_cache
from circuits.fitting.rollouts.labels import COMPLETIONS
from circuits.scorers.learning import learn, needs_of
from circuits.scorers.prm.examples import targets
from circuits.scorers.scorer import Evidence, Example, score_steps
from circuits.statistics import auroc, mean
from circuits.steering.checking.catalogue import catalogue_for

TASKS = ("boolean", "arithmetic", "word")
KINDS = ("graph-refit", "transcoder-probe", "length")
NEEDS = frozenset().union(*map(needs_of, KINDS))
Risks = list[list[float]]
"""For each solution, of each step."""


def by_rule(problems: Sequence[Problem], solutions: Sequence[Solution]) -> list[Solution]:
    return [
        replace(own, labels=tuple(circuits.label_steps(problem, own.steps)), labelled_by="rule")
        for problem, own in zip(problems, solutions, strict=True)
    ]


def training_sets(bench: Bench) -> tuple[dict[str, list[Solution]], dict[str, Any]]:
    """The rollouts are those of the importance study, of which the first 32 make a label."""
    options, ruled, found = bench.options, [], []
    work = options.rollouts or options.work / "rollouts"
    for task, count in zip(TASKS, options.train, strict=True):
        problems = circuits.generate_problems(task, count, 60, "validation")
        drafts = circuits.draft(problems, bench.reasoner, work=work)
        ruled += by_rule(problems, drafts)
        found += circuits.roll_out(drafts, circuits.RolloutOptions(50), bench.reasoner, work=work)
    rolled = [
        circuits.label_rollouts(replace(own, answers=tuple(a[:COMPLETIONS] for a in own.answers)))
        for own in found
    ]
    both = [
        (wrong == rule.labels[step], number)
        for number, (own, rule) in enumerate(zip(rolled, ruled, strict=True))
        for step, wrong in own.labelled_steps()
        if step in dict(rule.labelled_steps())
    ]
    sets = {"rollouts": rolled, "outcome": ruled, "rule": ruled}
    return sets, {
        "solutions": len(ruled),
        "agreement": asdict(mean(*map(list, zip(*both, strict=True)))),
        "steps_and_wrong": {
            name: [len(labels), sum(labels)]
            for name, solutions in sets.items()
            for labels in [[w for s in solutions for _, w in targets(s, name == "outcome")]]
        },
        "generated_tokens": sum(own.generated_tokens for own in found),
        "computed_tokens": sum(own.computed_tokens for own in found),
    }


def every_step(cache: SignalCache, solutions: Sequence[Solution]) -> list[list[Evidence]]:
    whole = [replace(own, labels=(False,) * len(own.steps)) for own in solutions]
    cache.read(whole, NEEDS, "solutions")
    return [cache.evidence(own, NEEDS) for own in whole]


def scored(
    bench: Bench, sets: dict[str, list[Solution]], test: Sequence[Solution]
) -> Iterator[tuple[str, str, Risks]]:
    """Each kind of scorer is one for all tasks, with the same settings under each labelling."""
    folder = bench.options.work / "supervision"
    cache = open_cache(catalogue_for(bench.reasoner), folder)
    taught, tested = every_step(cache, sets["rule"]), every_step(cache, test)
    for labelling, solutions in sets.items():
        outcome = labelling == "outcome"
        examples = [
            Example(steps[step], wrong)
            for steps, own in zip(taught, solutions, strict=True)
            for step, wrong in targets(own, outcome)
        ]
        for kind in KINDS:
            scorer = learn(kind, examples)
            yield kind, labelling, [[v.risk for v in score_steps(scorer, own)] for own in tested]
        if not (prm := folder / f"prm-{labelling}-{len(solutions)}").exists():
            circuits.train_prm(solutions, prm, circuits.PRMOptions(layers=8, outcome=outcome))
        with bench.reasoner.scorer(f"prm:{prm}") as scorer:
            whole = [replace(own, labels=(False,) * len(own.steps)) for own in test]
            results = iter(cache.results(scorer, whole))
        yield "prm", labelling, [[next(results).risk for _ in own.steps] for own in test]


def cases(
    level: str, risks: Risks, test: Sequence[Solution], outcome: bool
) -> list[tuple[int, float, bool]]:
    """The solution's number, the risk, and whether it is wrong. An outcome model judges an answer
    by its last step, and the others by the chance that any step is wrong."""
    pairs = list(enumerate(zip(risks, test, strict=True)))
    if level == "steps":
        return [
            (n, own[step], wrong) for n, (own, s) in pairs for step, wrong in s.labelled_steps()
        ]
    return [
        (n, own[-1] if outcome else 1 - math.prod(1 - risk for risk in own), not s.correct)
        for n, (own, s) in pairs
    ]


def measure(bench: Bench) -> dict[str, Any]:
    sets, labels = training_sets(bench)
    problems = [problem for task in TASKS for problem in bench.problems(task)]
    test = by_rule(problems, circuits.draft(problems, bench.reasoner, work=bench.options.work))
    risks = {(kind, labelling): own for kind, labelling, own in scored(bench, sets, test)}

    def quality(level: str, kind: str, labelling: str, task: str) -> dict[str, Any]:
        ours, theirs = (
            [
                case
                for case in cases(level, risks[kind, name], test, name == "outcome")
                if problems[case[0]].task == task
            ]
            for name in (labelling, "outcome")
        )
        numbers, scores, wrong = zip(*ours, strict=True)
        units = [unit_of(problems[number]) for number in numbers]
        lead = auroc(scores, wrong, units, [risk for _, risk, _ in theirs])
        return {"auroc": asdict(auroc(scores, wrong, units)), "over_outcome": asdict(lead)}

    return {"labels": labels} | {
        level: {
            f"{kind}, {labelling}": {task: quality(level, kind, labelling, task) for task in TASKS}
            for kind, labelling in sorted(risks, key=lambda pair: pair[0])
        }
        for level in ("steps", "answers")
    }


def report(figures: dict[str, Any]) -> Iterator[str]:
    labels = figures["labels"]
    yield (
        f"Of {labels['solutions']} solutions, labelled and wrong steps: "
        f"{labels['steps_and_wrong']}. Rollouts agree with the rule on "
        f"{percent(labels['agreement'])}% of {labels['agreement']['n']}. They wrote "
        f"{labels['generated_tokens']:,} tokens, and computed {labels['computed_tokens']:,}."
    )
    for level in ("steps", "answers"):
        rows, first = figures[level], next(iter(figures[level].values()))
        tasks = [f"{task} ({first[task]['auroc']['n']} {level})" for task in TASKS]
        for key, spec in (("auroc", ".2f"), ("over_outcome", "+.2f")):
            lines = [
                [name, *(cell(own[t][key], spec) for t in TASKS)] for name, own in rows.items()
            ]
            yield table([key, *tasks], lines)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--train", type=positive, nargs=3, default=[80, 24, 16], metavar="N")
    options.add_argument("--rollouts", type=Path, help="their folder, if it is not in --work")
    options.set_defaults(problems=50)
    main("supervision", options, measure, report)
