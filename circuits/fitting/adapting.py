"""Carry a kit over to a fine-tuned model: the features stay, and the detector is trained on."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import torch

from circuits.data.problem import Problem
from circuits.data.prompt import OWN
from circuits.errors import CircuitsError, each
from circuits.fitting.cases import Cases
from circuits.fitting.detectors import LocatorOptions, measure, reader_of, train_locator
from circuits.fitting.fit import check_folders
from circuits.fitting.footprint import Footprint
from circuits.fitting.forecast import Forecast, forecast
from circuits.fitting.labellers import LabelFunction
from circuits.fitting.own import FitOptions, own_data, work_folder
from circuits.fitting.own_prompt import try_prompts
from circuits.fitting.own_task import OwnTask
from circuits.fitting.problems import Mix, draw
from circuits.fitting.recipe import Recipe
from circuits.fitting.tuning import tune
from circuits.fitting.walks import BRANCHES, Branches, Walk, familiarity_of, walk_problems
from circuits.hashing import digest
from circuits.model.adapters import base_of
from circuits.model.checkpoint import Checkpoint
from circuits.model.loading import Model, load_model
from circuits.scorers.fusion import Regression
from circuits.scorers.graph import Detector
from circuits.scorers.locator import Locator
from circuits.statistics import Estimate, auroc
from circuits.steering.attempts import Scoring
from circuits.steering.checking.reading import Reader
from circuits.steering.kit.contents import Kit, TaskKit, measure_sample
from circuits.steering.kit.files import find_kit, kit_checkpoint, load_kit, save_kit
from circuits.steering.kit.scorers import GraphScorer
from circuits.steering.repair import RepairLoop
from circuits.steering.retries import Suppression
from circuits.steering.solving import Solving
from circuits.store import Store

_DRIFT = 0.1
"""How much more of a fixed text's variance the transcoders may leave unexplained."""
_TRAINING = LocatorOptions(epochs=4, learning_rate=5e-4)
_REPAIRED = 40
"""Validation problems on which repair is tried."""


def adapt_kit(
    kit: str | Path | None,
    model: Any,
    out: str | Path,
    problems: Any = None,
    *,
    labels: LabelFunction | None = None,
    tasks: Sequence[str] | None = None,
    limit: int = 400,
    seed: int = 0,
    work: str | Path | None = None,
    device: str = "auto",
    dtype: str = "auto",
    tokenizer: Any = None,
    estimate_only: bool = False,
) -> None:
    """Saves in `out` a kit for `model`, which was fine-tuned from that of `kit` (`None` is the
    default). A kit for an own task needs `problems`, and takes `labels`, as `fit_kit` does.

    `limit` problems are used for each of the `tasks`, by default all. The same call resumes.
    """
    check_folders(out := Path(out), work := Path(work or work_folder(out)))
    options, before = FitOptions(limit=limit, seed=seed), kit_checkpoint(folder := find_kit(kit))
    revision = before.revision if (base_of(model) or [""])[0] == before.name else None
    with Store(work).locked() as store:
        loaded = load_model(model, revision, device, dtype, tokenizer)
        moved = _moved(load_kit(folder, lambda _: loaded, to_adapt=True), loaded)
        chosen = each(tasks, str, "tasks") if tasks else list(moved.tasks)
        if (OWN in moved.tasks) != (problems is not None) or (labels and problems is None):
            raise CircuitsError(
                "a kit for your own task needs --problems, and the others draw their own"
            )
        settings = (loaded.checkpoint.identity, str(loaded.network.dtype), limit, seed)
        own, stages = None, _generated(limit, seed)
        if problems is not None:
            data, function, identity = own_data(problems, None, options, labels)
            own = OwnTask(moved.tasks[OWN].prompt, function, identity, data.problems)
            stages = {stage: {OWN: given} for stage, given in data.stages().items()}
        _forecast(moved, loaded, chosen, stages, own).tell(work)
        if estimate_only:
            return
        store = store.under("adapting", settings, digest(_identity(moved), own and own.identity))
        done = {
            task: _Task(moved, loaded, task, stages, own, store, seed).adapted() for task in chosen
        }
        card = _card(moved, before, loaded, {task: found for task, (_, found) in done.items()})
        adapted = replace(moved, tasks={task: one for task, (one, _) in done.items()}, card=card)
        save_kit(adapted, out, stored if (stored := folder / "transcoders").is_dir() else None)
    for task, (fitted, figures) in done.items():
        print(_closing(task, fitted, figures), file=sys.stderr)


