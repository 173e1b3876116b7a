"""Make a kit for the user's own task, from problems and their answers."""

import inspect
import math
import re
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from circuits.data.problem import Problem
from circuits.data.prompt import OWN
from circuits.errors import CircuitsError, expect
from circuits.fitting.budget import Budget
from circuits.fitting.detectors import LocatorOptions
from circuits.fitting.fit import check_folders
from circuits.fitting.forecast import Forecast
from circuits.fitting.given import time_reading
from circuits.fitting.labellers import RULES, LabelFunction
from circuits.fitting.own_data import FEWEST, OwnData
from circuits.fitting.own_fitting import OwnFitting
from circuits.fitting.own_prompt import Trial, choose_prompt, prompts_for, what_is_quoted
from circuits.fitting.own_task import OwnTask
from circuits.fitting.problems import Mix
from circuits.fitting.recipe import Recipe
from circuits.fitting.tuning import TuningOptions, gains
from circuits.hashing import digest
from circuits.model.loading import Model, load_model
from circuits.solution import Solution
from circuits.statistics import Estimate
from circuits.steering.kit.contents import Kit
from circuits.steering.kit.features import bare_kit, model_for, open_features
from circuits.steering.kit.files import check_vacant, kit_checkpoint, save_kit
from circuits.steering.strengths import StrengthOptions
from circuits.store import Store
from transcoders import CrossLayerOptions, TrainingOptions

USUAL_LIMIT, _TRIED = 400, 24
_UPDATES = 400
_LOCATOR = LocatorOptions()
_CHAT_LOCATOR: dict[str, Any] = {"epochs": 2, "feature_dropout": 0.5}
"""Problems in prose differ enough to be learned by heart."""
_TUNING = TuningOptions(budgets=(2.0, 4.0), temperatures=(1.0,), all_controls=False)
"""Narrower than the default recipe's, which a laptop would take hours over."""
_CHAT_TUNING = replace(_TUNING, margins=(0.3, 0.1), budgets=(4.0,))
"""Each rule that differs writes another path, and a chat's are long. The low thresholds and margins
stay: few of a chat's steps are labelled wrong, so its calibrated risks are low."""


@dataclass(frozen=True)
class FitOptions:
    transcoders: str | None = None
    """`neurons`, or a published set's folder or hub name. With `None` they are trained."""
    cross_layer: bool = False
    """Whether those that are trained go on to become one cross-layer transcoder."""
    features: int = 512
    """In each layer that is trained."""
    instruction: str = ""
    """What the model is told, above the examples or the problem."""
    chat: bool = False
    """Whether problems are put in the model's chat template, and not below examples."""
    limit: int | None = None
    """The most problems that are used, and the most solutions: 400, or with `minutes` all."""
    seed: int = 0
    share_examples: bool = False
    """Whether the feature cards' examples, which quote the problems, go into the kit and pages."""
    site: Any = None
    """What published transcoders read, in place of what their files say."""
    minutes: float | None = None
    """The time that it should take. Fewer problems are used if all would take longer."""
    detector_only: bool = False
    """With no error features, cards or tuning. Such a kit flags steps, and repairs on request."""
    repair: bool = False
    """Whether the kit repairs by default even if validation shows no clear gain."""

    def __post_init__(self) -> None:
        if self.transcoders and self.cross_layer:
            raise CircuitsError("a cross-layer transcoder is trained, so it takes no transcoders")
        if self.repair and self.detector_only:
            raise CircuitsError("a detector alone has no tuned repair: give only one of the two")
        if self.site and not self.transcoders:
            raise CircuitsError("a site is that of published transcoders")
        if not isinstance(self.transcoders, str | Path | None):
            raise CircuitsError("a kit names its transcoders: give their folder or their hub name")
        if not 32 <= self.features < 2**15 or (self.limit is not None and self.limit < FEWEST):
            raise CircuitsError(f"features runs from 32 to 32,767, and the limit from {FEWEST}")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise CircuitsError(f"the minutes must be a positive number, not {self.minutes}")


