"""Roll solutions out, and measure each step's advantage."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from circuits.errors import CircuitsError
from circuits.fitting.rollouts.values import Reward, RolloutOptions, Rollouts
from circuits.importance.trajectory import Importance
from circuits.solution import Solution
from circuits.trace import Trace

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner


def advantage(
    solutions: Iterable[Solution | Trace],
    options: RolloutOptions = RolloutOptions(),
    reasoner: "Reasoner | None" = None,
    *,
    reward: Reward | None = None,
    work: str | Path | None = None,
) -> Iterator[Importance]:
    """Yields the results in the order given. The default kit is loaded if there is no reasoner.

    The reward is by default `correct` for a solution with a reference answer, and `self` for one
    without. Rollouts are saved in `work`, where they serve both rewards.
    """
    if isinstance(solutions, Solution | Trace | str):
        raise CircuitsError("advantage takes a list of solutions, such as read_solutions gives")
    check_reward(given := list(solutions), reward)
    from circuits.fitting.rollouts.sampler import roll_out

    return (Importance.of(one, reward) for one in roll_out(given, options, reasoner, work=work))


def check_reward(solutions: Iterable[Solution | Trace], reward: Reward | None) -> None:
    """Refuses now what would be refused once the rollouts were paid for."""
    if reward is None:
        return
    for given in solutions:
        solution = Solution.of_trace(given) if isinstance(given, Trace) else given
        # The answer of a solution that is known to be right serves as its reference.
        known = solution.answer if solution.correct else None
        reference = known if solution.reference is None else solution.reference
        Rollouts(replace(solution, reference=reference), (), 1.0).rewards(reward)
