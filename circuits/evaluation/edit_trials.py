"""Try edits on the model's own steps: wrong ones fixed, right ones broken, and random features.

Each problem gives its first wrong step, and one of its right steps that is not the answer line.
The edits act throughout that step, which is written again greedily.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from circuits.data.answers.declared import read_answer
from circuits.data.answers.grading import graded
from circuits.data.problem import Problem, unit_of
from circuits.data.tasks.catalogue import exact_labels
from circuits.errors import CircuitsError
from circuits.evaluation.own_steps import Own, by_task, on_own_steps, store_for
from circuits.hashing import digest
from circuits.model.editing import check_edits
from circuits.model.engine import Program, Write, Written
from circuits.model.writer import seed_for
from circuits.statistics import Estimate, mean, paired, proportion
from circuits.steering.attempts import TaskSetup
from circuits.steering.modes import EditTrial, Slip
from circuits.steering.reasoner import Reasoner
from circuits.steering.repair import is_new
from circuits.steering.suspects import sizes_of, stand_ins
from circuits.store import Store
from circuits.trace import Edit


@dataclass(frozen=True)
class Tried:
    """One step under each set of edits."""

    unit: str | int
    wrong: bool
    before: str
    text: str
    written: Sequence[str]
    right: Sequence[bool]
    random_right: Sequence[bool]


def try_edits(
    reasoner: Reasoner,
    edits: Iterable[Edit],
    problems: Iterable[Problem | str],
    *,
    seed: int = 0,
    work: str | Path | None = None,
) -> EditTrial:
    """The test of an error mode, for any edits. Use problems that you did not choose them on."""
    return trial_of(tried_with(reasoner, edits, problems, seed, work), [0])


def tried_with(
    reasoner: Reasoner,
    edits: Iterable[Edit],
    problems: Iterable[Problem | str],
    seed: int,
    work: str | Path | None,
) -> list[Tried]:
    tasks, edits = by_task(reasoner, problems), check_edits(edits, reasoner.kit.bank)
    if not edits or any(edit.start is not None or edit.stop is not None for edit in edits):
        raise CircuitsError("a trial needs edits, of whole steps: leave out `start` and `stop`")
    with store_for(reasoner, work) as store:
        setups = {task: reasoner.kit.setup(reasoner.model, task) for task in tasks}
        return [
            t
            for task, own in tasks.items()
            for t in try_sets(store, setups[task], [edits], own, seed)
        ]


def try_sets(
    store: Store,
    setup: TaskSetup,
    sets: Sequence[Sequence[Edit]],
    problems: Sequence[Problem],
    seed: int,
) -> list[Tried]:
    stage, work = f"trial-{digest(sets, seed)[:8]}", partial(_try_steps, sets, seed)
    found = on_own_steps(store, stage, setup, problems, work)
    return [
        Tried(unit_of(p), *own)
        for p, one in zip(problems, found, strict=True)
        for own in one["steps"]
    ]


def _try_steps(
    sets: Sequence[Sequence[Edit]], seed: int, steps: list[Own]
) -> Program[dict[str, Any]]:
    sound = [own for own in steps if own.wrong is False and read_answer(own.made.step.text) is None]
    chosen = random.Random(f"{steps[0].problem.id} {seed}").sample(sound, min(len(sound), 1))
    found = []
    for own in [*(own for own in steps if own.wrong), *chosen]:
        attempts, code = own.attempts, own.made.signals["positions"]
        parts = (code[name][:-1].transpose(0, 1) for name in ("indices", "activations"))
        sizes = sizes_of(*parts, attempts.setup.bank.d_sae)  # type: ignore[call-arg]
        generator, outcomes = (
            attempts.row.generator.manual_seed(seed_for(attempts.context, seed)),
            [],
        )
        for edits in sets:
            last = {edit.feature: edit for edit in edits}
            at_work = [edit for edit in last.values() if sizes[edit.feature] > 0 or edit.value]
            control = stand_ins(at_work, sizes, last, generator)
            text, right = yield from _rewritten(own, edits)
            outcomes.append((text, right, (yield from _rewritten(own, control))[1]))
        found.append(
            (own.wrong, _line_above(own), own.made.step.text.strip(), *zip(*outcomes, strict=True))
        )
    return {"steps": found}


def _line_above(own: Own) -> str:
    trace = own.attempts.trace
    return (trace.steps[-1].text if trace.steps else trace.problem).strip()


def _rewritten(own: Own, edits: Sequence[Edit]) -> Program[tuple[str, bool]]:
    """The step under the edits, and whether it is known to be right."""
    attempts, step, code = own.attempts, own.made.step, own.made.signals["positions"]
    acts = [
        ((code["indices"][:-1, layer] == index) & (code["activations"][:-1, layer] != 0)).any(1)
        | bool(edit.value)
        for edit in edits
        for layer, index in [edit.feature]
    ]
    if (first := min((int(at.nonzero()[0]) for at in acts if at.any()), default=None)) is None:
        return step.text.strip(), not own.wrong
    writer, begun, length = (
        attempts.setup.writer,
        step.tokens[:first],
        len(attempts.trace.problem_tokens),
    )
    placed = [replace(edit, start=attempts.start + first) for edit in edits]
    attempts.go_to(begun, placed)
    limit = writer.limit(len(attempts.context), length) - first
    rest = yield Write(lambda new: writer.ends_step([*begun, *new]), limit)
    new = writer.draft(Written.of((*own.made.choices[:first], *rest.choices))).step
    if new.tokens == step.tokens:
        return step.text.strip(), not own.wrong
    (wrong,) = exact_labels(own.problem, [new.text])
    if wrong is None and own.problem.answer is not None:
        attempts.go_to(
            new.tokens, [replace(e, stop=attempts.start + len(new.tokens)) for e in placed]
        )
        steps = yield from writer.complete(attempts.row, length, begun=(*attempts.trace.steps, new))
        answered = replace(attempts.trace, answer=writer.answer(steps))
        wrong = not graded(answered, own.problem.answer).correct
    return new.text.strip(), wrong is False and is_new(new.text, [_line_above(own)])


def trial_of(tried: Sequence[Tried], sets: Sequence[int]) -> EditTrial:
    """A step counts as fixed, or as broken, if it is under any one of these sets."""
    bad, good = ([own for own in tried if own.wrong == kind] for kind in (True, False))
    fixed, random_fixed, broken, random_broken = (
        [any(getattr(own, name)[n] == own.wrong for n in sets) for own in steps]
        for steps in (bad, good)
        for name in ("right", "random_right")
    )
    lead = paired(fixed, random_fixed, [own.unit for own in bad]) if bad else None
    return EditTrial(
        _share(fixed, bad),
        _share(random_fixed, bad),
        lead.gain if lead else None,
        lead.p if lead else 1.0,
        _share(broken, good),
        _share(random_broken, good),
    )


def _share(outcomes: Sequence[bool], steps: Sequence[Tried]) -> Estimate | None:
    """Wilson's interval, unless problems share a template: it has a width even around 0."""
    units = [own.unit for own in steps]
    return mean(outcomes, units) if len(set(units)) < len(units) else proportion(outcomes)


def examples_of(tried: Sequence[Tried], number: int, count: int = 3) -> tuple[Slip, ...]:
    """The first steps that one set fixed."""
    fixed = [own for own in tried if own.wrong and own.right[number]][:count]
    return tuple(Slip(own.before, own.text, own.written[number]) for own in fixed)
