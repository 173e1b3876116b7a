"""What `rank_scorers` finds: how well each method finds the consequential steps, and its cost."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from circuits.errors import CircuitsError
from circuits.evaluation.table import Row, Table
from circuits.importance.trajectory import Importance, StepImportance
from circuits.statistics import Estimate, Floats, estimate

ROLLOUTS = "rollouts"


@dataclass(frozen=True)
class Cost:
    """The mean for one step, with the signals that the method needs."""

    milliseconds: float | None
    """`None` for the rollouts, which are not timed."""
    generated_tokens: float


def rollout_cost(results: Sequence[Importance]) -> Cost:
    steps = sum(len(result.values) - 1 for result in results)
    return Cost(None, sum(result.rollouts.generated_tokens for result in results) / steps)


def cost_table(costs: Mapping[str, Cost]) -> Table:
    rows = [
        Row([name, _time(cost), f"{cost.generated_tokens:,.0f}"]) for name, cost in costs.items()
    ]
    note = "A critic also needs rollouts to learn from, and its fitting is not timed."
    notes = [note] * any(name.endswith("-critic") for name in costs)
    return Table("The cost of a step", ("method", "ms", "generated tokens"), rows, notes)


def _time(cost: Cost) -> str:
    return "" if cost.milliseconds is None else f"{cost.milliseconds:,.1f}"


FEWEST = 10
"""A bootstrap over fewer units, or with fewer consequential steps, says little."""


@dataclass(frozen=True)
class Case:
    """A step whose value is known, and what each method made of it."""

    number: int
    """Within its solution, from 0."""
    step: StepImportance
    halves: Sequence[StepImportance]
    """The same step, as each half of the rollouts shows it. Empty with a single rollout."""
    task: str
    correct: bool | None
    unit: Hashable
    scores: Mapping[str, float | None]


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


@dataclass(frozen=True, repr=False)
class Finding:
    """On one part of the steps. Intervals are 95%, from a bootstrap over units."""

    part: Part
    steps: int
    consequential: int
    units: int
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
        notes = [counted]
        if min(self.units, self.consequential) < FEWEST:
            notes.append("With so few problems or consequential steps, distrust the intervals.")
        if not self.ceiling:
            notes.append("Half of the rollouts are too few for a ceiling.")
        return Table(str(self.part), header, rows, notes)

    def to_record(self) -> dict[str, Any]:
        record = asdict(self)
        del record["_resampled"]
        return record | {"leads": {name: asdict(lead) for name, lead in self._leads().items()}}

    def _leads(self) -> dict[str, Estimate]:
        others = [name for name in self.methods if name != self.best_text]
        return {name: self.lead(name) for name in others} if self.best_text else {}

    def __repr__(self) -> str:
        return f"{self.part}\n\n{self.table().markdown()}"


def _cells(figures: Figures) -> list[str]:
    return [f"{figures.pr_auc:.3f}", f"{figures.precision:.3f}", f"{figures.coverage:.0%}"]


@dataclass(frozen=True, repr=False)
class Study:
    findings: tuple[Finding, ...]
    """For each reward: all, right and wrong answers, then each task; with and without the
    final-answer step."""
    notes: tuple[str, ...]
    cases: Mapping[str, Sequence[Case]]
    """By reward, every step with its scores."""
    text_only: frozenset[str]
    """The methods that never look inside the model."""
    costs: Mapping[str, Cost]
    """By method, and of the rollouts."""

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

    def tables(self) -> list[Table]:
        """A task has its own only if there are several. The study's notes go with the first."""
        several = len({finding.part.task for finding in self.findings}) > 2
        first, *others = (f.table() for f in self.findings if several or not f.part.task)
        return [replace(first, notes=[*first.notes, *self.notes]), *others, cost_table(self.costs)]

    def to_record(self) -> dict[str, Any]:
        findings = [finding.to_record() for finding in self.findings]
        costs = {name: asdict(cost) for name, cost in self.costs.items()}
        return {"format_version": 1, "findings": findings, "costs": costs, "notes": [*self.notes]}

    def __str__(self) -> str:
        return "\n\n".join(f"{table.title}\n\n{table.markdown()}" for table in self.tables())

    def __repr__(self) -> str:
        return "\n\n".join([str(self.finding()), *self.notes])
