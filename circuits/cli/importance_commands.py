"""The command that measures which steps matter."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from circuits.cli.options import (
    DeviceOption,
    DtypeOption,
    KitOption,
    ModelOption,
    NumberType,
    TaskOption,
)
from circuits.cli.scorer_commands import Split, SplitOption, Traces


class Reward(StrEnum):
    correct = "correct"
    self = "self"


def advantage(
    traces: Traces,
    rollouts: Annotated[int, Option(min=1, help="Completions from each prefix.")] = 50,
    reward: Annotated[
        Reward | None,
        Option(
            help="The answer is the reference, or the trace's own. By default it is correct for a "
            "trace with a reference, and self for one without."
        ),
    ] = None,
    json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
    html: Annotated[Path | None, Option(help="Also write a page of plots, for offline.")] = None,
    work: Annotated[Path | None, Option(help="Save rollouts here, and resume from them.")] = None,
    seed: Annotated[int, Option(help="Of the rollouts.")] = 0,
    temperature: Annotated[float | None, Option(help="By default the kit's for the task.")] = None,
    split: SplitOption = Split.auto,
    task: TaskOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
    device: DeviceOption = "auto",
    dtype: DtypeOption = NumberType.auto,
) -> None:
    """Measure how much each step changes the chance of the answer."""
    from circuits.cli import advantages, graphing, solving
    from circuits.rollouts.values import RolloutOptions
    from circuits.solutions.files import read_solutions

    options, chosen = RolloutOptions(rollouts, temperature, seed), reward and reward.value
    solutions = read_solutions(traces, split.value)
    if task:
        solutions = [replace(solution, task=task.value) for solution in solutions]
    if html:
        graphing.check_destination(html, (".html", ".htm"))
    advantages.check(solutions, chosen, work)
    reasoner = solving.load(kit, model, device, dtype)
    advantages.report(solutions, options, reasoner, chosen, work=work, as_json=json, html=html)


COMMANDS = (advantage,)
