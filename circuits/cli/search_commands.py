"""The commands that spend more tokens on a problem: searching, and labelling by rollouts."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from circuits.cli.options import (
    SCORER_HELP,
    ConventionOption,
    EndpointOption,
    FieldOption,
    KeepOption,
    KitOption,
    ModelOption,
    RayOption,
    TaskOption,
    ThresholdOption,
    TrustOption,
)
from circuits.cli.scorer_commands import Split, SplitOption
from circuits.cli.working import keeping, working
from circuits.errors import CircuitsError
from circuits.outputs import SEARCH_PAGE
from circuits.steering.search.options import SearchOptions


class Strategy(StrEnum):
    best_of_n = "best-of-n"
    majority = "majority"
    weighted = "weighted"
    beam = "beam"
    backtrack = "backtrack"
    mcts = "mcts"


TemperatureOption = Annotated[float | None, Option(help="By default the kit's, for the task.")]
BatchOption = Annotated[int, Option(min=1, help="Sequences in one forward pass.")]


def search(
    problems: Annotated[Path, Option(help="JSON Lines, JSON, CSV or plain text.")],
    strategy: Annotated[
        Strategy | None,
        Option(help="By default backtrack, with repair."),
    ] = None,
    samples: Annotated[
        int | None,
        Option(min=1, help="Samples, beams, or for backtrack and mcts samples' worth of tokens."),
    ] = None,
    scorer: Annotated[str, Option(help=SCORER_HELP)] = "graph",
    steer: Annotated[bool, Option("--steer", help="Repair flagged steps.")] = False,
    json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
    html: Annotated[
        Path | None, Option(help="Also write a page of the paths tried, for offline.")
    ] = None,
    continuations: Annotated[
        int, Option(min=1, help="Of each beam; for backtrack and mcts, the most at one step.")
    ] = SearchOptions.continuations,
    prune: Annotated[
        float, Option(help="A step whose chance of being right is under this is refuted.")
    ] = SearchOptions.prune,
    stop_early: Annotated[
        bool, Option("--stop-early", help="Give up a sample at a refuted step.")
    ] = False,
    adaptive: Annotated[
        bool, Option("--adaptive", help="Scale the budget by each problem's difficulty.")
    ] = False,
    temperature: TemperatureOption = None,
    seed: int = 0,
    batch: BatchOption = 64,
    work: KeepOption = None,
    ray: RayOption = None,
    threshold: ThresholdOption = None,
    convention: ConventionOption = None,
    trust_remote_code: TrustOption = False,
    endpoint: EndpointOption = None,
    task: TaskOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
    field: FieldOption = None,
) -> None:
    """Solve problems with more tokens, spent where a scorer says that they are needed."""
    from circuits.cli import checking, graphing, searching, solving
    from circuits.steering.checking.catalogue import ScorerOptions

    name: Any = strategy and strategy.value
    options = SearchOptions(
        *(name, samples, steer, continuations, prune, stop_early, adaptive, temperature, seed)
    )
    given = solving.gather(None, problems, task and task.value, field, any_task=bool(kit))
    if html:
        graphing.check_destination(html, SEARCH_PAGE)
    settings = ScorerOptions(convention, trust_remote_code, endpoint)
    catalogue = checking.open_catalogue(kit, model, settings)
    with keeping(work, ray, len(given)) as work, catalogue.scorer(scorer) as guide:
        if threshold is not None:
            guide.threshold = threshold
        searching.search(
            catalogue.reasoner(), given, options, guide, batch, as_json=json, work=work, html=html
        )


def rollouts(
    out: Annotated[Path, Option(help="A new JSON Lines file of labelled solutions.")],
    traces: Annotated[Path | None, Argument(help="Solutions with reference answers.")] = None,
    problems: Annotated[
        Path | None, Option(help="Problems with answers, which the model solves first.")
    ] = None,
    rollouts: Annotated[int, Option(min=1, help="Completions from each prefix.")] = 32,
    good: Annotated[float, Option(min=0, max=1, help="A value above this is a right step.")] = 0.8,
    bad: Annotated[float, Option(min=0, max=1, help="A fall to below this is a wrong step.")] = 0.1,
    temperature: TemperatureOption = None,
    seed: int = 0,
    batch: BatchOption = 64,
    work: Annotated[Path | None, Option(help="For saved rollouts; by default OUT.work.")] = None,
    ray: RayOption = None,
    split: SplitOption = Split.auto,
    task: TaskOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
    field: FieldOption = None,
) -> None:
    """Label steps by sampling completions from them. Run the same command again to resume."""
    from circuits.cli import labelling, solving
    from circuits.cli.scorer_commands import check_new
    from circuits.fitting.rollouts.values import RolloutOptions

    if (traces is None) == (problems is None):
        raise CircuitsError("give either a file of solutions or --problems FILE")
    if bad > good:
        raise CircuitsError(f"--bad is {bad}, which is above --good, {good}")
    check_new(out)
    options = RolloutOptions(rollouts, temperature, seed, batch)
    given = labelling.gather(
        traces, problems, split.value, task and task.value, field, any_task=bool(kit)
    )
    work = work or out.with_name(f"{out.name}.work")
    with working(work, ray):
        reasoner = solving.load(kit, model)
        labelling.label(reasoner, given, options, (good, bad), out, work)


COMMANDS = (search, rollouts)
