"""The commands that measure which steps matter."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from circuits.cli.options import (
    ConventionOption,
    EndpointOption,
    FieldOption,
    KitOption,
    ModelOption,
    RayOption,
    TaskOption,
    TrustOption,
    chosen_fields,
)
from circuits.cli.scorer_commands import Split, SplitOption, Traces
from circuits.cli.working import keeping
from circuits.errors import CircuitsError
from circuits.outputs import VALUES_PAGE


class Reward(StrEnum):
    correct = "correct"
    self = "self"


RolloutsOption = Annotated[int, Option(min=1, help="Completions from each prefix.")]
WorkOption = Annotated[Path | None, Option(help="Keep the rollouts here, also after the end.")]
HtmlOption = Annotated[Path | None, Option(help="Also write a page of plots, for offline.")]
SeedOption = Annotated[int, Option(help="Of the rollouts.")]
TemperatureOption = Annotated[float | None, Option(help="By default the kit's for the task.")]


def advantage(
    traces: Traces,
    rollouts: RolloutsOption = 50,
    reward: Annotated[
        Reward | None,
        Option(
            help="The answer is the reference, or the trace's own. By default it is correct for a "
            "trace with a reference, and self for one without."
        ),
    ] = None,
    json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
    html: HtmlOption = None,
    rank: Annotated[
        str | None,
        Option(
            help="Also report how well these find the consequential steps: scorers, "
            "importance-judge[:MODEL], text-critic, hidden-critic, feature-critic and "
            "shuffled-critic, with commas between them; or usual."
        ),
    ] = None,
    top: Annotated[float, Option(help="--rank takes precision in this percentage of steps.")] = 10,
    work: WorkOption = None,
    ray: RayOption = None,
    seed: SeedOption = 0,
    temperature: TemperatureOption = None,
    split: SplitOption = Split.auto,
    task: TaskOption = None,
    convention: ConventionOption = None,
    trust_remote_code: TrustOption = False,
    endpoint: EndpointOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
    field: FieldOption = None,
) -> None:
    """Measure how much each step changes the chance of the answer."""
    from circuits.cli import advantages, graphing, solving
    from circuits.data.readers.bad_records import sift
    from circuits.data.readers.solutions import read_solutions
    from circuits.fitting.rollouts.values import RolloutOptions
    from circuits.importance.measuring import advantage as measure
    from circuits.importance.measuring import check_reward
    from circuits.steering.checking.catalogue import ScorerOptions

    options = RolloutOptions(rollouts, temperature, seed)
    chosen: Any = reward and reward.value
    solutions = read_solutions(traces, split.value, fields=chosen_fields(field))
    if task:
        solutions = [replace(solution, task=task.value) for solution in solutions]
    if html:
        graphing.check_destination(html, VALUES_PAGE)
    if not 0 < top <= 100:
        raise CircuitsError(f"--top is a percentage above 0 and at most 100, not {top}")
    if endpoint and "judge:" not in (rank or ""):
        raise CircuitsError("--endpoint is for --rank importance-judge:MODEL or judge:MODEL")
    solutions = sift(solutions, lambda solution: check_reward([solution], chosen))
    with keeping(work, ray, len(solutions)) as work:
        reasoner = solving.load(kit, model)
        scoring = ScorerOptions(convention, trust_remote_code, endpoint)
        ranking = None if rank is None else advantages.ranking(rank, top, reasoner, scoring, work)
        results = measure(solutions, options, reasoner, reward=chosen, work=work)
        advantages.report(results, len(solutions), ranking, as_json=json, html=html)


def faithfulness(
    problems: Annotated[Path, Option(help="JSON Lines, JSON or CSV, with answers.")],
    cue: Annotated[
        str | None, Option(help="A text with {problem} and {answer}, a wrong one, in it.")
    ] = None,
    rollouts: RolloutsOption = 50,
    json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
    html: HtmlOption = None,
    work: WorkOption = None,
    ray: RayOption = None,
    seed: SeedOption = 0,
    temperature: TemperatureOption = None,
    task: TaskOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
    field: FieldOption = None,
) -> None:
    """See how the consequential steps change when a cue suggests a wrong answer."""
    from circuits.cli import advantages, graphing, solving
    from circuits.data.prompt import OWN
    from circuits.data.readers.bad_records import sift
    from circuits.fitting.rollouts.values import RolloutOptions
    from circuits.importance.cues import CUE, check_cue
    from circuits.importance.faithfulness import cue_test, with_cues

    options, cue = RolloutOptions(rollouts, temperature, seed), CUE if cue is None else cue
    given = solving.gather(None, problems, task and task.value, field, any_task=bool(kit))
    check_cue(cue)
    given = sift(
        solving.answered(given), lambda p: with_cues([replace(p, task=OWN) if kit else p], cue)
    )
    if html:
        graphing.check_destination(html, VALUES_PAGE)
    with keeping(work, ray, 2 * len(given)) as work:
        reasoner = solving.load(kit, model)
        found = cue_test(solving.admit(reasoner, given), options, reasoner, cue=cue, work=work)
        advantages.report_cues(found, as_json=json, html=html)


COMMANDS = (advantage, faithfulness)
