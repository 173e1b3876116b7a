from .faithfulness import cue_test
from .measuring import advantage
from .study import rank_scorers
from .summary import summary_tables
from .trajectory import Importance

__all__ = ["Importance", "advantage", "cue_test", "rank_scorers", "summary_tables"]
