"""Choose the temperature of voting and rollouts on validation problems."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from circuits.data.answers.declared import groups, same_answer
from circuits.data.problem import Problem
from circuits.fitting.pieces import Piece, run_saved
from circuits.fitting.rollouts.completing import Completions
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.solution import Solution
from circuits.steering.checking.reading import Tokenised
from circuits.store import Store

TEMPERATURES = (0.3, 0.6, 0.9)
SAMPLES = 16


def choose_temperature(
    writer: Writer, problems: Sequence[Problem], store: Store, stage: str, seed: int
) -> tuple[float, dict[str, Any]]:
    """With figures for the kit's card."""
    chances = _accuracies(writer, problems, store, stage, seed)
    means = {heat: float(np.mean(own)) for heat, own in chances.items()}
    figures = {"problems": len(problems), "accuracy": {str(h): m for h, m in means.items()}}
    return max(means, key=means.__getitem__), {"voting": figures}


def _accuracies(
    writer: Writer, problems: Sequence[Problem], store: Store, stage: str, seed: int
) -> dict[float, list[float]]:
    """At each temperature, each problem's chance that a vote of `SAMPLES` is right."""
    heats = [heat for heat in TEMPERATURES for _ in range(SAMPLES)]

    def program(problem: Problem, row: Row) -> Program[Piece]:
        text = Tokenised(Solution(problem.text, ()), "", writer.encode(problem.text), (), "")
        return {}, (yield from Completions(writer, text, heats, seed).program(row))

    pieces = run_saved(store, stage, writer.engine, problems, program, forking=True)
    answers = [found["answers"][0] for _, found in pieces]
    return {
        heat: [
            _chance_of_winning(own[number * SAMPLES : (number + 1) * SAMPLES], str(problem.answer))
            for problem, own in zip(problems, answers, strict=True)
        ]
        for number, heat in enumerate(TEMPERATURES)
    }


def _chance_of_winning(answers: Sequence[str | None], reference: str) -> float:
    """Over votes that are drawn again from these answers, which is steadier than the one vote."""
    found = groups(answers)
    right = [same_answer(str(answers[group[0]]), reference) for group in found]
    if not any(right):
        return 0.0
    shares = [len(group) / len(answers) for group in found]
    rng = np.random.default_rng(0)
    votes = rng.multinomial(len(answers), [*shares, max(1 - sum(shares), 0)], 1000)[:, :-1]
    won = np.array(right)[(votes + rng.random(votes.shape)).argmax(1)]
    return float((won & votes.any(1)).mean())
