"""The user's problems and labelled solutions, shared out among the stages of fitting."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from circuits.data.problem import Problem
from circuits.data.prompt import OWN
from circuits.data.readers.bad_records import sift
from circuits.data.readers.problems import read_problems
from circuits.data.readers.solutions import read_solutions
from circuits.data.tasks.catalogue import recognise
from circuits.errors import CircuitsError, each
from circuits.fitting.given import labelled, references
from circuits.fitting.own_prompt import EXAMPLES, closed
from circuits.hashing import digest
from circuits.solution import Solution

FEWEST = 40
"""Problems, or else labelled solutions."""
_MOST_SOLVED = 160
"""Problems that error features are learned on. Further time is better spent on the detector."""
_MOST_HELD = 300
"""Problems that are kept for validation."""
_MOST_WORKED = 100
"""Worked solutions that get planted slips. Those are easy, and more of them crowd out the rest."""


@dataclass(frozen=True)
class OwnData:
    """Each list is shuffled, so that any beginning of it is a sample."""

    examples: list[Problem]
    """For the prompt."""
    problems: list[Problem]
    """Their ids are their places."""
    names: dict[str, str | int]
    """The user's own id for each problem's text."""
    solutions: list[Problem]
    labelled_by: str
    quoted: tuple[Problem, ...] = ()
    """For the feature cards, in place of `problems`."""

    @classmethod
    def of(cls, problems: Any, solutions: Any, limit: int | None, seed: int) -> "OwnData":
        """Either may be `None`."""
        usable = [] if problems is None else _usable(problems)
        read = [] if solutions is None else _read(solutions, Solution, read_solutions)
        given = labelled(read := each(read, Solution, "solutions"))
        for own in (usable, given):
            random.Random(seed).shuffle(own)
        if solutions is not None and len(given) < (1 if usable else FEWEST):
            raise CircuitsError(
                f"{len(given)} different solutions have labels on their steps: give "
                f"{1 if usable else FEWEST} or more, or make labels with `circuits label`"
            )
        examples = sorted(usable, key=lambda problem: not problem.solution)[:EXAMPLES]
        rest = [problem for problem in usable if problem not in examples][:limit]
        rest = [replace(problem, id=str(number)) for number, problem in enumerate(rest)]
        by = " and ".join(sorted({s.labelled_by or "an unnamed source" for s in read if s.labels}))
        return cls(examples, rest, {p.text: p.id for p in usable}, given[:limit], by)

    def quoting(self, problems: Any) -> "OwnData":
        read = each(_read(problems, Problem, read_problems), Problem, "the problems to quote")
        if not (texts := dict.fromkeys(problem.text.strip() for problem in read)):
            raise CircuitsError("there is no problem to quote")
        return replace(self, quoted=tuple(Problem(t, digest(t), task=OWN) for t in texts))

    def stages(
        self, share: float = 1, training: float | None = None, *, worked: bool = False
    ) -> dict[str, list[Problem]]:
        """On a `share` of the data, of which up to a fifth is for validation. The detector trains
        on the rest of the share `training`. With `worked` it also reads the problems' solutions.

        `labelled` and `references` are written solutions.
        """
        training = share if training is None else training
        some = _first(self.problems, share)
        cut = min(len(some) // 5, _MOST_HELD)
        validation, train = some[:cut], some[cut:]
        walked = _first(self.problems, training, len(validation) + FEWEST // 2)[len(validation) :]
        held = self._held_out(share, validation)
        trained = [given for given in self.solutions if key_of(given) not in held]
        measured = [given for given in self.solutions if key_of(given) in held]
        return {
            "corpus": train,
            "error_features": train[: min(len(train) // 2, _MOST_SOLVED)],
            "detector": walked,
            "validation": validation,
            "references": references(walked[:_MOST_WORKED]) * worked,
            "references-validation": references(validation[:_MOST_WORKED]) * worked,
            "labelled-corpus": _first(trained, share),
            "labelled": _first(trained, training),
            "labelled-validation": measured,
        }

    def _held_out(self, share: float, validation: Sequence[Problem]) -> set[str]:
        """A labelled solution goes where its problem goes, so that none is in two splits."""
        posed = set(map(key_of, (*self.examples, *self.problems)))
        others = [key for key in dict.fromkeys(map(key_of, self.solutions)) if key not in posed]
        some = _first(others, share)
        return {*map(key_of, validation), *some[: len(some) // 5]}


def _first(items: list[Any], share: float, fewest: int = FEWEST) -> list[Any]:
    return items[: max(math.ceil(share * len(items)), fewest)]


def key_of(problem: Problem) -> str:
    return " ".join(problem.text.split())


def _read(given: Any, kind: type, reader: Any) -> Iterable[Any]:
    """A list of the kind itself, or whatever the reader takes."""
    given = list(given) if isinstance(given, Iterator) else given
    is_read = isinstance(given, list | tuple) and any(isinstance(own, kind) for own in given)
    return list(given if is_read else reader(given))


def _usable(given: Any) -> list[Problem]:
    """Each once, so that none is in two splits."""

    def check(problem: Problem) -> None:
        if not isinstance(problem, Problem) or problem.answer is None:
            raise CircuitsError("fitting needs each problem's answer, and this one has none")
        recognise(problem.text, OWN)

    usable: list[Problem] = sift(list(_read(given, Problem, read_problems)), check)
    if len(distinct := {key_of(problem): problem for problem in usable}) < FEWEST:
        raise CircuitsError(f"there are {len(distinct)} different problems: give {FEWEST} or more")
    return [closed(replace(p, text=p.text.strip(), task=OWN)) for p in distinct.values()]
