"""The stages of fitting an own task, whose detector may also learn from written solutions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from circuits.data.problem import Problem
from circuits.data.prompt import OWN
from circuits.errors import CircuitsError
from circuits.fitting.cases import Cases
from circuits.fitting.detectors import measure, reader_of, step_risks
from circuits.fitting.fit import Fitting
from circuits.fitting.floor import text_auroc
from circuits.fitting.forecast import Forecast
from circuits.fitting.given import tokens_of, walk_given
from circuits.fitting.labellers import unlabelled
from circuits.fitting.own_data import OwnData, key_of
from circuits.fitting.own_prompt import Trial
from circuits.fitting.own_task import OwnTask
from circuits.fitting.recipe import Recipe
from circuits.fitting.walks import Branches, Walk, as_written, walk_problems
from circuits.hashing import digest
from circuits.model.layerwise import Passage
from circuits.model.loading import Model
from circuits.model.writer import Writer
from circuits.scorers.familiarity import Familiarity, names_value
from circuits.scorers.locator import Locator
from circuits.statistics import first_error_threshold
from circuits.steering.attempts import TaskSetup
from circuits.steering.kit.contents import TaskKit
from circuits.steering.kit.feature_cards import FeatureCards
from circuits.store import Store

_SOURCES = {
    "labelled": "the user's labelled solutions",
    "references": "the user's worked solutions",
}


class OwnFitting(Fitting):
    own: OwnTask

    def __init__(
        self, recipe: Recipe, model: Model, data: OwnData, store: Store, own: OwnTask, trial: Trial
    ) -> None:
        super().__init__(recipe, model, {"corpus": {OWN: []}}, store, own)
        self._data, self._trial = data, trial
        writer = Writer(model, None, own.prompt)
        for given in data.solutions:  # one that is too long is refused before any work is done
            tokens_of(writer, given)

    def _drawn(self, share: float, training: float | None) -> dict[str, dict[str, list[Problem]]]:
        """A chat has no worked examples in its prompt, so those teach the detector instead."""
        stages = self._data.stages(share, training, worked=self.own.prompt.style == "chat")
        unused = ["error_features"] * self.own.detector_only
        unused += ["detector", *_SOURCES, "references-validation"] * (training is None)
        return {stage: {OWN: [] if stage in unused else own} for stage, own in stages.items()}

    def use(self, share: float, training: float) -> None:
        """The shares of the data, as `OwnData.stages` takes them."""
        self.problems = self._drawn(share, training)
        held = self.problems["labelled-validation"][OWN]
        labels = {label for given in held for label in given.fields["labels"]}
        if not self._data.problems and not labels >= {True, False}:
            raise CircuitsError(
                f"a fifth of the problems is kept for validation, and its {len(held)} solutions "
                "need both right and wrong steps: give solutions of more problems, of both kinds"
            )

    def estimate(self, share: float, training: float | None) -> Forecast:
        return self.forecast({OWN: self._trial}, self._drawn(share, training))

    def attempt(self, share: float, training: float | None) -> None:
        """Make the attempts that `estimate` counts."""
        self.problems = self._drawn(share, training)
        self.material("validation" if training is None else "detector", OWN)
        self.given("references-validation")

    def sizes(self) -> str:
        names = {"detector": "problems", "labelled": "labelled solutions"}
        counts = ((len(self.problems[stage][OWN]), name) for stage, name in names.items())
        return f"The detector trains on {' and '.join(f'{n:,} {name}' for n, name in counts if n)}."

    def _claim(self, stage: str, **more: object) -> Path:
        if stage in ("locators", "tuning"):
            names = (*_SOURCES, "labelled-validation")
            more = {name: digest(self.problems[name][OWN]) for name in names}
        if stage == "detector":  # a budget adds problems, and each has a file of its own
            more = {"detector": "any of the problems"}
        if stage == "cards" and self._data.quoted:
            more = {"quoted": digest(self._data.quoted)}
        if (read := self.problems["labelled-corpus"][OWN]) and not self.recipe.features:
            more |= {"solutions": digest(read)}
        return super()._claim(stage, **more)

    def _corpus(self) -> list[Passage]:
        writer = Writer(self.model, None, self.own.prompt)
        texts = (tokens_of(writer, given) for given in self.problems["labelled-corpus"][OWN])
        read = ([*chain(asked, *steps)][:-1] for asked, steps in texts)
        return super()._corpus() + [Passage(writer.engine.prefix, tokens) for tokens in read]

    def _learn_features(self, task: str) -> TaskSetup:
        return self.blank(task) if self.own.detector_only else super()._learn_features(task)

    def given(self, stage: str) -> Iterator[Walk]:
        """Labelled solutions are measured on as they are, with no slips."""
        self._claim("reading")
        setting = (self.store, f"reading/{stage}", self.setup(OWN), self.problems[stage][OWN])
        return walk_given(*setting, self.recipe.seed, plant=stage != "labelled-validation")

    def material(self, stage: str, task: str) -> Iterator[Walk]:
        """Worked solutions have no wrong step of their own, so they calibrate nothing."""
        given = ["labelled-validation"] if stage == "validation" else _SOURCES
        return chain(self.walks(stage, task), *map(self.given, given))

    def task_kit(self, task: str) -> tuple[TaskKit, dict[str, Any]]:
        """A kit that has learned from other people's solutions is to check such ones too. It gets
        a threshold for that, beside the repair's. So does one whose repair gains nothing, since
        its tuning then says little about what to flag."""
        fitted, figures = self._flagging() if self.own.detector_only else super().task_kit(task)
        locator = fitted.detector
        assert isinstance(locator, Locator)
        checks = not self.own.detector_only and (self._data.solutions or not fitted.repairs)
        if checks and (detector := self._for_checking(locator)):
            rule = replace(fitted.retry_rule, threshold=locator.threshold)
            fitted = replace(fitted, detector=detector, retry_rule=rule)
        fitted = replace(fitted, repairs=fitted.repairs or self.own.repair)
        walks = (self.material(stage, task) for stage in ("detector", "validation"))
        floor = text_auroc(next(walks), next(walks), self.recipe.seed)
        return fitted, figures | {"text_auroc": floor, "sources": self._by_source(locator)}

    def familiarity(self, task: str) -> Familiarity:
        """A chat can be asked anything, so it must name a value if all its problems do."""
        texts = [problem.text for problem in self.problems["validation"][OWN]]
        numeric = self.own.prompt.style == "chat" and bool(texts) and all(map(names_value, texts))
        return replace(super().familiarity(task), needs_value=numeric)

    def _flagging(self) -> tuple[TaskKit, dict[str, Any]]:
        locator, figures = self.locator(OWN)
        if not (detector := self._for_checking(locator)):
            raise CircuitsError(
                "the validation steps are all right or all wrong: give more of both"
            )
        fitted = TaskKit(self.own.prompt, (), detector, self.familiarity(OWN), 1.0, repairs=False)
        held = (self.problems[stage][OWN] for stage in ("validation", "labelled-validation"))
        return fitted, figures | {"problems": len(set(map(key_of, chain(*held))))}

    def _for_checking(self, locator: Locator) -> Locator | None:
        """With the threshold that best names each validation solution's first wrong step, if their
        steps are of both kinds."""
        walks = [as_written(walk) for walk in self.material("validation", OWN)]
        labels = [[bool(made[0].wrong) for made in walk.steps] for walk in walks if walk.steps]
        if len({label for own in labels for label in own}) < 2:
            return None
        cases = Cases.of(walks)
        risks = step_risks(reader_of(locator, cases, self.recipe.locators[OWN]), cases)
        return replace(locator, threshold=first_error_threshold(risks.tolist(), labels))

    def quoted(self, task: str) -> list[Walk]:
        problems = self._data.quoted[: self.recipe.card_problems]
        setting = (self.store, "cards/quoted", self.blank(task), problems, self.recipe.seed)
        return list(walk_problems(*setting, unlabelled, Branches(0, 0)))

    def _by_source(self, locator: Locator) -> dict[str, Any]:
        """The validation figures of each source that has both right and wrong steps."""
        sources = {"attempts": self.walks("validation", OWN)}
        sources |= {name: self.given(f"{name}-validation") for name in _SOURCES}
        figures = {}
        for name, walks in ((name, list(own)) for name, own in sources.items()):
            if {t.wrong for walk in walks for made in walk.steps for t in made} >= {True, False}:
                cases = Cases.of(walks)
                figures[name] = measure(reader_of(locator, cases, self.recipe.locators[OWN]), cases)
        return figures

    def feature_cards(self, tasks: dict[str, TaskKit]) -> FeatureCards | None:
        return None if self.own.detector_only else super().feature_cards(tasks)

    def data(self) -> list[str]:
        by = f", labelled by {self.own.labelled_by}" * bool(self.own.labelled_by)
        return [self.own.description] * bool(self.problems["detector"][OWN]) + [
            f"{what}{by * (name == 'labelled')}, with slips planted by rule"
            for name, what in _SOURCES.items()
            if self.problems[name][OWN]
        ]
