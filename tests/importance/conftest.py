import pytest

from circuits.fitting.rollouts.values import Rollouts
from circuits.importance.trajectory import Importance
from circuits.solution import Solution


@pytest.fixture(scope="session")
def measured():
    """Makes the result for a solution whose prefixes reach the right answer so many times."""

    def make(wins, trials=50, reward=None, note="", **known):
        steps = (*(f"= {n} + 1" for n in range(len(wins) - 2)), "Answer: 4")
        right = bool(wins and wins[-1])
        usual = {"problem": "2 + 2", "steps": steps, "reference": "4", "correct": right}
        solution = Solution(**usual | {"answer": "4" if right else "5"} | known)
        answers = tuple(("4",) * won + ("5",) * (trials - won) for won in wins)
        return Importance.of(Rollouts(solution, answers, 0.8, note=note), reward)

    return make
