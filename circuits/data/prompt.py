"""How a problem is put to the model."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

ORDINARY_STEP = 48
OWN = "own"
"""The one task of a kit that was made for other problems. The model gets them as they are."""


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
    style: Literal["lines", "words", "chat"] = field(default="lines", repr=False)
    """With `lines` a solution ends at a blank line, or at an answer that is a value. With `words`
    the answer may be any text. With `chat` it runs to the end of the turn, and may think first."""
    longest_step: int = field(default=ORDINARY_STEP, repr=False)
    """In tokens. A step may also be as long as its problem."""
    max_tokens: int | None = field(default=None, repr=False)
    """No further step begins once a solution has this many."""

    def after(self, start: str) -> "Prompt":
        """With a model's start token before it."""
        return replace(self, shared=start + self.shared)

    def settings(self) -> dict[str, Any]:
        """As it is stored."""
        usual = (("style", "lines"), ("longest_step", ORDINARY_STEP), ("max_tokens", None))
        return {k: v for k, v in asdict(self).items() if (k, v) not in usual}
