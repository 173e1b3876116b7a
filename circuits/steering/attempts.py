"""Write one attempt at a step, with or without edits, and judge it from its live graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from circuits.attribution.live import LiveGraph, live_graph
from circuits.attribution.signature import live_signature
from circuits.model.editing import places
from circuits.model.engine import Program
from circuits.model.row import Row, Snapshot
from circuits.scorers.graph import Detector, rank_suspects
from circuits.steering.steps import Writer
from circuits.trace import Edit, Feature, Step, Verdict
from transcoders import Bank


@dataclass(frozen=True)
class Attempt:
    step: Step
    graph: LiveGraph
    end: Snapshot
    """The row just after the step, for when this is the attempt that is kept."""


@dataclass(frozen=True)
class Watcher:
    """What it takes to judge the steps of one task."""

    writer: Writer
    bank: Bank
    strengths: Mapping[Feature, float]
    """Of the error features."""
    detector: Detector | None
    """`None` while its training steps are being gathered."""

    def verdict(self, graph: LiveGraph) -> Verdict:
        table = graph.by_feature(graph.features.abs().sum(0), self.bank.d_sae, "sum")
        effects = dict(zip(self.strengths, table[places(self.strengths)].tolist(), strict=True))
        suspects = rank_suspects(self.strengths, effects)
        if self.detector is None:
            return Verdict(None, suspects)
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
        row, writer, start = self.row, self.watcher.writer, len(self.row.tokens) - 1
        memory = None if temperature else self.memory
        key = (tuple(row.tokens), row.edits, tuple(edits))
        if memory is not None and key in memory:
            row.restore(memory[key].end)
            return memory[key]
        placed = row.add_edits(replace(edit, start=start) for edit in edits)
        draft = yield from writer.write(
            row, self.problem_length, temperature=temperature, record=True
        )
        graph = live_graph(writer.model.network, self.watcher.bank, draft.written)
        step = replace(draft.step, verdict=self.watcher.verdict(graph), edits=row.end_edits(placed))
        attempt = Attempt(step, graph, row.snapshot(start))
        if memory is not None:
            memory[key] = attempt
        return attempt
