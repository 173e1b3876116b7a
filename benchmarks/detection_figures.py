"""How well each signal tells wrong steps from right ones, on the same unseen steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from runs import Run

from circuits.data.tasks.catalogue import label_steps
from circuits.errors import CircuitsError
from circuits.scorers.signatures import last_two
from circuits.statistics import auroc, calibration_error, proportion

Confidence = Mapping[str, Sequence[float]]
"""The `logprobs` and `entropies` of a step's tokens."""


@dataclass(frozen=True)
class Case:
    """One of the unsteered model's steps, up to and including its first wrong one."""

    run: Run
    step: int
    wrong: bool
    confidence: Confidence

    @property
    def texts(self) -> list[str]:
        return [step.text for step in self.run.trace.steps[: self.step + 1]]

    @property
    def lines(self) -> tuple[str, str]:
        """The line before the step, and the step."""
        return last_two(self.run.problem.text, self.texts)

    @property
    def risk(self) -> float | None:
        return self.run.trace.steps[self.step].risk


Score = Callable[[Case], float | None]


def _doubts(kind: str, sign: int) -> list[Score]:
    def pooled(pool: Callable[[list[float]], float]) -> Score:
        return lambda case: pool([sign * value for value in case.confidence[kind]])

    return [pooled(pool) for pool in (sum, fmean, max)]


UNCERTAINTY = {"log-probability": _doubts("logprobs", -1), "entropy": _doubts("entropies", 1)}
"""Each as a sum, a mean and an extreme over the step's tokens."""


def labelled_cases(runs: Sequence[Run], confidence: Sequence[Sequence[Confidence]]) -> list[Case]:
    """`confidence` is by run and step."""
    return [
        Case(run, step, wrong, own[step])
        for run, own in zip(runs, confidence, strict=True)
        for step, wrong in enumerate(label_steps(run.problem, [s.text for s in run.trace.steps]))
        if wrong is not None
    ]


def compare(
    cases: Sequence[Case], ours: Mapping[str, Score], baselines: Mapping[str, Sequence[Score]]
) -> dict[str, Any]:
    """AUROCs on the cases that have a verdict, and each of our leads over the best baseline.

    A baseline with several variants is given its best on these very cases, which favours it.
    """
    covered = [case for case in cases if case.risk is not None]
    wrong, problems = [case.wrong for case in covered], [case.run.unit for case in covered]

    def scores(score: Score) -> list[float]:
        found = [score(case) for case in covered]
        if None in found:
            raise CircuitsError("a scorer gave no verdict on a step that the others scored")
        return [value for value in found if value is not None]

    columns, results = {}, {}
    for name, variants in ({k: [score] for k, score in ours.items()} | dict(baselines)).items():
        measured = [(auroc(column, wrong, problems), column) for column in map(scores, variants)]
        results[name], columns[name] = max(measured, key=lambda pair: pair[0].value)
    best = max(baselines, key=lambda name: results[name].value)
    return {
        "steps": len(covered),
        "wrong": sum(wrong),
        "problems": len({case.run.problem.id for case in covered}),
        "coverage": len(covered) / len(cases),
        "auroc": {name: asdict(estimate) for name, estimate in results.items()},
        "best_baseline": best,
        "lead": {n: asdict(auroc(columns[n], wrong, problems, columns[best])) for n in ours},
        "calibration_error": {name: calibration_error(columns[name], wrong) for name in ours},
    }


def at_threshold(cases: Sequence[Case], threshold: float) -> dict[str, Any]:
    """The shares of wrong and of right steps that are flagged."""
    figures: dict[str, Any] = {"threshold": threshold}
    for name, wrong in (("recall", True), ("false_alarms", False)):
        risks = [case.risk for case in cases if case.wrong == wrong and case.risk is not None]
        share = proportion([risk > threshold for risk in risks])
        figures[name] = share and asdict(share)
    return figures


def predicting_answers(
    runs: Sequence[Run], confidence: Sequence[Sequence[Confidence]]
) -> dict[str, Any]:
    """A trace's highest risk against its lowest log-probability, for a wrong answer.

    The latter is a step's or a token's, whichever does better on these very traces.
    """
    covered = {n: run.trace for n, run in enumerate(runs) if not run.trace.note}
    risks = [max(1.0 if s.risk is None else s.risk for s in t.steps) for t in covered.values()]
    wrong, problems = [not t.correct for t in covered.values()], [runs[n].unit for n in covered]
    doubts = max(
        [-min(sum(step["logprobs"]) for step in confidence[n]) for n in covered],
        [-min(min(step["logprobs"]) for step in confidence[n]) for n in covered],
        key=lambda own: auroc(own, wrong, problems).value,
    )
    return {
        "coverage": len(covered) / len(runs),
        "highest_risk": asdict(auroc(risks, wrong, problems)),
        "lowest_logprob": asdict(auroc(doubts, wrong, problems)),
        "lead": asdict(auroc(risks, wrong, problems, doubts)),
    }
