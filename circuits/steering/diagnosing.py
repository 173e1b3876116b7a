"""Diagnose a wrong step: choose it, settle what should stand in its place, and find the causes.

Unlike the repair loop, this may use a task's rule, a solver and the reference answer.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from circuits.data.answers.declared import read_answer
from circuits.data.problem import Problem
from circuits.data.tasks.catalogue import TASKS, exact_labels
from circuits.data.tasks.expressions import render
from circuits.data.tasks.next_lines import next_lines
from circuits.model.engine import Follow, Program, Written
from circuits.model.row import Row
from circuits.model.writer import seed_for
from circuits.scorers.scorer import Unscored
from circuits.steering.attempts import Attempts, Scoring
from circuits.steering.causes import Place, deficits, find_edits, leanings
from circuits.steering.diagnosis import DRAWS, Cause, Diagnosis
from circuits.steering.options import RetryRule
from circuits.steering.repair import RepairLoop, is_new
from circuits.steering.retries import Suppression
from circuits.steering.solving import Solving
from circuits.steering.suspects import MOST_SUSPECTS, sizes_of, stand_ins
from circuits.trace import Edit, Feature, Step, Trace, Verdict

_LEANINGS = 64
_RETRYING = RetryRule(margin=0.0, budget=8.0, threshold=0.0)
_RESULT = re.compile(r"(?<==)[\s$]*(-?\d[\d,]*(?:\.\d+)?)")


@dataclass(frozen=True)
class Case:
    """A solution to diagnose, with what the user said of it."""

    trace: Trace
    problem: Problem
    step: int | None = None
    right: str | None = None


@dataclass(frozen=True)
class Diagnosing:
    solving: Solving
    meaning: Callable[[Feature], str | None]
    thorough: bool = True
    """If not, it only suppresses, and measures neither single effects nor random features."""

    def program(self, case: Case, row: Row) -> Program[Diagnosis]:
        trace, setup = case.trace, self.solving.setup
        setup.writer.begin(row, trace.problem_tokens)
        number = _known_wrong(case) if case.step is None else case.step
        if number is None and (number := (yield from self._flagged(trace, row))) is None:
            return Diagnosis(trace, note="no step is known to be wrong; give the right step")
        *earlier, given = trace.steps[: number + 1]
        edits = trace.edits[: given.hand_edits]
        before = replace(trace, steps=tuple(earlier), edits=edits, answer=None, correct=None)
        attempts = Attempts(setup, Scoring(Unscored()), before, row)
        own = replace((yield from attempts.write()).step, hand_edits=len(edits))
        found = Diagnosis(replace(before, steps=(*earlier, own)), len(earlier), own.text.strip())
        differs = found.wrong != given.text.strip()
        (wrong,) = exact_labels(case.problem, [own.text])
        if found.wrong == case.right.strip() if case.right else differs and wrong is False:
            said = "the model does not make this slip: with no edits it writes a right step"
            return replace(found, note=said)
        note = "the model itself writes this step otherwise" * differs
        source, texts = yield from self._right(case, before, own, bool(wrong) or not differs, row)
        if not texts:
            lacking = "no right step is known" + " for its own" * differs
            return replace(found, note="; ".join(filter(None, [note, lacking, "give one"])))
        limit = setup.writer.limit(len(before.tokens), len(before.problem_tokens))
        forms = [self._form(text, own) for text in texts]
        if not (forms := [form for form in forms if len(form) <= limit]):
            return replace(found, note=f"the right step is longer than a step's {limit} tokens")
        found = replace(found, source=source, note=f"{note}, and its own is diagnosed" * differs)
        return (yield from self._explain(found, attempts, forms))

    def _form(self, text: str, own: Step) -> tuple[int, ...]:
        """The right step's tokens, with the white space that the model puts before its own."""
        opening = own.text[: len(own.text) - len(own.text.lstrip())] if own.text.strip() else ""
        return tuple(self.solving.setup.writer.model.encode(f"{opening}{text.strip()}\n"))

    def _flagged(self, trace: Trace, row: Row) -> Program[int | None]:
        """The first step that the detector flags."""
        checked = yield from self.solving.check(trace, row)
        for number, step in enumerate(trace.steps):
            attempts = self._judging(replace(checked, steps=trace.steps[:number]), row)
            attempts.go_to(step.tokens)
            read = yield Follow(len(step.tokens), **attempts.scoring.keeps)
            if (yield from attempts.judge(read)).step.verdict.flagged:
                return number
        return None

    def _judging(self, before: Trace, row: Row) -> Attempts:
        return Attempts(self.solving.setup, self.solving.scoring, before, row)

    def _right(
        self, case: Case, before: Trace, own: Step, doubted: bool, row: Row
    ) -> Program[tuple[str, Sequence[str]]]:
        """Where the right step comes from, and its forms. Only a `doubted` step is retried."""
        if case.right is not None:
            return "user", [case.right]
        problem = self.solving.setup.writer.model.decode(before.problem_tokens)
        lines = [problem, *(step.text for step in before.steps)]
        if doubted and before.task in TASKS and TASKS[before.task].claims:
            forms = [
                line for line in next_lines(lines[-1]) if is_new(line, [*lines[-1:], own.text])
            ]
            if forms := [f for f in forms if exact_labels(case.problem, [f]) == [False]]:
                return "rule", forms
        if (said := read_answer(own.text)) and (answer := case.problem.answer):
            opening, _, rest = own.text.rpartition(said)
            mended = opening + answer + rest
            if [exact_labels(case.problem, [t]) for t in (own.text, mended)] == [[True], [False]]:
                return "reference", [mended]
        if forms := list(_with_true_value(before.problem, [*lines[1:], own.text])):
            return "z3", forms[:1]
        if not doubted:
            return "", []
        attempts = self._judging((yield from self.solving.check(before, row)), row)
        kept = yield from RepairLoop(Suppression, _RETRYING).improve(
            attempts, (yield from attempts.write())
        )
        return ("detector", [kept.text]) if kept.attempt else ("", [])

    def _explain(
        self, found: Diagnosis, attempts: Attempts, forms: Sequence[tuple[int, ...]]
    ) -> Program[Diagnosis]:
        own, decode = found.trace.steps[-1], attempts.setup.writer.model.decode
        form, edits = yield from find_edits(attempts, forms, widely=self.thorough)
        fixed = edits is not None and (yield from attempts.write(edits=edits)).step.tokens == form
        at = next(
            n for n, (a, b) in enumerate(zip((*own.tokens, -1), form, strict=False)) if a != b
        )
        at = min(at, len(own.tokens) - 1)
        place, wrote = Place(attempts, form[:at], form[at]), own.tokens[at]
        edits = edits if edits and fixed else ()
        causes, random, random_fixed = yield from self._measured(attempts, form, edits)
        suspects = [c.edit.feature for c in causes if c.edit.start == attempts.start + at]
        turn = attempts.turned(at, wrote, form[at], suspects)
        verdict = Verdict(
            None, turn.features, "", True, at, _span(decode, own, at), (), at, turn.new
        )
        notes = [found.note, *[_FAILED] * (not fixed)]
        notes += [_WIDELY] * any(edit.scale or edit.value is not None for edit in edits)
        return replace(
            found,
            trace=replace(
                found.trace, steps=(*found.trace.steps[:-1], replace(own, verdict=verdict))
            ),
            right=decode(form).strip(),
            place=at,
            token=turn.old,
            instead=turn.new,
            rival=form[at],
            lead=(yield from place.lead((), wrote)),
            fixed=fixed,
            causes=causes,
            random=random,
            random_fixed=random_fixed,
            mode=turn.mode,
            note="; ".join(filter(None, notes)),
            leanings=tuple(leanings((yield from place.slopes((), wrote)), _LEANINGS).items()),
        )

    def _measured(
        self, attempts: Attempts, form: tuple[int, ...], edits: tuple[Edit, ...]
    ) -> Program[tuple[tuple[Cause, ...], tuple[Cause, ...], int]]:
        """The causes, one draw of random features, and how many draws write the form."""
        if not self.thorough or not edits:
            return tuple(Cause(edit, 0.0, None) for edit in edits), (), 0
        causes, random, draws = list[Cause](), list[Cause](), [list[Edit]() for _ in range(DRAWS)]
        generator = attempts.row.generator.manual_seed(seed_for(attempts.context, 0))
        for start, group in groupby(edits, lambda edit: (edit.start or 0) - attempts.start):
            place = Place(attempts, form[:start], form[start], tuple(c.edit for c in causes))
            plain: Written = yield from place.read(())
            rival, gap = plain.rivals[0], plain.rival_logprobs[0] - plain.logprobs[0]
            slopes = yield from place.slopes((), rival)
            here = yield from self._effects(place, list(group), rival, gap)
            here.sort(key=lambda cause: -cause.effect)
            own, causes = [cause.edit for cause in here], causes + here
            sizes = sizes_of(slopes.indices, slopes.activations, attempts.setup.bank.d_sae)
            for draw in draws:
                draw += stand_ins(own, sizes, [edit.feature for edit in edits], generator)
            random += yield from self._effects(place, draws[0][-len(own) :], rival, gap)
        written, first = 0, (edits[0].start or 0) - attempts.start
        for draw in draws:
            if (yield from Place(attempts, form[:first], form[first]).wins(draw)):
                written += max((yield from deficits(attempts, form, draw, first))) < 0
        return tuple(causes), tuple(random), written

    def _effects(
        self, place: Place, edits: Sequence[Edit], rival: int, gap: float
    ) -> Program[list[Cause]]:
        causes = []
        for edit in edits:
            effect = gap - (yield from place.lead([edit], rival))
            causes.append(Cause(edit, effect, self.meaning(edit.feature)))
        return causes


