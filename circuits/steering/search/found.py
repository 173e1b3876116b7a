"""What a search gives back. Plain data."""

from dataclasses import asdict, dataclass
from typing import Any

from circuits.display import draw
from circuits.records import summary
from circuits.text import as_typed
from circuits.trace import Trace

_MOST_LINES = 10


@dataclass(frozen=True)
class TriedStep:
    text: str
    risk: float | None
    status: str
    """As `Step.status`."""


@dataclass(frozen=True)
class TriedPath:
    """A solution, or the start of one, that the search went no further with."""

    steps: tuple[TriedStep, ...]
    shared: int
    """How many of its first steps are those of the path that is listed before it."""
    chance: float | None
    """That every step is right. `None` if no step has a verdict."""
    answer: str | None
    votes: int
    """How many of the solutions that the choice was made from took this path."""
    fate: str
    """`chosen`; `finished`, and not chosen; `no answer`; `refuted` at its last step; `repeats` an
    earlier step; or `set aside` for a likelier path, or for want of budget."""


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
    paths: tuple[TriedPath, ...]
    """All that were tried. The chosen one is first, and those that begin alike stand together."""
    stopped: str
    """Why the search ended."""

    def to_record(self) -> dict[str, Any]:
        """The record of `circuits search --json`."""
        own = {name: value for name, value in vars(self).items() if name != "trace"}
        paths = [asdict(path) | {"steps": list(map(asdict, path.steps))} for path in self.paths]
        return summary(self.trace) | own | {"answers": list(self.answers), "paths": paths}

    @property
    def account(self) -> str:
        """One sentence on what it spent, and why it stopped."""
        paths = f"{len(self.paths):,} path{'s' * (len(self.paths) != 1)}"
        return (
            f"The search ({self.strategy}) wrote {self.generated_tokens:,} tokens on {paths}, "
            f"and stopped because {self.stopped}."
        )

    def path_lines(self) -> list[str]:
        """The best paths, each with the step at which it leaves those that are shown above it."""
        ranked = sorted(enumerate(self.paths), key=lambda pair: _standing(pair[1]), reverse=True)
        numbers = sorted(number for number, _ in ranked[:_MOST_LINES])
        lines = [f"{'path':>6}  {'fate':<9}  chance  votes  answer, and where it turns off"]
        for above, number in zip([0, *numbers], numbers, strict=False):
            fork = min((path.shared for path in self.paths[above + 1 : number + 1]), default=None)
            lines.append(_line(number, self.paths[number], fork))
        if more := len(self.paths) - len(numbers):
            lines.append(f"  and {more:,} more, which the JSON and the page have")
        return lines

    def __str__(self) -> str:
        return "\n".join([str(self.trace), self.account, *self.path_lines()])

    def _repr_html_(self) -> str:
        return draw("found_html", self)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))


def _standing(path: TriedPath) -> tuple[bool, int, float]:
    return path.fate == "chosen", path.votes, path.chance or 0


def _line(number: int, path: TriedPath, fork: int | None) -> str:
    chance = "-" if path.chance is None else f"{path.chance:.2f}"
    words = path.answer or "-"
    if fork is not None:
        step = path.steps[fork]
        risk = "" if step.risk is None else f" (risk {step.risk:.2f})"
        words += f"  step {fork}{risk}: {step.text}"
    return f"{number:>6}  {path.fate:<9}  {chance:>6}  {path.votes:>5}  {as_typed(words)}"
