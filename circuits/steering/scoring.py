"""The scorer that judges a run's attempts, and what it needs the engine to keep."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from circuits.errors import CircuitsError
from circuits.model.engine import Program
from circuits.scorers.scorer import Evidence, Signal, StepScorer, score_steps
from circuits.scorers.signals.gathering import check_needs, gather, to_keep
from circuits.scorers.signals.state import StepState
from circuits.trace import Trace, Verdict


@dataclass(frozen=True)
class Scoring:
    scorer: StepScorer
    graph_nodes: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.scorer, StepScorer):
            raise CircuitsError(f"expected a StepScorer or its name, not {self.scorer!r}")
        check_needs(self.scorer.needs)

    @cached_property
    def keeps(self) -> dict[str, Any]:
        return to_keep(self.scorer.needs)

    @property
    def by_the_kit(self) -> bool:
        """Whether it is the kit's own detector, for which the kit's retry rules were tuned."""
        return self.scorer.name == "graph"

    def judge(
        self, trace: Trace, text: str, step_state: StepState
    ) -> Program[tuple[Verdict, Mapping[str, Signal]]]:
        """The step `text` follows `trace`."""
        signals = yield from gather(step_state, self.scorer.needs)
        texts = (*(step.text for step in trace.steps), text)
        evidence = Evidence(trace.problem, texts, trace.task, signals, trace.note)
        return score_steps(self.scorer, [evidence])[0], signals
