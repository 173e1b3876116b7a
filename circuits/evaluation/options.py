"""What is compared, and on how much."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral

from circuits.errors import CircuitsError, each, expect, listed
from circuits.scorers.scorer import Scorer
from circuits.solution import Solution


@dataclass(frozen=True)
class CompareOptions:
    scorers: Sequence[Scorer] = ("cheap",)
    """Names, files, functions or scorers. `cheap` is `all` but the costly ones and the PRM."""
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
    """Test sets of labelled solutions, by name. With no `train` and no `tasks` they are
    cross-validated by problem, and otherwise nothing is trained or tuned on them."""
    train: Sequence[Solution] = ()
    """Labelled solutions to train and tune on, in place of generated ones."""
    disagreements: int = 8
    """How many of the steps on which the scorers disagree get a graph in the report."""
    alternatives: int = 3
    """At so many close calls of a generated step, another attempt is tried to pair it with."""
    anyway: bool = False
    """Scorers judge text unlike what they were fitted on too, as they do with that in `check`."""

    def __post_init__(self) -> None:
        if not isinstance(self.test, Mapping):
            raise CircuitsError(
                'test holds lists of solutions by name, as in {"mine": solutions}, and is a '
                f"{type(self.test).__name__}"
            )
        tests = {
            str(name): each(own, Solution, "test solutions") for name, own in self.test.items()
        }
        object.__setattr__(self, "test", tests)
        object.__setattr__(self, "train", each(self.train, Solution, "training solutions"))
        object.__setattr__(self, "scorers", listed(self.scorers, "scorers"))
        for name in (own.name for own in fields(self) if own.type is int):
            expect(getattr(self, name), Integral, name)
        for name in ("steps", "subset", "train_steps", "validation_steps"):
            if getattr(self, name) < 1:
                raise CircuitsError(f"{name} is {getattr(self, name)}, and must be at least 1")
        for name in ("disagreements", "alternatives"):
            if getattr(self, name) < 0:
                raise CircuitsError(f"the number of {name} cannot be negative")
        if self.tasks is not None:
            each(self.tasks, str, "tasks")
        for name, solutions in (*self.test.items(), ("training", self.train)):
            if (solutions or name != "training") and not any(s.labelled_steps() for s in solutions):
                raise CircuitsError(f"the {name} solutions have no labelled step")

    @property
    def cross_validates(self) -> bool:
        return bool(self.test) and not (self.train or self.tasks)
