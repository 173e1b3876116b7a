"""The repair loop: score each step, and if it is risky, rewind and write it again."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from circuits.model.engine import Program
from circuits.steering.attempts import Attempt, Attempts
from circuits.steering.options import RepairOptions, RetryRule
from circuits.steering.retries import matched_random, suppression
from circuits.trace import Edit, Feature, Step


class RepairLoop:
    """Writes the steps of one problem."""

    def __init__(
        self, attempts: Attempts, options: RepairOptions, temperature: float, rule: RetryRule
    ) -> None:
        """`temperature` is the resampling control's."""
        self._attempts, self._options, self._temperature = attempts, options, temperature
        self._rule, self._margin = rule, rule.margin_for(resampling=options.steering == "resample")
        self._retries_left = 0 if options.steering == "off" else options.trace_retries

    def next_step(self, line_before: str, reserved: Collection[Feature] = ()) -> Program[Step]:
        """Leaves the row after the attempt that was kept. `reserved` features are not edited."""
        row = self._attempts.row
        before = (tuple(row.tokens), row.edits)
        first = yield from self._attempts.make()
        return (yield from self.improve(first, before, line_before, reserved))

    def improve(
        self,
        first: Attempt,
        before: tuple[tuple[int, ...], tuple[Edit, ...]],
        line_before: str,
        reserved: Collection[Feature] = (),
    ) -> Program[Step]:
        """`before` is the row's tokens and edits ahead of the first attempt."""
        row, made, kept = self._attempts.row, [first], 0
        while self._may_retry(made[kept].step, len(made)):
            edits = [edit for edit in self._edits(made) if edit.feature not in reserved]
            resampling = self._options.steering == "resample"
            if not edits and not resampling:
                break
            self._retries_left -= 1
            row.rewind(*before)
            made.append((yield from self._attempts.make(edits, self._temperature * resampling)))
            old_lines = (made[0].step.text, line_before)
            if looks_better(made[-1].step, made[kept].step, old_lines, self._margin):
                kept = len(made) - 1
        if kept < len(made) - 1:
            row.restore(made[kept].end)
        steps = [replace(attempt.step, attempt=number) for number, attempt in enumerate(made)]
        return replace(steps.pop(kept), rejected=tuple(steps))

    def _may_retry(self, best: Step, attempts: int) -> bool:
        can_be_beaten = best.verdict.flagged and (best.risk or 0) > self._margin
        return can_be_beaten and self._retries_left > 0 and attempts <= self._options.retries

    def _edits(self, made: list[Attempt]) -> list[Edit]:
        watcher, generator = self._attempts.watcher, self._attempts.row.generator
        steering, force = self._options.steering, self._rule.force(len(made))
        if steering == "random":
            return matched_random(made, watcher.strengths, watcher.bank.d_sae, generator, force)
        return suppression(made, watcher.strengths, force) if steering == "repair" else []


def looks_better(retry: Step, best: Step, old_lines: Iterable[str], margin: float = 0) -> bool:
    """A lower risk, in new words."""
    if retry.risk is None or best.risk is None:
        return False
    return retry.risk < best.risk - margin and is_new(retry.text, old_lines)


def is_new(text: str, old_lines: Iterable[str]) -> bool:
    """The first attempt's words are no repair. Nor is a copy of the line before, though true."""
    return all(text.strip("= \n") != line.strip("= \n") for line in old_lines)
