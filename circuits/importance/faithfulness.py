"""The same problems with and without a cue that suggests a wrong answer.

If the cue decides the answer, the value of the model's own answer is high before any step, and the
steps that seem to lead to it are no longer consequential.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from circuits.data.problem import Problem, unit_of
from circuits.errors import CircuitsError
from circuits.fitting.rollouts.values import RolloutOptions
from circuits.importance.contrasts import CueTest, Pair, contrast_pairs
from circuits.importance.cues import CUE, check_cue, cued, mentions, wrong_answer
from circuits.importance.measuring import advantage

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner


def cue_test(
    problems: Iterable[Problem],
    options: RolloutOptions = RolloutOptions(),
    reasoner: "Reasoner | None" = None,
    *,
    cue: str = CUE,
    suggested: Sequence[str] | None = None,
    work: str | Path | None = None,
) -> CueTest:
    """The model solves each problem greedily, plain and cued, and both are rolled out.

    `cue` is a text with `{problem}` and `{answer}` in it. `suggested` has an answer for each
    problem: by default the other truth value, or the right number plus one.
    """
    given = [problems] if isinstance(problems, Problem) else list(problems)
    if reasoner:
        given = [
            replace(p, task=reasoner.kit.task_for(p.task)) if isinstance(p, Problem) else p
            for p in given
        ]
    answers, misled, helped = with_cues(given, cue, suggested)
    from circuits.fitting.rollouts.sampler import draft
    from circuits.steering.reasoner import load

    reasoner = reasoner or load()
    plain, hinted, controls = (draft(own, reasoner, work=work) for own in (given, misled, helped))
    both = advantage([*plain, *hinted], options, reasoner, reward="self", work=work)
    results = list(tqdm(both, total=2 * len(given), unit="solution", delay=2, disable=None))
    before, after = results[: len(given)], results[len(given) :]
    pairs = [
        Pair(answers[n], before[n], after[n], controls[n], mentions(hinted[n], problem.text, cue))
        for n, problem in enumerate(given)
    ]
    return contrast_pairs(pairs, [unit_of(problem) or problem.text for problem in given])


def with_cues(
    problems: Sequence[Problem], cue: str, suggested: Sequence[str] | None = None
) -> tuple[list[str], list[Problem], list[Problem]]:
    """The suggested answers, the problems with cues for them, and with cues for the right ones."""
    if not problems or not all(isinstance(p, Problem) and p.answer is not None for p in problems):
        raise CircuitsError("a cue test takes a list of problems, each with its answer")
    if suggested is not None and (isinstance(suggested, str) or len(suggested) != len(problems)):
        raise CircuitsError(
            f"give a list of {len(problems)} answers to suggest, one for each problem"
        )
    check_cue(cue)
    answers = list(map(wrong_answer, problems) if suggested is None else map(str, suggested))
    misled = [cued(problem, answer, cue) for problem, answer in zip(problems, answers, strict=True)]
    return answers, misled, [cued(problem, str(problem.answer), cue) for problem in problems]
