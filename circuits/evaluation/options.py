"""What is compared, and on how much."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from circuits.errors import CircuitsError
from circuits.scorers.scorer import StepScorer
from circuits.solution import Solution


@dataclass(frozen=True)
class CompareOptions:
    scorers: Sequence[str | StepScorer] = ("cheap",)
    """Names, files or scorers. `all` is every one, `cheap` all but the costly ones and the PRM."""
    tasks: Sequence[str] | None = None
    """By default the kit's and `planning`, or none if `test` is given."""
    steps: int = 100
    """The fewest labelled test steps for each task. Planning gets a fifth, and at least 20."""
    subset: int = 30
    """How many of those the costly scorers see. They are tuned on a third as many."""
    train_steps: int = 200
    validation_steps: int = 80
    seed: int = 1000
    """Draws the test problems."""
    test: Mapping[str, Sequence[Solution]] = field(default_factory=dict)
    """Further test sets of labelled solutions, by name. Nothing is trained or tuned on them."""
    train: Sequence[Solution] = ()
    """Labelled solutions to train and tune on, in place of generated ones."""
    disagreements: int = 8
    """How many of the steps on which the scorers disagree get a graph in the report."""
    alternatives: int = 3
    """At so many close calls of a generated step, another attempt is tried to pair it with."""
    anyway: bool = False
    """Scorers judge text unlike what they were fitted on too, as they do with that in `check`."""

    def __post_init__(self) -> None:
        for name in ("steps", "subset", "train_steps", "validation_steps"):
            if getattr(self, name) < 1:
                raise CircuitsError(f"{name} is {getattr(self, name)}, and must be at least 1")
        for name in ("disagreements", "alternatives"):
            if getattr(self, name) < 0:
                raise CircuitsError(f"the number of {name} cannot be negative")
        if isinstance(self.scorers, str) or isinstance(self.tasks, str):
            raise CircuitsError("scorers and tasks are lists of names")
        for name, solutions in (*self.test.items(), ("training", self.train)):
            if (solutions or name != "training") and not any(s.labelled_steps() for s in solutions):
                raise CircuitsError(f"the {name} solutions have no labelled step")
