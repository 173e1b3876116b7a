"""One scorer, kept ready for many calls."""

from collections.abc import Sequence

from circuits.checking.catalogue import Catalogue
from circuits.checking.checker import Checked, check_all
from circuits.errors import CircuitsError
from circuits.scorers.scorer import StepScorer
from circuits.solution import Solution


class Judging:
    """Gives the verdicts of `circuits.check`, but loads the scorer and the model only once."""

    def __init__(self, scorer: StepScorer | str, catalogue: Catalogue, anyway: bool) -> None:
        if not isinstance(scorer, StepScorer | str):
            raise CircuitsError(f"a scorer is a StepScorer or a name, not {type(scorer).__name__}")
        self._reasoner, self._anyway = catalogue.reasoner, anyway
        self._owned = isinstance(scorer, str)
        self.scorer = catalogue.scorer(scorer) if isinstance(scorer, str) else scorer

    def check(self, solutions: Sequence[Solution]) -> list[Checked]:
        return list(check_all(solutions, self.scorer, self._reasoner, anyway=self._anyway))

    def close(self) -> None:
        """A scorer that was given as an object is its owner's to close."""
        if self._owned:
            self.scorer.close()
