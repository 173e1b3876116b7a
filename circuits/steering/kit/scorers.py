"""A kit's two circuit detectors, as step scorers."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy
from typing import TYPE_CHECKING

from circuits.attribution.live import LiveGraph
from circuits.attribution.signature import Signature, live_signature
from circuits.errors import CircuitsError
from circuits.hashing import digest
from circuits.scorers.graph import NO_DETECTOR, live_suspects, rank_suspects
from circuits.scorers.locator import Locator
from circuits.scorers.scorer import Evidence, StepScorer
from circuits.trace import Feature, Verdict

if TYPE_CHECKING:
    from circuits.steering.kit.contents import Kit, TaskKit


class _KitScorer(StepScorer):
    """Each task has its own threshold, in the kit."""

    def __init__(self, kit: "Kit") -> None:
        self.kit = kit

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        return [self._score(step) for step in steps]

    def _score(self, step: Evidence) -> Verdict:
        if step.unfamiliar or step.task not in self.kit.tasks:
            return Verdict(None, note=step.unfamiliar or self.kit.lacks(step.task))
        return self.reflagged(self._detect(step, self.kit.tasks[step.task]))

    @abstractmethod
    def _detect(self, step: Evidence, fitted: "TaskKit") -> Verdict: ...

    @property
    def identity(self) -> str:
        pairs = [(own.detector, own.whole_graph_detector) for own in self.kit.tasks.values()]
        parts = [(d.tensors(), d.threshold) for pair in pairs for d in pair if d]
        return digest(self.name, parts)


def _needs(tasks: Iterable["TaskKit"]) -> frozenset[str]:
    detectors = (fitted.detector for fitted in tasks if fitted.detector)
    return frozenset("positions" if isinstance(own, Locator) else "live" for own in detectors)


class GraphScorer(_KitScorer):
    """The kit's own detector: for each task, a locator or a classifier of the live graph."""

    name = "graph"

    def __init__(self, kit: "Kit") -> None:
        super().__init__(kit)
        self.needs = _needs(kit.tasks.values())

    def for_task(self, task: str) -> "GraphScorer":
        """A copy that needs only what that task's detector reads."""
        own = copy(self)
        own.needs = _needs([self.kit.fitted(task)])
        return own

    def _detect(self, step: Evidence, fitted: "TaskKit") -> Verdict:
        if fitted.detector is None:
            return Verdict(None, note=NO_DETECTOR)
        if isinstance(fitted.detector, Locator):
            return fitted.detector.verdict(step.signals["positions"])
        graph, d_sae = LiveGraph.from_tensors(step.signals["live"], "graph"), self.kit.bank.d_sae
        suspects = live_suspects(fitted.strengths, graph, d_sae)
        return fitted.detector.verdict(live_signature(graph, d_sae), suspects)


class WholeGraphScorer(_KitScorer):
    name, needs = "whole-graph", frozenset({"whole"})

    def __init__(self, kit: "Kit") -> None:
        if not any(fitted.whole_graph_detector for fitted in kit.tasks.values()):
            raise CircuitsError("the kit has no whole-graph detector")
        super().__init__(kit)

    def _detect(self, step: Evidence, fitted: "TaskKit") -> Verdict:
        if fitted.whole_graph_detector is None:
            return Verdict(None, note=f"the kit has no whole-graph detector for {step.task}")
        whole = step.signals["whole"]
        influence = {Feature(layer, index): value for layer, index, value in whole["influence"]}
        suspects = rank_suspects(fitted.strengths, influence)
        return fitted.whole_graph_detector.verdict(Signature(whole["statistics"]), suspects)
