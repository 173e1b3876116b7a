"""Compare scorers, or train or fuse some, from Python."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from circuits.display import draw
from circuits.errors import CircuitsError, expect, listed
from circuits.evaluation.comparison import Comparison, disagreements, summarise
from circuits.evaluation.entries import ENTRIES
from circuits.evaluation.labelled import split_by_problem
from circuits.evaluation.notes import describe
from circuits.evaluation.options import CompareOptions
from circuits.evaluation.scores import Scores
from circuits.evaluation.training import Training
from circuits.evaluation.trial import Trial, locked_cache
from circuits.outputs import REPORT, check_output, write_bytes
from circuits.scorers.by_task import ByTask
from circuits.scorers.files import write_scorer
from circuits.scorers.fusion import Fusion
from circuits.scorers.learning import learn, needs_of
from circuits.scorers.own import check_columns
from circuits.scorers.registry import TRAINABLE
from circuits.scorers.scorer import Scorer, StepScorer
from circuits.solution import Solution
from circuits.steering.checking.catalogue import ScorerOptions, catalogue_for
from circuits.steering.checking.checker import as_solutions, prepared
from circuits.store import Store

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner


def compare(
    work: str | Path,
    options: CompareOptions = CompareOptions(),
    reasoner: "Reasoner | None" = None,
    *,
    report: str | Path | None = None,
    scorer_options: ScorerOptions = ScorerOptions(),
) -> Comparison:
    """Train, tune and test the scorers on the same steps, and write the HTML `report`.

    Every result is saved in `work`, so the same call resumes. The tuned scorers are left in
    `work/scorers`, and each step's scores in `work/scores.parquet`.
    """
    expect(work, str | PathLike, "the work folder")
    expect(options, CompareOptions, "options")
    if report:
        check_output(Path(report), REPORT)
    catalogue = catalogue_for(reasoner, scorer_options)
    with Store(Path(work)).locked():
        trial = Trial(catalogue, options, Path(work))
        comparison = summarise(scores := trial.scores())
        table = comparison.to_frame().astype({"id": str}).to_parquet()
        write_bytes(Path(work) / "scores.parquet", table)
        if report:
            _report(trial, comparison, scores, Path(report))
    return comparison


def _report(trial: Trial, comparison: Comparison, scores: Scores, path: Path) -> None:
    """If it is interrupted, the report has the graphs built so far."""
    graphs = {}
    originals = [
        s for own in trial.test_sets.values() for s in own.solutions for _ in s.labelled_steps()
    ]
    try:
        count = trial.options.disagreements * (trial.reads_model or bool(trial.tasks))
        for row in tqdm(disagreements(scores, count), "graphs", delay=3):
            with suppress(CircuitsError):  # a step that the model cannot read is shown without one
                graphs[row] = trial.cache.graph(originals[row], scores.steps[row].step)
    finally:
        draw("save_report", comparison, scores, graphs, path, trial.cache.reader.kit.feature_cards)


def train_scorer(
    kind: str,
    solutions: Sequence[Solution],
    reasoner: "Reasoner | None" = None,
    *,
    out: str | Path | None = None,
    work: str | Path | None = None,
) -> StepScorer:
    """Train a probe, or another small scorer, for each task of some labelled solutions.

    A fifth of the problems is held out to calibrate it and to choose its threshold. `out` is a
    file to save it in. With `work`, a folder for the model's signals, a stopped run resumes.
    """
    needs_of(kind)
    if out:
        check_output(Path(out), "scorer")
    splits = split_by_problem(as_solutions(solutions))
    catalogue = catalogue_for(reasoner)
    with locked_cache(catalogue, work) as cache:
        training = Training(cache, catalogue, splits, 1)
        scorer = ByTask(kind, training.fit(ENTRIES[kind]), cautious=False)
    if out:
        write_scorer(Path(out), scorer, catalogue.card() | describe(splits))
    return scorer


def fuse(
    members: Sequence[Scorer],
    solutions: Sequence[Solution],
    reasoner: "Reasoner | None" = None,
    *,
    out: str | Path | None = None,
    work: str | Path | None = None,
) -> StepScorer:
    """A logistic regression over any scorers, fitted on their out-of-fold scores.

    A member that names a kind of `train_scorer` is trained on the solutions, in five folds by
    problem. Any other must not have been trained on them. `out` and `work` are as for that.
    """
    members, solutions = listed(members, "scorers"), as_solutions(solutions)
    if out:
        check_output(Path(out), "scorer", [name for name in members if isinstance(name, str)])
    catalogue = catalogue_for(reasoner)
    kinds = [member for member in members if isinstance(member, str) and member in TRAINABLE]
    ready = [catalogue.scorer(member) for member in members if member not in kinds]
    needs = frozenset[str]().union(*map(needs_of, kinds), *(scorer.needs for scorer in ready))
    for scorer in ready:
        check_columns(scorer, solutions)
    labelled = [prepared(solution) for solution in solutions if solution.labelled_steps()]
    with locked_cache(catalogue, work) as cache:
        examples = cache.examples(labelled, needs)
        fusion = Fusion.fit([*ready, *(partial(learn, kind) for kind in kinds)], examples)
    if out:
        write_scorer(Path(out), fusion, catalogue.card())
    return fusion
