"""Write one attempt at a step, with or without edits, and judge it from its live graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from circuits.attribution.live import LiveGraph, live_graph
from circuits.attribution.signature import live_signature
from circuits.model.engine import Program
from circuits.model.row import Row, Snapshot
from circuits.scorers.graph import NO_DETECTOR, Detector, live_suspects
from circuits.steering.steps import Writer
from circuits.trace import Edit, Feature, Step, Verdict
from transcoders import FeatureBank


@dataclass(frozen=True)
class Attempt:
    step: Step
    trace_live: Callable[[], LiveGraph]
    end: Snapshot
    """The row just after the step, for when this is the attempt that is kept."""

    @cached_property
    def graph(self) -> LiveGraph:
        return self.trace_live()


@dataclass(frozen=True)
class Watcher:
    """What it takes to judge the steps of one task."""

    writer: Writer
    bank: FeatureBank
    strengths: Mapping[Feature, float]
    """Of the error features."""
    detector: Detector | None
    """`None` in a kit that has none, and while its training steps are being gathered."""

    def verdict(self, graph: LiveGraph) -> Verdict:
        suspects = live_suspects(self.strengths, graph, self.bank.d_sae)
        if self.detector is None:
            return Verdict(None, suspects, NO_DETECTOR)
        return self.detector.verdict(live_signature(graph, self.bank.d_sae), suspects)


@dataclass
class Attempts:
    """Makes the attempts for one problem, in one row."""

    watcher: Watcher
    row: Row
    problem_length: int
    memory: dict[object, Attempt] | None = field(default=None, repr=False)
    """With a dictionary here, runs of one problem share the greedy attempts that they repeat."""

    def make(self, edits: Sequence[Edit] = (), temperature: float = 0.0) -> Program[Attempt]:
        """Write a step from where the row stands. The edits act on this step alone."""
        row, start = self.row, len(self.row.tokens) - 1
        memory = None if temperature else self.memory
        key = (tuple(row.tokens), row.edits, tuple(edits))
        if memory is not None and key in memory:
            row.restore(memory[key].end)
            return memory[key]
        placed = row.add_edits(replace(edit, start=start) for edit in edits)
        step, trace_live = yield from self._write(temperature)
        step = replace(step, edits=row.end_edits(placed))
        attempt = Attempt(step, trace_live, row.snapshot(start))
        if memory is not None:
            memory[key] = attempt
        return attempt

    def _write(self, temperature: float) -> Program[tuple[Step, Callable[[], LiveGraph]]]:
        """The step with its verdict, and how to get its live graph."""
        writer = self.watcher.writer
        draft = yield from writer.write(
            self.row, self.problem_length, temperature=temperature, record=True
        )
        graph = live_graph(writer.model.network, self.watcher.bank, draft.written)
        return replace(draft.step, verdict=self.watcher.verdict(graph)), lambda: graph
