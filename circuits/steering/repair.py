"""The repair loop. For each step of the chain of thought:

1. The model writes the step, and the scorer judges it as the unedited model reads it
   (`attempts.py`). A step that is not flagged is kept.
2. Locate: choose the token at which it most likely went wrong, and another token that might have
   stood there (`alternatives.py`).
3. Name: find the fewest features whose suppression makes that other token win (`suspects.py`).
4. Suppress them at that one position, and let the model write the rest of the step.
5. Accept: judge the retry as in 1, and keep it if its risk is lower by the margin.
6. While the step that is kept is still flagged, and tokens are left in the budget, go back to 2.
7. If it is flagged to the end, and not much less risky than the model's own, that one stands.

`RepairLoop.improve` is this loop. Steps 2 to 4 are the policy `Suppression` in `retries.py`, and
the controls are other policies in its place.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from circuits.model.engine import Program
from circuits.steering.attempts import Attempt, Attempts
from circuits.steering.options import RepairOptions, RetryRule
from circuits.steering.retries import MakePolicy, Policy, Suppression
from circuits.trace import Step, Turn

_SHORTEST = 8
"""Tokens. A shorter step gets the budget of one this long."""
_LEAST_SHARE = 0.25
"""Of the budget, however sure it is that an earlier step is wrong."""


@dataclass
class Retries:
    """Those of one step, made as they are asked for. Runs with other rules can share them."""

    policy: Policy
    made: list[tuple[Step | None, int, int]] = field(default_factory=list)
    """Each with the gradients and trials that it took. `None` is the end."""

    def get(self, number: int) -> Program[tuple[Step | None, int, int]]:
        if number == len(self.made):
            attempts = self.policy.attempts
            attempts.gradients = attempts.trials = 0
            retry = yield from self.policy.retry()
            self.made.append((retry.step if retry else None, attempts.gradients, attempts.trials))
        return self.made[number]


@dataclass(frozen=True)
class RepairLoop:
    policy: MakePolicy | None
    """With none, a flagged step gets its suspects and is left as it is."""
    rule: RetryRule
    options: RepairOptions = RepairOptions()
    """Its threshold and budget override the rule's."""

    def flag(self, step: Step) -> Step:
        given = (self.options.threshold, self.rule.threshold)
        threshold = next((own for own in given if own is not None), None)
        if threshold is None or step.risk is None:
            return step
        return replace(step, verdict=replace(step.verdict, flagged=step.risk > threshold))

    def improve(
        self, attempts: Attempts, first: Attempt, retries: Retries | None = None
    ) -> Program[Step]:
        """The attempt that is kept, with the others. The row is left in any state."""
        made, kept, gradients, trials = [self.flag(first.step)], 0, 0, 0
        if not made[0].verdict.flagged:  # 1
            return made[0]
        if self.policy is None:
            return (yield from _only_named(made[0], attempts, first))
        retries, trace = retries or Retries(self.policy(attempts, first)), attempts.trace
        problem = attempts.setup.writer.model.decode(trace.problem_tokens)
        old_lines = [problem, *(step.text for step in trace.steps[-2:]), made[0].text]
        while made[kept].verdict.flagged and self._may_retry(trace.steps, made):  # 6
            retry, *spent_on_it = yield from retries.get(len(made) - 1)  # 2 to 4
            gradients, trials = gradients + spent_on_it[0], trials + spent_on_it[1]
            if retry is None:
                break
            made.append(replace(self.flag(retry), attempt=len(made)))
            if looks_better(retry, made[kept], old_lines, 0 if kept else self.rule.margin):
                kept = len(made) - 1  # 5
        if made[kept].verdict.flagged and not looks_better(
            made[kept], made[0], (), self.rule.flagged_margin
        ):
            kept = 0  # 7
        steps = [_with_suspects(step, [made[kept], *made]) for step in made]
        return replace(steps.pop(kept), rejected=tuple(steps), gradients=gradients, trials=trials)

    def _may_retry(self, earlier: Sequence[Step], made: Sequence[Step]) -> bool:
        first, *retries = made
        options, rule = self.options, self.rule
        budget = rule.budget if options.budget is None else options.budget
        sound = math.prod(1 - (step.risk or 0) for step in earlier)
        allowed = budget * max(len(first.tokens), _SHORTEST) * max(sound, _LEAST_SHARE)
        return (
            (first.risk or 0) > rule.margin
            and sum(retry.generated_tokens for retry in retries) < allowed
            and len(retries) < options.retries
            and len(retries) + sum(len(step.rejected) for step in earlier) < options.trace_retries
        )


def _only_named(step: Step, attempts: Attempts, first: Attempt) -> Program[Step]:
    """With the suspects that its first retry would suppress."""
    turn = yield from Suppression(attempts, first).first_turn()
    return replace(_naming(step, turn), gradients=attempts.gradients, trials=attempts.trials)


def _naming(step: Step, turn: Turn | None) -> Step:
    named = (turn.features, turn.token, turn.new) if turn and turn.features else ((), None, "")
    verdict = replace(step.verdict, suspects=named[0], suspects_token=named[1], instead=named[2])
    return replace(step, verdict=verdict)


def _with_suspects(step: Step, made: Iterable[Step]) -> Step:
    """They are what was suppressed in the first of `made` to turn away from this attempt."""
    depth = len(step.turns)
    turns = (o.turns[depth] for o in made if o.turns[depth:] and o.turns[:depth] == step.turns)
    return _naming(step, next((turn for turn in turns if turn.old != turn.new), None))


def looks_better(retry: Step, best: Step, old_lines: Iterable[str], margin: float = 0) -> bool:
    """A lower risk, in new words."""
    if retry.risk is None or best.risk is None:
        return False
    return retry.risk < best.risk - margin and is_new(retry.text, old_lines)


def is_new(text: str, old_lines: Iterable[str]) -> bool:
    """The first attempt's words are no repair. Nor is silence, or a copy of an earlier line."""
    return all(text.strip("= \n") != line.strip("= \n") for line in ("", *old_lines))
