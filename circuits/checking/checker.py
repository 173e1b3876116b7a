"""Score every step of solutions that were written elsewhere."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from circuits.checking.catalogue import catalogue_for
from circuits.errors import CircuitsError
from circuits.ordering import in_order
from circuits.scorers.scorer import StepScorer, score_steps, text_evidence
from circuits.solution import Solution
from circuits.tasks.recognition import recognise_leniently
from circuits.trace import Trace, Verdict

if TYPE_CHECKING:
    from circuits.reasoner import Reasoner

_TEXTS_AT_ONCE, _READ_AT_ONCE = 8, 128


@dataclass(frozen=True)
class Checked:
    solution: Solution
    verdicts: tuple[Verdict, ...]
    """One for each step."""

    @property
    def first_error(self) -> int:
        """The first flagged step, or -1. A step with no verdict is not flagged, nor is it safe."""
        return next((n for n, verdict in enumerate(self.verdicts) if verdict.flagged), -1)

    def to_record(self) -> dict[str, Any]:
        """The record of `circuits check --json`."""
        solution = self.solution
        return {
            "format_version": 1,
            "id": solution.id,
            "problem": solution.problem,
            "task": solution.task,
            "first_error": self.first_error,
            "unscored": sum(verdict.risk is None for verdict in self.verdicts),
            "answer": solution.answer,
            "correct": solution.correct,
            "steps": [
                {"text": text.strip(), "risk": v.risk, "note": v.note, "flagged": v.flagged}
                for text, v in zip(solution.steps, self.verdicts, strict=True)
            ],
        }

    def __str__(self) -> str:
        lines, noted = [self.solution.problem], ""
        for text, verdict in zip(self.solution.steps, self.verdicts, strict=True):
            risk = "   -" if verdict.risk is None else f"{verdict.risk:.2f}"
            body = text.strip().replace("\n", "\n" + " " * 16)
            lines.append(f"{'flagged' if verdict.flagged else '':>8}  {risk}  {body}")
            if verdict.note and (verdict.flagged or verdict.note != noted):
                lines.append(f"{'':16}[{verdict.note}]")
            noted = verdict.note
        return "\n".join(lines)


def check(
    solutions: Iterable[Solution | Trace],
    scorer: StepScorer | str = "graph",
    reasoner: "Reasoner | None" = None,
    *,
    anyway: bool = False,
) -> Iterator[Checked]:
    """Yields the results in the order given. The default kit is loaded if it is needed.

    With `anyway`, scorers that were fitted on the kit's tasks judge unfamiliar text too.
    """
    if isinstance(solutions, Solution | Trace | str):
        raise CircuitsError("check takes a list of solutions, such as read_solutions gives")
    catalogue = catalogue_for(reasoner)
    given = [Solution.of_trace(s) if isinstance(s, Trace) else s for s in solutions]
    if isinstance(scorer, StepScorer):
        return check_all(given, scorer, catalogue.reasoner, anyway=anyway)
    return _closing(catalogue.scorer(scorer), given, catalogue.reasoner, anyway)


def _closing(
    scorer: StepScorer, given: Sequence[Solution], reasoner: Callable[[], "Reasoner"], anyway: bool
) -> Iterator[Checked]:
    with scorer:
        yield from check_all(given, scorer, reasoner, anyway=anyway)


def prepared(solution: Solution) -> Solution:
    """With its task, and without half characters, which JSON can hold and no tokenizer takes."""
    problem, *steps = (
        t.encode(errors="replace").decode() for t in (solution.problem, *solution.steps)
    )
    task, _ = recognise_leniently(problem, solution.task)
    return replace(solution, problem=problem, steps=tuple(steps), task=task)


def check_all(
    solutions: Sequence[Solution],
    scorer: StepScorer,
    reasoner: Callable[[], "Reasoner"],
    *,
    anyway: bool = False,
) -> Iterator[Checked]:
    solutions = [prepared(solution) for solution in solutions]
    if scorer.needs:
        yield from _check_by_reading(solutions, scorer, reasoner(), anyway)
        return
    for start in range(0, len(solutions), _TEXTS_AT_ONCE):
        batch = solutions[start : start + _TEXTS_AT_ONCE]
        verdicts = iter(score_steps(scorer, [e for s in batch for e in text_evidence(s)]))
        yield from (Checked(s, tuple(next(verdicts) for _ in s.steps)) for s in batch)


def _check_by_reading(
    solutions: Sequence[Solution], scorer: StepScorer, reasoner: "Reasoner", anyway: bool
) -> Iterator[Checked]:
    from circuits.signals.reading import Reader

    reader = Reader(reasoner.model, reasoner.kit)
    solutions = [replace(s, task=reasoner.kit.task_for(s.task)) for s in solutions]

    def as_finished(batch: Sequence[Solution]) -> Iterator[tuple[int, Checked]]:
        for number, reading in reader.read(batch, scorer.needs):
            steps = [replace(e, unfamiliar="") if anyway else e for e in reading.evidence]
            unread = [Verdict(None, note=reading.stopped)] * (len(batch[number].steps) - len(steps))
            yield number, Checked(batch[number], (*score_steps(scorer, steps), *unread))

    for start in range(0, len(solutions), _READ_AT_ONCE):
        yield from in_order(as_finished(solutions[start : start + _READ_AT_ONCE]))
