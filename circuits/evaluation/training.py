"""Give each entry of a comparison the same steps to learn from, and the same to be tuned on."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial

from circuits.errors import CircuitsError
from circuits.evaluation.cache import Result, SignalCache, fingerprint
from circuits.evaluation.entries import Entry
from circuits.evaluation.labelled import enough
from circuits.evaluation.tuning import best_threshold, labels_of, problems_of, ranking_quality
from circuits.hashing import digest
from circuits.scorers.files import read_scorer, write_scorer
from circuits.scorers.filing import scorers_code
from circuits.scorers.fusion import IDENTITY, Fusion, Regression
from circuits.scorers.judge.questions import WORDINGS
from circuits.scorers.learning import learn, needs_of
from circuits.scorers.probes.scorer import PROBES
from circuits.scorers.registry import PROBE
from circuits.scorers.scorer import StepScorer
from circuits.solution import Solution
from circuits.steering.checking.catalogue import Catalogue

_PRM_LAYERS = 8
"""The top ones, which learn. All 30 would take three times as long."""
Splits = Mapping[str, tuple[Sequence[Solution], Sequence[Solution]]]
"""For each task, the solutions to train on and those to validate on."""


class Training:
    def __init__(
        self, cache: SignalCache, catalogue: Catalogue, splits: Splits, costly_steps: int
    ) -> None:
        """The costly scorers are tuned on `costly_steps` of each task. Their variant serves all."""
        self.cache, self.catalogue, self.splits = cache, catalogue, splits
        self._costly_steps = costly_steps
        self._few = {task: _few(held, costly_steps) for task, (_, held) in splits.items()}
        self._variants: dict[str, list[StepScorer]] = {}
        self.keeps_risks = False
        """Whether a scorer with nothing to learn or choose gets only a threshold. In folds, a
        calibration for each would change the order of its risks."""
        self.untuned: dict[str, list[str]] = {}
        """By scorer, the tasks on which its validation verdicts were too few to tune it."""

    def variants(self, entry: Entry) -> list[StepScorer]:
        """Of an entry that is not trained for each task."""
        if entry.name not in self._variants:
            self._variants[entry.name] = self._make(entry)
        return self._variants[entry.name]

    def _make(self, entry: Entry) -> list[StepScorer]:
        if isinstance(entry.given, StepScorer):
            return [entry.given]
        if entry.family == "own" or entry.given == PROBE:
            return [self.catalogue.scorer(str(entry.given))]
        specs = [entry.given or entry.name]
        if entry.family == "judge" and "#" not in specs[0]:
            specs = [f"judge:{specs[0].partition(':')[2]}#{wording}" for wording in WORDINGS]
        elif specs == ["prm"]:
            specs = [f"prm:{self._prm}"]
        elif entry.variants and specs == [entry.name]:
            specs = [f"{entry.name}:{variant}" for variant in entry.variants]
        return [self.catalogue.untuned(spec) for spec in specs]

    @cached_property
    def _prm(self) -> str:
        """One for all tasks, trained if it is not there."""
        from circuits.scorers.prm.training import PRMOptions, train_prm

        train, held = ([s for pair in self.splits.values() for s in pair[n]] for n in (0, 1))
        options, given = PRMOptions(layers=_PRM_LAYERS), self.catalogue.options
        name = digest(fingerprint(train), fingerprint(held), asdict(options))
        if not (folder := self.cache.store.folder / "trained" / f"prm-{name}").exists():
            train_prm(train, folder, options, held, device=given.device, dtype=given.dtype)
        return str(folder)

    def read_ahead(self, entries: Sequence[Entry]) -> None:
        """One pass of the model serves every entry."""
        taught = frozenset[str]().union(*(needs_of(e.trains) for e in entries if e.trains))
        ready = [
            e for e in entries if not e.trains and e.tuned and e.family not in ("fusion", "prm")
        ]
        cheap, costly = (
            {need for e in ready if e.costly == side for v in self.variants(e) for need in v.needs}
            for side in (False, True)
        )
        self.cache.read(
            [s for few in self._few.values() for s in few], taught | cheap | costly, "validation"
        )
        for task, (train, held) in self.splits.items():
            self.cache.read(train, taught, f"{task}/train")
            self.cache.read(held, taught | cheap, f"{task}/validation")

    def fit(self, entry: Entry) -> dict[str, StepScorer]:
        """The entry's scorer for each task."""
        if not entry.tuned:
            return dict.fromkeys(self.splits, self.variants(entry)[0])
        if self.keeps_risks and not entry.trains and self._is_ready(entry):
            return {
                task: self._with_threshold(
                    entry, self._few[task] if entry.costly else [*a, *b], task
                )
                for task, (a, b) in self.splits.items()
            }
        if entry.costly:
            best = self._best(self.variants(entry), list(self._few.values()))
            return {
                task: self._tuned(entry.name, best, task, few) for task, few in self._few.items()
            }
        fitted: dict[str, StepScorer] = {}
        for task, (_, held) in self.splits.items():
            variants = [self._trained(entry, task)] if entry.trains else self.variants(entry)
            fitted[task] = self._tuned(entry.name, self._best(variants, [held]), task, held)
        return fitted

    def _is_ready(self, entry: Entry) -> bool:
        return (entry.given or entry.name) != "prm" and len(self.variants(entry)) == 1

    def _with_threshold(self, entry: Entry, seen: Sequence[Solution], task: str) -> StepScorer:
        (scorer,) = self.variants(entry)
        if self._is_silent(scorer, seen):
            return self._tuned(entry.name, scorer, task, seen)
        same = Fusion([scorer], IDENTITY, entry.name)
        same.threshold = best_threshold([result.risk for result in self.results(same, seen)], seen)
        return same

    def on(self, splits: Splits) -> "Training":
        """For a fold. It shares the scorers that have learned nothing here."""
        other = Training(self.cache, self.catalogue, splits, self._costly_steps)
        other._variants = {name: own for name, own in self._variants.items() if name != "prm"}
        other.keeps_risks, other.untuned = True, self.untuned
        return other

    def _tuned(
        self, name: str, scorer: StepScorer, task: str, held: Sequence[Solution]
    ) -> StepScorer:
        """One that there is nothing to tune on keeps its own risks and its own threshold."""
        if self._is_silent(scorer, held):
            self.untuned.setdefault(name, []).append(task)
            return scorer
        return self.fuse(name, [scorer], held)

    def _is_silent(self, scorer: StepScorer, held: Sequence[Solution]) -> bool:
        """On the right steps, or on the wrong ones."""
        pairs = zip(self.cache.results(scorer, held), labels := labels_of(held), strict=True)
        return {wrong for result, wrong in pairs if result.risk is not None} != set(labels)

    def _trained(self, entry: Entry, task: str) -> StepScorer:
        train, held = self.splits[task]
        code = (scorers_code(), self.cache.signals_name)
        settings = (code, fingerprint(held) if entry.trains in PROBES else "")
        name = f"{entry.name}-{digest(fingerprint(train), settings)}.safetensors"
        trained, read = (
            self.cache.store.part("trained"),
            partial(read_scorer, named=self.catalogue.untuned),
        )
        if (stored := trained.get_file(name, read)) is None:
            needs = needs_of(entry.trains)
            examples = self.cache.examples(train, needs)
            if entry.name == "shuffled":
                labels = random.Random(0).sample([e.wrong for e in examples], len(examples))
                examples = [replace(e, wrong=w) for e, w in zip(examples, labels, strict=True)]
            validation = self.cache.examples(held, needs) if entry.trains in PROBES else []
            try:
                scorer = learn(entry.trains, examples, validation)
            except CircuitsError as error:
                raise CircuitsError(f"{entry.name} on {task}: {error}") from error
            write_scorer(trained.folder / name, scorer, {})
            stored = read(trained.folder / name)
        return stored.scorer

    def _best(
        self, variants: Sequence[StepScorer], tasks: Sequence[Sequence[Solution]]
    ) -> StepScorer:
        def quality(scorer: StepScorer, held: Sequence[Solution]) -> float:
            return ranking_quality(
                [r.risk for r in self.cache.results(scorer, held)], labels_of(held)
            )

        return max(variants, key=lambda scorer: sum(quality(scorer, held) for held in tasks))

    def fuse(self, name: str, members: Sequence[StepScorer], held: Sequence[Solution]) -> Fusion:
        """No member was trained on the validation problems, so their scores are out of fold."""
        if all(self._is_silent(member, held) for member in members):
            raise CircuitsError(
                f"no member of {name} has verdicts on both right and wrong validation steps, "
                "so it cannot be fitted"
            )
        columns = [[result.risk for result in self.cache.results(m, held)] for m in members]
        risks = list(zip(*columns, strict=True))
        try:
            regression = Regression.fit(risks, labels_of(held), problems_of(held))
        except CircuitsError as error:
            raise CircuitsError(f"too few validation problems for {name}: {error}") from error
        fusion = Fusion(members, regression, name)
        fusion.threshold = best_threshold(regression.risks(risks), held)
        return fusion

    def results(self, scorer: StepScorer, solutions: Sequence[Solution]) -> list[Result]:
        """A fusion's come from its members' saved ones, and a shared signal is paid for once."""
        if type(scorer) is not Fusion:
            return self.cache.results(scorer, solutions)
        rows = list(zip(*(self.cache.results(m, solutions) for m in scorer.members), strict=True))
        risks = scorer.regression.risks([[result.risk for result in row] for row in rows])
        return [
            Result(
                risk,
                scorer.verdict(risk).flagged,
                {payer: seconds for result in row for payer, seconds in result.seconds.items()},
                max(result.generated_tokens for result in row),
                any(result.failed for result in row),
                any(result.unfamiliar for result in row),
            )
            for risk, row in zip(risks, rows, strict=True)
        ]

    def close(self) -> None:
        for variants in self._variants.values():
            for scorer in variants:
                scorer.close()


def _few(held: Sequence[Solution], steps: int) -> Sequence[Solution]:
    """The first that have so many steps, and both right and wrong ones."""
    count = enough(held, steps)
    while count < len(held) and len(set(labels_of(held[:count]))) < 2:
        count += 1
    return held[:count]
