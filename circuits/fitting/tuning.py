"""Choose the loop's settings by running it on validation problems. Each control gets its own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import product
from typing import Any

from circuits.data.answers.grading import graded
from circuits.data.problem import Problem, unit_of
from circuits.errors import CircuitsError
from circuits.fitting.pieces import Piece, run_saved
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.statistics import paired
from circuits.steering.kit.contents import TaskKit
from circuits.steering.options import CONTROLS, RetryRule
from circuits.steering.repair import RepairLoop
from circuits.steering.retries import MakePolicy, policy_for
from circuits.steering.solving import Memory, Solving
from circuits.store import Store
from circuits.trace import Trace

MOST_TOKENS = 3.0
"""As a multiple of those of the plain solutions."""
_BROKEN = 1.5
"""What a broken answer costs, in fixed ones: in doubt, the model's own step is preferred."""
_TOKEN_COST = 0.005
"""In fixed answers, of as many tokens as a plain solution has."""
_UNFLAGGED = RetryRule(threshold=1.0)
_TURNING = ("random", "token")
"""The controls that try the same alternatives as the repair."""

Outcome = tuple[bool, int]
"""Whether the answer is right, and the tokens that it took."""


@dataclass(frozen=True)
class TuningOptions:
    """Every combination of a threshold, two margins and a budget is tried. In each list the most
    cautious comes first, which wins a tie."""

    thresholds: tuple[float, ...] = (0.6, 0.4, 0.2)
    margins: tuple[float, ...] = (0.4, 0.2, 0.05)
    budgets: tuple[float, ...] = (2.0, 4.0, 8.0)
    temperatures: tuple[float, ...] = (0.7, 1.0, 1.3)
    """Of the resampling control."""
    all_controls: bool = True
    """If not, `random` and `token` are not run, and take the repair's rule."""
    flagged_margins: tuple[float, ...] = (0.3, 0.0)

    def __post_init__(self) -> None:
        if not (self.rules and self.temperatures and min(self.temperatures) > 0):
            raise ValueError("tuning needs a value in every list, and temperatures above 0")
        if not all(0 <= threshold <= 1 for threshold in self.thresholds):
            raise ValueError("thresholds run from 0 to 1")

    @property
    def rules(self) -> list[RetryRule]:
        every = product(self.thresholds, self.margins, self.budgets, self.flagged_margins)
        return [RetryRule(margin, budget, risk, more) for risk, margin, budget, more in every]

    def policies(self) -> dict[str, MakePolicy | None]:
        names = ("repair", *_TURNING) if self.all_controls else ("repair",)
        resampling = {f"resample-{t}": policy_for("resample", t) for t in self.temperatures}
        return {name: policy_for(name, 0) for name in names} | resampling


@dataclass(frozen=True)
class Tuned:
    rule: RetryRule
    worth: float
    figures: dict[str, Any]


def gains(figures: Mapping[str, Any]) -> bool:
    """By more than a standard error, since the rule was the best of many, and by more than the
    broken answers cost."""
    fixed, broken = figures["fixed"], figures["broken"]
    return fixed - broken > math.sqrt(fixed + broken) and fixed > _BROKEN * broken


def tune(
    store: Store,
    stage: str,
    solving: Solving,
    problems: Sequence[Problem],
    policies: Mapping[str, MakePolicy | None],
    rules: Sequence[RetryRule],
) -> dict[str, Tuned]:
    """Each policy's best rule. The runs of a problem share the attempts that they repeat.

    A chat that writes to its limit may do so again under every rule, and hold up all the others.
    Its problem is left out of the figures, which count it among their `runaways`.
    """
    limit = solving.setup.writer.prompt.max_tokens or math.inf

    def program(problem: Problem, row: Row) -> Program[Piece]:
        shared = replace(solving, memory=Memory())
        tokens = solving.setup.writer.encode(problem.text)
        checked = yield from shared.check(Trace("", problem.text, problem.task or "", tokens), row)
        plain = yield from replace(shared, loop=RepairLoop(None, _UNFLAGGED)).write(checked, row)
        if plain.answer is None and plain.generated_tokens >= limit:
            return {}, {"outcomes": None}
        is_right = cache(
            lambda answer: graded(replace(plain, answer=answer), problem.answer).correct
        )
        outcomes = {
            name: [(bool(is_right(plain.answer)), plain.generated_tokens)] for name in policies
        }
        for (name, policy), rule in product(policies.items(), rules):
            trace = yield from replace(shared, loop=RepairLoop(policy, rule)).write(checked, row)
            outcomes[name].append((bool(is_right(trace.answer)), trace.generated_tokens))
        return {}, {"outcomes": outcomes}

    pieces = run_saved(store, stage, solving.setup.writer.engine, problems, program)
    every = (
        (problem, header["outcomes"]) for problem, (_, header) in zip(problems, pieces, strict=True)
    )
    if not (ended := [(problem, own) for problem, own in every if own]):
        raise CircuitsError(
            f"the model wrote to its limit of {limit:,} tokens on every validation problem, so no "
            "repair can be measured: fit a new kit with --detector-only, or a brief --instruction"
        )
    kept, runaways = [problem for problem, _ in ended], len(problems) - len(ended)
    return {
        name: _best(kept, rules, [own[name] for _, own in ended], runaways) for name in policies
    }


def _best(
    problems: Sequence[Problem],
    rules: Sequence[RetryRule],
    outcomes: Sequence[Sequence[Outcome]],
    runaways: int,
) -> Tuned:
    """Of the rules that keep within `MOST_TOKENS`, or else the cheapest. Each problem has an
    outcome with no retries, and then one for each rule.

    Rules that fix some answers, and break no more, come first: under an idle one, whoever asks for
    retries would get next to none.
    """
    plain, *runs = zip(*outcomes, strict=True)
    spent = [sum(n for _, n in run) / sum(n for _, n in plain) for run in runs]
    changes = [[new - old for (new, _), (old, _) in zip(run, plain, strict=True)] for run in runs]

    def worth(number: int) -> float:
        gain = changes[number].count(1) - _BROKEN * changes[number].count(-1)
        return gain / len(plain) - _TOKEN_COST * spent[number]

    limit = max(MOST_TOKENS, min(spent))
    within = (n for n in range(len(rules)) if spent[n] <= limit)
    best = max(within, key=lambda n: (1 in changes[n] and sum(changes[n]) >= 0, worth(n)))
    right = ([right for right, _ in run] for run in (runs[best], plain))
    compared = paired(next(right), next(right), [unit_of(problem) for problem in problems])
    more = {"token_ratio": spent[best], "runaways": runaways}
    return Tuned(rules[best], worth(best), asdict(compared) | more)


def with_rules(
    fitted: TaskKit, tuned: Mapping[str, Tuned], options: TuningOptions
) -> tuple[TaskKit, dict[str, Any]]:
    """`tuned` is by the names of the options' policies. Also gives the figures."""
    assert fitted.detector
    heat = max(options.temperatures, key=lambda own: tuned[f"resample-{own}"].worth)
    controls = {name: tuned[name] for name in _TURNING if name in tuned}
    controls["resample"], repair = tuned[f"resample-{heat}"], tuned["repair"]
    fitted = replace(
        fitted,
        detector=replace(fitted.detector, threshold=repair.rule.threshold or 0),
        temperature=heat,
        retry_rule=replace(repair.rule, threshold=None),
        controls={name: controls.get(name, repair).rule for name in CONTROLS},
        repairs=gains(repair.figures),
    )
    return fitted, {name: own.figures for name, own in ({"repair": repair} | controls).items()}
