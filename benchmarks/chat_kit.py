"""Make the chat kit: write its two input files, and run `circuits fit` on them.

python benchmarks/chat_kit.py --data DATA --out KIT
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

from circuits.data.prompt import OWN
from circuits.data.readers.solutions import read_solutions
from circuits.data.tasks.catalogue import generate_problems
from circuits.fitting import own
from circuits.fitting.own_fitting import OwnFitting
from circuits.fitting.own_task import OwnTask
from circuits.fitting.recipe import parse_recipe
from circuits.storage import read_json, write_json
from circuits.store import Store

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
INSTRUCTION = (
    "Solve the problem in a few short lines, with one calculation on each line. "
    'On the last line, write "The answer is" and the number.'
)
LIMIT = 500
LONGEST = 1400
"""Characters in a MATH problem and its solution. Short ones cost less, and are more like GSM8K."""
CREDIT = "ProcessBench's experts"
SOURCES = [
    "GSM8K's training set (Cobbe et al., 2021; MIT licence): the model's attempts, labelled by the "
    "reference solutions and Z3, and otherwise model-labelled by rollouts",
    "GSM8K's training solutions, with slips planted by rule",
    "ProcessBench's MATH part (Zheng et al., 2024; Apache-2.0 licence), labelled by its human "
    "experts, with slips planted by rule",
    "generated word problems, which the feature cards quote",
]
"""For the kit's card, where `fit` can only say that they are the user's."""


def write_inputs(data: Path, folder: Path) -> tuple[Path, Path]:
    """ProcessBench's short MATH solutions, and generated problems for the cards to quote."""
    records = json.loads((data / "processbench" / "math.json").read_text("utf-8"))
    short = [r for r in records if len(r["problem"] + "".join(r["steps"])) < LONGEST]
    folder.mkdir(parents=True, exist_ok=True)
    solutions, quoted = folder / "math.json", folder / "quoted.json"
    solutions.write_text(json.dumps([r | {"labelled_by": CREDIT} for r in short]))
    quoted.write_text(
        json.dumps([{"problem": p.text} for p in generate_problems("word", 60, 0, "train")])
    )
    return solutions, quoted


def fitting_of(reasoner, data: Path, work: Path) -> OwnFitting:
    """The making of the kit. What its work folder lacks is made again."""
    solutions = read_solutions(write_inputs(data, work / "inputs")[0])
    options = own.FitOptions(limit=LIMIT)
    shared, _, identity = own.own_data(data / "gsm8k" / "train.jsonl", solutions, options, None)
    task = OwnTask(reasoner.kit.tasks[OWN].prompt, None, identity, shared.problems)
    recipe = parse_recipe(reasoner.kit.card["recipe"], "the kit's card")
    fitting = OwnFitting(recipe, reasoner.model, shared, Store(work), task, None)
    fitting.use(1, 1)
    return fitting


def command(data: Path, out: Path) -> list[str]:
    solutions, quoted = write_inputs(data, own.work_folder(out) / "inputs")
    files = ["--problems", data / "gsm8k" / "train.jsonl", "--solutions", solutions]
    files += ["--quote", quoted, "--share-examples", "--limit", LIMIT, "--repair", "--out", out]
    model = ["--model", MODEL, "--chat", "--instruction", INSTRUCTION, "--transcoders", "neurons"]
    return ["circuits", "fit", *map(str, files), *model]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has gsm8k and processbench")
    parser.add_argument("--out", type=Path, required=True)
    chosen, more = parser.parse_known_args()
    print(shlex.join(words := command(chosen.data, chosen.out) + more), file=sys.stderr)
    status = subprocess.call([sys.executable, "-m", *words])
    if not status and (path := chosen.out / "card.json").exists():
        write_json(path, "card", read_json(path, "card") | {"data": SOURCES}, indent=1)
    sys.exit(status)
