"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from circuits.errors import CircuitsError


class Task(StrEnum):
    arithmetic = "arithmetic"
    boolean = "boolean"
    word = "word"


class NumberType(StrEnum):
    auto = "auto"
    float32 = "float32"
    bfloat16 = "bfloat16"


DeviceOption = Annotated[str, Option(help="cpu, cuda, cuda:1, ...; auto takes a GPU if it can.")]
DtypeOption = Annotated[NumberType, Option(help="auto takes bfloat16 where it is fast.")]
KitOption = Annotated[
    Path | None, Option(help="A kit's folder or hub repository, in place of the default.")
]
ModelOption = Annotated[str | None, Option(help="A hub name or a folder; by default the kit's.")]
TranscodersOption = Annotated[
    str | None, Option(help="neurons, or a published set's folder or hub name, in place of a kit.")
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
    "graph, whole-graph, probe, prm:CHECKPOINT, z3, lean, judge[:MODEL], max-probability, "
    "perplexity, entropy, self-certainty, p-true, lexical-similarity, degree-matrix, "
    "semantic-entropy, ccp, length, random, or a fitted scorer's file."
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
