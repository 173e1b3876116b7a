"""Train a model on step signals with TRL: reward functions, and data sets of verified traces.

Nothing here imports TRL, and torch is loaded only for a scorer that needs it.
"""

from circuits.training.exporting import Exported, export
from circuits.training.rewards import OutcomeReward, RewardedSteps, StepReward

__all__ = ["Exported", "OutcomeReward", "RewardedSteps", "StepReward", "export"]
