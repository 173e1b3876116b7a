"""The commands that run, train and compare step scorers."""

import json as json_module
import sys
from dataclasses import replace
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
    chosen_fields,
)
from circuits.cli.working import keeping
from circuits.errors import CircuitsError
from circuits.evaluation.options import CompareOptions
from circuits.outputs import REPORT
from circuits.scorers.registry import TRAINABLE
from circuits.store import Store


class Split(StrEnum):
    auto = "auto"
    line = "line"
    paragraph = "paragraph"
    sentence = "sentence"


class Wording(StrEnum):
    correct = "correct"
    mistake = "mistake"
    examples = "examples"


Traces = Annotated[
    Path,
    Argument(help="Ours, ProcessBench, BIG-Bench Mistake, CRV, PRM800K, TRL or plain solutions."),
]
SplitOption = Annotated[Split, Option(help="How a solution that is one text becomes steps.")]
WordingOption = Annotated[Wording, Option(help="Of the judge's question.")]
ReferenceOption = Annotated[bool, Option("--with-reference", help="Show the judge the answer.")]


def check_new(out: Path) -> None:
    if out.exists() or not out.parent.is_dir():
        raise CircuitsError(f"cannot write {out}: it exists already, or its folder does not")


def check(
    traces: Traces,
    scorer: Annotated[str, Option(help=SCORER_HELP)] = "graph",
    json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
    split: SplitOption = Split.auto,
    threshold: ThresholdOption = None,
    anyway: Annotated[bool, Option("--anyway", help="Score unfamiliar text too.")] = False,
    work: KeepOption = None,
    ray: RayOption = None,
    task: TaskOption = None,
    convention: ConventionOption = None,
    trust_remote_code: TrustOption = False,
    endpoint: EndpointOption = None,
    wording: WordingOption = Wording.correct,
    with_reference: ReferenceOption = False,
    kit: KitOption = None,
    model: ModelOption = None,
    field: FieldOption = None,
) -> None:
    """Score the steps of solutions that are already written."""
    from circuits.cli import checking
    from circuits.data.readers.solutions import read_solutions
    from circuits.steering.checking.catalogue import ScorerOptions

    if (with_reference or endpoint) and scorer.partition(":")[0] != "judge":
        raise CircuitsError("--with-reference and --endpoint are for --scorer judge")
    solutions = read_solutions(traces, split.value, fields=chosen_fields(field))
    if task:
        solutions = [replace(solution, task=task.value) for solution in solutions]
    known = checking.references(solutions) if with_reference else None
    options = ScorerOptions(convention, trust_remote_code, endpoint, wording.value, known)
    catalogue = checking.open_catalogue(kit, model, options)
    chosen = catalogue.scorer(scorer)
    if threshold is not None:
        chosen.threshold = threshold
    with keeping(work, ray, sum(len(solution.steps) for solution in solutions)) as work:
        checking.check(solutions, chosen, catalogue, anyway=anyway, as_json=json, work=work)


