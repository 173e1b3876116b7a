"""Measure the formal checks against people's labels, and Z3 against Lean.

python benchmarks/formal.py --data DATA [--json] [--no-lean]
"""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np

from circuits.errors import CircuitsError
from circuits.scorers.formal.lean import LeanScorer
from circuits.scorers.formal.z3_checker import Z3Scorer
from circuits.scorers.scorer import Evidence, StepScorer, text_evidence
from circuits.solution import Solution
from circuits.statistics import Estimate, bootstrap, proportion

# On one line: a digit, an operator, a digit, then "=" and within 12 characters a number.
# It knows nothing of the parser, and also matches some equations that are still to be solved.
NUMERIC_EQUATION = re.compile(
    r"(?:\d[^=\n]*(?:[-+*/×÷]|\bx\b|\\times|\\cdot|\\div)|\\d?frac)[^=\n]*\d[^=\n]*"
    r"=[^=\n\d]{0,12}(?P<result>\d+(?:,\d{3})*(?:\.\d+)?)"
)
Figure = tuple[str, Estimate | None]


@dataclass(frozen=True)
class Checked:
    solution: Solution
    risks: tuple[float | None, ...]

    @property
    def names_first_error(self) -> bool:
        labels = self.solution.labels
        found = self.risks.index(1.0) if 1.0 in self.risks else -1
        return found == (labels.index(True) if True in labels else -1)


def labelled(problem: str, steps: list[str], first_error: int, correct: bool) -> Solution:
    labels = [
        n == first_error if first_error < 0 or n <= first_error else None for n in range(len(steps))
    ]
    return Solution(problem, tuple(steps), labels=tuple(labels), correct=correct)


def records(path: Path) -> list[dict]:
    text = path.read_text(encoding="utf-8")
    return json.loads(text) if path.suffix == ".json" else list(map(json.loads, text.splitlines()))


def bigbench(data: Path) -> Iterator[Solution]:
    for r in records(data / "bigbench_mistake/multistep_arithmetic.jsonl"):
        first_error = -1 if r["mistake_index"] is None else r["mistake_index"]
        yield labelled(r["input"], r["steps"], first_error, r["answer"] == r["target"])


def processbench(data: Path, part: str) -> Iterator[Solution]:
    for r in records(data / f"processbench/{part}.json"):
        yield labelled(r["problem"], r["steps"], r["label"], r["final_answer_correct"])


def gsm8k_references(data: Path) -> Iterator[Solution]:
    for r in records(data / "gsm8k/test.jsonl"):
        yield labelled(r["question"], r["answer"].splitlines(), -1, True)


def gsm8k_right_answers(data: Path) -> Iterator[Solution]:
    """Models' solutions that reach the right answer. Their steps have no labels."""
    for r in records(data / "gsm8k/example_model_solutions.jsonl"):
        for attempt in r.values():
            if isinstance(attempt, dict) and attempt["is_correct"]:
                yield Solution(r["question"], tuple(attempt["solution"].splitlines()), correct=True)


def check(scorer: StepScorer, solutions: Sequence[Solution]) -> list[Checked]:
    return [Checked(s, tuple(v.risk for v in scorer.score(text_evidence(s)))) for s in solutions]


def steps_labelled(checked: Sequence[Checked], wrong: bool) -> list[tuple[Checked, int]]:
    return [(c, n) for c in checked for n, label in c.solution.labelled_steps() if label == wrong]


def first_error_f1(checked: Sequence[Checked]) -> Estimate:
    """The harmonic mean of the accuracies on solutions with and without a wrong step."""
    hits = np.array([c.names_first_error for c in checked])
    flawed = np.array([True in c.solution.labels for c in checked])

    def f1(rows):
        a, b = hits[rows][flawed[rows]].mean(), hits[rows][~flawed[rows]].mean()
        return 2 * a * b / (a + b) if a + b else 0.0

    return bootstrap(f1, range(len(checked)))


