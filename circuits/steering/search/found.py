"""What a search gives back. Plain data."""

from dataclasses import dataclass
from typing import Any

from circuits.records import summary
from circuits.trace import Trace


@dataclass(frozen=True)
class Found:
    trace: Trace
    """The solution that was chosen."""
    strategy: str
    answers: tuple[str | None, ...]
    """Of all that it was chosen from."""
    budget: int
    """The `samples` that this problem was given."""
    generated_tokens: int
    """All that the search wrote, as if each sample had been written and repaired on its own."""
    computed_tokens: int
    """Less those that samples had in common, which the model ran once."""
    seconds: float
    """This problem's share of the batch's time."""
    scoring_seconds: float
    """The part of that which went on scoring first attempts."""

    def to_record(self) -> dict[str, Any]:
        """The record of `circuits search --json`."""
        own = {name: value for name, value in vars(self).items() if name != "trace"}
        return summary(self.trace) | own | {"answers": list(self.answers)}

    @property
    def cost(self) -> str:
        return f"The search ({self.strategy}) wrote {self.generated_tokens:,} tokens"

    def __str__(self) -> str:
        return f"{self.trace}\n{self.cost}"
