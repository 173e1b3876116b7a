"""Choose the loop's settings by running it on validation problems. Each control gets its own."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import product
from typing import Any

from circuits.evaluation.statistics import paired
from circuits.fitting.workshop import Piece, Workshop
from circuits.kit.contents import TaskKit
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.steering.options import RetryRule
from circuits.steering.repair import RepairLoop
from circuits.steering.retries import MakePolicy, policy_for
from circuits.steering.solving import Memory, Solving
from circuits.tasks.answers import same_answer
from circuits.tasks.problem import Problem, unit_of
from circuits.trace import Trace

RULES = [
    RetryRule(margin, budget, threshold)
    for threshold, margin, budget in product((0.6, 0.4, 0.2), (0.4, 0.2, 0.05), (2.0, 4.0, 8.0))
]
"""The most cautious first, which wins a tie."""
TEMPERATURES = (0.7, 1.0, 1.3)
MOST_TOKENS = 3.0
"""As a multiple of those of the plain solutions."""
_BROKEN = 1.5
"""What a broken answer costs, in fixed ones: in doubt, the model's own step is preferred."""
_TOKEN_COST = 0.005
"""In fixed answers, of as many tokens as a plain solution has."""
_UNFLAGGED = RetryRule(threshold=1.0)


@dataclass(frozen=True)
class Tuned:
    rule: RetryRule
    worth: float
    figures: dict[str, Any]

    @property
    def gains(self) -> bool:
        """By more than a standard error, since the rule was the best of many."""
        fixed, broken = self.figures["fixed"], self.figures["broken"]
        return fixed - broken > math.sqrt(fixed + broken)


def tune(
    workshop: Workshop,
    stage: str,
    solving: Solving,
    problems: Sequence[Problem],
    policy: MakePolicy | None,
) -> Tuned:
    """The best of `RULES` that keeps within `MOST_TOKENS`, or else the cheapest."""

    def program(problem: Problem, row: Row) -> Program[Piece]:
        shared = replace(solving, memory=Memory({}, {}))
        tokens = solving.watcher.writer.encode(problem.text)
        checked = yield from shared.check(Trace("", problem.text, problem.task or "", tokens), row)
        is_right: Callable[[str], bool] = cache(lambda own: same_answer(own, str(problem.answer)))
        outcomes = []
        for rule in (_UNFLAGGED, *RULES):
            trace = yield from replace(shared, loop=RepairLoop(policy, rule)).write(checked, row)
            right = trace.answer is not None and is_right(trace.answer)
            outcomes.append((right, trace.generated_tokens))
        return {}, {"outcomes": outcomes}

    pieces = workshop.gather(stage, solving.watcher.writer.engine, problems, program)
    plain, *runs = zip(*(header["outcomes"] for _, header in pieces), strict=True)
    spent = [sum(n for _, n in run) / sum(n for _, n in plain) for run in runs]

    def worth(number: int) -> float:
        changes = [new - old for (new, _), (old, _) in zip(runs[number], plain, strict=True)]
        gain = changes.count(1) - _BROKEN * changes.count(-1)
        return gain / len(plain) - _TOKEN_COST * spent[number]

    limit = max(MOST_TOKENS, min(spent))
    best = max((n for n in range(len(RULES)) if spent[n] <= limit), key=worth)
    right = ([right for right, _ in run] for run in (runs[best], plain))
    compared = paired(next(right), next(right), [unit_of(problem) for problem in problems])
    return Tuned(RULES[best], worth(best), asdict(compared) | {"token_ratio": spent[best]})


def policies() -> dict[str, MakePolicy | None]:
    named = {name: policy_for(name, 0) for name in ("repair", "random", "token")}
    return named | {f"resample-{heat}": policy_for("resample", heat) for heat in TEMPERATURES}


def with_rules(fitted: TaskKit, tuned: Mapping[str, Tuned]) -> tuple[TaskKit, dict[str, Any]]:
    """`tuned` is by the names of `policies`. Also gives the figures."""
    assert fitted.detector
    heat = max(TEMPERATURES, key=lambda own: tuned[f"resample-{own}"].worth)
    controls = {name: tuned[name] for name in ("random", "token")}
    controls["resample"], repair = tuned[f"resample-{heat}"], tuned["repair"]
    fitted = replace(
        fitted,
        detector=replace(fitted.detector, threshold=repair.rule.threshold or 0),
        temperature=heat,
        retry_rule=replace(repair.rule, threshold=None),
        controls={name: own.rule for name, own in controls.items()},
        repairs=repair.gains,
    )
    return fitted, {name: own.figures for name, own in ({"repair": repair} | controls).items()}
