"""One comparison, from problems to every scorer's risks on the same unseen steps."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from circuits.data.answers.declared import read_answer
from circuits.data.tasks import planning
from circuits.data.tasks.planning import PLANNING
from circuits.errors import CircuitsError
from circuits.evaluation.cache import Result, SignalCache
from circuits.evaluation.entries import FUSIONS, Entry, choose_entries, fusion_members
from circuits.evaluation.folds import folds_of, joined
from circuits.evaluation.labelled import (
    SolutionMaker,
    TestSet,
    as_read,
    own_test_set,
    split_by_problem,
)
from circuits.evaluation.notes import cautions, describe, method
from circuits.evaluation.options import CompareOptions
from circuits.evaluation.scores import Column, ScoredStep, Scores
from circuits.evaluation.training import Splits, Training
from circuits.evaluation.tuning import labels_of, threshold_of
from circuits.outputs import check_output
from circuits.scorers.by_task import ByTask
from circuits.scorers.files import can_save, write_scorer
from circuits.scorers.fusion import Fusion
from circuits.scorers.own import ColumnScorer
from circuits.scorers.scorer import StepScorer
from circuits.solution import Solution
from circuits.steering.checking.catalogue import Catalogue
from circuits.steering.checking.reading import Reader
from circuits.store import Store

Fitted = Mapping[str, StepScorer]
"""By the task that it was fitted on."""
_UNSEEN = Result(None, False, {}, 0)
_PLANNING_SHARE, _FEWEST_PLANNING_STEPS = 5, 20


def open_cache(catalogue: Catalogue, work: Path, *, anyway: bool = True) -> SignalCache:
    """Under a folder of its own for each model, number type, set of transcoders and prompts."""
    reasoner = catalogue.reasoner()
    reader = Reader(
        reasoner.model, reasoner.kit, {PLANNING: planning.PROMPT.after(reasoner.model.start_text)}
    )
    prompts = {task: prompt.settings() for task, prompt in reader.prompts.items()}
    settings = (catalogue.card(), str(reasoner.model.network.dtype), reasoner.kit.graph_nodes)
    return SignalCache(reader, Store(work).under("cache", settings, prompts), anyway=anyway)


@contextmanager
def locked_cache(catalogue: Catalogue, work: str | Path | None) -> Iterator[SignalCache]:
    """With no `work`, one that is gone after the block."""
    with TemporaryDirectory() as scratch:
        cache = open_cache(catalogue, Path(work or scratch))
        with cache.store.locked():
            yield cache


class Trial:
    def __init__(self, catalogue: Catalogue, options: CompareOptions, work: Path) -> None:
        self.catalogue, self.options, self.work = catalogue, options, work
        self.entries = choose_entries(options.scorers)
        self.reads_model = False
        """Whether any scorer does. It is known once they are fitted."""
        self._results_so_far: dict[str, list[Result]] = {}
        """By scorer, of all folds."""
        given = [entry.given for entry in self.entries if isinstance(entry.given, str)]
        for entry in (entry for entry in self.entries if entry.tuned):
            check_output(self._file(entry), "scorer", given)
        solutions = [*options.train, *(s for own in options.test.values() for s in own)]
        for column in (e.given for e in self.entries if isinstance(e.given, ColumnScorer)):
            if not options.test or options.tasks:
                raise CircuitsError(f"{column.name} needs --test, and no generated tasks")
            column.admit(solutions)
        self.cache = open_cache(catalogue, work, anyway=options.anyway)
        self.maker = SolutionMaker(self.cache.reader, self.cache.store)
        known = [*self.cache.reader.kit.tasks, PLANNING]
        default = [] if options.test else known
        self.tasks = list(dict.fromkeys(default if options.tasks is None else options.tasks))
        if unknown := [task for task in self.tasks if task not in known]:
            raise CircuitsError(f"there is no task {unknown[0]!r}: choose from {', '.join(known)}")
        if both := set(self.tasks) & set(options.test):
            raise CircuitsError(f"a test set has the name of a task: {both.pop()}")
        if not self.tasks and not options.test:
            raise CircuitsError("there is nothing to test on: name a task, or give solutions")

    @cached_property
    def test_sets(self) -> dict[str, TestSet]:
        steps, subset, seed = self.options.steps, self.options.subset, self.options.seed
        sets = {}
        for task in self.tasks:
            share = _PLANNING_SHARE if task == PLANNING else 1
            wanted = max(steps // share, min(steps, _FEWEST_PLANNING_STEPS))
            few, calls = max(subset // share, 1), self.options.alternatives
            sets[task] = self.maker.test_set(task, wanted, few, seed, calls)
        return sets | {n: own_test_set(own, subset, seed) for n, own in self.options.test.items()}

    @cached_property
    def splits(self) -> Splits:
        options, kit = self.options, self.cache.reader.kit
        tested = [s for test_set in self.test_sets.values() for s in test_set.solutions]
        unseen = set(map(as_read, tested))

        def untested(solutions: Sequence[Solution]) -> list[Solution]:
            return [solution for solution in solutions if as_read(solution) not in unseen]

        if options.cross_validates:  # for the scorers that are saved
            return split_by_problem(tested)
        if options.train:
            return split_by_problem(untested(options.train))
        needed = {s.task if s.task in kit.tasks else self.cache.nearest_task for s in tested}
        return {
            task: (
                untested(self.maker.to_learn_from(task, "train", options.train_steps)),
                untested(self.maker.to_learn_from(task, "validation", options.validation_steps)),
            )
            for task in kit.tasks
            if task in needed
        }

    @cached_property
    def training(self) -> Training:
        own = Training(self.cache, self.catalogue, self.splits, max(self.options.subset // 3, 10))
        own.keeps_risks = self.options.cross_validates
        return own

    def scores(self) -> Scores:
        """Also saves each tuned scorer in `work/scorers`."""
        try:
            self._save(fitted := self._fit())
            self.reads_model = any(s.needs for own in fitted.values() for s in own.values())
            if not self.options.cross_validates:
                return self._scores(fitted)
            parts = [self._fold(*fold) for fold in folds_of(self.test_sets, self.options.seed)]
            return joined(parts, self.test_sets, self.options.seed)
        finally:
            self.training.close()

    def _fit(self) -> dict[Entry, Fitted]:
        self.training.read_ahead(self.entries)
        fitted: dict[Entry, Fitted] = {
            e: self.training.fit(e) for e in self.entries if e.name not in FUSIONS
        }
        return fitted | {e: self._fuse(e, fitted) for e in self.entries if e.name in FUSIONS}

    def _fold(self, tested: dict[str, TestSet], others: Sequence[Solution]) -> Scores:
        fold = copy(self)
        fold.test_sets, fold.splits = tested, split_by_problem(others)
        fold.training = self.training.on(fold.splits)
        return fold._scores(fold._fit())

    def _scores(self, fitted: Mapping[Entry, Fitted]) -> Scores:
        self._read_test_sets(fitted)
        results = {entry: self._tested(entry, fitted[entry]) for entry in self.entries}
        for entry, (own, others) in results.items():
            self._results_so_far.setdefault(entry.name, []).extend([*own, *others])
        return Scores(
            self._steps(),
            [_column(e, *both, self._thresholds(fitted[e])) for e, both in results.items()],
            self._neutral(),
            self._transfer(fitted),
            method(self.catalogue, self.entries, self.splits, self.test_sets),
            cautions(
                self.entries, self.training.untuned, self._results_so_far, self.options.anyway
            ),
            self._alternatives(),
        )

    def _fuse(self, entry: Entry, fitted: Mapping[Entry, Fitted]) -> Fitted:
        members = [fitted[member] for member in fusion_members(entry, self.entries)]
        return {
            task: self.training.fuse(entry.name, [_bare(member[task]) for member in members], held)
            for task, (_, held) in self.splits.items()
        }

    def _save(self, fitted: Mapping[Entry, Fitted]) -> None:
        card = self.catalogue.card() | describe(self.splits)
        for entry, scorers in fitted.items():
            scorer = ByTask(entry.name, scorers, cautious=self._is_cautious(entry))
            if entry.tuned and can_save(scorer):
                write_scorer(self._file(entry), scorer, card)

    def _file(self, entry: Entry) -> Path:
        name = re.sub(r"[^\w.-]", "-", entry.name)
        return self.work / "scorers" / f"{name}.safetensors"

    def _read_test_sets(self, fitted: Mapping[Entry, Fitted]) -> None:
        cheap, costly = (
            {
                n
                for e, of in fitted.items()
                if e.costly == side
                for s in of.values()
                for n in s.needs
            }
            for side in (False, True)
        )
        for name, test_set in self.test_sets.items():
            sizes = (test_set.subset, len(test_set.solutions))
            few, every = ([*test_set.solutions[:n], *test_set.alternatives_of(n)] for n in sizes)
            self.cache.read(few, cheap | costly, f"{name}/subset")
            self.cache.read(every, cheap, f"{name}/test")

    def _is_cautious(self, entry: Entry) -> bool:
        """What learned from the model's own steps gives no verdict on other text."""
        return entry.learned and not (self.options.train or self.options.cross_validates)

    def _abstains(self, entry: Entry, solution: Solution, result: Result) -> bool:
        """Where `check` would, with the scorer that is saved. Others abstain by themselves."""
        known = solution.task in self.cache.reader.kit.tasks
        task = solution.task if known else self.cache.nearest_task
        unfitted = bool(entry.trains or entry.name in FUSIONS) and task not in self.splits
        unfamiliar = result.unfamiliar and self._is_cautious(entry)
        return unfamiliar or (unfitted and not self.options.anyway)

    def _fitted_task(self, solution: Solution) -> str:
        """Its own, or else the one that stands in for tasks that nothing was trained on."""
        return next(
            t
            for t in (solution.task or "", self.cache.nearest_task, *self.splits)
            if t in self.splits
        )

    def _results(
        self, entry: Entry, scorers: Fitted, solutions: Sequence[Solution]
    ) -> list[Result]:
        tasks = [self._fitted_task(solution) for solution in solutions]
        found = {}
        for task in dict.fromkeys(tasks):
            own = [solution for solution, t in zip(solutions, tasks, strict=True) if t == task]
            found[task] = iter(self.training.results(scorers[task], own))
        pairs = zip(solutions, tasks, strict=True)
        results = [(s, next(found[task])) for s, task in pairs for _ in s.labelled_steps()]
        return [
            replace(result, risk=None, flagged=False, unfamiliar=True)
            if self._abstains(entry, solution, result)
            else result
            for solution, result in results
        ]

    def _tested(self, entry: Entry, scorers: Fitted) -> tuple[list[Result], list[Result]]:
        """On the test steps, and on their alternatives."""
        steps, alternatives = list[Result](), list[Result]()
        for test_set in self.test_sets.values():
            seen = test_set.subset if entry.costly else len(test_set.solutions)
            steps += self._results(entry, scorers, test_set.solutions[:seen])
            steps += [_UNSEEN] * len(labels_of(test_set.solutions[seen:]))
            alternatives += self._results(entry, scorers, others := test_set.alternatives_of(seen))
            alternatives += [_UNSEEN] * (len(test_set.alternatives) - len(others))
        return steps, alternatives

    def _thresholds(self, scorers: Fitted) -> list[float]:
        tasks = self.cache.reader.kit.tasks
        return [
            threshold_of(
                scorers[self._fitted_task(solution)],
                str(solution.task) if solution.task in tasks else self.cache.nearest_task,
            )
            for test_set in self.test_sets.values()
            for solution in test_set.solutions
            for _ in solution.labelled_steps()
        ]

    def _transfer(
        self, fitted: Mapping[Entry, Fitted]
    ) -> dict[tuple[str, str], list[float | None]]:
        return {
            (entry.name, task): [
                result.risk
                for test_set in self.test_sets.values()
                for result in self.training.results(scorer, test_set.solutions)
            ]
            for entry, scorers in fitted.items()
            for task, scorer in scorers.items()
            if entry.trains and entry.learned
        }

    def _steps(self) -> list[ScoredStep]:
        taught = [s for pair in self.splits.values() for side in pair for s in side]
        seen = {
            _lines(solution, step) for solution in taught for step, _ in solution.labelled_steps()
        }
        return [
            ScoredStep(
                *(replace(solution, task=name), step, wrong, unit, number < test_set.subset),
                _lines(solution, step) not in seen and read_answer(solution.steps[step]) is None,
            )
            for name, test_set in self.test_sets.items()
            for number, (solution, unit) in enumerate(
                zip(test_set.solutions, test_set.units, strict=True)
            )
            for step, wrong in solution.labelled_steps()
        ]

    def _alternatives(self) -> list[ScoredStep]:
        return [
            ScoredStep(replace(solution, task=name), step, wrong, own.units[n], n < own.subset)
            for name, own in self.test_sets.items()
            for n, solution in own.alternatives
            for step, wrong in solution.labelled_steps()
        ]

    def _neutral(self) -> dict[str, float]:
        rates = {task: np.mean(labels_of(held)) for task, (_, held) in self.splits.items()}
        return {
            name: float(np.mean([rates[self._fitted_task(s)] for s in test_set.solutions]))
            for name, test_set in self.test_sets.items()
        }


def _column(
    entry: Entry,
    results: Sequence[Result],
    alternatives: Sequence[Result],
    thresholds: Sequence[float],
) -> Column:
    return Column(
        entry.name,
        entry.family,
        [result.risk for result in results],
        [result.flagged for result in results],
        [1000 * sum(result.seconds.values()) for result in results],
        [result.generated_tokens for result in results],
        entry.costly,
        entry.learned,
        [result.risk for result in alternatives],
        thresholds,
    )


def _lines(solution: Solution, step: int) -> tuple[str, ...]:
    """The step and the line before it."""
    return tuple(
        line.strip("= \n") for line in (solution.problem, *solution.steps)[step : step + 2]
    )


def _bare(scorer: StepScorer) -> StepScorer:
    """Without its calibration."""
    return scorer.members[0] if type(scorer) is Fusion and len(scorer.members) == 1 else scorer
