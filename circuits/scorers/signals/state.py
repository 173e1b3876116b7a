"""The engine's state just after a step: what every signal is taken from."""

from dataclasses import dataclass

from circuits.model.engine import Written
from circuits.model.network import Network
from circuits.model.recording import Recording
from circuits.model.row import Row
from circuits.model.writer import Writer
from transcoders import FeatureBank


@dataclass(frozen=True)
class StepState:
    writer: Writer
    bank: FeatureBank
    row: Row
    """It ends with the step's tokens."""
    problem_length: int
    written: Written
    graph_nodes: int
    """The budget of a whole graph."""
    seed: int = 0

    @property
    def network(self) -> Network:
        return self.writer.model.network

    @property
    def recording(self) -> Recording:
        if self.written.recording is None:
            raise ValueError("this signal needs a step that was written with record=True")
        return self.written.recording
