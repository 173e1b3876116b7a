"""What each method of a study spends on a step, beside what the rollouts spend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from circuits.evaluation.table import Row, Table
from circuits.importance.trajectory import Importance

ROLLOUTS = "rollouts"


@dataclass(frozen=True)
class Cost:
    """The mean for one step, with the signals that the method needs."""

    milliseconds: float | None
    """`None` for the rollouts, which are not timed."""
    generated_tokens: float


def rollout_cost(results: Sequence[Importance]) -> Cost:
    steps = sum(len(result.values) - 1 for result in results)
    return Cost(None, sum(result.rollouts.generated_tokens for result in results) / steps)


def cost_table(costs: Mapping[str, Cost]) -> Table:
    rows = [
        Row([name, _time(cost), f"{cost.generated_tokens:,.0f}"]) for name, cost in costs.items()
    ]
    note = "A critic also needs rollouts to learn from, and its fitting is not timed."
    notes = [note] * any(name.endswith("-critic") for name in costs)
    return Table("The cost of a step", ("method", "ms", "generated tokens"), rows, notes)


def _time(cost: Cost) -> str:
    return "" if cost.milliseconds is None else f"{cost.milliseconds:,.1f}"
