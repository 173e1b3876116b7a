"""A language model that is asked, from the text alone, whether a step decides the answer."""

from collections.abc import Sequence
from dataclasses import astuple

from circuits.hashing import digest
from circuits.scorers.judge.questions import Backend, Question, Wording
from circuits.scorers.scorer import Evidence, StepScorer
from circuits.trace import Verdict

_WORDING = Wording(
    "You read a solution one step at a time. A step is decisive if it changes which final answer "
    "the solution is likely to reach. Reply with one word, Yes or No.",
    "Is step {number} decisive? Yes or No?",
)


class ImportanceJudge(StepScorer):
    """Like every scorer it sees no later step. Its risk is the probability of Yes."""

    name = "importance-judge"

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        replies = self.backend.ask([Question(_WORDING, step.problem, step.steps) for step in steps])
        return [self.verdict(reply.yes, reply.note) for reply in replies]

    @property
    def identity(self) -> str:
        return digest(self.name, self.backend.identity, astuple(_WORDING))

    def close(self) -> None:
        self.backend.close()
