"""The options that several commands share."""

import inspect
import os
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from circuits.data.tasks.catalogue import TASKS
from circuits.errors import CircuitsError
from circuits.scorers.registry import NAMES

if TYPE_CHECKING:

    class Task(StrEnum): ...

else:
    Task = StrEnum("Task", {name: name for name in TASKS})


class NumberType(StrEnum):
    auto = "auto"
    float32 = "float32"
    bfloat16 = "bfloat16"


KitOption = Annotated[
    Path | None,
    Option(help="`chat`, or a kit's folder or hub repository, in place of the default."),
]
ModelOption = Annotated[str | None, Option(help="A hub name or a folder; by default the kit's.")]
TranscodersOption = Annotated[
    str | None, Option(help="neurons, or a published set's folder or hub name, in place of a kit.")
]
SiteOption = Annotated[
    Literal["residual", "normalised", "mlp_in"] | None,
    Option(help="What the transcoders read; by default what their files say."),
]
ChatOption = Annotated[bool, Option("--chat", help="Ask in the model's chat template.")]
RayOption = Annotated[
    str | None, Option(help="Spread the work over Ray: a cluster's ADDRESS, or local[:WORKERS].")
]
KeepOption = Annotated[Path | None, Option(help="Keep the results here, also after the end.")]
TaskOption = Annotated[Task | None, Option(help="By default it is recognised from the problem.")]
FieldOption = Annotated[
    list[str] | None,
    Option(
        metavar="ROLE=NAME",
        help="The field to read as problem, solution, answer, labels, id or correct; repeat it.",
    ),
]
SCORER_HELP = (
    f"{', '.join(NAMES)}, column:NAME, FILE.py:FUNCTION, or a fitted scorer's file. "
    "Name a checkpoint as prm:CHECKPOINT or judge:MODEL."
)
ThresholdOption = Annotated[
    float | None, Option(min=0, max=1, help="Flag risks above this, not the scorer's own.")
]
ConventionOption = Annotated[
    str | None, Option(help="A PRM's: qwen, skywork, math-shepherd, rlhflow or trl.")
]
TrustOption = Annotated[
    bool, Option("--trust-remote-code", help="Let a PRM's checkpoint run its own code.")
]
EndpointOption = Annotated[str | None, Option(help="An OpenAI-compatible URL for the judge.")]


def chosen_fields(given: list[str] | None) -> dict[str, str]:
    """What `--field` says, as the readers take it."""
    chosen: dict[str, str] = {}
    for choice in given or ():
        role, equals, name = choice.partition("=")
        if not equals or chosen.setdefault(role.strip().lower(), name) != name:
            raise CircuitsError(
                f"--field takes each role once, as in --field problem=NAME, not {choice!r}"
            )
    return chosen


def _hardware(
    *,
    device: Annotated[
        str, Option(help="cpu, cuda, cuda:1, mps, ...; auto takes a GPU if it can.")
    ] = "auto",
    dtype: Annotated[
        NumberType, Option(help="auto takes bfloat16 where it is fast.")
    ] = NumberType.auto,
    endpoint_tokens: Annotated[
        int | None, Option(min=1, help="The most tokens in a reply from the endpoint.")
    ] = None,
) -> dict[str, str]:
    """The variables that say what `auto` means, to every model that a command loads."""
    given = {"CIRCUITS_DEVICE": device, "CIRCUITS_DTYPE": dtype.value}
    given["CIRCUITS_ENDPOINT_TOKENS"] = str(endpoint_tokens or "auto")
    return {name: value for name, value in given.items() if value != "auto"}


def with_hardware(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `--device` and `--dtype`, and `--endpoint-tokens` beside an `--endpoint`."""
    own, added = inspect.signature(command), dict(inspect.signature(_hardware).parameters)
    if "endpoint" not in own.parameters:
        del added["endpoint_tokens"]

    @wraps(command)
    def run(**options: Any) -> None:
        if options.get("endpoint_tokens") and not options["endpoint"]:
            raise CircuitsError("--endpoint-tokens is for --endpoint")
        chosen = _hardware(**{name: options.pop(name) for name in added})
        before = {name: os.environ[name] for name in chosen if name in os.environ}
        os.environ.update(chosen)
        try:
            command(**options)
        finally:
            for name in chosen:
                del os.environ[name]
            os.environ.update(before)

    run.__annotations__ = command.__annotations__ | _hardware.__annotations__
    vars(run)["__signature__"] = own.replace(parameters=[*own.parameters.values(), *added.values()])
    return run
