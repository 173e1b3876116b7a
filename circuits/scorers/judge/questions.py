"""What a judge is asked, and what any back end gives in return."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from circuits.errors import CircuitsError


class Known(NamedTuple):
    problem: str
    reference: str
    steps: tuple[str, ...]
    """All but the last are right."""
    wrong: bool


def _pair(problem: str, reference: str, *steps: str, false: str) -> tuple[Known, Known]:
    """The last step, and a false one in its place, so that only their truth tells them apart."""
    spoilt = (*steps[:-1], false)
    return Known(problem, reference, steps, False), Known(problem, reference, spoilt, True)


EXAM = (
    *_pair("What is 6 + 3?", "9", "6 + 3 = 9", false="6 + 3 = 700"),
    *_pair("What is 7 * 8?", "56", "7 * 8 = 56", false="7 * 8 = 54"),
    *_pair(
        "A jar holds 20 sweets, and Leo takes 6. How many are left?",
        *("14", "20 - 6 = 14"),
        false="20 - 6 = 31",
    ),
    *_pair(
        "A hall has 5 rows of 9 chairs. How many chairs is that?",
        *("45", "5 * 9 = 45"),
        false="5 * 9 = 40",
    ),
    *_pair("What is (4 + 7) * 2?", "22", "4 + 7 = 11", "11 * 2 = 22", false="11 * 2 = 26"),
    *_pair(
        "Ida buys 3 books at $8 each and a map for $5. How much does she pay?",
        *("29", "3 * 8 = 24", "24 + 5 = 29"),
        false="24 + 5 = 92",
    ),
)
"""Steps of known truth, which a judge must get right before its word is taken on any other. They
are easy, so passing shows only that it tells a true sum from a false one."""


@dataclass(frozen=True)
class Wording:
    instructions: str
    question: str
    """It follows the steps. `{number}` is the last one's."""
    yes_is_wrong: bool = False
    examples: tuple[tuple[str, tuple[str, ...], str], ...] = ()
    """Each is a problem, its steps and the reply. They are shown as earlier turns."""


_CORRECT = (
    "You check a solution one step at a time. A step is correct if its arithmetic and logic "
    "follow from the problem and the steps before it. Reply with one word, Yes or No."
)
_IS_CORRECT = "Is step {number} correct? Yes or No?"
WORDINGS = {
    "correct": Wording(_CORRECT, _IS_CORRECT),
    "mistake": Wording(
        "You look for mistakes in a solution, one step at a time: wrong arithmetic, wrong logic "
        "or a misreading of the problem. Reply with one word, Yes or No.",
        "Is there a mistake in step {number}? Yes or No?",
        yes_is_wrong=True,
    ),
    "examples": Wording(
        _CORRECT,
        _IS_CORRECT,
        examples=(
            ("Mia has 4 bags of 6 pears. How many pears is that?", ("Pears: 4 * 6 = 24",), "Yes"),
            ("(9 - 2) * (1 + 4)", ("= 7 * (1 + 4)", "= 7 * 6"), "No"),
            ("A bus has 31 riders, and 8 get off. How many stay?", ("Riders: 31 + 8 = 39",), "No"),
            ("not (True and False)", ("= not False", "= True"), "Yes"),
        ),
    ),
}


@dataclass(frozen=True)
class Question:
    """Whether the last of the steps is right."""

    wording: Wording
    problem: str
    steps: tuple[str, ...]
    reference: str | None = None

    def messages(self, plain: Callable[[str], str]) -> list[dict[str, str]]:
        """`plain` keeps special tokens out. There is no system turn, which some models refuse."""
        turns = []
        for problem, steps, reply in self.wording.examples:
            turns += [Question(self.wording, problem, steps)._text(), reply]
        turns.append(plain(self._text()))
        turns[0] = f"{self.wording.instructions}\n\n{turns[0]}"
        roles = ("user", "assistant")
        return [{"role": roles[n % 2], "content": text} for n, text in enumerate(turns)]

    def _text(self) -> str:
        lines = [f"Problem: {self.problem.strip()}"]
        if self.reference is not None:
            lines.append(f"The right final answer: {self.reference.strip()}")
        lines += [f"Step {number}: {step.strip()}" for number, step in enumerate(self.steps, 1)]
        return "\n".join([*lines, self.wording.question.format(number=len(self.steps))])


@dataclass(frozen=True)
class Reply:
    yes: float | None
    """The probability of yes against no. `None` if the reply is neither."""
    note: str = ""
    ask_again: bool = False
    """Whether it failed in a way that may pass."""


class Backend(ABC):
    """A language model that answers yes or no."""

    name: str
    """The model's, as its labels record it."""
    shares_work: bool = False
    """Whether the steps of a solution cost less when they are asked about together."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """Changes whenever its replies would."""

    @abstractmethod
    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        """One reply for each, in order."""

    def ask_each(
        self, questions: Sequence[Question], keep: Callable[[Question, Reply], None]
    ) -> None:
        """For a long run: `keep` gets each reply as soon as it is known, from any thread."""
        for question, reply in zip(questions, self.ask(questions), strict=True):
            keep(question, reply)

    def complete(self, request: str) -> str:
        """Its short reply to any request."""
        raise CircuitsError(f"{self.name} answers only yes or no")

    def close(self) -> None:  # noqa: B027
        """End any connection that it keeps."""
