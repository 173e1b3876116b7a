"""Make a kit for the user's own task, from problems and their answers."""

import inspect
import random
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from circuits.data.problem import Problem
from circuits.data.prompt import OWN
from circuits.data.readers.bad_records import sift
from circuits.data.readers.problems import read_problems
from circuits.data.tasks.catalogue import recognise
from circuits.errors import CircuitsError, expect
from circuits.fitting.detectors import LocatorOptions
from circuits.fitting.fit import Fitting, check_folders
from circuits.fitting.forecast import Forecast
from circuits.fitting.labellers import LabelFunction
from circuits.fitting.own_prompt import (
    EXAMPLES,
    Trial,
    choose_prompt,
    closed,
    prompts_for,
    what_is_quoted,
)
from circuits.fitting.own_task import OwnTask
from circuits.fitting.problems import Mix
from circuits.fitting.recipe import Recipe
from circuits.fitting.tuning import TuningOptions
from circuits.hashing import digest
from circuits.model.loading import Model, load_model
from circuits.statistics import Estimate
from circuits.steering.kit.contents import Kit
from circuits.steering.kit.features import bare_kit, model_for, open_features
from circuits.steering.kit.files import check_vacant, kit_checkpoint, save_kit
from circuits.steering.strengths import StrengthOptions
from circuits.store import Store
from transcoders import CrossLayerOptions, TrainingOptions

_FEWEST, _TRIED = 40, 24
_UPDATES = 400
_LOCATOR = LocatorOptions()
_TUNING = TuningOptions(budgets=(2.0, 4.0), temperatures=(1.0,), all_controls=False)
"""Narrower than the default recipe's, which a laptop would take hours over."""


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
    limit: int = 400
    """The most problems that are used."""
    seed: int = 0
    share_examples: bool = False
    """Whether the feature cards' examples, which quote the problems, go into the kit and pages."""
    site: Any = None
    """What published transcoders read, in place of what their files say."""

    def __post_init__(self) -> None:
        if self.transcoders and self.cross_layer:
            raise CircuitsError("a cross-layer transcoder is trained, so it takes no transcoders")
        if self.site and not self.transcoders:
            raise CircuitsError("a site is that of published transcoders")
        if not isinstance(self.transcoders, str | Path | None):
            raise CircuitsError("a kit names its transcoders: give their folder or their hub name")
        if not 32 <= self.features < 2**15 or self.limit < _FEWEST:
            raise CircuitsError(f"features runs from 32 to 32,767, and the limit from {_FEWEST}")


def work_folder(out: Path) -> Path:
    return out.resolve().with_name(out.resolve().name + ".work")


def fit_kit(
    problems: str | Path | Iterable[Problem],
    out: str | Path,
    model: Any = None,
    options: FitOptions = FitOptions(),
    *,
    labels: LabelFunction | None = None,
    work: str | Path | None = None,
    device: str = "auto",
    dtype: str = "auto",
    tokenizer: Any = None,
    estimate_only: bool = False,
) -> Forecast:
    """Saves the kit in `out`, a new folder. The same call resumes from `work`, or `OUT.work`.

    `problems` may be what `read_problems` takes, and `model` is as for `load`.
    `labels(problem, steps)` says whether the last of the steps is wrong, or `None`; without it,
    rollouts do. Returns the estimate.
    """
    check_folders(out := Path(out), work := Path(work or work_folder(out)))
    examples, stages, function, identity = own_problems(problems, options, labels)
    with Store(work).locked() as store:
        loaded = _load(model_for(options.transcoders, model), device, dtype, tokenizer)
        prompts = prompts_for(loaded, examples, stages["corpus"], options.instruction, options.chat)
        trial = choose_prompt(loaded, prompts, stages["corpus"][:_TRIED])
        own = OwnTask(trial.prompt, function, identity, options.share_examples)
        recipe = _recipe(loaded, options)
        fitting = Fitting(recipe, loaded, {s: {OWN: p} for s, p in stages.items()}, store, own)
        print(_opening(trial), file=sys.stderr)
        (expected := fitting.forecast({OWN: trial})).tell(work)
        print(what_is_quoted(trial.prompt, examples, out, options.share_examples), file=sys.stderr)
        if not estimate_only:
            print(_closing(fitting.save(out)), file=sys.stderr)
    return expected


def own_problems(
    problems: Any, options: FitOptions, labels: LabelFunction | None
) -> tuple[list[Problem], dict[str, list[Problem]], LabelFunction | None, str]:
    """The prompt's examples, each stage's problems, `labels` for those, and the identity of all."""
    expect(options, FitOptions, "options")
    if labels is not None and not callable(labels):
        raise CircuitsError(f"labels is a function, not {type(labels).__name__}")
    examples, stages = _split(usable := _usable(problems), options)
    ids = {problem.text: problem.id for problem in usable}
    named = {text: str(name) for text, name in ids.items()}
    function = partial(_under_own_id, labels, ids) if labels else None
    return examples, stages, function, digest(stages, named, _source(labels))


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


def _usable(given: str | Path | Iterable[Problem]) -> list[Problem]:
    """Each once, so that none is in two splits."""

    def check(problem: Problem) -> None:
        if not isinstance(problem, Problem) or problem.answer is None:
            raise CircuitsError("fitting needs each problem's answer, and this one has none")
        recognise(problem.text, OWN)

    given = list(given) if isinstance(given, Iterator) else given
    if not (isinstance(given, list | tuple) and any(isinstance(own, Problem) for own in given)):
        given = read_problems(given)
    usable: list[Problem] = sift(list(given), check)
    distinct = {" ".join(problem.text.split()): problem for problem in usable}
    if len(distinct) < _FEWEST:
        raise CircuitsError(f"there are {len(distinct)} different problems: give {_FEWEST} or more")
    return [closed(replace(p, text=p.text.strip(), task=OWN)) for p in distinct.values()]


def _split(
    problems: list[Problem], options: FitOptions
) -> tuple[list[Problem], dict[str, list[Problem]]]:
    """The prompt's examples, and each stage's problems. Their ids become their places."""
    random.Random(options.seed).shuffle(problems)
    examples = sorted(problems, key=lambda problem: not problem.solution)[:EXAMPLES]
    rest = [problem for problem in problems if problem not in examples][: options.limit]
    rest = [replace(problem, id=str(number)) for number, problem in enumerate(rest)]
    validation, train = rest[: len(rest) // 5], rest[len(rest) // 5 :]
    stages = {"corpus": train, "error_features": train[: len(train) // 2], "detector": train}
    return examples, stages | {"validation": validation}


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
        locators={OWN: _LOCATOR},
        tuning=_TUNING,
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
    auroc, loop = figures["step_auroc"], figures["loop"]
    found = "unknown, as the model's steps are all right or all wrong"
    if auroc:
        found = f"{Estimate(**auroc):.2f} over {auroc['n']} steps"
    counts = {
        name: f"fixes {own['fixed']} and breaks {own['broken']}" for name, own in loop.items()
    }
    left_alone = "That is no clear gain, so the kit only flags steps, unless you give --repair. "
    return (
        f"On {figures['problems']} validation problems, the detector's AUROC is {found}. Of their "
        f"answers repair {counts['repair']}, and resampling {counts['resample']}. "
        + left_alone * (not kit.tasks[OWN].repairs)
        + "These problems chose the settings: test on others."
    )
