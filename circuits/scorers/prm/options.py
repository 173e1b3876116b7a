"""How a PRM is trained."""

import math
from dataclasses import dataclass

from circuits.errors import CircuitsError


@dataclass(frozen=True)
class PRMOptions:
    backbone: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A causal model, on the hub or in a folder."""
    epochs: int = 3
    layers: int | None = None
    """Train only the top this many. Those below run once, not in each epoch. `None` trains all."""
    depth: int | None = None
    """Keep only this many of the backbone's layers, from the bottom. `None` keeps all."""
    learning_rate: float = 3e-4
    """The peak, after a tenth of the updates. It then falls in a straight line to nothing."""
    batch: int = 8
    """Solutions in one update."""
    seed: int = 0
    outcome: bool = False
    """Trains an outcome reward model: every step is labelled by its solution's final answer."""

    def __post_init__(self) -> None:
        for name in ("epochs", "layers", "depth", "batch"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise CircuitsError(f"{name} must be at least 1, not {value}")
        if not 0 < self.learning_rate < math.inf:
            raise CircuitsError(f"the learning rate must be above 0, not {self.learning_rate}")
