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
from circuits.fitting.forecast import Forecast
from circuits.fitting.given import tokens_of, walk_given
from circuits.fitting.own_data import OwnData
from circuits.fitting.own_prompt import Trial
from circuits.fitting.own_task import OwnTask
from circuits.fitting.recipe import Recipe
from circuits.fitting.walks import Walk, familiarity_of
from circuits.fitting.whole_graphs import balanced_threshold
from circuits.hashing import digest
from circuits.model.layerwise import Passage
from circuits.model.loading import Model
from circuits.model.writer import Writer
from circuits.scorers.locator import Locator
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

    def sizes(self) -> str:
        names = {"detector": "problems", "labelled": "labelled solutions"}
        counts = ((len(self.problems[stage][OWN]), name) for stage, name in names.items())
        return f"The detector trains on {' and '.join(f'{n:,} {name}' for n, name in counts if n)}."

    def _claim(self, stage: str, **more: object) -> Path:
        if stage in ("locators", "tuning"):
            names = (*_SOURCES, "labelled-validation")
            more = {name: digest(self.problems[name][OWN]) for name in names}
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

    def _given(self, stage: str) -> Iterator[Walk]:
        """Labelled solutions are measured on as they are, with no slips."""
        self._claim("reading")
        setting = (self.store, f"reading/{stage}", self.setup(OWN), self.problems[stage][OWN])
        return walk_given(*setting, self.recipe.seed, plant=stage != "labelled-validation")

    def material(self, stage: str, task: str) -> Iterator[Walk]:
        """Worked solutions have no wrong step of their own, so they calibrate nothing."""
        given = ["labelled-validation"] if stage == "validation" else _SOURCES
        return chain(self.walks(stage, task), *map(self._given, given))

    def task_kit(self, task: str) -> tuple[TaskKit, dict[str, Any]]:
        fitted, figures = self._flagging() if self.own.detector_only else super().task_kit(task)
        assert isinstance(fitted.detector, Locator)
        return fitted, figures | {"sources": self._by_source(fitted.detector)}

    def _flagging(self) -> tuple[TaskKit, dict[str, Any]]:
        (locator, figures), walks = self.locator(OWN), list(self.material("validation", OWN))
        cases = Cases.of(walks)
        risks = step_risks(reader_of(locator, cases, self.recipe.locators[OWN]), cases)
        if len(set(cases.wrong[cases.own].tolist())) < 2:
            raise CircuitsError(
                "the validation steps are all right or all wrong: give more of both"
            )
        threshold = balanced_threshold(risks[cases.own].tolist(), cases.wrong[cases.own].tolist())
        detector, limits = replace(locator, threshold=threshold), familiarity_of(walks)
        fitted = TaskKit(self.own.prompt, (), detector, limits, 1.0, repairs=False)
        return fitted, figures | {"problems": len({tuple(w.problem.text.split()) for w in walks})}

    def _by_source(self, locator: Locator) -> dict[str, Any]:
        """The validation figures of each source that has both right and wrong steps."""
        sources = {"attempts": self.walks("validation", OWN)}
        sources |= {name: self._given(f"{name}-validation") for name in _SOURCES}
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
