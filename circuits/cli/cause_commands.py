"""The commands that say why steps go wrong: diagnoses, error modes and feature cards."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from circuits.cli.options import (
    ChatOption,
    EndpointOption,
    FieldOption,
    KeepOption,
    KitOption,
    ModelOption,
    SiteOption,
    TaskOption,
    TranscodersOption,
    chosen_fields,
)
from circuits.cli.scorer_commands import Split, SplitOption
from circuits.cli.working import keeping
from circuits.errors import CircuitsError
from circuits.outputs import MODES_REPORT, PAGE, check_output
from circuits.trace import Edit, Feature

JsonOption = Annotated[bool, Option("--json", help="Write JSON Lines.")]


def diagnose(
    traces: Annotated[
        Path, Argument(help="Solutions. A record's `right` stands in place of its last step.")
    ],
    json: JsonOption = False,
    html: Annotated[Path | None, Option(help="Also write a page with each one's graph.")] = None,
    split: SplitOption = Split.auto,
    work: KeepOption = None,
    task: TaskOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
    transcoders: TranscodersOption = None,
    site: SiteOption = None,
    chat: ChatOption = False,
    field: FieldOption = None,
) -> None:
    """Find the few features that make each solution's wrong step go wrong."""
    from circuits.cli import diagnosing, graphing, solving

    cases = diagnosing.read_cases(traces, split.value, task and task.value, chosen_fields(field))
    if html:
        graphing.check_destination(html, PAGE)
    with keeping(work, None, len(cases)) as work:
        reasoner = solving.load(kit, model, transcoders, chat, site)
        found = diagnosing.diagnose(reasoner, cases, as_json=json, work=work)
        if html and found:
            graphing.write_page(reasoner, found, "first", html)


def modes(
    problems: Annotated[
        Path, Option(help="Some hundreds, with answers unless they are expressions.")
    ],
    out: Annotated[Path, Option(help="The report, a .html file.")],
    json: JsonOption = False,
    edit: Annotated[
        list[str] | None,
        Option(help="Test these, and find no modes: L3/45 ablates, L3/45*2 scales, L3/45=9 sets."),
    ] = None,
    save: Annotated[
        Path | None, Option(help="Also store the modes, as a kit's modes.json.")
    ] = None,
    share_examples: Annotated[
        bool, Option("--share-examples", help="Let that file quote the problems.")
    ] = False,
    most: Annotated[int, Option(min=1, help="Modes for each task.")] = 14,
    seed: Annotated[int, Option(help="Splits the problems, and draws the random features.")] = 0,
    work: KeepOption = None,
    task: TaskOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
    field: FieldOption = None,
) -> None:
    """Group many wrong steps by the features that they share, and test each group on others."""
    from circuits.cli import diagnosing, graphing, solving

    edits = list(map(_edit, edit or ()))
    if edits and save:
        raise CircuitsError("--save stores the modes that are found, and --edit finds none")
    given = solving.gather(None, problems, task and task.value, field, any_task=bool(kit))
    graphing.check_destination(out, MODES_REPORT)
    if save:
        check_output(save, "modes")
    with keeping(work, None, len(given)) as work:
        reasoner = solving.load(kit, model)
        found = diagnosing.survey(reasoner, solving.admit(reasoner, given), edits, most, seed, work)
        found.save_report(out)
        if save:
            found.save(save, examples=share_examples)
    diagnosing.print_modes(found, out, as_json=json)


def cards(
    features: Annotated[list[str], Argument(help="Such as L31/921.")],
    labels: Annotated[
        Path | None, Option(help="A file of your labels. A judge's go there too.")
    ] = None,
    judge: Annotated[str | None, Option(help="Have this model write their labels.")] = None,
    endpoint: EndpointOption = None,
    kit: KitOption = None,
) -> None:
    """Print features' cards: their labels, and where they fire. It needs no model."""
    import circuits

    known = circuits.load_feature_cards(kit)
    named = [known[_feature(name)].feature for name in features]
    if labels and (labels.exists() or not judge):
        known.load_labels(labels)
    if endpoint and not judge:
        raise CircuitsError("--endpoint is where to ask the model that --judge names")
    if judge:
        options = circuits.ScorerOptions(endpoint=endpoint)
        writer: Any = circuits.load_scorer(f"judge:{judge}", None, options)
        try:
            with writer:
                circuits.label_features(known, named, writer)
        finally:
            if labels:
                known.save_labels(labels)
    print("\n\n".join(str(known[feature]) for feature in named))


def _feature(name: str) -> Feature:
    try:
        return Feature.parse(name)
    except ValueError:
        raise CircuitsError(f"{name!r} is no feature: write one as L31/921") from None


def _edit(text: str) -> Edit:
    sign = "=" if "=" in text else "*"
    name, given, size = text.partition(sign)
    try:
        number = float(size) if given else 0.0
    except ValueError:
        raise CircuitsError(f"in the edit {text!r}, {size!r} is not a number") from None
    return Edit(_feature(name), value=number) if sign == "=" else Edit(_feature(name), number)


COMMANDS = (diagnose, modes, cards)