_FAILED = f"no {MOST_SUSPECTS} edits were found that make it write the right step"
_WIDELY = "suppression could not do it, so features were doubled or switched on"


def _span(decode: Callable[[Sequence[int]], str], step: Step, at: int) -> tuple[int, int]:
    indent, length = len(step.text) - len(step.text.lstrip()), len(step.text.strip())
    start, stop = (min(max(len(decode(step.tokens[:n])) - indent, 0), length) for n in (at, at + 1))
    return start, stop


def _known_wrong(case: Case) -> int | None:
    """The first step that the task's rule or Z3 finds wrong."""
    from circuits.scorers.formal.z3_checker import Z3Scorer

    texts = [step.text for step in case.trace.steps]
    labels = exact_labels(case.problem, texts)
    if None not in labels[: labels.index(True) if True in labels else len(labels)]:
        return labels.index(True) if True in labels else None
    verdicts = Z3Scorer().score_solution(case.problem.text, texts)
    return next((n for n, own in enumerate(labels) if own or verdicts[n].flagged), None)


def _with_true_value(problem: str, steps: Sequence[str]) -> Iterator[str]:
    """The last step with Z3's value in place of a false result, if its arithmetic then holds."""
    from circuits.scorers.formal.parser import readings
    from circuits.scorers.formal.z3_checker import Z3Scorer

    *earlier, last = steps
    solver, (*_, reading) = Z3Scorer(), readings(problem, steps)
    values = (decision.value for decision in map(solver.decide, reading.claims))
    for value in (value for value in values if value is not None):
        for result in _RESULT.finditer(last):
            copies, right = rf"(?<![\d.]){re.escape(result[1])}(?!\.?\d)", render(value)
            right = f"{float(value):.2f}" if "/" in right else right
            mended = last[: result.start(1)] + re.sub(copies, right, last[result.start(1) :])
            if solver.score_solution(problem, [*earlier, mended])[-1].risk == 0:
                yield mended
