"""One scorer, kept ready for many calls."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from circuits.checking.catalogue import catalogue_for
from circuits.checking.checker import Checked, check_all, prepared
from circuits.errors import CircuitsError
from circuits.scorers.scorer import StepScorer, score_steps
from circuits.solution import Solution
from circuits.trace import Verdict

if TYPE_CHECKING:
    from circuits.reasoner import Reasoner
    from circuits.signals.reading import Reader


class Judging:
    """Gives the verdicts of `circuits.check`, but has the model read each shared prompt once."""

    def __init__(self, scorer: StepScorer | str, reasoner: "Reasoner | None", anyway: bool) -> None:
        if not isinstance(scorer, StepScorer | str):
            raise CircuitsError(f"a scorer is a StepScorer or a name, not {type(scorer).__name__}")
        self._catalogue, self._anyway = catalogue_for(reasoner), anyway
        self._owned = isinstance(scorer, str)
        self.scorer = self._catalogue.scorer(scorer) if isinstance(scorer, str) else scorer

    @cached_property
    def _reader(self) -> "Reader":
        from circuits.signals.reading import Reader

        reasoner = self._catalogue.reasoner()
        return Reader(reasoner.model, reasoner.kit)

    def check(self, solutions: Sequence[Solution]) -> list[Checked]:
        if not self.scorer.needs:
            return list(check_all(solutions, self.scorer, self._catalogue.reasoner))
        solutions, checked = [prepared(solution) for solution in solutions], {}
        for number, reading in self._reader.read(solutions, self.scorer.needs):
            steps = [replace(e, unfamiliar="") if self._anyway else e for e in reading.evidence]
            solution = solutions[number]
            unread = [Verdict(None, note=reading.stopped)] * (len(solution.steps) - len(steps))
            checked[number] = Checked(solution, (*score_steps(self.scorer, steps), *unread))
        return [checked[number] for number in range(len(solutions))]

    def close(self) -> None:
        """A scorer that was given as an object is its owner's to close."""
        if self._owned:
            self.scorer.close()