def work_folder(out: Path) -> Path:
    return out.resolve().with_name(out.resolve().name + ".work")


def fit_kit(
    problems: str | Path | Iterable[Problem] | None,
    out: str | Path,
    model: Any = None,
    options: FitOptions = FitOptions(),
    *,
    labels: LabelFunction | None = None,
    solutions: str | Path | Iterable[Solution] | None = None,
    quote: str | Path | Iterable[Problem] | None = None,
    work: str | Path | None = None,
    device: str = "auto",
    dtype: str = "auto",
    tokenizer: Any = None,
    estimate_only: bool = False,
) -> Forecast:
    """Saves the kit in `out`, a new folder. The same call resumes from `work`, or `OUT.work`.

    `problems` may be what `read_problems` takes, and `model` is as for `load`.
    `labels(problem, steps)` says whether the last of the steps is wrong, or `None`; without it,
    rollouts do. The detector also learns from `solutions` whose steps have labels. With those and
    no problems, the model writes nothing, and the kit has only a detector. The feature cards
    quote the problems of `quote`, if it is given, in place of the others. Returns the estimate.
    """
    began = time.monotonic()
    check_folders(out := Path(out), work := Path(work or work_folder(out)))
    data, function, identity = own_data(problems, solutions, options, labels)
    data = data if quote is None else data.quoting(quote)
    with Store(work).locked() as store:
        loaded = _load(model_for(options.transcoders, model), device, dtype, tokenizer)
        trial, alone = _trial(loaded, data, options), options.detector_only or not data.problems
        kept = (options.share_examples, alone, data.labelled_by, options.repair)
        own = OwnTask(trial.prompt, function, identity, data.problems, *kept)
        fitting = OwnFitting(recipe := _recipe(loaded, options), loaded, data, store, own, trial)
        budget = Budget(options.minutes, store, began) if options.minutes else None
        share = budget.share(fitting.estimate) if budget else 1
        fitting.use(share, share)
        if data.problems:
            print(_opening(trial), file=sys.stderr)
        (expected := fitting.estimate(share, share)).tell(work)
        cards = (options.share_examples, alone, bool(data.quoted))
        print(what_is_quoted(trial.prompt, data.examples, out, *cards), file=sys.stderr)
        if budget and not estimate_only:
            settings = asdict(replace(options, transcoders=recipe.features))
            del settings["repair"]  # it changes no stage, so it may be added to finished work
            budget.begin(share, settings)
            fitting.setup(OWN)
            fitting.use(
                share, budget.training(fitting.estimate, share, partial(fitting.attempt, share))
            )
        if budget or data.solutions:
            print(fitting.sizes(), file=sys.stderr)
        if not estimate_only:
            print(_closing(fitting.save(out)), file=sys.stderr)
    return expected


def own_data(
    problems: Any, solutions: Any, options: FitOptions, labels: LabelFunction | None
) -> tuple[OwnData, LabelFunction | None, str]:
    """With `labels` for its problems, and the identity of the two."""
    expect(options, FitOptions, "options")
    if labels is not None and not callable(labels):
        raise CircuitsError(f"labels is a function, not {type(labels).__name__}")
    if problems is None and (solutions is None or labels):
        raise CircuitsError("give problems, or else solutions that have their labels already")
    if problems is None and options.repair:
        raise CircuitsError("a repair is tuned on problems, and solutions alone make a detector")
    limit = options.limit or (None if options.minutes else USUAL_LIMIT)
    data = OwnData.of(problems, solutions, limit, options.seed)
    named = {text: str(name) for text, name in data.names.items()}
    function = partial(_under_own_id, labels, data.names) if labels else None
    return data, function, digest(data.problems, named, _source(labels) if labels else RULES)


def _trial(model: Model, data: OwnData, options: FitOptions) -> Trial:
    train = data.stages()["corpus"]
    prompts = prompts_for(model, data.examples, train, options.instruction, options.chat)
    if train:
        return choose_prompt(model, prompts, train[:_TRIED])
    return time_reading(model, next(iter(prompts.values())), data.solutions[:_TRIED])


