"""A kit: all that was fitted for one model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from circuits.data.prompt import OWN, Prompt
from circuits.errors import CircuitsError
from circuits.model.checkpoint import Checkpoint
from circuits.model.engine import Engine, Program, Read
from circuits.model.loading import Model
from circuits.model.matching import check_unrecorded_settings, check_weights
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.scorers.familiarity import Familiarity, novelty
from circuits.scorers.graph import Detector
from circuits.scorers.locator import Locator
from circuits.steering.attempts import TaskSetup
from circuits.steering.kit.feature_cards import FeatureCards
from circuits.steering.modes import Mode
from circuits.steering.options import RetryRule
from circuits.trace import INSTEAD, PLAIN, Feature
from transcoders import FeatureBank

_SAMPLE = "Expression: (2 + 3) * -4\n= 5 * -4\n= -20\n"
_TOLERANCE = 0.02


@dataclass(frozen=True)
class ErrorFeature:
    """One of the features whose suppression, all together, makes right steps likelier."""

    feature: Feature
    strength: float
    """In the set, the feature is scaled by one less this."""
    share: tuple[float, float, float]
    """Its share of the whole set's gain in the log-probability of right solutions, on validation
    problems, with the two ends of a 95% interval."""
    common: bool = False
    """Whether it is active in every step, which makes it a poor suspect in any one."""


@dataclass(frozen=True)
class TaskKit:
    """What was fitted for one task."""

    prompt: Prompt
    error_features: tuple[ErrorFeature, ...]
    """The largest share first."""
    detector: Locator | Detector | None
    """With none, steps get no verdict."""
    familiarity: Familiarity
    temperature: float
    """For the resampling control."""
    whole_graph_detector: Detector | None = None
    """Reads CRV's signature of a graph with `Kit.graph_nodes` feature nodes."""
    retry_rule: RetryRule = RetryRule()
    voting_temperature: float | None = None
    controls: Mapping[str, RetryRule] = field(default_factory=dict)
    """The controls' own rules, by name."""
    repairs: bool = True
    """If not, steps are only flagged: repair gained nothing in fitting, and was not asked for."""

    @property
    def sampling_temperature(self) -> float:
        """For voting and rollouts. A kit that has none for them uses the resampling control's."""
        return self.voting_temperature or self.temperature

    @cached_property
    def strengths(self) -> dict[Feature, float]:
        return {entry.feature: entry.strength for entry in self.error_features}


_PLAIN = TaskKit(Prompt("", "", "", 256, "chat"), (), None, Familiarity(1.0, 2**30, False), 1.0)


@dataclass(frozen=True, repr=False)
class Kit:
    """Transcoders, and each task's prompt, error features and detectors."""

    checkpoint: Checkpoint
    bank: FeatureBank
    tasks: Mapping[str, TaskKit]
    graph_nodes: int
    sample_novelty: float
    """What `measure_sample` gave when the kit was fitted."""
    card: Mapping[str, Any] = field(default_factory=dict)
    """The recipe, data, seeds and figures."""
    feature_cards: FeatureCards | None = None
    scorers: Mapping[str, Path] = field(default_factory=dict)
    """The files of further scorers that were fitted for it, such as its probe, by name."""
    modes: tuple[Mode, ...] = ()

    def __repr__(self) -> str:
        return f"Kit(for {self.checkpoint}; tasks: {', '.join(self.tasks)})"

    @property
    def best_probe(self) -> str:
        """Of its `scorers`, on validation steps, as its card says. A card from before cards said so
        is that of the default kit, or of one that copied its scorers."""
        return str(self.card.get("best_probe", "transcoder-probe"))

    def task_for(self, task: str | None) -> str | None:
        """A kit for the user's own task takes every problem as one of those."""
        return OWN if OWN in self.tasks else task

    def fitted(self, task: str) -> TaskKit:
        """For a plain prompt, nothing is."""
        if task == PLAIN:
            return _PLAIN
        if task not in self.tasks:
            raise CircuitsError(self.lacks(task))
        return self.tasks[task]

    def lacks(self, task: str | None) -> str:
        """Why it cannot judge a trace of another task, and what can."""
        cause = f"the kit has no {task} task, and"
        if task == OWN:
            cause = "this comes from a kit for one's own task, and this kit"
        known = ", ".join(self.tasks)
        return f"{cause} knows only {known}: {INSTEAD}"

    def setup(self, model: Model, task: str) -> TaskSetup:
        """Computes the task's shared prompt."""
        fitted = self.fitted(task)
        writer = Writer(model, self.bank, fitted.prompt)
        common = frozenset(entry.feature for entry in fitted.error_features if entry.common)
        modes = [mode for mode in self.modes if mode.task == task]
        return TaskSetup(writer, self.bank, fitted.strengths, common, modes)

    def meaning(self, feature: Feature) -> str | None:
        """Its label, or `None` if it is unclear."""
        return self.feature_cards.meaning(feature) if self.feature_cards else None

    def shared_meaning(self, feature: Feature) -> str | None:
        """For a page, which must not quote the user's own problems."""
        return self.feature_cards.for_sharing().meaning(feature) if self.feature_cards else None

    def check_fits(self, model: Model) -> None:
        """Refuse other weights, and transcoders that do not reconstruct as they once did."""
        check_weights(self.checkpoint, model)
        if (len(self.bank), self.bank.d_model) != (model.network.n_layers, model.network.d_model):
            raise CircuitsError(f"the kit's transcoders are not the shape of {model.checkpoint}")
        measured = measure_sample(model, self.bank)
        if not abs(measured - self.sample_novelty) <= _TOLERANCE:
            raise CircuitsError(
                f"the kit's transcoders do not fit {model.checkpoint}: they leave {measured:.2f} "
                f"of a sample unexplained, and left {self.sample_novelty:.2f} when they were made"
            )
        then = (self.sample_novelty, self.card.get("number_type"))
        check_unrecorded_settings(self.checkpoint, model, self.bank, measure_sample, *then)


def measure_sample(model: Model, bank: FeatureBank) -> float:
    """The novelty of a fixed text, less its first token."""
    first, *rest = model.encode(_SAMPLE)

    def program(row: Row) -> Program[float]:
        row.tokens = rest
        return novelty(bank, (yield Read(record=True)))

    return Engine(model.network, bank, [first]).run_one(program)
