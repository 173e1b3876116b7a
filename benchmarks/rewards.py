"""How often StepReward("z3") credits real working, and working taken from another problem.

python benchmarks/rewards.py --data DATA
"""

import argparse
import json
from pathlib import Path

from circuits.statistics import proportion
from circuits.training import StepReward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    path = parser.parse_args().data / "gsm8k/test.jsonl"
    records = list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
    problems = [record["question"] for record in records]
    workings, answers = zip(*(record["answer"].split("####") for record in records), strict=True)
    reward = StepReward("z3")
    for name, shown in (("its own", workings), ("the next one's", workings[1:] + workings[:1])):
        texts = [f"{working}####{answer}" for working, answer in zip(shown, answers, strict=True)]
        credited = [paid > 1 for paid in reward(problems, texts, answer=answers)]
        print(f"with {name} working: {proportion(credited):.1%} earn credit, n={len(credited)}")


if __name__ == "__main__":
    main()
