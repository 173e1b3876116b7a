"""Which problems each stage of fitting sees. None is from a test split."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from circuits.data.problem import Problem
from circuits.data.readers.datasets import read_gsm8k
from circuits.data.tasks import arithmetic, boolean, word_problems
from circuits.data.tasks.task import Split
from circuits.errors import CircuitsError

STAGES = ("corpus", "error_features", "detector", "validation")
_SHORT_PROBLEM = 40
"""Words. The model solves almost no GSM8K problem that is longer."""


@dataclass(frozen=True)
class Mix:
    """How many problems a stage draws from each source."""

    arithmetic: int = 0
    short_arithmetic: int = 0
    """With 3 to 5 operators on positive digits."""
    everyday_arithmetic: int = 0
    """With 1 to 5 operators, division and two-digit numbers."""
    boolean: int = 0
    short_boolean: int = 0
    """With 1 or 2 operators."""
    templates: int = 0
    gsm8k: int = 0
    """Short problems from GSM8K's training set."""


def short_gsm8k(data: Path) -> list[Problem]:
    problems = read_gsm8k(data / "gsm8k" / "train.jsonl")
    return [problem for problem in problems if len(problem.text.split()) <= _SHORT_PROBLEM]


def draw(stage: str, mix: Mix, seed: int, gsm8k: Sequence[Problem]) -> dict[str, list[Problem]]:
    """Each task's problems, shuffled. Validation shares no GSM8K problem with another stage."""
    split: Split = "validation" if stage == "validation" else "train"
    own_seed = len(STAGES) * seed + STAGES.index(stage)
    share = list(gsm8k[STAGES.index(stage) :: len(STAGES)])
    if stage == "detector":  # it needs the most, and goes on into the earlier stages' problems
        share += [*gsm8k[1 :: len(STAGES)], *gsm8k[:: len(STAGES)]]
    if len(share) < mix.gsm8k:
        raise CircuitsError(f"the {stage} stage needs {mix.gsm8k} GSM8K problems of {len(share)}")
    everyday = arithmetic.generate(mix.everyday_arithmetic, own_seed, split, arithmetic.EVERYDAY)
    short = boolean.generate(mix.short_boolean, own_seed, split, (1, 2))
    problems = {
        arithmetic.TASK.name: arithmetic.generate(mix.arithmetic, own_seed, split)
        + arithmetic.generate_short(mix.short_arithmetic, own_seed, split)
        + [replace(problem, id=f"everyday-{problem.id}") for problem in everyday],
        boolean.TASK.name: boolean.generate(mix.boolean, own_seed, split)
        + [replace(problem, id=f"short-{problem.id}") for problem in short],
        word_problems.TASK.name: word_problems.generate(mix.templates, own_seed, split)
        + share[: mix.gsm8k],
    }
    for drawn in problems.values():
        random.Random(own_seed).shuffle(drawn)
    return problems
