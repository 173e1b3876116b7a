"""A model and its kit, put to work: solve, steer, diagnose, edit and graph."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from circuits.errors import CircuitsError, Item, as_text, expect, listed
from circuits.model.checkpoint import Checkpoint
from circuits.model.editing import check_edits
from circuits.model.engine import Engine, Program, rows_for
from circuits.model.hooking import check_same, hooked
from circuits.model.loading import Model, load_model
from circuits.model.ray.running import in_order, is_spreading, spread
from circuits.model.requests import Result
from circuits.model.row import Row
from circuits.scorers.graph import rank_suspects
from circuits.scorers.own import ColumnScorer
from circuits.scorers.scorer import Scorer, StepScorer
from circuits.solution import Solution
from circuits.steering.attached.decoding import DecodingLoop
from circuits.steering.attached.watch import Means, Watch
from circuits.steering.attempts import Scoring, TaskSetup
from circuits.steering.checking.reading import tokenise
from circuits.steering.diagnosing import Case, Diagnosing
from circuits.steering.diagnosis import Diagnosis
from circuits.steering.intervening import Intervention, edits_hash, intervene
from circuits.steering.kit.contents import Kit
from circuits.steering.kit.features import bare_kit, model_for, open_features
from circuits.steering.kit.files import kit_checkpoint, load_kit
from circuits.steering.kit.scorers import GraphScorer
from circuits.steering.makers import made_by
from circuits.steering.options import RepairOptions
from circuits.steering.search.found import Found
from circuits.steering.search.options import SearchOptions
from circuits.steering.search.searcher import search
from circuits.steering.search.tree import Tree
from circuits.steering.solving import OnStep, Solving, loop_for
from circuits.steering.strengths import Example
from circuits.steering.subjects import as_problem, begun, case_of, path_to, position_of, trace_of
from circuits.steering.texts import MULTIPLES, Sweep, Text
from circuits.trace import Edit, Feature, Trace, Verdict

if TYPE_CHECKING:
    from torch import Tensor

    from circuits.attribution.graph import Graph
    from circuits.steering.causal import CausalTest

Posed = str | Problem | Solution | Trace
Subject = Trace | Solution | Diagnosis | str
"""A `str` is a plain prompt, which the model reads with nothing added."""


def load(
    kit: str | Path | None = None,
    model: Any = None,
    device: str = "auto",
    dtype: str = "auto",
    *,
    transcoders: Any = None,
    tokenizer: Any = None,
    chat: bool = False,
    site: Any = None,
) -> "Reasoner":
    """The default kit, or one in a folder or on the hub, with the model that it was fitted on.

    `model` is a hub name, a folder, a model from `transformers` or a `TransformerBridge`. Beside a
    kit it must have the kit's weights. `dtype` is `float32` or `bfloat16`; by default it and
    `device` are chosen from the hardware.

    With `transcoders` there is no kit, and so no detector: the model solves, and gives graphs and
    edits. They are `neurons`, or what `transcoders.load` takes or gives, with its `site`. The model
    is by default the one that they name. `chat` then puts problems in the model's chat template,
    and not below worked examples.
    """

    @cache
    def model_of(checkpoint: Checkpoint) -> Model:
        name, revision = (checkpoint.name, checkpoint.revision) if model is None else (model, None)
        return load_model(name, revision, device, dtype, tokenizer)

    if transcoders is None:
        if chat or site:
            raise CircuitsError(
                "a kit has its own prompts and site: those go with transcoders. For a chat with a "
                "detector, give --kit chat alone"
            )
        loaded = load_kit(kit, model_of)
        return Reasoner(model_of(loaded.checkpoint), loaded)
    if kit is not None:
        raise CircuitsError("a kit has its own transcoders: give a kit or transcoders, not both")
    model = model_for(transcoders, model)
    own = model_of(kit_checkpoint())
    return Reasoner(own, bare_kit(own, open_features(transcoders, own, site), chat=chat))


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
        problem: Posed,
        options: RepairOptions = RepairOptions(),
        *,
        on_step: OnStep | None = None,
        stream: bool = False,
        scorer: Scorer | None = None,
    ) -> Trace:
        """Decode greedily, score every step, and repair the risky ones.

        The steps of a `Solution` or a `Trace` are kept as they are, and the model writes on.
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
        problems: Iterable[Posed],
        options: RepairOptions = RepairOptions(),
        *,
        on_step: OnStep | None = None,
        on_trace: Callable[[Trace], object] | None = None,
        batch: int = 32,
        scorer: Scorer | None = None,
    ) -> Iterator[Trace]:
        """Solve in batches, and yield the traces in the order given.

        Every problem is checked before any is solved. `on_trace` is called as each one finishes,
        in any order. A problem with no id gets its position as one.
        """
        expect(options, RepairOptions, "options")
        expect(on_step, Callable | None, "on_step")
        given, blanks = self._admit(problems, batch)
        if on_step and is_spreading():
            raise CircuitsError("steps cannot be watched on Ray's workers: use on_trace")
        chosen = self._chosen(scorer)

        def program(blank: Trace, problem: Problem, row: Row) -> Program[Trace]:
            solving = self._solving(blank.task, chosen, options, problem.fields)
            return replace(solving, edits=edits, on_step=on_step).program(blank, row)

        edits, traces = self._edits, self._run(blanks, given, program, batch)
        return in_order(((n, self._graded(trace, given[n])) for n, trace in traces), on_trace)

    def search(
        self,
        problems: Iterable[str | Problem],
        options: SearchOptions = SearchOptions(),
        *,
        scorer: Scorer = "graph",
        on_found: Callable[[Found], object] | None = None,
        batch: int = 64,
    ) -> Iterator[Found]:
        """Spend more tokens on each problem, guided by `scorer`. Yields in the order given.

        `on_found` is called as each one finishes, in any order. `batch` counts sequences.
        """
        expect(options, SearchOptions, "options")
        given, blanks = self._admit(problems, batch)
        if any(blank.steps for blank in blanks):
            raise CircuitsError("a search begins at the problem: give no steps")
        edits = self._edits
        chosen = self._chosen(scorer) if options.resolved().scores else None
        repairing = RepairOptions("repair" if options.steer else "auto", seed=options.seed)

        def program(blank: Trace, problem: Problem, row: Row) -> Program[Found]:
            own = self._solving(blank.task, chosen, repairing, problem.fields)
            scoring, loop = (own.scoring, own.loop) if options.resolved().scores else (None, None)
            parts = (own.setup, own.fitted, scoring, loop)
            tree = yield from Tree.plant(*parts, blank, edits, options.seed, row)
            return (yield from search(tree, options, row))

        def finish(number: int, found: Found) -> tuple[int, Found]:
            return number, replace(found, trace=self._graded(found.trace, given[number]))

        found = self._run(blanks, given, program, batch, forking=True)
        return in_order(starmap(finish, found), on_found)

    def scorer(self, name: Scorer) -> StepScorer:
        """A scorer by name or from a file, with this kit and model where it needs them."""
        from circuits.steering.checking.catalogue import load_scorer

        return load_scorer(name, self)

    def _chosen(self, scorer: Scorer | None) -> StepScorer | None:
        if scorer is None:
            return None
        if isinstance(chosen := self.scorer(scorer), ColumnScorer):
            raise CircuitsError("a column holds the scores of written steps: use it with check")
        return Scoring(chosen).scorer

    def _solving(
        self,
        task: str,
        scorer: StepScorer | None,
        options: RepairOptions,
        fields: Mapping[str, Any] | None = None,
    ) -> Solving:
        setup, fitted, scorer = (
            self._setup(task),
            self.kit.fitted(task),
            scorer or GraphScorer(self.kit),
        )
        narrowed = scorer.for_task(task) if isinstance(scorer, GraphScorer) else scorer
        scoring = Scoring(narrowed, self.kit.graph_nodes, options.seed, fields or {})
        return Solving(setup, fitted, scoring, loop_for(fitted, scoring, options))

    def _graded(self, trace: Trace, problem: Problem) -> Trace:
        return made_by(graded(trace, problem.answer), self, replace(problem, task=trace.task))

    def _admit(self, problems: Iterable[Posed], batch: int) -> tuple[list[Problem], list[Trace]]:
        """The problems, checked and with ids, and for each a trace with the steps it came with."""
        if isinstance(problems, Posed):
            raise CircuitsError("expected a list of problems: put one in brackets, or use solve")
        if batch < 1:
            raise CircuitsError(f"the batch is {batch}, and must be at least 1")
        given = list(map(as_problem, posed := listed(problems, "problems")))
        given = [replace(p, id=str(n)) if p.id == "" else p for n, p in enumerate(given)]
        return given, [
            self._blank(problem, named=len(given) > 1)
            if isinstance(one, str | Problem)
            else begun(one, self._trace, problem.id)
            for one, problem in zip(posed, given, strict=True)
        ]

    def _run(
        self,
        blanks: Sequence[Trace],
        records: Sequence[Item],
        program: Callable[[Trace, Item, Row], Program[Result]],
        batch: int,
        *,
        forking: bool = False,
    ) -> Iterator[tuple[int, Result]]:
        for task in dict.fromkeys(blank.task for blank in blanks):
            numbers = [number for number, blank in enumerate(blanks) if blank.task == task]
            programs = [partial(program, blanks[n], records[n]) for n in numbers]
            longest = max(len(blanks[number].problem_tokens) for number in numbers)
            engine, rows = self._setup(task).writer.engine, rows_for(batch, 2 * longest)
            for place, result in spread(engine, programs, rows, forking=forking):
                yield numbers[place], result

    def _blank(self, problem: Problem, *, named: bool = False) -> Trace:
        try:
            task, text = recognise(problem.text, self.kit.task_for(problem.task))
            return Trace(problem.id, problem.text, task, self._setup(task).writer.encode(text))
        except CircuitsError as error:
            if named:
                raise CircuitsError(f"problem {problem.id}: {error}") from error
            raise

    def _setup(self, task: str) -> TaskSetup:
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

    def prompt(self, problem: Posed) -> str:
        """The whole text that the model reads for a problem, with any steps that it has.

        It holds its own special tokens, so tokenise it with `add_special_tokens=False`.
        """
        _, (trace,) = self._admit([problem], 1)
        shared = self._setup(trace.task).writer.engine.prefix.tokens
        return str(self.model.tokenizer.decode([*shared, *trace.tokens]))

    @contextmanager
    def attach(
        self,
        model: Any,
        *edits: Edit,
        on_step: OnStep | None = None,
        scorer: Scorer | None = None,
        threshold: float | None = None,
        suspects: bool = False,
    ) -> Iterator[Watch]:
        """Edit and watch your own model, around your own `generate` or forward calls.

        `on_step` and `scorer` are as for `solve`. With `suspects`, a flagged step's verdict names
        the features that chose its doubtful token, which takes a few more passes.
        """
        check_same(model, self.model)
        expect(on_step, Callable | None, "on_step")
        means = self._means(scorer, RepairOptions("off", threshold=threshold))
        edits = check_edits(edits, self.kit.bank)
        watch = Watch(means, lambda: self._edits + edits, on_step, suspects)
        with hooked(model, self.model, self.kit.bank, watch):
            yield watch
        watch.end()

    def decoding_loop(
        self, options: RepairOptions = RepairOptions(), *, scorer: Scorer | None = None
    ) -> DecodingLoop:
        """The repair loop, for `model.generate(**inputs, custom_generate=loop)`."""
        expect(options, RepairOptions, "options")
        solve = partial(self.solve_many, options=options, scorer=self._chosen(scorer))
        return DecodingLoop(self._means(None, options), solve)

    def _means(self, scorer: Scorer | None, options: RepairOptions) -> Means:
        solving = partial(self._solving, scorer=self._chosen(scorer), options=options)
        return Means(self.model, self.kit, self._setup, solving, lambda t, p: made_by(t, self, p))

    def graph(
        self,
        trace: Subject,
        step: int | None = None,
        *,
        attempt: int | None = None,
        nodes: int | None = None,
        at: int | slice | str | None = None,
        rather_than: str | None = None,
        feature: Feature | None = None,
        top: int = 5,
        residues: int | None = None,
        tolerance: float = 0.0,
    ) -> "Graph":
        """The whole graph of a step, under the edits that it was written with; of a diagnosis's
        token; or of the `top` tokens after a plain prompt.

        `attempt` chooses a rejected attempt instead: 0 is the model's first. `nodes` is the budget
        of feature nodes, by default the kit's, and `residues` that of the residues which are traced
        to their inputs, by default half as many. A `tolerance` trades exactness for speed: paths
        that can carry at most that share of their target's largest edge are merged.

        `at` narrows it to some of the step's tokens: by their numbers, or as the last place where
        a text stands in the step. `rather_than` is other text for those tokens, or for the whole
        step: the graph explains the first token that differs, less the other's logit. `feature`
        has it explain that feature instead, where it is most active.
        """
        from circuits.attribution.building import Budget
        from circuits.attribution.questions import Question, explain_prompt

        budget = Budget(self.kit.graph_nodes if nodes is None else nodes, tolerance=tolerance)
        budget = replace(budget, residues=budget.features // 2 if residues is None else residues)
        if isinstance(trace, str):
            if (step, attempt, at, rather_than, feature) != (None,) * 5:
                raise CircuitsError(
                    "a plain prompt has no steps: give only top, nodes and residues"
                )
            text = self._text(trace)
            return explain_prompt(
                self.model, text.bank, text.for_a_graph(), top, budget, text.schedule
            )
        path, rival = self._path(trace, step, attempt), None
        if isinstance(trace, Diagnosis) and (at, rather_than, feature) == (None,) * 3:
            at, rival = trace.place, trace.rival
        question = Question(
            self.model, self.kit.bank, path.steps[-1], at, rather_than, feature, rival
        )
        text = replace(self._text(path), tokens=path.tokens[:-1])
        graph = question.answer(text.for_a_graph(), budget, text.schedule)
        return replace(graph, edits=edits_hash(path))

    def diagnose(
        self, solution: Trace | Solution, right: str | None = None, *, step: int | None = None
    ) -> Diagnosis:
        """Find the fewest features whose suppression makes the model write the right step.

        `right` stands in place of `step`, by default the last. Without it the step is the first
        that is known to be wrong, or else flagged, and the right one comes from the task's rule,
        from Z3 or from the detector's best retry.
        """
        return next(self.diagnose_many([(solution, right, step)]))

    def diagnose_many(
        self,
        cases: Iterable[Trace | Solution | tuple[Trace | Solution, str | None, int | None]],
        batch: int = 32,
    ) -> Iterator[Diagnosis]:
        """A case is a solution, or all three arguments of `diagnose`. All are checked first."""
        whole = (
            c if isinstance(c, tuple) and len(c) == 3 else (c, None, None)
            for c in listed(cases, "cases")
        )
        given = [case_of(*case, self._trace) for case in whole]

        def program(trace: Trace, case: Case, row: Row) -> Program[Diagnosis]:
            solving = self._solving(trace.task, None, RepairOptions("off"))
            return Diagnosing(solving, self.kit.meaning).program(case, row)

        def finish(number: int, found: Diagnosis) -> tuple[int, Diagnosis]:
            made_by(found.trace, self, given[number].problem)
            return number, found

        traces = [case.trace for case in given]
        return in_order(starmap(finish, self._run(traces, given, program, batch)))

    def activations(self, text: Subject) -> "Tensor":
        """Of every feature at every token, as a sparse `[position, layer, feature]` tensor."""
        return self._text(text).activations()

    def tokens(self, text: Subject) -> list[str]:
        """The text at each of those positions, which are the ones that edits name."""
        return [str(self.model.tokenizer.decode([token])) for token in self._text(text).tokens]

    def complete(self, prompt: str, tokens: int = 16) -> str:
        """Go on greedily from a plain prompt, under the edits of `editing`."""
        if not isinstance(tokens, int) or tokens < 1:
            raise CircuitsError(f"tokens is {tokens!r}, and must be a whole number from 1")
        return self._text(prompt).complete(tokens)

    def sweep(
        self,
        text: Subject,
        *edits: Edit,
        scales: Sequence[float] | None = None,
        values: Sequence[float] | None = None,
        step: int | None = None,
        at: int | None = None,
        top: int = 4,
    ) -> Sweep:
        """One choice of token, with each of the `scales` or `values` in place of the edits' own;
        or with neither, from no change to twice the change that they make.

        The choice is that after a plain prompt, or of the first try's token number `at` in a step:
        by default the faulty one. A diagnosis has its own edits, if none are given.
        """
        if isinstance(text, Diagnosis):
            edits = edits or text.edits
        kind, given = ("scale", scales) if values is None else ("value", values)
        kind, strengths = (
            ("multiple", MULTIPLES) if given is None else (kind, listed(given, kind + "s"))
        )
        if not check_edits(edits, self.kit.bank) or not strengths or top < 1:
            raise CircuitsError("a sweep needs an edit, a strength and a token to show")
        check_edits((Edit(edits[0].feature, strength) for strength in strengths), self.kit.bank)
        if isinstance(text, str):
            read = self._text(text)
        else:
            path = self._path(text, step, 0)
            read = replace(self._text(path), tokens=path.tokens[: position_of(path, at)])
        return read.sweep(edits, kind, strengths, top)

    def _trace(self, subject: object) -> Trace:
        """A solution is put under its task's prompt, as if the model had written it."""
        if isinstance(subject, Solution):
            as_text("".join((subject.problem, *subject.steps)), "the solution")
            read = tokenise(subject, self.kit, lambda task: self._setup(task).writer)
            return trace_of(read, self.model, self._edits)
        if not isinstance(subject, Trace | Diagnosis):
            kind = type(subject).__name__
            raise CircuitsError(f"expected a Trace from solve, or a Solution, and not {kind}")
        return subject.trace if isinstance(subject, Diagnosis) else subject

    def _path(self, subject: object, step: int | None, attempt: int | None) -> Trace:
        last = isinstance(subject, Diagnosis) and step is None
        return path_to(self._trace(subject), -1 if last else step, attempt)

    def _text(self, subject: object) -> Text:
        setting = (self.model, self.kit.bank)
        if not isinstance(subject, str):
            trace = self._trace(subject)
            return Text(
                *setting, self._setup(trace.task).writer.engine, trace.tokens, trace.all_edits
            )
        tokens = tuple(
            self.model.encode_opening(self.model.start_text + as_text(subject, "the prompt"))
        )
        if not subject or not tokens:
            raise CircuitsError("the prompt is empty")
        edits = tuple(replace(edit, start=edit.start or 0) for edit in self._edits)
        return Text(*setting, Engine(self.model.network, self.kit.bank, ()), tokens, edits)

    def intervene(
        self,
        trace: Trace | Solution,
        step: int,
        *edits: Edit,
        attempt: int | None = None,
        graph: "Graph | None" = None,
    ) -> Intervention:
        """Write the trace again from a step, with and without the edits, and with no new repairs.

        Edits with no `start` act from the problem's first token, as in `editing`, but here the
        earlier steps stay as they are. The predicted changes come from `graph`, which is by default
        the attempt's whole graph.
        """
        path = self._path(trace, step, attempt)
        checked = check_edits(self._edits + edits, self.kit.bank)
        if graph is None:
            graph = self.graph(trace, step, attempt=attempt)
        elif not hasattr(graph, "explains") or not graph.explains(
            path.tokens, len(path.steps[-1].tokens), self.kit.bank.fingerprint, edits_hash(path)
        ):
            raise CircuitsError("the graph is not of this attempt's logits, with this kit")
        solving = self._solving(path.task, None, RepairOptions("off"))
        placed = tuple(replace(edit, start=edit.start or 0) for edit in checked)
        made = intervene(solving, path, placed, graph)
        return replace(made, before=made_by(made.before, self), after=made_by(made.after, self))

    def causal_test(
        self,
        edits: Iterable[Edit],
        problems: Iterable[Problem],
        seed: int = 0,
        *,
        on_problem: Callable[[int], object] | None = None,
    ) -> "CausalTest":
        """What the edits do to right solutions' log-probability, beside matched random features.

        The problems are of one task, and have solutions, as those of `generate_problems` do.
        `on_problem` is told how many are done.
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
        return causal_test(setup, edits, examples, seed, on_problem)

    def judge(self, trace: Trace, step: int, *, attempt: int | None = None) -> Verdict:
        """A second verdict on a step, from CRV's signature of its whole graph."""
        from circuits.attribution.building import build_graph
        from circuits.attribution.crv import crv_signature

        path = self._path(trace, step, attempt)
        fitted, text = (
            self.kit.fitted(path.task),
            replace(self._text(path), tokens=path.tokens[:-1]),
        )
        if fitted.whole_graph_detector is None:
            raise CircuitsError(f"the kit has no whole-graph detector for the {path.task} task")
        if path.note:
            return Verdict(None, note=path.note)
        setting = (self.model, self.kit.bank, text.recording())
        graph = build_graph(*setting, path.steps[-1].tokens, self.kit.graph_nodes)
        suspects = rank_suspects(fitted.strengths, graph.feature_influence())
        return fitted.whole_graph_detector.verdict(crv_signature(graph), suspects)