def figures(checked: Sequence[Checked]) -> Iterator[Figure]:
    right, wrong = ([c.risks[n] for c, n in steps_labelled(checked, w)] for w in (False, True))
    if wrong:
        yield "exact first wrong step, or none", proportion([c.names_first_error for c in checked])
        yield "first-error F1", first_error_f1(checked)
        yield "first wrong steps refuted", proportion([risk == 1 for risk in wrong])
        yield "first wrong steps proved", proportion([risk == 0 for risk in wrong])
    if right:
        yield "false alarms on right steps", proportion([risk == 1 for risk in right])
        yield "right steps checked", proportion([risk is not None for risk in right])
    rests = [1.0 in c.risks for c in checked if c.solution.correct]
    yield "right answers that rest on a refuted step", proportion(rests)


def equation_figures(scorer: StepScorer, checked: Sequence[Checked]) -> Iterator[Figure]:
    """Coverage, and whether it is worth anything: is the step refuted once its result is off?"""
    covered, planted = [], []
    for c, n in steps_labelled(checked, wrong=False):
        step = c.solution.steps[n]
        if match := NUMERIC_EQUATION.search(step):
            start, end = match.span("result")
            spoilt = f"{step[:start]}{Decimal(match['result'].replace(',', '')) + 2}{step[end:]}"
            planted.append(Evidence(c.solution.problem, (*c.solution.steps[:n], spoilt)))
            covered.append(c.risks[n] is not None)
    yield "right steps with a numeric equation checked", proportion(covered)
    caught = [verdict.risk == 1 for verdict in scorer.score(planted)]
    yield "those steps refuted once 2 is added to a result", proportion(caught)


def disagreements(z3: Sequence[Checked], lean: Sequence[Checked]) -> Iterator[Figure]:
    pairs = [p for a, b in zip(z3, lean, strict=True) for p in zip(a.risks, b.risks, strict=True)]
    yield "opposite verdicts", proportion([a != b and None not in (a, b) for a, b in pairs])
    yield "only one decided", proportion([a != b and None in (a, b) for a, b in pairs])


def measure(data: Path, lean: StepScorer | None) -> Iterator[tuple[str, str, Estimate | None]]:
    z3 = Z3Scorer()
    mistakes = check(z3, list(bigbench(data)))
    gsm8k, math = (check(z3, list(processbench(data, part))) for part in ("gsm8k", "math"))
    yield from (("BIG-Bench Mistake", *figure) for figure in figures(mistakes))
    halves = {"all": slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}
    for half, rows in halves.items():
        parts = {"GSM8K": gsm8k[rows], "MATH": math[rows], "both": gsm8k[rows] + math[rows]}
        for part, checked in parts.items():
            found = [*figures(checked), *(equation_figures(z3, checked) if part == "GSM8K" else ())]
            yield from ((f"ProcessBench {part}, {half}", *figure) for figure in found)
    for name, read in (("references", gsm8k_references), ("model solutions", gsm8k_right_answers)):
        yield from ((f"GSM8K test, {name}", *f) for f in figures(check(z3, list(read(data)))))
    if lean is not None:
        ours = mistakes + gsm8k + math
        theirs = check(lean, [c.solution for c in ours])
        yield from (("Z3 against Lean", *figure) for figure in disagreements(ours, theirs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--json", action="store_true", help="one JSON object for each figure")
    parser.add_argument("--no-lean", action="store_true", help="do not compare Z3 with Lean")
    options = parser.parse_args()
    try:
        for data, figure, estimate in measure(
            options.data, None if options.no_lean else LeanScorer()
        ):
            if estimate is not None and options.json:
                print(json.dumps({"data": data, "figure": figure, **asdict(estimate)}), flush=True)
            elif estimate is not None:
                print(f"{data:29}{figure:49}{estimate:.2%}  n={estimate.n}", flush=True)
    except (CircuitsError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
