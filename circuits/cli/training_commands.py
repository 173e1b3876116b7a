"""The command that exports traces as data sets."""

import sys
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from circuits.cli.options import (
    SCORER_HELP,
    ConventionOption,
    EndpointOption,
    FieldOption,
    KitOption,
    ModelOption,
    ThresholdOption,
    TrustOption,
    chosen_fields,
)
from circuits.cli.scorer_commands import Split, SplitOption, Traces
from circuits.errors import CircuitsError

_OWN_LABELS = "labels"


class DataFormat(StrEnum):
    sft = "sft"
    stepwise = "stepwise"


def export(
    traces: Traces,
    out: Annotated[Path, Option(help="A new JSON Lines file.")],
    format: Annotated[
        DataFormat, Option(help="Verified solutions, or steps with their labels.")
    ] = DataFormat.sft,
    scorer: Annotated[
        str, Option(help=f"{SCORER_HELP} With `{_OWN_LABELS}`, the file's own are used.")
    ] = "z3",
    template: Annotated[
        str,
        Option(
            help="Each row's prompt. By default {problem} and a line break.", show_default=False
        ),
    ] = "{problem}\n",
    split: SplitOption = Split.auto,
    threshold: ThresholdOption = None,
    anyway: Annotated[bool, Option("--anyway", help="Score unfamiliar text too.")] = False,
    convention: ConventionOption = None,
    trust_remote_code: TrustOption = False,
    endpoint: EndpointOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
    field: FieldOption = None,
) -> None:
    """Write verified and repaired traces as a data set for TRL. The same command resumes."""
    from circuits.cli.checking import open_catalogue, report_gaps
    from circuits.cli.labelling import check_new_or_unfinished
    from circuits.data.readers.solutions import read_solutions
    from circuits.steering.checking.catalogue import ScorerOptions
    from circuits.text import as_typed
    from circuits.training.exporting import admit, describe_dropped, write_data_set
    from circuits.training.judging import Judging

    check_new_or_unfinished(out)
    if endpoint and scorer.partition(":")[0] != "judge":
        raise CircuitsError("--endpoint is for --scorer judge")
    if threshold is not None and scorer == _OWN_LABELS:
        raise CircuitsError("--threshold is for a scorer, not for the file's own labels")
    given = read_solutions(traces, split.value, fields=chosen_fields(field)) if field else traces
    sources = admit(given, out, format.value, template, split.value)
    options = ScorerOptions(convention, trust_remote_code, endpoint)
    catalogue = open_catalogue(kit, model, options)
    with nullcontext() if scorer == _OWN_LABELS else catalogue.scorer(scorer) as chosen:
        if chosen is not None and threshold is not None:
            chosen.threshold = threshold
        judging = None if chosen is None else Judging(chosen, catalogue, anyway)
        done = write_data_set(sources, out, format.value, template, judging)
    labellers = ", ".join(name or "an unnamed source" for name in done.labelled_by)
    partly = "hold" if format is DataFormat.sft else "end before"
    print(
        f"{out} has {done.rows:,} rows from {done.solutions:,} solutions, {done.with_rejected:,} "
        f"of them with a rejected attempt. Labelled by {as_typed(labellers)}.",
        f"Rows that {partly} a step with no verdict: {done.partly_checked:,}.",
        *describe_dropped(done.dropped),
        sep="\n",
        file=sys.stderr,
    )
    report_gaps(done.unanswered, out)


COMMANDS = (export,)
