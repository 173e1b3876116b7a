"""One scorer for each task, as one."""

from collections.abc import Mapping, Sequence

from circuits.hashing import digest
from circuits.scorers.scorer import Evidence, StepScorer
from circuits.trace import Verdict


class ByTask(StepScorer):
    """Each member flags at its own threshold, unless this one is given another."""

    def __init__(self, name: str, members: Mapping[str, StepScorer], *, cautious: bool) -> None:
        """A `cautious` one gives no verdict on text unlike what the kit was fitted on."""
        self.name, self.members, self.cautious = name, dict(members), cautious
        self.needs = frozenset[str]().union(*(member.needs for member in members.values()))

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        verdicts = [Verdict(None, note=self._objection(step)) for step in steps]
        for task, member in self.members.items():
            rows = [n for n, s in enumerate(steps) if s.task == task and not self._objection(s)]
            for row, verdict in zip(rows, member.score([steps[n] for n in rows]), strict=True):
                verdicts[row] = verdict
        return list(map(self.reflagged, verdicts))

    def _objection(self, step: Evidence) -> str:
        if step.task not in self.members:
            return f"{self.name} was fitted on {', '.join(self.members)}, not on {step.task}"
        return step.unfamiliar if self.cautious else ""

    @property
    def identity(self) -> str:
        return digest({task: member.identity for task, member in self.members.items()})

    def close(self) -> None:
        for member in self.members.values():
            member.close()
