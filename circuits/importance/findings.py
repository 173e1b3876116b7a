"""What `rank_scorers` finds: how well each method finds the consequential steps."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from circuits.errors import CircuitsError
from circuits.evaluation.metrics import Floats, estimate
from circuits.evaluation.statistics import Estimate
from circuits.evaluation.table import Row, Table


@dataclass(frozen=True)
class Part:
    """Which steps are ranked."""

    reward: str
    correct: bool | None = None
    """Those of right answers, or of wrong ones. `None` is of all."""
    final_answer: bool = True
    """Whether the steps that give the final answer are among them."""
    task: str | None = None

    def __str__(self) -> str:
        answers = {None: "all", True: "right", False: "wrong"}[self.correct]
        final = "with" if self.final_answer else "without"
        return (
            f"reward {self.reward}, {self.task or 'all tasks'}, {answers} answers, "
            f"{final} the final-answer step"
        )


@dataclass(frozen=True)
class Figures:
    pr_auc: Estimate
    precision: Estimate
    """In the top steps."""
    coverage: float
    """The share of steps with a score."""


@dataclass(frozen=True)
class Finding:
    """On one part of the steps. Intervals are 95%, from a bootstrap over units."""

    part: Part
    steps: int
    consequential: int
    top: float
    """The percentage of steps among which precision is taken."""
    message: str = ""
    """Why there are no figures, if there are none."""
    methods: Mapping[str, Figures] = field(default_factory=dict)
    """The best first."""
    chance: Figures | None = None
    """Of a constant score. Its precision is the base rate."""
    ceiling: Figures | None = None
    """Of half of the rollouts, in finding the steps that the other half finds consequential."""
    best_text: str | None = None
    """Of the methods that never look inside the model. It is chosen on these same steps."""
    _resampled: Mapping[str, Floats] = field(default_factory=dict, repr=False, compare=False)

    def lead(self, method: str, over: str | None = None) -> Estimate:
        """The paired difference in PR-AUC, by default over the best text-only method."""
        pair = (method, over or self.best_text or "a text-only method")
        if missing := [name for name in pair if name not in self.methods]:
            raise CircuitsError(self.message or f"there are no figures for {missing[0]}")
        return estimate(self._resampled[pair[0]] - self._resampled[pair[1]], self.steps)

    def table(self) -> Table:
        header = ["method", "PR-AUC", f"precision in the top {self.top:g}%", "cover"]
        counted = f"{self.consequential:,} of the {self.steps:,} steps are consequential."
        if self.message:
            return Table(str(self.part), header, [], [counted, f"No figures: {self.message}."])
        leads = {name: f"{lead:+.3f}" for name, lead in self._leads().items()}
        listed = {"split-half ceiling": self.ceiling, **self.methods, "chance": self.chance}
        rows = [
            Row([name, *_cells(figures), *[leads.get(name, "")] * bool(leads)])
            for name, figures in listed.items()
            if figures
        ]
        header += [f"lead over {self.best_text}"] * bool(leads)
        notes = [counted, *["Half of the rollouts are too few for a ceiling."] * (not self.ceiling)]
        return Table(str(self.part), header, rows, notes)

    def to_record(self) -> dict[str, Any]:
        record = asdict(self)
        del record["_resampled"]
        return record | {"leads": {name: asdict(lead) for name, lead in self._leads().items()}}

    def _leads(self) -> dict[str, Estimate]:
        others = [name for name in self.methods if name != self.best_text]
        return {name: self.lead(name) for name in others} if self.best_text else {}

    def __str__(self) -> str:
        return f"{self.part}\n\n{self.table().markdown()}"


def _cells(figures: Figures) -> list[str]:
    return [f"{figures.pr_auc:.3f}", f"{figures.precision:.3f}", f"{figures.coverage:.0%}"]


@dataclass(frozen=True, repr=False)
class Study:
    findings: tuple[Finding, ...]
    """For each reward: all, right and wrong answers, then each task; with and without the
    final-answer step."""
    notes: tuple[str, ...] = ()

    def finding(
        self,
        reward: str | None = None,
        *,
        correct: bool | None = None,
        final_answer: bool = True,
        task: str | None = None,
    ) -> Finding:
        """By default on all steps, under `correct` if any solution has a reference."""
        part = Part(reward or self.findings[0].part.reward, correct, final_answer, task)
        for finding in self.findings:
            if finding.part == part:
                return finding
        raise CircuitsError(f"the study has nothing on: {part}")

    def to_record(self) -> dict[str, Any]:
        findings = [finding.to_record() for finding in self.findings]
        return {"format_version": 1, "findings": findings, "notes": list(self.notes)}

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.findings), *self.notes])

    def __repr__(self) -> str:
        return "\n\n".join([str(self.finding()), *self.notes])
