"""A model and its kit, put to work: solve, steer, edit and graph."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circuits.data.answers.grading import graded
from circuits.data.problem import Problem
from circuits.data.tasks.catalogue import recognise
from circuits.display import draw
from circuits.errors import CircuitsError
from circuits.model.checkpoint import Checkpoint
from circuits.model.editing import check_edits
from circuits.model.engine import Program, rows_for
from circuits.model.loading import Model, load_model
from circuits.model.ray.running import in_order, is_spreading, spread
from circuits.model.requests import Result
from circuits.model.row import Row
from circuits.scorers.graph import rank_suspects
from circuits.scorers.scorer import StepScorer
from circuits.steering.attempts import Scoring, TaskSetup
from circuits.steering.intervening import Intervention, edits_hash, intervene, read_again
from circuits.steering.kit.contents import Kit
from circuits.steering.kit.features import bare_kit, open_features
from circuits.steering.kit.files import default_checkpoint, load_kit
from circuits.steering.kit.scorers import GraphScorer
from circuits.steering.options import RepairOptions
from circuits.steering.search.found import Found
from circuits.steering.search.options import SearchOptions
from circuits.steering.search.searcher import search
from circuits.steering.search.tree import Tree
from circuits.steering.solving import OnStep, Solving, loop_for
from circuits.steering.strengths import Example
from circuits.trace import Edit, Feature, Trace, Verdict

if TYPE_CHECKING:
    from circuits.attribution.graph import Graph
    from circuits.steering.causal import CausalTest

_MAKERS: "weakref.WeakValueDictionary[int, Reasoner]" = weakref.WeakValueDictionary()
"""By the `id` of each living trace, which as plain data cannot hold its reasoner."""


def load(
    kit: str | Path | None = None,
    model: Any = None,
    device: str = "auto",
    dtype: str = "auto",
    *,
    transcoders: Any = None,
    tokenizer: Any = None,
    chat: bool = False,
) -> "Reasoner":
    """The default kit, or one in a folder or on the hub, with the model that it was fitted on.

    `model` is a hub name, a folder, a model from `transformers` or a `TransformerBridge`. Beside a
    kit it must have the kit's weights. `dtype` is `float32` or `bfloat16`; by default it and
    `device` are chosen from the hardware.

    With `transcoders` there is no kit, and so no detector: the model solves, and gives graphs and
    edits. They are `neurons`, or what `transcoders.load` takes or gives. `chat` then puts problems
    in the model's chat template, and not below worked examples.
    """

    @cache
    def model_of(checkpoint: Checkpoint) -> Model:
        name, revision = (checkpoint.name, checkpoint.revision) if model is None else (model, None)
        return load_model(name, revision, device, dtype, tokenizer)

    if transcoders is None:
        if chat:
            raise CircuitsError("a kit has its own prompts: chat goes with transcoders")
        loaded = load_kit(kit, model_of)
        return Reasoner(model_of(loaded.checkpoint), loaded)
    if kit is not None:
        raise CircuitsError("a kit has its own transcoders: give a kit or transcoders, not both")
    own = model_of(default_checkpoint())
    return Reasoner(own, bare_kit(own, open_features(transcoders, own), chat=chat))


def maker_of(trace: Trace) -> "Reasoner | None":
    """The reasoner that wrote the trace, if it is still in memory."""
    return _MAKERS.get(id(trace))


class Reasoner:
    """Solves problems step by step, and repairs the steps that look wrong."""

    def __init__(self, model: Model, kit: Kit) -> None:
        bank = kit.bank.to(model.network.device, model.network.dtype)
        self.model, self.kit = model, replace(kit, bank=bank)
        self.kit.check_fits(model)
        self._setups: dict[str, TaskSetup] = {}
        self._edits: tuple[Edit, ...] = ()

    def solve(
        self,
        problem: str | Problem,
        options: RepairOptions = RepairOptions(),
        *,
        on_step: OnStep | None = None,
        stream: bool = False,
        scorer: StepScorer | str | None = None,
    ) -> Trace:
        """Decode greedily, score every step, and repair the risky ones.

        `stream` shows each step as it is written, in a notebook or in the terminal. `scorer`
        judges the steps in place of the kit's detector.
        """
        if not stream:
            return next(self.solve_many([problem], options, on_step=on_step, scorer=scorer))
        shown = draw("open_stream")

        def show(trace: Trace) -> Iterable[Edit] | Edit | None:
            shown.update(trace)
            return on_step(trace) if on_step else None

        shown.finish(trace := self.solve(problem, options, on_step=show, scorer=scorer))
        return trace

    def solve_many(
        self,
        problems: Iterable[str | Problem],
        options: RepairOptions = RepairOptions(),
        *,
        on_step: OnStep | None = None,
        on_trace: Callable[[Trace], object] | None = None,
        batch: int = 32,
        scorer: StepScorer | str | None = None,
    ) -> Iterator[Trace]:
        """Solve in batches, and yield the traces in the order given.

        Every problem is checked before any is solved. `on_trace` is called as each one finishes,
        in any order. A problem with no id gets its position as one.
        """
        given, blanks = self._admit(problems, batch)
        if on_step and is_spreading():
            raise CircuitsError("steps cannot be watched on Ray's workers: use on_trace")
        scoring = self._scoring(scorer, options.seed)

        def program(blank: Trace, row: Row) -> Program[Trace]:
            solving = self._solving(blank.task, scoring, options)
            return replace(solving, edits=edits, on_step=on_step).program(blank, row)

        edits, traces = self._edits, self._run(blanks, program, batch)
        return in_order(((n, self._own(graded(t, given[n].answer))) for n, t in traces), on_trace)

    def search(
        self,
        problems: Iterable[str | Problem],
        options: SearchOptions = SearchOptions(),
        *,
        scorer: StepScorer | str = "graph",
        on_found: Callable[[Found], object] | None = None,
        batch: int = 64,
    ) -> Iterator[Found]:
        """Spend more tokens on each problem, guided by `scorer`. Yields in the order given.

        `on_found` is called as each one finishes, in any order. `batch` counts sequences.
        """
        given, blanks = self._admit(problems, batch)
        edits = self._edits
        scoring = self._scoring(scorer, options.seed) if options.resolved().scores else None
        repairing = RepairOptions("repair" if options.steer else "auto", seed=options.seed)

        def program(blank: Trace, row: Row) -> Program[Found]:
            fitted = self.kit.tasks[blank.task]
            loop = loop_for(fitted, scoring, repairing) if scoring else None
            parts = (self._setup(blank.task), fitted, scoring, loop)
            tree = yield from Tree.plant(*parts, blank, edits, options.seed, row)
            return (yield from search(tree, options, row))

        def finish(number: int, found: Found) -> tuple[int, Found]:
            trace = self._own(graded(found.trace, given[number].answer))
            return number, replace(found, trace=trace)

        return in_order(starmap(finish, self._run(blanks, program, batch, forking=True)), on_found)

    def scorer(self, name: str) -> StepScorer:
        """A scorer by name or from a file, with this kit and model where it needs them."""
        from circuits.steering.checking.catalogue import load_scorer

        return load_scorer(name, self)

    def _scoring(self, scorer: StepScorer | str | None, seed: int = 0) -> Scoring:
        chosen = self.scorer(scorer) if isinstance(scorer, str) else scorer
        return Scoring(
            GraphScorer(self.kit) if chosen is None else chosen, self.kit.graph_nodes, seed
        )

    def _solving(self, task: str, scoring: Scoring, options: RepairOptions) -> Solving:
        fitted = self.kit.tasks[task]
        return Solving(self._setup(task), fitted, scoring, loop_for(fitted, scoring, options))

    def _admit(
        self, problems: Iterable[str | Problem], batch: int
    ) -> tuple[list[Problem], list[Trace]]:
        """The problems, checked and with ids, and a trace with no steps for each."""
        if isinstance(problems, str | Problem):
            raise CircuitsError("expected a list of problems: put one in brackets, or use solve")
        if batch < 1:
            raise CircuitsError(f"the batch is {batch}, and must be at least 1")
        given = [
            problem if isinstance(problem, Problem) else Problem(problem) for problem in problems
        ]
        given = [replace(p, id=str(n)) if p.id == "" else p for n, p in enumerate(given)]
        return given, [self._blank(problem, named=len(given) > 1) for problem in given]

    def _run(
        self,
        blanks: Sequence[Trace],
        program: Callable[[Trace, Row], Program[Result]],
        batch: int,
        *,
        forking: bool = False,
    ) -> Iterator[tuple[int, Result]]:
        for task in dict.fromkeys(blank.task for blank in blanks):
            numbers = [number for number, blank in enumerate(blanks) if blank.task == task]
            programs = [partial(program, blanks[number]) for number in numbers]
            longest = max(len(blanks[number].problem_tokens) for number in numbers)
            engine, rows = self._setup(task).writer.engine, rows_for(batch, 2 * longest)
            for place, result in spread(engine, programs, rows, forking=forking):
                yield numbers[place], result

    def _own(self, trace: Trace) -> Trace:
        _MAKERS[id(trace)] = self
        weakref.finalize(trace, _MAKERS.pop, id(trace), None)
        return trace

    def _blank(self, problem: Problem, *, named: bool = False) -> Trace:
        try:
            task, text = recognise(problem.text, self.kit.task_for(problem.task))
            return Trace(problem.id, problem.text, task, self._setup(task).writer.encode(text))
        except CircuitsError as error:
            if named:
                raise CircuitsError(f"problem {problem.id}: {error}") from error
            raise

    def _setup(self, task: str) -> TaskSetup:
        if task not in self.kit.tasks:
            raise CircuitsError(f"the kit has no {task} task, only {', '.join(self.kit.tasks)}")
        if task not in self._setups:
            self._setups[task] = self.kit.setup(self.model, task)
        return self._setups[task]

    @contextmanager
    def editing(self, *edits: Edit) -> Iterator[None]:
        """Ablate or amplify features in every run that is started inside the block."""
        before = self._edits
        self._edits = before + check_edits(edits, self.kit.bank)
        try:
            yield
        finally:
            self._edits = before

    def graph(
        self,
        trace: Trace,
        step: int,
        *,
        attempt: int | None = None,
        nodes: int | None = None,
        at: int | slice | str | None = None,
        rather_than: str | None = None,
        feature: Feature | None = None,
    ) -> "Graph":
        """The whole graph of a step, under the edits that it was written with.

        `attempt` chooses a rejected attempt instead: 0 is the model's first. `nodes` is the budget
        of feature nodes, by default the one that `judge` was trained on.

        `at` narrows it to some of the step's tokens: by their numbers, or as the last place where
        a text stands in the step. `rather_than` is other text for those tokens, or for the whole
        step: the graph explains the first token that differs, less the other's logit. `feature`
        has it explain that feature instead, where it is most active.
        """
        from circuits.attribution.questions import Question

        path = _path_to(trace, step, attempt)
        question = Question(self.model, self.kit.bank, path.steps[-1], at, rather_than, feature)
        recording = self._setup(trace.task).writer.engine.run_one(partial(read_again, path, ()))
        graph = question.answer(recording, self.kit.graph_nodes if nodes is None else nodes)
        return replace(graph, edits=edits_hash(path))

    def intervene(
        self,
        trace: Trace,
        step: int,
        *edits: Edit,
        attempt: int | None = None,
        graph: "Graph | None" = None,
    ) -> Intervention:
        """Write the trace again from a step, with and without the edits, and with no new repairs.

        Edits with no `start` act from the problem's first token. The predicted changes come from
        `graph`, which is by default the attempt's whole graph.
        """
        path = _path_to(trace, step, attempt)
        checked = check_edits(self._edits + edits, self.kit.bank)
        if graph is None:
            graph = self.graph(trace, step, attempt=attempt)
        elif not graph.explains(
            path.tokens, len(path.steps[-1].tokens), self.kit.bank.fingerprint, edits_hash(path)
        ):
            raise CircuitsError("the graph is not of this attempt's logits, with this kit")
        solving = self._solving(trace.task, self._scoring(None), RepairOptions("off"))
        placed = tuple(replace(edit, start=edit.start or 0) for edit in checked)
        made = intervene(solving, path, placed, graph)
        return replace(made, before=self._own(made.before), after=self._own(made.after))

    def causal_test(
        self, edits: Iterable[Edit], problems: Iterable[Problem], seed: int = 0
    ) -> "CausalTest":
        """What the edits do to right solutions' log-probability, beside matched random features.

        The problems are of one task, and have solutions, as those of `generate_problems` do.
        """
        from circuits.steering.causal import causal_test

        edits, problems = check_edits(edits, self.kit.bank), list(problems)
        blanks = [self._blank(problem) for problem in problems if getattr(problem, "solution", ())]
        if len(blanks) < len(problems) or len({blank.task for blank in blanks}) != 1:
            raise CircuitsError("a causal test needs problems of one task, each with a solution")
        setup = self._setup(blanks[0].task)
        examples = [
            Example(blank.problem_tokens, setup.writer.encode_solution(problem.solution))
            for blank, problem in zip(blanks, problems, strict=True)
        ]
        return causal_test(setup, edits, examples, seed)

    def judge(self, trace: Trace, step: int, *, attempt: int | None = None) -> Verdict:
        """A second verdict on a step, from CRV's signature of its whole graph."""
        from circuits.attribution.crv import crv_signature

        fitted = self.kit.tasks[trace.task]
        if fitted.whole_graph_detector is None:
            raise CircuitsError(f"the kit has no whole-graph detector for the {trace.task} task")
        if trace.note:
            return Verdict(None, note=trace.note)
        graph = self.graph(trace, step, attempt=attempt)
        suspects = rank_suspects(fitted.strengths, graph.feature_influence())
        return fitted.whole_graph_detector.verdict(crv_signature(graph), suspects)


def _path_to(trace: Trace, step: int, attempt: int | None) -> Trace:
    """The trace as it stood at the end of the chosen attempt at `step`."""
    if not -len(trace.steps) <= step < len(trace.steps):
        raise CircuitsError(f"there is no step {step}: they run from 0 to {len(trace.steps) - 1}")
    kept = trace.steps[step]
    made = {other.attempt: other for other in (kept, *kept.rejected)}
    if attempt is not None and attempt not in made:
        raise CircuitsError(f"there is no attempt {attempt}: they run from 0 to {len(made) - 1}")
    steps = (*trace.steps[:step], kept if attempt is None else made[attempt])
    return replace(trace, steps=steps, edits=trace.edits[: kept.hand_edits])
