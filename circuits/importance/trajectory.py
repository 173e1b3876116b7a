"""A solution's value from prefix to prefix, and what each step did to it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, Any

from circuits.display import draw
from circuits.fitting.rollouts.values import Reward, Rollouts
from circuits.importance.jumps import LEAST_CHANCE, jump_chances, segment
from circuits.importance.kinds import kinds_of
from circuits.solution import Solution
from circuits.statistics import Estimate, proportion
from circuits.text import as_typed

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


SHAPES = (
    *("high throughout", "never high", "sudden climb", "gradual climb", "sudden drop"),
    *("gradual drop", "fall and rise", "rise and fall", "unknown"),
)
HIGH = 0.8
_WIDE = 0.5
"""A value that is never high, and yet moves this far, is named for its movement."""
_SWING = 0.2
_SUDDEN = 2 / 3
"""Of the whole movement, in one step."""


def shape_of(values: Sequence[float], levels: Sequence[float]) -> str:
    """From the prefixes' values, and the levels of their segments."""
    if len(values) < 2:
        return "unknown"
    if min(levels) >= HIGH:
        return "high throughout"
    if max(levels) < HIGH and max(levels) - min(levels) < _WIDE:
        return "never high"
    moves = [(levels[b] - levels[a], a) for a, b in combinations(range(len(levels)), 2)]
    (rise, rise_from), (fall, fall_from) = max(moves), min(moves)
    if min(rise, -fall) > _SWING:
        return "fall and rise" if fall_from < rise_from else "rise and fall"
    sign = 1 if rise > -fall else -1
    # A slope may be cut into only two segments, so suddenness is read from the values.
    steepest = max(sign * (after - before) for before, after in pairwise(values))
    whole = max(rise, -fall, sign * (values[-1] - values[0]))
    pace = "sudden" if steepest >= _SUDDEN * whole else "gradual"
    return f"{pace} {'climb' if sign > 0 else 'drop'}"


@dataclass(frozen=True)
class StepImportance:
    """All but its text, kind and note are `None` if the model could not read the step."""

    text: str
    kind: str
    """`set-up`, `computation`, `checking` or `final answer`, by rule from the text."""
    value: float | None = None
    """The share of rewarded rollouts after the step."""
    interval: tuple[float, float] | None = None
    """Of the value: Wilson's, 95%."""
    advantage: float | None = None
    """The value less the one before the step. Neither is smoothed."""
    consequential: bool | None = None
    jump_chance: float | None = None
    """That the level changes here by more than 0.1. `None` within a segment."""
    note: str = ""


@dataclass(frozen=True)
class Importance:
    """Which steps of one solution mattered, under one reward."""

    rollouts: Rollouts = field(repr=False)
    reward: Reward
    values: tuple[Estimate, ...] = field(repr=False)
    """Of each prefix that was read: first the problem alone, and then after each step."""
    levels: tuple[float, ...] = field(repr=False)
    """For each of those prefixes, the pooled value of its segment."""
    steps: tuple[StepImportance, ...]
    shape: str

    @classmethod
    def of(cls, rollouts: Rollouts, reward: Reward | None = None) -> "Importance":
        """With no model. The reward is by default `correct` if there is a reference, or `self`."""
        solution = rollouts.solution
        reward = reward or ("self" if solution.reference is None else "correct")
        rewards = rollouts.rewards(reward)
        values = tuple(value for outcomes in rewards if (value := proportion(outcomes)))
        segments = segment(list(map(sum, rewards)), len(rewards[0])) if rewards else []
        levels = tuple(part.level for part in segments for _ in range(part.start, part.stop))
        steps = [
            StepImportance(text.strip(), kind, note=rollouts.note)
            for text, kind in zip(solution.steps, kinds_of(solution), strict=True)
        ]
        chances = jump_chances(segments)
        for n in range(len(values) - 1):
            steps[n] = _measured(steps[n], values[n], values[n + 1], chances.get(n))
        shape = shape_of([estimate.value for estimate in values], levels)
        return cls(rollouts, reward, values, levels, tuple(steps), shape)

    @property
    def solution(self) -> Solution:
        return self.rollouts.solution

    @property
    def start(self) -> float | None:
        """The value of the problem alone."""
        return self.values[0].value if self.values else None

    @property
    def deciding(self) -> int | None:
        """The number of the consequential step that moves the value most towards the outcome.

        That is up if the solution's own answer earns the reward, and down if it does not.
        """
        sign = 1 if self.rewarded else -1
        moves = {
            n: sign * (self.levels[n + 1] - self.levels[n])
            for n, step in enumerate(self.steps)
            if step.consequential
        }
        return max((n for n in moves if moves[n] > 0), key=moves.__getitem__, default=None)

    @property
    def rewarded(self) -> bool:
        """Whether its own answer earns the reward. If it is not graded, the last value tells."""
        if self.reward == "self" or self.solution.correct is not None:
            return self.reward == "self" or bool(self.solution.correct)
        return bool(self.levels) and self.levels[-1] >= 0.5

    @property
    def note(self) -> str:
        unanswered = self.reward == "self" and self.solution.answer is None
        own = "the solution gives no answer, so the rollouts that give none are rewarded"
        return "; ".join(filter(None, [self.rollouts.note, own * unanswered]))

    def figure(self) -> "Figure":
        """The values with their intervals, the segments, and the consequential steps."""
        return draw("values_figure", self)

    def to_record(self) -> dict[str, Any]:
        """The record of `circuits advantage --json`."""
        solution, first = self.solution, next(iter(self.values), None)
        return {
            "format_version": 1,
            "id": solution.id,
            "problem": solution.problem,
            "task": solution.task,
            "reference": solution.reference,
            "answer": solution.answer,
            "correct": solution.correct,
            "reward": self.reward,
            "rollouts": first.n if first else 0,
            "temperature": self.rollouts.temperature,
            "generated_tokens": self.rollouts.generated_tokens,
            "shape": self.shape,
            "deciding_step": self.deciding,
            "start": self.start,
            "start_interval": first and (first.low, first.high),
            "note": self.note,
            "steps": [asdict(step) for step in self.steps],
        }

    def __str__(self) -> str:
        lines = [as_typed(self.solution.problem.strip()), _line("start", self.start, None, "")]
        for step in self.steps:
            mark = "consequential" if step.consequential else ""
            lines.append(_line(mark, step.value, step.advantage, step.text))
        lines.append(f"{self.shape}, under the reward `{self.reward}`")
        return "\n".join([*lines, f"[{self.note}]"] if self.note else lines)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))


def _measured(
    step: StepImportance, before: Estimate, after: Estimate, chance: float | None
) -> StepImportance:
    return replace(
        step,
        value=after.value,
        interval=(after.low, after.high),
        advantage=round(after.value - before.value, 12),
        consequential=chance is not None and chance >= LEAST_CHANCE,
        jump_chance=chance,
        note="",
    )


def _line(mark: str, value: float | None, advantage: float | None, text: str) -> str:
    shown = "-" if value is None else f"{value:.2f}"
    change = "" if advantage is None else f"{advantage:+.2f}"
    return f"{mark:>13}  {shown:>4}  {change:>5}  {as_typed(text)}".rstrip()