def compare(
    scorers: Annotated[
        str, Option(help="Names or files, with commas; all; or cheap, which leaves out the slow.")
    ] = "cheap",
    out: Annotated[Path, Option(help="The HTML report.")] = Path("comparison.html"),
    work: Annotated[Path, Option(help="For saved results.")] = Path("comparison.work"),
    tasks: Annotated[str | None, Option(help="With commas; by default all and planning.")] = None,
    steps: Annotated[int, Option(min=1, help="Test steps for each task.")] = CompareOptions.steps,
    subset: Annotated[
        int, Option(min=1, help="Of those, for the costly scorers.")
    ] = CompareOptions.subset,
    train_steps: Annotated[int, Option(min=1, help="For each task.")] = CompareOptions.train_steps,
    validation_steps: Annotated[
        int, Option(min=1, help="For each task.")
    ] = CompareOptions.validation_steps,
    test: Annotated[
        list[Path] | None, Option(help="Labelled traces; cross-validated if there is no --train.")
    ] = None,
    train: Annotated[Path | None, Option(help="Labelled traces to train and tune on.")] = None,
    graphs: Annotated[
        int, Option(min=0, help="Disagreements that get a graph.")
    ] = CompareOptions.disagreements,
    seed: Annotated[int, Option(help="Draws the test problems.")] = CompareOptions.seed,
    alternatives: Annotated[
        int, Option(min=0, help="Close calls at which to seek a pair for a generated step.")
    ] = CompareOptions.alternatives,
    anyway: Annotated[bool, Option("--anyway", help="Score unfamiliar text too.")] = False,
    json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
    convention: ConventionOption = None,
    trust_remote_code: TrustOption = False,
    endpoint: EndpointOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
    field: FieldOption = None,
) -> None:
    """Compare scorers on the same unseen steps. Run the same command again to resume."""
    import circuits
    from circuits.cli import graphing, solving
    from circuits.evaluation.entries import choose_entries
    from circuits.steering.checking.catalogue import is_users

    graphing.check_destination(out, REPORT)
    if len({path.stem for path in test or ()}) < len(test or ()):
        raise CircuitsError("two test files have one name")
    options = CompareOptions(
        *(_names(scorers), (tasks and _names(tasks)) or None, steps, subset),
        *(train_steps, validation_steps, seed),
        {
            path.stem: circuits.read_solutions(path, fields=chosen_fields(field))
            for path in test or ()
        },
        circuits.read_solutions(train, fields=chosen_fields(field)) if train else (),
        graphs,
        alternatives,
        anyway,
    )
    own = [circuits.load_scorer(n) if is_users(str(n)) else n for n in options.scorers]
    choose_entries((options := replace(options, scorers=own)).scorers)
    settings = circuits.ScorerOptions(convention, trust_remote_code, endpoint)
    reasoner = solving.load(kit, model)
    comparison = circuits.compare(work, options, reasoner, report=out, scorer_options=settings)
    record = {"format_version": 1, **comparison.to_record()}
    print(json_module.dumps(record) if json else comparison.table())
    print(
        f"The report is in {out}, each step's scores in {work / 'scores.parquet'}, and the tuned "
        f"scorers in {work / 'scorers'}.",
        file=sys.stderr,
    )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def train_probe(
    traces: Traces,
    out: Annotated[Path, Option(help="A new .safetensors file.")],
    kind: Annotated[
        str,
        Option(help=f"{', '.join(TRAINABLE)}."),
    ] = "hidden-probe",
    diverse: Annotated[
        int | None, Option(min=1, help="Use only this many problems, chosen farthest first.")
    ] = None,
    kit: KitOption = None,
    model: ModelOption = None,
    field: FieldOption = None,
) -> None:
    """Train a probe on labelled traces. Run the same command again to resume."""
    import circuits
    from circuits.cli import solving
    from circuits.evaluation.trial import open_cache
    from circuits.scorers.learning import needs_of
    from circuits.steering.checking.catalogue import catalogue_for

    check_new(out)
    needs_of(kind)
    read = circuits.read_solutions(traces, fields=chosen_fields(field))
    if not (solutions := [s for s in read if s.labelled_steps()]):
        raise CircuitsError(f"{traces} has no labelled step: `circuits label` can add labels")
    if diverse:
        texts = list(dict.fromkeys(solution.problem for solution in solutions))
        kept = {texts[number] for number in circuits.diverse_problems(texts, diverse)}
        solutions = [solution for solution in solutions if solution.problem in kept]
    work = out.with_name(f"{out.name}.partial")
    with Store(work).locked(tidy=True):
        check_new(out)  # another run may have finished meanwhile
        reasoner = solving.load(kit, model)
        circuits.train_scorer(kind, solutions, reasoner, out=out, work=work)
        open_cache(catalogue_for(reasoner), work).store.clear()
    print(f"Use it with --scorer {out}", file=sys.stderr)


def train_prm(
    traces: Traces,
    out: Annotated[Path, Option(help="A new folder.")],
    validation: Annotated[
        Path | None, Option(help="Labelled traces, on which the best epoch is chosen.")
    ] = None,
    backbone: Annotated[str | None, Option(help="By default SmolLM2-135M-Instruct.")] = None,
    epochs: Annotated[int | None, Option(min=1)] = None,
    layers: Annotated[int | None, Option(min=1, help="Train only the top so many.")] = None,
    learning_rate: float | None = None,
    outcome: Annotated[
        bool, Option("--outcome", help="Learn from final answers alone: an outcome reward model.")
    ] = False,
    seed: int = 0,
    field: FieldOption = None,
) -> None:
    """Train a small process reward model. Run the same command again to resume."""
    from circuits.data.readers.solutions import read_solutions

    solutions = read_solutions(traces, fields=chosen_fields(field))
    held = read_solutions(validation, fields=chosen_fields(field)) if validation else []
    from circuits.scorers.prm import training

    given = {
        "backbone": backbone,
        "epochs": epochs,
        "layers": layers,
        "learning_rate": learning_rate,
    }
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    options = training.PRMOptions(**chosen, seed=seed, outcome=outcome)
    training.train_prm(solutions, out, options, held)
    print(f"Use it with --scorer prm:{out}", file=sys.stderr)


def label(
    traces: Traces,
    out: Annotated[Path, Option(help="A new JSON Lines file.")],
    judge: Annotated[str, Option(help="A model's name or folder; by default the kit's.")] = "",
    endpoint: EndpointOption = None,
    wording: WordingOption = Wording.correct,
    with_reference: ReferenceOption = False,
    split: SplitOption = Split.auto,
    kit: KitOption = None,
    model: ModelOption = None,
    field: FieldOption = None,
) -> None:
    """Have a language model label steps. Run the same command again to resume."""
    from circuits.cli import checking, labelling
    from circuits.data.readers.solutions import read_solutions
    from circuits.steering.checking.catalogue import ScorerOptions

    labelling.check_new_or_unfinished(out)
    solutions = read_solutions(traces, split.value, fields=chosen_fields(field))
    if with_reference:
        checking.references(solutions)
    options = ScorerOptions(endpoint=endpoint, wording=wording.value)
    labeller: Any = checking.open_catalogue(kit, model, options).scorer(f"judge:{judge}")
    labelling.label_by_judge(solutions, labeller, out, with_reference)


COMMANDS = (check, compare, train_probe, train_prm, label)
