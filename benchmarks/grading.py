"""Measure `correct` against the grades that public files give their solutions to GSM8K and MATH.

python benchmarks/grading.py --data DATA [--math MATH_TEST.jsonl] [--samples math_cot_100.jsonl]

ProcessBench has no references, so they come from the worked solutions of MATH's test set. The
samples are those in Qwen2.5-Math's `evaluation/data/eval_rm_maj_example`. Each disagreement is
printed, since either side may be the one that is wrong.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from circuits import Solution, read_solutions
from circuits.data.answers.declared import same_answer
from circuits.data.answers.markup import last_boxes
from circuits.statistics import proportion


def gsm8k(data: Path) -> dict[str, list[Solution]]:
    examples = read_solutions(data / "gsm8k/example_model_solutions.jsonl")
    references = {"".join(one.problem.split()): one.reference for one in examples}
    processed = [
        replace(one, reference=references["".join(one.problem.split())])
        for one in read_solutions(data / "processbench/gsm8k.json")
    ]
    return {"GSM8K's model solutions": examples, "ProcessBench, GSM8K": processed}


def processbench(data: Path, math: Path) -> Iterator[Solution]:
    records = map(json.loads, math.read_text(encoding="utf-8").splitlines())
    boxed = {"".join(r["problem"].split()): last_boxes(r["solution"]) for r in records}
    for solution in read_solutions(data / "processbench/math.json"):
        if boxes := boxed.get("".join(solution.problem.split())):
            yield replace(solution, reference=boxes[-1].content)


def report(name: str, solutions: list[Solution]) -> None:
    """Each has the file's own grade."""
    agreed = []
    for one in solutions:
        correct = one.answer is not None and same_answer(one.answer, str(one.reference))
        agreed.append(correct == one.correct)
        if not agreed[-1]:
            print(f"  {one.id}: {one.answer} is graded {correct} against {one.reference}")
    if not agreed:
        raise SystemExit(f"{name}: no solution has a reference")
    print(f"{name}: {proportion(agreed):.2%} agree, n={len(agreed)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--math", type=Path, help="`problem` and `solution` a line")
    parser.add_argument("--samples", type=Path, help="with a `score` for each")
    options = parser.parse_args()
    for name, solutions in gsm8k(options.data).items():
        report(name, solutions)
    if options.math:
        report("ProcessBench, MATH", list(processbench(options.data, options.math)))
    if options.samples:
        report("Qwen2.5-Math", read_solutions(options.samples, fields={"correct": "score"}))


if __name__ == "__main__":
    main()
