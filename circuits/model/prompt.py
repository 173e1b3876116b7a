"""How a problem is put to the model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prompt:
    """The model reads `shared + lead + problem + close`, and then writes one step a line."""

    shared: str
    """The same for every problem, and so computed once. It may hold special tokens."""
    lead: str = " "
    close: str = "\n"
    """It may hold special tokens; the problem never does."""
    max_steps: int = 12
    """For a problem of ordinary length. A long one is allowed more."""
