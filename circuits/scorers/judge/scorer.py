"""A judge scores steps, or labels them for other scorers to learn from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from circuits.errors import CircuitsError
from circuits.hashing import digest
from circuits.scorers.judge.questions import EXAM, WORDINGS, Backend, Question, Reply
from circuits.scorers.scorer import Evidence, StepScorer
from circuits.solution import Solution
from circuits.store import Store
from circuits.trace import Verdict


class KeptBackend(Backend):
    """Asks `backend` only what the store has no reply to. A failure is never kept."""

    def __init__(self, backend: Backend, store: Store) -> None:
        self.backend, self.store = backend, store
        self.name, self.shares_work = backend.name, backend.shares_work
        self.unanswered: list[str] = []
        """Why, for each question that another run may get a reply to."""

    @property
    def identity(self) -> str:
        return self.backend.identity

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        names = {question: digest(self.identity, question) for question in questions}
        stored = {
            q: self.store.get(names[q], lambda kept: Reply(kept["yes"], kept["note"]))
            for q in names
        }
        replies = {question: kept for question, kept in stored.items() if kept is not None}

        def keep(question: Question, reply: Reply) -> None:
            replies[question] = reply
            if reply.ask_again:
                self.unanswered.append(reply.note.removeprefix("failed: "))
            elif not reply.note.startswith("failed: "):
                self.store.put(names[question], {"yes": reply.yes, "note": reply.note})

        if missing := [question for question in stored if question not in replies]:
            self.backend.ask_each(missing, keep)
        return [replies[question] for question in questions]

    def close(self) -> None:
        self.backend.close()


_SOLUTIONS_AT_ONCE = 8


class Judge(StepScorer):
    """`references` maps a problem's text to its right answer, which the judge is then shown.

    `wording` is `correct`, `mistake` or `examples`.
    """

    name = "judge"

    def __init__(
        self,
        backend: Backend,
        references: Mapping[str, str] | None = None,
        *,
        wording: str = "correct",
    ) -> None:
        if wording not in WORDINGS:
            raise CircuitsError(f"the wording is {wording!r}: choose {', '.join(WORDINGS)}")
        self.backend, self._references = backend, dict(references or {})
        self._wording, self._passed = WORDINGS[wording], set[object]()

    @property
    def identity(self) -> str:
        settings = (self.backend.identity, self._wording, self._references)
        return f"judge-{digest(settings)}"

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        known = self._references
        return self._ask(
            [Question(self._wording, e.problem, e.steps, known.get(e.problem)) for e in steps]
        )

    def examine(self, use_reference: bool = False) -> None:
        """Raises `CircuitsError` unless it is right on each of a few easy steps of known truth."""
        use_reference = use_reference or bool(self._references)
        if (terms := ("exam", self.identity, self.threshold, use_reference)) in self._passed:
            return
        kept = self.backend if isinstance(self.backend, KeptBackend) else None
        if not (kept and kept.store.get(digest(terms), bool)):
            # Only a pass is kept, so that a judge that has been mended is asked anew.
            self._sit_exam(kept.backend if kept else self.backend, use_reference)
        if kept:
            kept.store.put(digest(terms), {"passed": True})
        self._passed.add(terms)

    def _sit_exam(self, backend: Backend, use_reference: bool) -> None:
        questions = [
            Question(self._wording, k.problem, k.steps, k.reference if use_reference else None)
            for k in EXAM
        ]
        missed = [
            (known, verdict)
            for known, verdict in zip(EXAM, self._ask(questions, backend), strict=True)
            if verdict.risk is None or verdict.flagged != known.wrong
        ]
        if missed:
            (known, verdict), count = missed[0], len(EXAM)
            called = f"called it {'wrong' if verdict.flagged else 'right'}"
            said = f"gave no verdict ({verdict.note})" if verdict.risk is None else called
            raise CircuitsError(
                f"the judge {backend.name} cannot be trusted: it missed {len(missed)} of {count} "
                f"easy steps of known truth. Asked about `{known.steps[-1]}`, it {said}. "
                "Use a stronger model"
            )

    def label(
        self, solutions: Iterable[Solution], use_reference: bool = False
    ) -> Iterator[Solution]:
        """The solutions in order, with the judge's labels in place of any that they had.

        It must pass `examine` first. Steps after the first wrong one, and those with no verdict,
        have the label `None`, as do all steps of a wrong answer in which it finds no fault. With
        `use_reference` the judge sees the right answer of each solution that has one.
        """
        self.examine(use_reference)
        remaining = iter(solutions)
        while batch := list(islice(remaining, _SOLUTIONS_AT_ONCE)):
            for solution, found in zip(batch, self._labels(batch, use_reference), strict=True):
                is_wrong = solution.correct is False and solution.answer not in (
                    None,
                    solution.reference,
                )
                known = [] if is_wrong and set(found) == {False} else found
                labels = (*known, *[None] * (len(solution.steps) - len(known)))
                yield replace(solution, labels=labels, labelled_by=f"model:{self.backend.name}")

    @contextmanager
    def keeping(self, store: Store) -> Iterator[list[str]]:
        """In the block each reply is saved, and a question that fails costs only its own verdict.

        The list gets the cause of each such failure.
        """
        self.backend = kept = KeptBackend(self.backend, store)
        try:
            yield kept.unanswered
        finally:
            self.backend = kept.backend

    def close(self) -> None:
        self.backend.close()

    def _labels(self, batch: Sequence[Solution], use_reference: bool) -> list[list[bool | None]]:
        """Where each question is paid for in full, none is asked after a wrong step."""
        labels: list[list[bool | None]] = [[] for _ in batch]
        stride = None if self.backend.shares_work else 1
        while asked := [
            (found, self._question(solution, step, use_reference))
            for solution, found in zip(batch, labels, strict=True)
            for step in range(len(found), len(solution.steps))[:stride]
            if True not in found
        ]:
            verdicts = self._ask([question for _, question in asked])
            for (found, _), verdict in zip(asked, verdicts, strict=True):
                if True not in found:
                    found.append(None if verdict.risk is None else verdict.flagged)
        return labels

    def _question(self, solution: Solution, step: int, use_reference: bool) -> Question:
        reference = solution.reference or self._references.get(solution.problem)
        steps = solution.steps[: step + 1]
        return Question(
            self._wording, solution.problem, steps, reference if use_reference else None
        )

    def _ask(self, questions: Sequence[Question], backend: Backend | None = None) -> list[Verdict]:
        distinct = list(dict.fromkeys(questions))
        verdicts = {}
        for question, reply in zip(distinct, (backend or self.backend).ask(distinct), strict=True):
            as_is = reply.yes is None or self._wording.yes_is_wrong
            verdicts[question] = self.verdict(
                reply.yes if as_is else 1 - (reply.yes or 0), reply.note
            )
        return [verdicts[question] for question in questions]
