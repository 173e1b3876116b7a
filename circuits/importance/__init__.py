"""Measure how much each step of a solution changes the chance of its answer.

Only `rank_scorers` needs torch to be imported, and it is imported when it is first used.
"""

from typing import TYPE_CHECKING

from circuits.importance.faithfulness import cue_test
from circuits.importance.measuring import advantage
from circuits.importance.summary import summary_tables
from circuits.importance.trajectory import Importance

if TYPE_CHECKING:
    from circuits.importance.study import rank_scorers

__all__ = ["Importance", "advantage", "cue_test", "rank_scorers", "summary_tables"]


def __getattr__(name: str) -> object:
    if name != "rank_scorers":
        raise AttributeError(f"module 'circuits.importance' has no attribute {name!r}")
    from circuits.importance.study import rank_scorers

    return rank_scorers
