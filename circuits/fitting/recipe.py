"""Everything that decides what a kit will be, read from a TOML file."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, ValidationError

from circuits.data.prompt import OWN
from circuits.data.tasks.catalogue import TASKS
from circuits.errors import CircuitsError
from circuits.fitting.detectors import LocatorOptions
from circuits.fitting.problems import Mix
from circuits.fitting.tuning import TuningOptions
from circuits.steering.strengths import StrengthOptions
from circuits.storage import reading
from transcoders import CrossLayerOptions, TrainingOptions
from transcoders.features import Site

DEFAULT_RECIPE = Path(__file__).with_name("recipe.toml")


@dataclass(frozen=True)
class WholeGraphs:
    """How many steps of each task CRV's detector gets. With none, the kit goes without it."""

    nodes: int = 128
    train: int = 0
    validation: int = 0


@dataclass(frozen=True)
class Recipe:
    __pydantic_config__ = ConfigDict(extra="forbid")

    model: str
    corpus: Mix
    """The problems whose solutions train the transcoders."""
    error_features: Mix
    detector: Mix
    validation: Mix
    revision: str | None = None
    seed: int = 0
    share_problems: int = 30
    """Validation problems of each task on which the features' shares are measured."""
    transcoders: TrainingOptions = TrainingOptions()
    strengths: StrengthOptions = StrengthOptions()
    whole_graphs: WholeGraphs = WholeGraphs()
    corrections: StrengthOptions | None = None
    """For refining arithmetic's error features on the model's own steps, corrected."""
    corrected_steps: int = 16_000
    """The most that those are refined on."""
    locators: dict[str, LocatorOptions] = field(default_factory=dict)
    """The detectors' sizes and training, by task. A task that is not here gets the defaults."""
    tuning: TuningOptions = TuningOptions()
    tuning_problems: int = 300
    """The most validation problems of each task that the loop and its controls are tuned on."""
    card_problems: int = 120
    """How many of each task's generated detector problems the feature cards may quote."""
    voting_problems: int = 0
    """Validation problems of each task that choose the temperature of voting and rollouts. With
    none, those take the resampling control's."""
    features: str | None = None
    """`neurons`, or published transcoders, in place of training any."""
    site: Site | None = None
    """What those transcoders read, in place of what their files say."""
    cross_layer: CrossLayerOptions | None = None
    """For training the transcoders on, into one cross-layer transcoder."""

    def __post_init__(self) -> None:
        """Faults that would otherwise show only an hour into the run."""
        training, graphs = self.transcoders, self.whole_graphs
        counts = [training.updates, training.batch, training.revive_every, self.share_problems]
        counts += [self.card_problems, self.corrected_steps, self.tuning_problems]
        for learning in filter(None, (self.strengths, self.corrections)):
            counts += [learning.batch, *(count for _, count in learning.candidates)]
        if min(counts) < 1 or self.voting_problems < 0:
            raise ValueError("batches and counts must be at least 1")
        if self.features and self.cross_layer:
            raise ValueError("cross_layer trains transcoders, and features takes their place")
        if self.site and not self.features:
            raise ValueError("site is that of the published transcoders in features")
        if unknown := self.locators.keys() - {*TASKS, OWN}:
            raise ValueError(f"locators names no task: {', '.join(sorted(unknown))}")
        if not 0 < training.k <= training.d_sae < 2**15:
            raise ValueError("transcoders need 0 < k <= d_sae < 32768")
        if graphs.train and min(graphs.train, graphs.validation, graphs.nodes) < 1:
            raise ValueError("whole_graphs needs train, validation and nodes to be at least 1")


def parse_recipe(content: object, source: object) -> Recipe:
    if isinstance(content, dict) and "retries" in content:
        raise CircuitsError(
            f"{source} has a [retries] table, and retry rules are now chosen on validation "
            "problems: delete it, or give the values to choose from in [tuning]"
        )
    try:
        return TypeAdapter(Recipe).validate_python(content)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))} {e['msg']}".strip() for e in error.errors())
        raise CircuitsError(f"{source} is not a recipe: {'; '.join(faults)}") from None


def read_recipe(path: Path) -> Recipe:
    with reading(path):
        return parse_recipe(tomllib.loads(path.read_text("utf-8-sig")), path)
