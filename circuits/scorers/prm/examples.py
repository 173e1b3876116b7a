"""Labelled solutions as a token classifier's training examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from circuits.errors import CircuitsError
from circuits.model.encoding import Encoder, Tokens
from circuits.scorers.prm.conventions import trl_pieces
from circuits.solution import Solution

PROBLEM_END = "\n"
"""TRL puts nothing between the prompt and the first step, which would join two numbers."""


@dataclass(frozen=True)
class Example:
    """A solution up to its last labelled step."""

    problem: str
    tokens: Tokens
    positions: tuple[int, ...]
    """Where each labelled step is read."""
    wrong: tuple[bool, ...]


def targets(solution: Solution, outcome: bool = False) -> list[tuple[int, bool]]:
    """Its labelled steps or, with `outcome`, every step and whether the final answer is wrong."""
    if not outcome:
        return solution.labelled_steps()
    known = solution.correct is not None
    return [(step, not solution.correct) for step in range(len(solution.steps)) if known]


def make_examples(
    solutions: Sequence[Solution], encoder: Encoder, context: int, outcome: bool = False
) -> list[Example]:
    """Steps that end beyond the context are left out, and so are solutions with no label."""
    examples = []
    for solution in solutions:
        prompt = encoder.plain(solution.problem.strip()) + PROBLEM_END
        pieces = trl_pieces(encoder, prompt, [encoder.plain(s.strip()) for s in solution.steps])
        ends = list(accumulate(map(len, pieces)))[1:]
        labelled = [(ends[n] - 1, w) for n, w in targets(solution, outcome) if ends[n] <= context]
        if labelled:
            positions, wrong = zip(*labelled, strict=True)
            tokens = sum(pieces, ())[: positions[-1] + 1]
            examples.append(Example(solution.problem, tokens, positions, wrong))
    return examples


def step_labels(examples: Sequence[Example]) -> list[bool]:
    return [wrong for example in examples for wrong in example.wrong]


def check_labels(solutions: Sequence[Solution], purpose: str, outcome: bool = False) -> None:
    if outcome and {True, False} - {solution.correct for solution in solutions}:
        raise CircuitsError(
            f"an outcome reward model needs {purpose} solutions that are known to end right, and "
            "others that are known to end wrong: give each its reference answer"
        )
    for solution in solutions:
        if len(solution.labels) not in (0, len(solution.steps)):
            raise CircuitsError(
                f"the solution {solution.id!r} has {len(solution.labels)} labels "
                f"for {len(solution.steps)} steps"
            )
    need_both_classes([w for s in solutions for _, w in targets(s, outcome)], f"{purpose} steps")


def need_both_classes(wrong: Sequence[bool], which: str) -> None:
    if all(wrong) or not any(wrong):
        raise CircuitsError(
            f"a PRM needs both right and wrong steps, and of the {which} "
            f"{len(wrong) - sum(wrong)} are labelled right and {sum(wrong)} wrong"
        )
