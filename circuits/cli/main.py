"""The commands and their options."""

import os
import sys
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from circuits.cli import (
    cause_commands,
    fit_command,
    importance_commands,
    monitor_commands,
    scorer_commands,
    search_commands,
    training_commands,
)
from circuits.cli.bad_records import going_on
from circuits.cli.options import (
    SCORER_HELP,
    ChatOption,
    ConventionOption,
    EndpointOption,
    FieldOption,
    KeepOption,
    KitOption,
    ModelOption,
    RayOption,
    SiteOption,
    Task,
    TaskOption,
    ThresholdOption,
    TranscodersOption,
    TrustOption,
    with_hardware,
)
from circuits.cli.working import keeping
from circuits.errors import CircuitsError, explained, is_out_of_memory
from circuits.outputs import PAGE
from circuits.scorers.judge.addresses import without_secret_urls
from circuits.steering.options import CONTROLS
from circuits.trace import Trace


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Typer prints a usage error itself, with the argument at fault, which may hold a key."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(message := vars(error).get("message"), str):
                vars(error)["message"] = without_secret_urls(message, sys.argv)
            raise


app = typer.Typer(
    cls=_Commands,
    help="Find where a language model's reasoning goes wrong, and suppress the features behind it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


if TYPE_CHECKING:

    class Control(StrEnum): ...

else:
    Control = StrEnum("Control", {name: name for name in CONTROLS})


class Graphs(StrEnum):
    every = "every"
    main = "main"
    first = "first"
    none = "none"


NoSteerOption = Annotated[bool, Option("--no-steer", help="Score every step, and change none.")]
# So that a problem may begin with a minus sign. `_problem` still catches a misspelt option.
_TAKES_A_PROBLEM = {"ignore_unknown_options": True}


def _problem(text: str) -> str:
    if text.startswith("-") and text.lstrip("-")[:1].isalpha():
        raise CircuitsError(f"there is no option {text}")
    return text


@app.command(context_settings=_TAKES_A_PROBLEM)
@with_hardware
def solve(
    problem: Annotated[str | None, Argument(help="An expression or a word problem.")] = None,
    problems: Annotated[Path | None, Option(help="JSON Lines, JSON, CSV or plain text.")] = None,
    no_steer: NoSteerOption = False,
    repair: Annotated[
        bool, Option("--repair", help="Repair also on a task where the kit found no gain from it.")
    ] = False,
    control: Annotated[Control | None, Option(help="Run a control in place of the repair.")] = None,
    task: TaskOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
    field: FieldOption = None,
    seed: Annotated[int, Option(help="For the controls; solving is greedy.")] = 0,
    batch: Annotated[int, Option(min=1, help="Problems solved at once.")] = 32,
    json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
    html: Annotated[Path | None, Option(help="Also write a page to browse offline.")] = None,
    graphs: Annotated[
        Graphs | None,
        Option(
            help="On the page: of every attempt; of kept steps and first tries (main, the default "
            "for one problem); of the first flagged step (first, the default for several); or none."
        ),
    ] = None,
    scorer: Annotated[
        str | None, Option(help=f"In place of the kit's detector: {SCORER_HELP}")
    ] = None,
    threshold: ThresholdOption = None,
    convention: ConventionOption = None,
    trust_remote_code: TrustOption = False,
    endpoint: EndpointOption = None,
    transcoders: TranscodersOption = None,
    site: SiteOption = None,
    chat: ChatOption = False,
    work: KeepOption = None,
    ray: RayOption = None,
) -> None:
    """Solve problems, scoring each step and repairing the risky ones."""
    from circuits.cli import checking, graphing, solving
    from circuits.steering.checking.catalogue import ScorerOptions
    from circuits.steering.options import RepairOptions

    if (problem is None) == (problems is None):
        raise CircuitsError("give either a problem or --problems FILE")
    asked = {"--no-steer": no_steer, "--repair": repair, "--control": control}
    if len(chosen := [name for name, given in asked.items() if given]) > 1:
        raise CircuitsError(f"{' and '.join(chosen)} cannot be used together")
    given = solving.gather(
        problem and _problem(problem),
        problems,
        task and task.value,
        field,
        any_task=bool(kit or chat),
    )
    steering: Any = control.value if control else "repair" if repair else "auto"
    options = RepairOptions("off" if no_steer else steering, threshold=threshold, seed=seed)
    if html:
        graphing.check_destination(html, PAGE)
    elif graphs:
        raise CircuitsError("--graphs chooses what is on the page of --html")
    settings = ScorerOptions(convention, trust_remote_code, endpoint)
    catalogue = checking.open_catalogue(kit, model, settings, transcoders, chat, site)
    judge = None if scorer is None else catalogue.scorer(scorer)
    reasoner, traces = catalogue.reasoner(), list[Trace]()
    which: Any = "none"  # a run that was stopped is not kept waiting for graphs
    try:
        with keeping(work, ray, len(given)) as work, judge or nullcontext():
            keep = traces if html else None
            solving.solve(
                reasoner, given, options, batch, as_json=json, keep=keep, scorer=judge, work=work
            )
        which = graphs or ("main" if len(given) == 1 else "first")
    finally:
        if html and traces:
            graphing.write_page(reasoner, traces, which, html)


@app.command(context_settings=_TAKES_A_PROBLEM)
@with_hardware
def graph(
    out: Annotated[
        Path, Option(help="A .html, .json (Neuronpedia), .graphml or .safetensors file.")
    ],
    problem: Annotated[str | None, Argument(help="An expression or a word problem.")] = None,
    prompt: Annotated[str | None, Option(help="Any text, read with nothing added.")] = None,
    top: Annotated[
        int | None, Option(min=1, help="Of a prompt's next tokens; by default 5.")
    ] = None,
    step: Annotated[int | None, Option(min=0, help="From 0; by default the riskiest.")] = None,
    nodes: Annotated[int, Option(min=0, help="The budget of feature nodes.")] = 256,
    tolerance: Annotated[float, Option(min=0, help="Merge fainter paths; 0 is exact.")] = 0,
    model_id: Annotated[str | None, Option(help="Neuronpedia's name for the model.")] = None,
    source_set: Annotated[str | None, Option(help="And its name for the transcoders.")] = None,
    task: TaskOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
    transcoders: TranscodersOption = None,
    site: SiteOption = None,
    chat: ChatOption = False,
) -> None:
    """Write the attribution graph of one of the unsteered model's steps, or of a plain prompt."""
    from circuits.cli import graphing, solving

    wanted = graphing.Wanted(out, nodes, tolerance, model_id, source_set)
    if problem is None and prompt and step is None and not (task or chat):
        reasoner = solving.load(kit, model, transcoders, site=site)
        return graphing.write_prompt_graph(reasoner, prompt, top or 5, wanted)
    if problem is None or prompt is not None or top:
        raise CircuitsError(
            "give a problem, with any --step, --task or --chat; or --prompt TEXT, with any --top"
        )
    (given,) = solving.gather(
        _problem(problem), None, task and task.value, any_task=bool(kit or chat)
    )
    reasoner = solving.load(kit, model, transcoders, chat, site)
    graphing.write_graph(reasoner, given, step, wanted)


@app.command()
@with_hardware
def demo(
    seed: Annotated[int, Option(help="Another seed draws other problems.")] = 0,
    count: Annotated[int, Option(min=1, help="How many problems.")] = 16,
    task: Annotated[Task, Option(help="The kind of problem.")] = next(iter(Task)),
    kit: KitOption = None,
    model: ModelOption = None,
) -> None:
    """Watch the model work through unseen problems, with and without repair."""
    from circuits.cli import demonstration, solving

    demonstration.run(solving.load(kit, model), task.value, count, seed)


for group in (
    cause_commands,
    fit_command,
    scorer_commands,
    search_commands,
    importance_commands,
    monitor_commands,
    training_commands,
):
    for command in group.COMMANDS:
        app.command()(with_hardware(command))


def main() -> None:
    """Bad input ends with a message and status 2."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        with going_on():
            app(prog_name="circuits")
    except Exception as error:
        print(f"circuits: {without_secret_urls(_message(error), sys.argv)}", file=sys.stderr)
        sys.exit(2)


def _message(error: Exception) -> str:
    """Raises again what is no fault of the input or of the machine."""
    if is_out_of_memory(error):
        return (
            "out of memory. Lower --batch or --nodes, use a smaller model, or close other "
            "programs; on a GPU, try --device cpu. "
            "What was saved is whole, and the same command resumes."
        )
    if isinstance(error, OSError):
        return f"{error.filename}: {explained(error)}" if error.filename else explained(error)
    if not isinstance(error, CircuitsError):
        raise error
    return str(error)