def _forecast(
    kit: Kit,
    model: Model,
    tasks: Sequence[str],
    stages: dict[str, dict[str, list[Problem]]],
    own: OwnTask | None,
) -> Forecast:
    network, walked = model.network, {stage: stages[stage] for stage in ("detector", "validation")}
    trials = try_prompts(model, {t: kit.fitted(t).prompt for t in tasks}, walked["validation"])
    locators = {task: _options(kit.fitted(task).detector) for task in tasks}
    sized = {"locators": locators, "tuning_problems": -(-_REPAIRED // 4), "card_problems": 1}
    recipe = Recipe("", Mix(), Mix(), Mix(), Mix(), **sized)  # type: ignore[arg-type]
    sizes = Footprint.of(network, kit.bank)
    return forecast(sizes, network.device, recipe, walked, trials, own)


def _options(detector: Locator | Detector | None) -> LocatorOptions:
    """With its own sizes. Only a locator is trained."""
    if not isinstance(detector, Locator):
        return replace(_TRAINING, width=1, hidden=2)
    embedding, judge = detector.modules
    return replace(_TRAINING, width=embedding.weight.shape[1], hidden=judge.token.out_features)


def _identity(kit: Kit) -> object:
    parts = [(own.prompt, own.error_features, own.retry_rule) for own in kit.tasks.values()]
    return kit.bank.fingerprint, GraphScorer(kit).identity, parts


def _moved(kit: Kit, model: Model) -> Kit:
    """Without the scorers that were fitted to the other model's states."""
    network = model.network
    if (len(kit.bank), kit.bank.d_model) != (network.n_layers, network.d_model):
        raise CircuitsError(f"{model.checkpoint} is not the shape of the kit's {kit.checkpoint}")
    bank = kit.bank.to(network.device, network.dtype)
    if not (novelty := measure_sample(model, bank)) <= kit.sample_novelty + _DRIFT:
        raise _unfaithful("a fixed text", novelty, kit.sample_novelty + _DRIFT)
    tasks = {task: replace(own, whole_graph_detector=None) for task, own in kit.tasks.items()}
    changed = {"bank": bank, "tasks": tasks, "sample_novelty": novelty, "scorers": {}}
    return replace(kit, checkpoint=model.checkpoint, **changed)  # type: ignore[arg-type]


def _unfaithful(what: str, novelty: float, limit: float) -> CircuitsError:
    return CircuitsError(
        f"the kit's transcoders no longer describe this model: they leave {novelty:.2f} of {what} "
        f"unexplained, and the limit is {limit:.2f}. Fit a new kit, without --from"
    )


def _generated(limit: int, seed: int) -> dict[str, dict[str, list[Problem]]]:
    def mix(count: int) -> Mix:
        long, everyday = count // 4, count // 20
        return Mix(long, count - long - everyday, everyday, boolean=count, templates=count)

    counts = {"detector": limit - limit // 5, "validation": limit // 5}
    return {stage: draw(stage, mix(count), seed + 1, []) for stage, count in counts.items()}


@dataclass(frozen=True)
class _Task:
    kit: Kit
    model: Model
    name: str
    stages: dict[str, dict[str, list[Problem]]]
    own: OwnTask | None
    store: Store
    seed: int

    def adapted(self) -> tuple[TaskKit, dict[str, Any]]:
        """With its figures on validation problems."""
        if (fitted := self.kit.fitted(self.name)).detector is None:
            return fitted, {}
        walks = list(self._walks("validation"))
        limits = fitted.familiarity
        if (usual := median(walk.novelty for walk in walks)) > limits.max_novelty:
            raise _unfaithful(f"a usual {self.name} problem", usual, limits.max_novelty)
        seen = familiarity_of(walks, needs_value=limits.needs_value)
        limits = replace(limits, max_novelty=max(limits.max_novelty, seen.max_novelty))
        detector: Locator | Detector
        if isinstance(fitted.detector, Locator):
            detector, figures = self._trained_on(fitted.detector, walks)
        else:
            detector, figures = self._calibrated(fitted.detector, walks)
        fitted = replace(fitted, detector=detector, familiarity=limits)
        loop = self._try_repair(fitted)
        fitted = replace(fitted, repairs=fitted.repairs and loop["fixed"] > loop["broken"])
        return fitted, figures | {"problems": len(walks), "loop": {"repair": loop}}

    def _walks(self, stage: str) -> Iterator[Walk]:
        branches = self.own.branches if self.own else BRANCHES
        if not isinstance(self.kit.tasks[self.name].detector, Locator):
            branches = Branches(0, 0)
        setup, problems = self.kit.setup(self.model, self.name), self.stages[stage][self.name]
        labeller = self.own.labeller if self.own else None
        name = f"{stage}/{self.name}"
        return walk_problems(self.store, name, setup, problems, self.seed, labeller, branches)

    def _trained_on(self, old: Locator, walks: Sequence[Walk]) -> tuple[Locator, dict[str, Any]]:
        device = self.model.network.device
        cases, held = (Cases.of(own).to(device) for own in (self._walks("detector"), walks))
        path = self.store.part("locators").folder / f"{self.name}.safetensors"
        new, reader = train_locator(cases, held, _TRAINING, self.seed, path, old)
        before = measure(reader_of(old, cases, _TRAINING), held)["step_auroc"]
        figures = {"training_prefixes": len(cases.prefixes), "step_auroc_before": before}
        return replace(new, threshold=old.threshold), measure(reader, held) | figures

    def _calibrated(self, old: Detector, walks: Sequence[Walk]) -> tuple[Detector, dict[str, Any]]:
        """A live-graph detector's trees cannot be trained on, so it keeps its order of steps."""
        solutions, scorer = [walk.solution(self.name) for walk in walks], GraphScorer(self.kit)
        readings = Reader(self.model, self.kit).read(solutions, scorer.for_task(self.name).needs)
        steps = [
            (scorer.score([replace(step, unfamiliar="")])[0].risk or 0, wrong, step.problem)
            for number, reading in readings
            for step, wrong in zip(reading.evidence, solutions[number].labels, strict=False)
            if wrong is not None
        ]
        risks, wrong, problems = zip(*steps, strict=True)
        line = Regression.fit([[risk] for risk in risks], wrong, problems)
        (slope,), (usual,) = line.weights, line.usual
        shift = torch.tensor([0, 0, line.bias - slope * usual])
        classifier = replace(old.classifier, calibration=slope * old.classifier.calibration + shift)
        figure = asdict(auroc(risks, wrong, problems))
        return replace(old, classifier=classifier), {"step_auroc": figure}

    def _try_repair(self, fitted: TaskKit) -> dict[str, Any]:
        assert fitted.detector
        kit = replace(self.kit, tasks={self.name: fitted})
        setting = (kit.setup(self.model, self.name), fitted, Scoring(GraphScorer(kit)))
        if (rule := fitted.retry_rule).threshold is None:
            rule = replace(rule, threshold=fitted.detector.threshold)
        solving = Solving(*setting, RepairLoop(None, rule))
        problems = self.stages["validation"][self.name][:_REPAIRED]
        stage, policies = f"tuning/{self.name}", {"repair": Suppression}
        return tune(self.store, stage, solving, problems, policies, [rule])["repair"].figures


def _card(kit: Kit, before: Checkpoint, model: Model, figures: dict[str, Any]) -> dict[str, Any]:
    """None of the other model's figures carries over."""
    return {
        "model": asdict(model.checkpoint),
        "adapted_from": asdict(before),
        "data": kit.card.get("data", []),
        "number_type": str(model.network.dtype).removeprefix("torch."),
        "validation": figures,
    }


def _closing(task: str, fitted: TaskKit, figures: dict[str, Any]) -> str:
    if not figures:
        return f"{task}: the kit has no detector to adapt."
    after, before = (
        f"{Estimate(**own):.3f}" if (own := figures.get(name)) else "unknown"
        for name in ("step_auroc", "step_auroc_before")
    )
    how = f"and was {before}" if "training_prefixes" in figures else "and it was only recalibrated"
    loop = figures["loop"]["repair"]
    return (
        f"{task}: on {figures['problems']} validation problems the detector's AUROC is {after}, "
        f"{how}. On {loop['gain']['n']} of them repair fixes {loop['fixed']} and breaks "
        f"{loop['broken']}."
        + " The kit only flags steps, unless you give solve --repair."
        * (not fitted.repairs)
    )
