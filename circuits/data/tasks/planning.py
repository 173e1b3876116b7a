"""A small planning task that no kit is fitted on: find the one route along one-way roads."""

import random
import string
from collections.abc import Sequence

from circuits.data.answers.declared import read_answer, same_answer
from circuits.data.problem import Problem
from circuits.data.prompt import Prompt
from circuits.data.tasks.task import few_shot

PLANNING = "planning"
_MOVES, _DEAD_ENDS = (2, 4), (1, 2)


def generate(count: int, seed: int | str) -> list[Problem]:
    """The answer is the number of moves. A longer list begins with the shorter one."""
    rng = random.Random(f"planning-{seed}")
    return [_draw(rng, f"planning-{seed}-{number}") for number in range(count)]


def _draw(rng: random.Random, name: str) -> Problem:
    moves = rng.randint(*_MOVES)
    towns = rng.sample(string.ascii_uppercase, moves + 1 + rng.randint(*_DEAD_ENDS))
    route = [f"{towns[move]} to {towns[move + 1]}" for move in range(moves)]
    roads = route + [f"{rng.choice(towns[:moves])} to {end}" for end in towns[moves + 1 :]]
    rng.shuffle(roads)
    text = f"The roads are {', '.join(roads)}. Go from {towns[0]} to {towns[moves]}."
    steps = (*(f"Move {n}: {road}" for n, road in enumerate(route, 1)), f"Answer: {moves}")
    return Problem(text, name, str(moves), PLANNING, steps, source=PLANNING)


def label_steps(problem: Problem, steps: Sequence[str]) -> list[bool | None]:
    """Every other road is a dead end, so a step is right only if it is the route's next."""
    labels: list[bool | None] = []
    for number, step in enumerate(steps):
        known = True not in labels and number < len(problem.solution)
        labels.append(not _same(step, problem.solution[number]) if known else None)
    return labels


def _same(step: str, reference: str) -> bool:
    if (answer := read_answer(reference)) is not None:
        return same_answer(read_answer(step) or "", answer)
    return step.strip().rstrip(".").rpartition(": ")[2] == reference.partition(": ")[2]


PROMPT = Prompt(
    few_shot(
        "Follow the one-way roads from the start to the goal, one move on each line. "
        "Then give the number of moves.",
        "Problem",
        [(problem.text, *problem.solution) for problem in generate(4, "examples")],
    ),
    max_steps=7,
)
