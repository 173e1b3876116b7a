"""`circuits fit`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from circuits.cli.options import (
    ChatOption,
    FieldOption,
    RayOption,
    SiteOption,
    Task,
    chosen_fields,
)
from circuits.cli.working import working
from circuits.errors import CircuitsError
from circuits.importing import import_named


def fit(
    out: Annotated[Path, Option(help="A new folder for the kit.")],
    problems: Annotated[
        Path | None, Option(help="Your own task: problems, answers, and any worked solutions.")
    ] = None,
    solutions: Annotated[
        Path | None,
        Option(help="Solutions whose steps have labels. Alone, they make a kit that only flags."),
    ] = None,
    minutes: Annotated[
        float | None, Option(help="The time that it should take, to which it sizes its stages.")
    ] = None,
    detector_only: Annotated[
        bool, Option("--detector-only", help="Make no error features, cards or rules of repair.")
    ] = False,
    repair: Annotated[
        bool, Option("--repair", help="Let the kit repair by default, even with no clear gain.")
    ] = False,
    model: Annotated[
        str | None, Option(help="A hub name or a folder; by default the default kit's.")
    ] = None,
    source: Annotated[
        str | None,
        Option(
            "--from",
            help="A kit, or `default`, to adapt to --model: a fine-tuned model or a LoRA adapter.",
        ),
    ] = None,
    task: Annotated[list[Task] | None, Option(help="With --from, keep only these.")] = None,
    labels: Annotated[
        str | None, Option(help="FILE.py:FUNCTION, which labels steps in place of rollouts.")
    ] = None,
    instruction: Annotated[str, Option(help="What the model is told to do.")] = "",
    chat: ChatOption = False,
    transcoders: Annotated[
        str | None,
        Option(
            help="neurons, or a published set's folder or hub name, in place of training any. "
            "With no --problems, the kit has only these, and no detector."
        ),
    ] = None,
    site: SiteOption = None,
    cross_layer: Annotated[
        bool, Option("--cross-layer", help="Train a cross-layer transcoder.")
    ] = False,
    features: Annotated[int, Option(min=32, help="In each layer that is trained.")] = 512,
    limit: Annotated[
        int | None,
        Option(min=1, help="The most problems, and solutions: 400, or all in --minutes."),
    ] = None,
    seed: Annotated[int, Option(help="For --problems.")] = 0,
    estimate: Annotated[
        bool, Option("--estimate", help="Stop after the estimate of time, memory and disk.")
    ] = False,
    share_examples: Annotated[
        bool, Option("--share-examples", help="Let the kit's feature cards quote your problems.")
    ] = False,
    quote: Annotated[
        Path | None, Option(help="Other problems, for the feature cards to quote in their place.")
    ] = None,
    recipe: Annotated[
        Path | None, Option(help="By default, the one for the default model.")
    ] = None,
    data: Annotated[Path | None, Option(help="For a recipe: holds gsm8k/train.jsonl.")] = None,
    work: Annotated[Path | None, Option(help="For partial results; by default OUT.work.")] = None,
    ray: RayOption = None,
    field: FieldOption = None,
) -> None:
    """Fit a kit for your own problems, or from a recipe. Run the same command again to resume."""
    from circuits.data.readers.problems import read_problems
    from circuits.data.readers.solutions import read_solutions
    from circuits.fitting import own
    from circuits.fitting.fit import fit as follow
    from circuits.fitting.recipe import DEFAULT_RECIPE, read_recipe

    work = work or own.work_folder(out)
    is_own = problems or solutions
    if (solutions or minutes is not None or detector_only) and (source or not is_own):
        raise CircuitsError(
            "--minutes and --detector-only need --problems or --solutions, and --from takes "
            "neither those two nor --solutions"
        )
    if repair and (source or not problems):
        raise CircuitsError("--repair is for a fit of --problems, with no --from")
    if quote and (source or detector_only or not problems):
        raise CircuitsError(
            "--quote is for feature cards, which only a whole fit of --problems has"
        )
    if (recipe or data) and (is_own or model or transcoders or chat):
        raise CircuitsError("a recipe names its own problems, model and features")
    if not is_own and (labels or field or instruction or cross_layer):
        raise CircuitsError("--labels, --field, --instruction and --cross-layer need --problems")
    if site and not transcoders:
        raise CircuitsError("--site goes with --transcoders; a recipe has its own `site`")
    if source:
        if not model or recipe or data or transcoders or chat or instruction or cross_layer:
            raise CircuitsError(
                "--from needs --model, and keeps the kit's prompts and features: it takes only "
                "--problems, --labels, --task, --limit, --seed and --estimate besides"
            )
        from circuits.fitting.adapting import adapt_kit

        given = read_problems(problems, fields=chosen_fields(field)) if problems else None
        with working(None, ray):
            adapt_kit(
                *(source, model, out, given),
                labels=import_named(labels) if labels else None,
                tasks=[own.value for own in task or ()],
                limit=limit or own.USUAL_LIMIT,
                seed=seed,
                work=work,
                estimate_only=estimate,
            )
    elif task:
        raise CircuitsError("--task goes with --from")
    elif is_own:
        kind = (transcoders, cross_layer, features, instruction, chat)
        extent = (minutes, detector_only, repair)
        options = own.FitOptions(*kind, limit, seed, share_examples, site, *extent)
        fields = chosen_fields(field)
        label = import_named(labels) if labels else None
        with working(None, ray):
            own.fit_kit(
                read_problems(problems, fields=fields) if problems else None,
                out,
                model,
                options,
                labels=label,
                solutions=read_solutions(solutions, fields=None if problems else fields)
                if solutions
                else None,
                quote=read_problems(quote) if quote else None,
                work=work,
                estimate_only=estimate,
            )
    elif transcoders:
        if estimate:
            raise CircuitsError("with no --problems nothing is fitted, so there is no --estimate")
        own.save_bare_kit(out, model, transcoders, chat, site)
    elif model or chat:
        raise CircuitsError("give --problems to fit a detector, or --transcoders for none")
    else:
        with working(None, ray):
            follow(read_recipe(recipe or DEFAULT_RECIPE), out, work, data, estimate_only=estimate)
    if not estimate:
        spare = f" The partial results in {work} can be deleted." * work.exists()
        print(f"The kit is in {out}.{spare}", file=sys.stderr)


COMMANDS = (fit,)
