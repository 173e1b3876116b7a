"""A reward for each step from its risk, and a solution's credit from those.

A sum or a mean pays for padding: true steps are easy to write, and a scorer does not know which are
of use. The minimum and the product cannot rise when a step is added.
"""

import math
import re
from collections.abc import Callable, Sequence
from statistics import fmean

from circuits.data.answers.amounts import NUMBER_WORDS
from circuits.data.answers.declared import answer_value, read_answer
from circuits.data.answers.markup import NUMBERING
from circuits.solution import Solution
from circuits.trace import Verdict

Rewards = tuple[float | None, ...]
"""From 0 to 1, or `None` for what neither earns nor costs."""

JOINS: dict[str, Callable[[Sequence[float]], float]] = {
    "min": min,
    "mean": fmean,
    "product": math.prod,
}
_WRONG_ANSWER = 0.5
"""The share of its credit that a wrong answer keeps: it has a fault, whatever the risks say."""
_VALUE = re.compile(rf"[\d=]|\b(?:True|False|(?i:(?!one\b)(?:{'|'.join(NUMBER_WORDS)})))\b")
"""Without "one", which prose uses as a pronoun."""
_NUMERAL, _OPERATION = re.compile(r"\d+"), re.compile(r"\d[-+*/×÷x]-?\$?\d")


def step_rewards(solution: Solution, verdicts: Sequence[Verdict], *, formal: bool) -> Rewards:
    """1 - risk, and 0 with no verdict, since that does not mean safe.

    Unless it is flagged or its scorer failed, a step is left out if it repeats an earlier line, is
    prose, or with no verdict only declares the result before it. A `formal` scorer tells prose by
    having no verdict. Otherwise it is a step with no value in it, where the problem has some.
    """
    steps, closing = solution.steps, _closing_step(solution.steps)
    reached = answer_value(_result(steps[closing - 1])) if closing > 0 else None
    restates = reached is not None and reached == answer_value(solution.answer or "")
    seen, rewards = {_gist(solution.problem), ""}, list[float | None]()
    for number, (step, verdict) in enumerate(zip(steps, verdicts, strict=True)):
        is_prose = not formal and _holds_value(solution.problem) and not _holds_value(step)
        needs_none = verdict.risk is None and (formal or (number == closing and restates))
        is_idle = _gist(step) in seen or needs_none or (is_prose and number != closing)
        if is_idle and not (verdict.flagged or verdict.failed):
            rewards.append(None)
        else:
            rewards.append(0.0 if verdict.risk is None else 1 - verdict.risk)
        seen.add(_gist(step))
    return tuple(rewards)


def joined_credit(solution: Solution, rewards: Rewards, join: str) -> float:
    """From 0 to 1. It is 0 with no answer, or with no working before the answer."""
    steps = zip(solution.steps[: _closing_step(solution.steps) + 1], rewards, strict=False)
    if solution.answer is None or not any(r is not None and _works(s, solution) for s, r in steps):
        return 0.0
    credit = JOINS[join]([reward for reward in rewards if reward is not None])
    return credit * (_WRONG_ANSWER if solution.correct is False else 1)


def _works(step: str, solution: Solution) -> bool:
    """Whether it uses a number of the problem or of the answer, and does more than declare."""
    sides = [_gist(side) for side in step.split("=")]
    declares = step == solution.steps[_closing_step(solution.steps)] or read_answer(step)
    if declares and not (sides[1:] and _OPERATION.search(sides[0])):
        return False
    if sides[1:] and len(set(sides)) == 1:
        return False
    given = set(_NUMERAL.findall(solution.problem))
    return not given or not {*given, *_NUMERAL.findall(solution.answer or "")}.isdisjoint(
        _NUMERAL.findall(step)
    )


def _closing_step(steps: Sequence[str]) -> int:
    """The last step that declares an answer, or else the last of all."""
    declaring = [number for number, step in enumerate(steps) if read_answer(step) is not None]
    return declaring[-1] if declaring else len(steps) - 1


def _holds_value(text: str) -> bool:
    return _VALUE.search(NUMBERING.sub("", text)) is not None


def _result(step: str) -> str:
    return step.rpartition("=")[2].rpartition(">>")[2]


def _gist(step: str) -> str:
    return re.sub(r"[\s()]", "", step).casefold().strip("=.?")