def save_bare_kit(
    out: Path,
    model: str | None,
    transcoders: str,
    chat: bool,
    site: Any = None,
    device: str = "auto",
    dtype: str = "auto",
) -> None:
    check_vacant(out)
    loaded = _load(model_for(transcoders, model), device, dtype, None)
    save_kit(bare_kit(loaded, open_features(transcoders, loaded, site), chat=chat), out)


def _load(model: Any, device: str, dtype: str, tokenizer: Any) -> Model:
    usual = kit_checkpoint()
    name, revision = (usual.name, usual.revision) if model is None else (model, None)
    return load_model(name, revision, device, dtype, tokenizer)


def _under_own_id(
    function: LabelFunction, ids: Mapping[str, str | int], problem: Problem, steps: Sequence[str]
) -> bool | None:
    return function(replace(problem, id=ids[problem.text]), steps)


def _source(function: Any) -> str:
    """With its whole file, since its logic may be in the functions beside it."""
    if isinstance(function, partial):
        bound = re.sub(r" at 0x\w+", "", repr((function.args, function.keywords)))
        return bound + _source(function.func)
    name = getattr(function, "__qualname__", type(function).__name__)
    try:
        lines, start = inspect.findsource(
            function if inspect.isroutine(function) else type(function)
        )
    except (OSError, TypeError):
        return name
    return f"{name}:{start}\n{''.join(lines)}"


def _recipe(model: Model, options: FitOptions) -> Recipe:
    return Recipe(
        model.checkpoint.name,
        *(Mix(), Mix(), Mix(), Mix()),
        revision=model.checkpoint.revision,
        seed=options.seed,
        share_problems=12,
        transcoders=TrainingOptions(options.features, updates=_UPDATES, seed=options.seed),
        strengths=StrengthOptions(batch=4),
        locators={OWN: replace(_LOCATOR, **_CHAT_LOCATOR) if options.chat else _LOCATOR},
        tuning=_CHAT_TUNING if options.chat else _TUNING,
        tuning_problems=200 if options.chat else Recipe.tuning_problems,
        card_problems=60,
        features=options.transcoders and str(options.transcoders),
        site=options.site,
        cross_layer=CrossLayerOptions(seed=options.seed) if options.cross_layer else None,
    )


def _opening(trial: Trial) -> str:
    return (
        f"With {trial.name}, the model gets {trial.right} of {trial.problems} training problems "
        f"right, in {trial.steps:.1f} steps on average."
    )


def _closing(kit: Kit) -> str:
    figures = kit.card["validation"][OWN]
    auroc, loop = figures["step_auroc"], figures.get("loop")
    found = "unknown, as the model's steps are all right or all wrong"
    if auroc:
        floor = f"{Estimate(**own):.2f}" if (own := figures["text_auroc"]) else "unknown"
        found = (
            f"{Estimate(**auroc):.2f} over {auroc['n']} steps, and that of their length, position "
            f"and counts of numbers and signs alone is {floor}"
        )
    detects = f"On {figures['problems']} validation problems, the detector's AUROC is {found}. "
    chosen = "These problems chose the settings: test on others."
    if not loop:
        return f"{detects}The kit only flags steps, unless you give solve --repair. {chosen}"
    counts = {
        name: f"fixes {own['fixed']} and breaks {own['broken']}" for name, own in loop.items()
    }
    runaways = loop["repair"]["runaways"]
    then = (
        "but the kit repairs, as you asked"
        if kit.tasks[OWN].repairs
        else "so the kit only flags steps, unless you give solve --repair"
    )
    return (
        detects
        + f"Of {loop['repair']['gain']['n']} answers, repair {counts['repair']}, and resampling "
        + f"{counts['resample']}. "
        + f"Left out, as the model wrote to its limit: {runaways}. " * bool(runaways)
        + f"Repair shows no clear gain, {then}. " * (not gains(loop["repair"]))
        + chosen
    )
