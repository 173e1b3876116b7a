"""Measure `correct` against ProcessBench's own grades of its MATH solutions.

python benchmarks/grading.py --data DATA --math MATH_TEST.jsonl

ProcessBench has no references, so they come from the worked solutions of MATH's test set. Each
disagreement is printed, since either side may be the one that is wrong.
"""

import argparse
import json
from pathlib import Path

from circuits.evaluation.statistics import proportion
from circuits.solutions.conclusions import solution_answer
from circuits.tasks.answers import same_answer
from circuits.tasks.markup import last_boxes


def references(path: Path) -> dict[str, str]:
    records = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    boxed = ((record["problem"], last_boxes(record["solution"])) for record in records)
    return {"".join(problem.split()): boxes[-1].content for problem, boxes in boxed if boxes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--math", type=Path, required=True, help="`problem` and `solution` a line")
    options = parser.parse_args()
    known = references(options.math)
    records = json.loads((options.data / "processbench/math.json").read_text(encoding="utf-8"))
    for half, rows in (("even", records[::2]), ("odd", records[1::2])):
        agreed = []
        for record in rows:
            if (reference := known.get("".join(record["problem"].split()))) is None:
                continue
            answer = solution_answer(record["steps"], record["problem"])
            correct = answer is not None and same_answer(answer, reference)
            agreed.append(correct == record["final_answer_correct"])
            if not agreed[-1]:
                print(f"  {record['id']}: {answer} is graded {correct} against {reference}")
        print(f"{half} records: {proportion(agreed):.2%} agree, n={len(agreed)}")


if __name__ == "__main__":
    main()
