"""All that `circuits compare` finds from the scorers' risks."""

from dataclasses import asdict, dataclass
from typing import Any

from circuits.errors import CircuitsError
from circuits.evaluation.chains import Flawless, Unsound, flawless_chains, unsound_answers
from circuits.evaluation.comparison_tables import further_tables, main_table, pairs_table
from circuits.evaluation.disagreement import disagreements
from circuits.evaluation.pairs import Pairs, measure_pairs
from circuits.evaluation.samples import Part, check_scores, tasks_of
from circuits.evaluation.scores import Scores
from circuits.evaluation.slices import Slice, Transfer, measure_slice, measure_transfer

__all__ = ["Comparison", "disagreements", "summarise"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """Scorers on the same unseen steps. Intervals are 95%, from a bootstrap over units."""

    tasks: tuple[str, ...]
    slices: tuple[Slice, ...]
    """All steps, each task, right and wrong answers; then new steps and the subset, likewise."""
    transfer: tuple[Transfer, ...]
    flawless: tuple[Flawless, ...]
    unsound: tuple[Unsound, ...]
    method: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    pairs: tuple[Pairs, ...] = ()
    """Right against wrong attempts at one step: of all tasks, of each, then of the subset."""

    def slice(
        self,
        task: str | None = None,
        *,
        correct: bool | None = None,
        subset: bool = False,
        new: bool = False,
    ) -> Slice:
        """By default, of all steps."""
        part = Part(task, correct, subset, new)
        for one in self.slices:
            if one.part == part:
                return one
        known = "; ".join(str(one.part) for one in self.slices)
        raise CircuitsError(f"there is no slice {str(part)!r}; the slices are: {known}")

    def table(self) -> str:
        """The main results, in aligned Markdown."""
        pairs = pairs_table(self)
        return f"{main_table(self).markdown()}\n\n{pairs.title}\n\n{pairs.markdown()}"

    def markdown(self) -> dict[str, str]:
        """The further tables, by name."""
        return {name: table.markdown() for name, table in further_tables(self).items()}

    def to_record(self) -> dict[str, Any]:
        """For JSON. What could not be measured is `None` or left out, and never NaN."""
        slices = [{**asdict(one), "base_rate": one.base_rate} for one in self.slices]
        return {**asdict(self), "slices": slices}

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        return f"<Comparison on {self.slice().steps} steps>"

    def _repr_html_(self) -> str:
        from circuits.viz.report.tables import TABLE_STYLE, table_html

        pairs = pairs_table(self)
        tables = f"{table_html(main_table(self))}<b>{pairs.title}</b>{table_html(pairs)}"
        return f"<style>{TABLE_STYLE}</style>{tables}"


def summarise(scores: Scores) -> Comparison:
    """No step is dropped, and a costly scorer is only ever measured on the subset."""
    check_scores(scores)
    tasks = tasks_of(scores)
    parts = [Part(), *map(Part, tasks), Part(correct=True), Part(correct=False)]
    if not all(step.new for step in scores.steps):
        parts += [Part(task, new=True) for task in (None, *tasks)]
    if any(column.costly for column in scores.columns):
        parts += [Part(task, subset=True) for task in (None, *tasks)]
    return Comparison(
        tasks,
        tuple(measure_slice(scores, part) for part in parts),
        tuple(measure_transfer(scores)),
        tuple(flawless_chains(scores)),
        tuple(unsound_answers(scores)),
        tuple(scores.method),
        tuple(scores.cautions),
        tuple(measure_pairs(scores, p) for p in parts if p.correct is None and not p.new),
    )
