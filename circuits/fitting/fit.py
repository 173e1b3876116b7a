"""Make a kit: transcoders, then error features, then the detectors and the feature cards.

The detector's attempts come after the error features, which propose some of them. Arithmetic's
features are then refined on those attempts, and last the loop is tuned with all of this in place.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from circuits.attribution.signature import Signature
from circuits.data.problem import Problem
from circuits.data.tasks import arithmetic
from circuits.data.tasks.catalogue import IN_WORDS, TASKS
from circuits.errors import CircuitsError
from circuits.fitting.cards import MOST_CARDS, TaskExamples, build_cards
from circuits.fitting.cases import Cases
from circuits.fitting.corpus import train_across, train_bank, write_corpus
from circuits.fitting.corrections import corrected_steps
from circuits.fitting.detectors import LocatorOptions, measure, train_locator
from circuits.fitting.error_features import (
    common_features,
    learn_strengths,
    measure_shares,
    reference_solutions,
)
from circuits.fitting.footprint import Footprint
from circuits.fitting.forecast import Forecast, forecast
from circuits.fitting.own_prompt import Trial, try_prompts
from circuits.fitting.own_task import OwnTask
from circuits.fitting.problems import STAGES, draw, short_gsm8k
from circuits.fitting.recipe import Recipe
from circuits.fitting.tuning import Tuned, tune, with_rules
from circuits.fitting.voting import choose_temperature
from circuits.fitting.walks import Walk, familiarity_of, walk_problems
from circuits.fitting.whole_graphs import pick_from_walks, whole_signatures, with_threshold
from circuits.model.layerwise import Passage
from circuits.model.loading import Model, load_model
from circuits.model.neurons import NeuronBank
from circuits.model.writer import Writer
from circuits.scorers.familiarity import Familiarity
from circuits.scorers.graph import Detector
from circuits.scorers.locator import Locator
from circuits.scorers.training import train_classifier
from circuits.steering.attempts import Scoring, TaskSetup
from circuits.steering.kit.contents import Kit, TaskKit, measure_sample
from circuits.steering.kit.feature_cards import FeatureCards
from circuits.steering.kit.features import model_for, open_features
from circuits.steering.kit.files import FEATURE_CARDS, check_vacant, save_kit
from circuits.steering.kit.scorers import GraphScorer
from circuits.steering.options import RetryRule
from circuits.steering.repair import RepairLoop
from circuits.steering.solving import Solving
from circuits.storage import read_tensors, write_tensors
from circuits.store import Store
from transcoders import Bank, FeatureBank, load

Drawn = Mapping[str, Mapping[str, Sequence[Problem]]]
"""By stage and task."""

_COMMON_IN = 500
"""Walks, that tell which features are active in every step."""
_DEPENDS_ON = {
    "voting": ["validation"],
    "corpus": ["corpus"],
    "transcoders": ["corpus", "transcoders"],
    "error_features": ["corpus", "transcoders", "error_features", "strengths"],
    "detector": ["corpus", "transcoders", "error_features", "strengths", "detector"],
}
_DEPENDS_ON["cross_layer"] = _DEPENDS_ON["reading"] = _DEPENDS_ON["transcoders"]
_DEPENDS_ON["corrections"] = [*_DEPENDS_ON["detector"], "corrections", "corrected_steps"]
_DEPENDS_ON["validation"] = [*_DEPENDS_ON["error_features"], "validation"]
_DEPENDS_ON["locators"] = [*_DEPENDS_ON["detector"], "validation", "locators"]
_DEPENDS_ON["shares"] = [*_DEPENDS_ON["corrections"], "validation", "share_problems"]
_DEPENDS_ON["tuning"] = [*_DEPENDS_ON["corrections"], "validation", "locators", "tuning"]
_DEPENDS_ON["whole_graphs"] = [*_DEPENDS_ON["detector"], "validation", "whole_graphs"]
_DEPENDS_ON["cards"] = [*_DEPENDS_ON["shares"], "card_problems"]


def fit(
    recipe: Recipe,
    out: Path,
    work: Path,
    data: Path | None,
    device: str = "auto",
    dtype: str = "auto",
    *,
    estimate_only: bool = False,
) -> Kit | None:
    """Run what `work` lacks of the recipe, and save the kit in `out`."""
    check_folders(out, work)
    problems = draw_problems(recipe, data)
    with Store(work).locked() as store:
        model = load_model(model_for(recipe.features, recipe.model), recipe.revision, device, dtype)
        fitting = Fitting(recipe, model, problems, store)
        fitting.forecast(try_prompts(model, fitting.prompts, problems["corpus"])).tell(work)
        return None if estimate_only else fitting.save(out)


def check_folders(out: Path, work: Path) -> None:
    check_vacant(out)
    if work.resolve().is_relative_to(out.resolve()):
        raise CircuitsError(f"the work folder {work} must lie outside the kit's folder")


def draw_problems(recipe: Recipe, data: Path | None) -> dict[str, dict[str, list[Problem]]]:
    """By stage and task. A task that the corpus lacks is left out of the kit."""
    mixes = {stage: getattr(recipe, stage) for stage in STAGES}
    gsm8k = []
    if any(mix.gsm8k for mix in mixes.values()):
        if data is None:
            raise CircuitsError(
                "the recipe needs GSM8K: give --data, a folder with gsm8k/train.jsonl"
            )
        gsm8k = short_gsm8k(data)
    drawn = {stage: draw(stage, mix, recipe.seed, gsm8k) for stage, mix in mixes.items()}
    tasks = [task for task, problems in drawn["corpus"].items() if problems]
    lacking = [f"{task} in {stage}" for stage in STAGES for task in tasks if not drawn[stage][task]]
    if lacking or not tasks:
        raise CircuitsError(f"the recipe has no problems for {', '.join(lacking) or 'its corpus'}")
    return {stage: {task: drawn[stage][task] for task in tasks} for stage in STAGES}


class Fitting:
    """Each stage runs when it is first needed."""

    def __init__(
        self,
        recipe: Recipe,
        model: Model,
        problems: dict[str, dict[str, list[Problem]]],
        store: Store,
        own: OwnTask | None = None,
    ) -> None:
        self.recipe, self.model, self.problems, self.store = recipe, model, problems, store
        self.tasks = list(problems["corpus"])
        self._setups: dict[str, TaskSetup] = {}
        self.own = own
        self.prompts = {
            task: own.prompt if own else TASKS[task].prompt.after(model.start_text)
            for task in self.tasks
        }

    def forecast(self, trials: Mapping[str, Trial], problems: Drawn | None = None) -> Forecast:
        """For its own problems, or for others."""
        network, recipe, problems = self.model.network, self.recipe, problems or self.problems
        bank = self.bank if recipe.features else (recipe.transcoders.d_sae, recipe.transcoders.k)
        setting = (Footprint.of(network, bank), network.device, recipe, problems, trials)
        return forecast(*setting, self.own, by_recipe=not self.own)

    def save(self, out: Path) -> Kit:
        trained = "cross_layer" if self.recipe.cross_layer else "transcoders"
        kit = self.kit()
        save_kit(kit, out, None if self.recipe.features else self.store.folder / trained)
        return kit

    def _claim(self, stage: str, **more: object) -> Path:
        recipe = asdict(self.recipe)
        settings = {name: recipe[name] for name in ("seed", *_DEPENDS_ON[stage])}
        if stage == "shares" and not self.recipe.corrections:
            del settings["detector"]  # only corrections make the features depend on its problems
        if stage in ("detector", "validation"):
            settings["kind of attempts"] = "alternatives at one prefix"
        if self.model.network.dtype != torch.float32:
            settings["number type"] = str(self.model.network.dtype)
        for name in settings.keys() & STAGES:
            texts = [p.text for task in self.tasks for p in self.problems[name][task]]
            settings[name] = hashlib.sha256("\n".join(texts).encode()).hexdigest()
        if stage not in ("voting", "corpus", "transcoders"):
            settings |= {name: recipe[name] for name in ("features", "cross_layer") if recipe[name]}
            if self.recipe.features:
                settings["set of features"] = self.bank.fingerprint
        if self.own and stage not in ("corpus", "transcoders", "cross_layer"):
            settings["labels"] = self.own.identity
        prompts = {task: prompt.settings() for task, prompt in self.prompts.items()}
        model = self.model.checkpoint.fingerprint
        return self.store.claim(stage, settings | more | {"model": model, "prompt": prompts})

    @cached_property
    def bank(self) -> FeatureBank:
        if self.recipe.features:
            return open_features(self.recipe.features, self.model, self.recipe.site)
        self._claim("corpus")
        folder, network = self._claim("transcoders"), self.model.network
        trained = all(Bank.file(folder, layer).exists() for layer in range(network.n_layers))
        bank = train_bank(
            network, [] if trained else self._corpus(), self.recipe.transcoders, folder
        )
        if not self.recipe.cross_layer:
            return bank.to(network.device, network.dtype)
        if not any((folder := self._claim("cross_layer")).glob("cross_00.*")):
            train_across(network, self._corpus(), bank, self.recipe.cross_layer, folder)
        return load(folder).to(network.device, network.dtype)

    def _corpus(self) -> list[Passage]:
        writers = {task: Writer(self.model, None, self.prompts[task]) for task in self.tasks}
        return write_corpus(self.store, writers, self.problems["corpus"], self.recipe.seed)

    def setup(self, task: str) -> TaskSetup:
        """With the error features that reference solutions gave, and no detector yet."""
        if task not in self._setups:
            self._setups[task] = self._learn_features(task)
        return self._setups[task]

    def blank(self, task: str) -> TaskSetup:
        return TaskSetup(Writer(self.model, self.bank, self.prompts[task]), self.bank, {})

    def _learn_features(self, task: str) -> TaskSetup:
        blank, path = self.blank(task), self._claim("error_features") / f"{task}.safetensors"
        examples = reference_solutions(
            blank.writer, self._solved("error_features", self.problems["error_features"][task])
        )
        return learn_strengths(blank, examples, self.recipe.strengths, path)

    def refined(self, task: str) -> TaskSetup:
        """With the error features that the kit gets. Only arithmetic steps can be corrected."""
        setup, options = self.setup(task), self.recipe.corrections
        if options and task == arithmetic.TASK.name:
            path, walks = (
                self._claim("corrections") / f"{task}.safetensors",
                self.walks("detector", task),
            )
            most = self.recipe.corrected_steps
            examples = corrected_steps(setup.writer, walks, most, self.recipe.seed)
            setup = learn_strengths(setup, examples, options, path)
        common = common_features(self.walks("detector", task, _COMMON_IN), setup)
        return replace(setup, common=common)

    def walks(self, stage: str, task: str, most: int | None = None) -> Iterator[Walk]:
        self._claim(stage)
        problems = self.problems[stage][task][:most]
        setting = (self.store, f"{stage}/{task}", self.setup(task), problems)
        if not self.own:
            return walk_problems(*setting, self.recipe.seed)
        return walk_problems(*setting, self.recipe.seed, self.own.labeller, self.own.branches)

    def material(self, stage: str, task: str) -> Iterator[Walk]:
        """All that the detector is trained on, or measured on."""
        return self.walks(stage, task)

    def locator(self, task: str) -> tuple[Locator, dict[str, Any]]:
        """With its figures on validation problems."""
        path = self._claim("locators") / f"{task}.safetensors"
        if not path.exists():
            cases, validation = (
                Cases.of(self.material(stage, task)).to(self.model.network.device)
                for stage in ("detector", "validation")
            )
            options, state = self.recipe.locators.get(task, LocatorOptions()), f"{task}-training"
            locator, reader = train_locator(
                cases, validation, options, self.recipe.seed, path.with_stem(state)
            )
            figures = measure(reader, validation) | {"training_prefixes": len(cases.prefixes)}
            write_tensors(path, "locator", locator.tensors(), figures)
        tensors, figures = read_tensors(path, "locator")
        return Locator(tensors), figures

    def task_kit(self, task: str) -> tuple[TaskKit, dict[str, Any]]:
        """With its figures on validation problems."""
        (locator, figures), setup = self.locator(task), self.refined(task)
        path = self._claim("shares") / f"{task}.safetensors"
        features, effect = measure_shares(setup, self._share_problems(task), path)
        familiarity = self.familiarity(task)
        voting, votes = self.voting_temperature(task)
        fitted = TaskKit(
            self.prompts[task], features, locator, familiarity, 1.0, voting_temperature=voting
        )
        fitted, loop = with_rules(fitted, self._tune(task, setup, fitted), self.recipe.tuning)
        more: dict[str, Any] = {"problems": len(self.problems["validation"][task]), "loop": loop}
        more["error_features_nats"] = effect
        return fitted, figures | votes | more

    def familiarity(self, task: str) -> Familiarity:
        limits = familiarity_of(self.material("validation", task), needs_value=not self.own)
        return replace(limits, max_novelty=1.0) if isinstance(self.bank, NeuronBank) else limits

    def _tune(self, task: str, setup: TaskSetup, fitted: TaskKit) -> dict[str, Tuned]:
        self._claim("tuning")
        scoring = Scoring(GraphScorer(Kit(self.model.checkpoint, self.bank, {task: fitted}, 0, 0)))
        solving = Solving(setup, fitted, scoring, RepairLoop(None, RetryRule()))
        problems = self.problems["validation"][task][: self.recipe.tuning_problems]
        grid = self.recipe.tuning
        return tune(self.store, f"tuning/{task}", solving, problems, grid.policies(), grid.rules)

    def voting_temperature(self, task: str) -> tuple[float | None, dict[str, Any]]:
        """With its figures."""
        if not (problems := self._generated(task)[: self.recipe.voting_problems]):
            return None, {}
        self._claim("voting")
        writer, stage = Writer(self.model, None, self.prompts[task]), f"voting/{task}"
        return choose_temperature(writer, problems, self.store, stage, self.recipe.seed)

    def _generated(self, task: str) -> list[Problem]:
        return [p for p in self.problems["validation"][task] if p.source != "gsm8k"]

    def _share_problems(self, task: str) -> list[Problem]:
        return self._solved("shares", self._generated(task))[: self.recipe.share_problems]

    def _solved(self, stage: str, problems: list[Problem]) -> list[Problem]:
        """Those that have a right solution. For an own task, the model may have to find it."""
        if not self.own:
            return problems
        self._claim(stage)
        writer = Writer(self.model, None, self.own.prompt)
        return self.own.solved(problems, writer, self.store, f"{stage}/solutions", self.recipe.seed)

    def feature_cards(self, tasks: dict[str, TaskKit]) -> FeatureCards | None:
        if self.bank.d_sae > MOST_CARDS:
            return None
        path, examples_by_task = self._claim("cards") / FEATURE_CARDS, {}
        if not path.exists():
            for task, fitted in tasks.items():
                setup = self.setup(task)
                examples = reference_solutions(setup.writer, self._share_problems(task))
                examples_by_task[task] = TaskExamples(
                    *(setup.writer, self.walks("detector", task), examples),
                    *(fitted.error_features, self.quoted(task)),
                )
            build_cards(self.bank, examples_by_task, self.recipe.card_problems).save(path)
        cards = FeatureCards.load(path)
        return cards.shared() if self.own and self.own.share_examples else cards

    def quoted(self, task: str) -> list[Walk]:
        """For the cards, in place of the detector's walks."""
        return []

    def whole_graph_detector(self) -> Detector | None:
        """One for all tasks, since each has so few whole graphs."""
        sizes = self.recipe.whole_graphs
        if not sizes.train:
            return None
        self._claim("whole_graphs")
        train = self._whole_graphs("detector", sizes.train)
        signatures, wrong, _ = self._whole_graphs("validation", sizes.validation)
        return with_threshold(train_classifier(*train, self.recipe.seed), signatures, wrong)

    def _whole_graphs(
        self, stage: str, count: int
    ) -> tuple[list[Signature], list[bool], list[str | int]]:
        """Signatures, labels and problems, for a step of each task's first `count` problems."""
        signatures, picks, nodes = [], [], self.recipe.whole_graphs.nodes
        for task in self.tasks:
            setup, name = self.setup(task), f"whole_graphs/{stage}/{task}"
            chosen = pick_from_walks(self.walks(stage, task, count))
            signatures += whole_signatures(self.store, name, setup, chosen, nodes)
            picks += chosen
        return signatures, [pick.wrong for pick in picks], [pick.problem.id for pick in picks]

    def data(self) -> list[str]:
        """What the kit was fitted on, for its card."""
        used = {p.source for stage in self.problems.values() for p in stage.get(IN_WORDS, [])}
        public = ["GSM8K's training set (Cobbe et al., 2021; MIT licence)"] * ("gsm8k" in used)
        return ["generated expressions and word problems, labelled by rule", *public]

    def kit(self) -> Kit:
        fitted = {task: self.task_kit(task) for task in self.tasks}
        card = {
            "model": asdict(self.model.checkpoint),
            "data": self.data(),
            "number_type": str(self.model.network.dtype).removeprefix("torch."),
            "recipe": asdict(self.recipe),
            "validation": {task: figures for task, (_, figures) in fitted.items()},
        }
        tasks = {task: task_kit for task, (task_kit, _) in fitted.items()}
        sample = measure_sample(self.model, self.bank)
        nodes, whole = self.recipe.whole_graphs.nodes, self.whole_graph_detector()
        tasks = {task: replace(kit, whole_graph_detector=whole) for task, kit in tasks.items()}
        cards = self.feature_cards(tasks)
        return Kit(self.model.checkpoint, self.bank, tasks, nodes, sample, card, cards)
