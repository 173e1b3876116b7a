"""Score every step of solutions that were written elsewhere."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import islice
from typing import TYPE_CHECKING, Any

from circuits.data.answers.grading import conflict
from circuits.data.tasks.catalogue import recognise_leniently
from circuits.errors import CircuitsError, each
from circuits.model.ray.running import in_order
from circuits.records import fault
from circuits.scorers.formal.checker import FormalScorer
from circuits.scorers.own import check_columns
from circuits.scorers.scorer import Evidence, Scorer, StepScorer, score_steps
from circuits.solution import Solution
from circuits.steering.checking.catalogue import catalogue_for
from circuits.text import pointed_at
from circuits.trace import Trace, Verdict

if TYPE_CHECKING:
    from circuits.steering.checking.reading import Reader
    from circuits.steering.reasoner import Reasoner


def in_given_text(
    verdicts: Sequence[Verdict], solution: Solution, reader: "Reader"
) -> Sequence[Verdict]:
    """`verdicts` are of the solution's first steps, as `reader` read them."""
    if not any(verdict.span for verdict in verdicts):
        return verdicts
    read = (reader.model.decode(tokens).strip() for tokens in reader.tokenise(solution).steps)
    return [
        replace(verdict, span=verdict.span and _moved(verdict.span, own, given.strip()))
        for verdict, own, given in zip(verdicts, read, solution.steps, strict=False)
    ]


def _moved(span: tuple[int, int], read: str, given: str) -> tuple[int, int]:
    """From what the model read to the step as the user wrote it: a tokenizer may have dropped or
    respelled characters. A respelled one stands for all that it replaced."""
    if read == given:
        return span
    places = [
        (c + n, c + n + 1) if kind == "equal" else (c, d)
        for kind, a, b, c, d in SequenceMatcher(None, read, given).get_opcodes()
        for n in range(b - a)
    ]
    start, stop = span
    first = places[start][0] if start < len(places) else len(given)
    return first, places[stop - 1][1] if start < stop <= len(places) else first


_TEXTS_AT_ONCE, _STEPS_AT_ONCE, _READ_AT_ONCE = 8, 256, 128


@dataclass(frozen=True)
class Checked:
    solution: Solution
    verdicts: tuple[Verdict, ...]
    """One for each step."""

    @property
    def first_error(self) -> int:
        """The first flagged step, or -1. A step with no verdict is not flagged, nor is it safe."""
        return next((n for n, verdict in enumerate(self.verdicts) if verdict.flagged), -1)

    @property
    def conflict(self) -> str | None:
        """What is amiss, if the solution's own `correct` contradicts its reference."""
        return conflict(self.solution)

    @property
    def correct(self) -> bool | None:
        """The solution's grade. In a conflict, the reference decides."""
        return not self.solution.correct if self.conflict else self.solution.correct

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
            "correct": self.correct,
            "conflict": self.conflict,
            "steps": [
                {"text": text.strip(), "risk": v.risk, "note": v.note, "flagged": v.flagged}
                | fault(v)
                for text, v in zip(solution.steps, self.verdicts, strict=True)
            ],
        }

    def __str__(self) -> str:
        lines, noted = [self.solution.problem], ""
        for text, verdict in zip(self.solution.steps, self.verdicts, strict=True):
            risk = "   -" if verdict.risk is None else f"{verdict.risk:.2f}"
            body = pointed_at(text, verdict).replace("\n", "\n" + " " * 16)
            lines.append(f"{'flagged' if verdict.flagged else '':>8}  {risk}  {body}")
            if verdict.note and (verdict.flagged or verdict.note != noted):
                lines.append(f"{'':16}[{verdict.note}]")
            noted = verdict.note
        if self.conflict:
            lines.append(f"{'conflict':>8}  {self.conflict}")
        return "\n".join(lines)


def check(
    solutions: Iterable[Solution | Trace],
    scorer: Scorer = "graph",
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
    given = as_solutions(solutions)
    if isinstance(scorer, StepScorer):
        return check_all(given, scorer, catalogue.reasoner, anyway=anyway)
    return _closing(catalogue.scorer(scorer), given, catalogue.reasoner, anyway)


def as_solutions(given: Iterable[Solution | Trace]) -> list[Solution]:
    items = each(given, Solution | Trace, "solutions")
    return [Solution.of_trace(s) if isinstance(s, Trace) else s for s in items]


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
    check_columns(scorer, solutions)
    if scorer.needs:
        yield from _check_by_reading(solutions, scorer, reasoner(), anyway)
        return
    if isinstance(scorer, FormalScorer):
        yield from (Checked(s, scorer.score_solution(s.problem, s.steps)) for s in solutions)
        return
    for start in range(0, len(solutions), _TEXTS_AT_ONCE):
        batch = solutions[start : start + _TEXTS_AT_ONCE]
        verdicts = _text_verdicts(batch, scorer)
        yield from (Checked(s, tuple(islice(verdicts, len(s.steps)))) for s in batch)


def _text_verdicts(solutions: Sequence[Solution], scorer: StepScorer) -> Iterator[Verdict]:
    """A step's evidence holds all the steps before it, so only so many exist at once."""
    evidence = (Evidence.of(s, n) for s in solutions for n in range(len(s.steps)))
    while some := list(islice(evidence, _STEPS_AT_ONCE)):
        yield from score_steps(scorer, some)


def _check_by_reading(
    solutions: Sequence[Solution], scorer: StepScorer, reasoner: "Reasoner", anyway: bool
) -> Iterator[Checked]:
    from circuits.steering.checking.reading import Reader

    reader = Reader(reasoner.model, reasoner.kit)
    solutions = [replace(s, task=reasoner.kit.task_for(s.task)) for s in solutions]

    def as_finished(batch: Sequence[Solution]) -> Iterator[tuple[int, Checked]]:
        for number, reading in reader.read(batch, scorer.needs):
            steps = [replace(e, unfamiliar="") if anyway else e for e in reading.evidence]
            unread = [Verdict(None, note=reading.stopped)] * (len(batch[number].steps) - len(steps))
            verdicts = in_given_text(score_steps(scorer, steps), batch[number], reader)
            yield number, Checked(batch[number], (*verdicts, *unread))

    for start in range(0, len(solutions), _READ_AT_ONCE):
        yield from in_order(as_finished(solutions[start : start + _READ_AT_ONCE]))
