"""One scorer, kept ready for many calls."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from circuits.hashing import digest
from circuits.scorers.judge.scorer import Judge
from circuits.scorers.scorer import Scorer, StepScorer
from circuits.solution import Solution
from circuits.steering.checking.catalogue import Catalogue
from circuits.steering.checking.checker import Checked, check_all
from circuits.store import Store
from circuits.trace import Verdict


class Judging:
    """Gives the verdicts of `circuits.check`, but loads the scorer and the model only once."""

    def __init__(self, scorer: Scorer, catalogue: Catalogue, anyway: bool) -> None:
        self._reasoner, self._anyway = catalogue.reasoner, anyway
        self._card = catalogue.card
        self._owned = not isinstance(scorer, StepScorer)
        self.scorer = catalogue.scorer(scorer)

    def check(self, solutions: Sequence[Solution]) -> list[Checked]:
        if isinstance(self.scorer, Judge):
            self.scorer.examine()
        return list(check_all(solutions, self.scorer, self._reasoner, anyway=self._anyway))

    def verdicts(
        self, solutions: Sequence[Solution], store: Store
    ) -> tuple[list[tuple[Verdict, ...]], list[str]]:
        """Each is saved as it is known. With them, why a judge left some steps unanswered."""
        if isinstance(self.scorer, Judge):
            with self.scorer.keeping(store) as unanswered:
                return [checked.verdicts for checked in self.check(solutions)], unanswered
        if not self.scorer.spec and type(self.scorer).identity is StepScorer.identity:
            # Only its name is known of it, so nothing would tell that it has since been mended.
            return [checked.verdicts for checked in self.check(solutions)], []
        settings = self._settings()
        keys = [digest(settings, s.problem, s.steps, s.task, s.tokens) for s in solutions]
        stored: list[Any] = [store.get(key, itemgetter("verdicts")) for key in keys]
        missing = [number for number, kept in enumerate(stored) if kept is None]
        fresh = check_all(
            [solutions[n] for n in missing], self.scorer, self._reasoner, anyway=self._anyway
        )
        for number, checked in zip(missing, fresh, strict=True):
            stored[number] = [(v.risk, v.note, v.flagged) for v in checked.verdicts]
            if not any(verdict.failed for verdict in checked.verdicts):
                store.put(keys[number], {"verdicts": stored[number]})
        return [tuple(Verdict(r, note=n, flagged=f) for r, n, f in own) for own in stored], []

    def _settings(self) -> object:
        own = (self.scorer.identity, self.scorer.threshold, self._anyway)
        if not self.scorer.needs:
            return own
        reasoner = self._reasoner()
        prompts = {name: task.prompt.settings() for name, task in reasoner.kit.tasks.items()}
        return own, self._card(), str(reasoner.model.network.dtype), prompts

    def close(self) -> None:
        """A scorer that was given as an object is its owner's to close."""
        if self._owned:
            self.scorer.close()
