"""Attempts that any `StepScorer` judges, in place of the live detector."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from circuits.attribution.live import LiveGraph, live_graph
from circuits.errors import CircuitsError
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.scorers.graph import live_suspects
from circuits.scorers.scorer import Evidence, StepScorer, score_steps
from circuits.signals.gathering import check_needs, gather, needs_recording
from circuits.signals.moment import Moment
from circuits.steering.attempts import Attempts, Watcher
from circuits.steering.options import RepairOptions
from circuits.steering.steps import Draft
from circuits.trace import Step, Trace


@dataclass(frozen=True)
class Scoring:
    scorer: StepScorer
    options: RepairOptions
    graph_nodes: int
    find_suspects: bool = False
    """For a scorer that names none, takes those of a flagged step from its live graph."""

    def __post_init__(self) -> None:
        if not isinstance(self.scorer, StepScorer):
            raise CircuitsError(f"expected a StepScorer or its name, not {self.scorer!r}")
        check_needs(self.scorer.needs)
        if self.options.steering == "random" and not self.scorer.names_suspects:
            raise CircuitsError(
                f"the scorer {self.scorer.name} names no suspects for random features to match"
            )

    def loop_options(self) -> RepairOptions:
        """With no suspects to suppress, a repair is a resampling."""
        resamples = self.options.steering == "repair" and not self.scorer.names_suspects
        return replace(self.options, steering="resample") if resamples else self.options

    @property
    def records(self) -> bool:
        suspects = self.scorer.names_suspects or self.find_suspects
        return needs_recording(self.scorer.needs) or suspects

    @property
    def reads_hidden(self) -> bool:
        return "hidden" in self.scorer.needs

    def judge(self, watcher: Watcher, trace: Trace, draft: Draft, row: Row) -> Program[Step]:
        """The step that follows `trace`, with its verdict."""
        options, length = self.options, len(trace.problem_tokens)
        writer, bank, written = watcher.writer, watcher.bank, draft.written
        moment = Moment(writer, bank, row, length, written, self.graph_nodes, options.seed)
        signals = yield from gather(moment, self.scorer.needs)
        texts = tuple(step.text for step in (*trace.steps, draft.step))
        (verdict,) = score_steps(
            self.scorer, [Evidence(trace.problem, texts, trace.task, signals, trace.note)]
        )
        if options.threshold is not None and verdict.risk is not None:
            verdict = replace(verdict, flagged=verdict.risk > options.threshold)
        lacks_suspects = verdict.flagged and not self.scorer.names_suspects
        if self.find_suspects and lacks_suspects and not trace.note:
            graph = live_graph(writer.model.network, bank, written)
            verdict = replace(verdict, suspects=live_suspects(watcher.strengths, graph, bank.d_sae))
        spent = sum(signal.get("generated_tokens", 0) for signal in signals.values())
        return replace(draft.step, verdict=verdict, scoring_tokens=spent)


@dataclass(kw_only=True)
class ScoredAttempts(Attempts):
    scoring: Scoring
    trace: Trace
    """Up to the step that is being written."""

    def _write(self, temperature: float) -> Program[tuple[Step, Callable[[], LiveGraph]]]:
        writer, bank, scoring = self.watcher.writer, self.watcher.bank, self.scoring
        draft = yield from writer.write(
            self.row,
            self.problem_length,
            temperature=temperature,
            record=scoring.records,
            hidden=scoring.reads_hidden,
        )
        step = yield from scoring.judge(self.watcher, self.trace, draft, self.row)
        return step, partial(live_graph, writer.model.network, bank, draft.written)
