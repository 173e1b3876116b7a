"""Write solutions and roll out their prefixes, saving each as it finishes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circuits.data.answers.conclusions import solution_answer
from circuits.data.answers.declared import same_answer
from circuits.data.problem import Problem
from circuits.errors import CircuitsError, each, expect
from circuits.fitting.rollouts.completing import Completions
from circuits.fitting.rollouts.values import RolloutOptions, Rollouts
from circuits.hashing import digest
from circuits.model.engine import Program, rows_for
from circuits.model.ray.running import in_order, spread
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.solution import Solution
from circuits.steering.checking.catalogue import catalogue_for
from circuits.steering.checking.checker import prepared
from circuits.steering.checking.reading import Reader, Tokenised
from circuits.store import Store
from circuits.trace import Trace

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner

_ROOM_TO_WRITE = 96
"""Tokens, by which the size of a batch is judged."""


@dataclass(frozen=True)
class _Work:
    text: Tokenised
    settings: object
    """All else that the result depends on."""
    program: Callable[[Row], Program[dict[str, Any]]]


def roll_out(
    solutions: Iterable[Solution | Trace],
    options: RolloutOptions = RolloutOptions(),
    reasoner: "Reasoner | None" = None,
    *,
    work: str | Path | None = None,
) -> Iterator[Rollouts]:
    """Sample completions from every prefix of each solution. Yields them in the order given.

    With `work`, a folder, each solution's are saved as they finish, and the same call resumes.
    The model runs with no edits. The default kit is loaded if there is no reasoner.
    """
    if isinstance(solutions, Solution | Trace | str):
        raise CircuitsError("rollouts take a list of solutions, such as read_solutions gives")
    solutions = each(solutions, Solution | Trace, "solutions")
    expect(options, RolloutOptions, "options")
    given, reader = [_with_answer(solution) for solution in solutions], _reader(reasoner)
    results, jobs = [Rollouts(solution, (), 0.0) for solution in given], dict[int, _Work]()
    for number, solution in enumerate(given):
        try:
            text = reader.tokenise(solution)
            if not all(map(reader.writer(text.task).ends_step, text.steps[:-1])):
                text = reader.tokenise(replace(solution, tokens=()))
        except CircuitsError as error:
            results[number] = replace(results[number], note=str(error))
            continue
        heat = options.temperature or reader.kit.tasks[text.task].sampling_temperature
        results[number] = Rollouts(solution, (), heat, note=text.stopped)
        program = partial(_complete, reader.writer(text.task), text, [heat] * options.count)
        settings = (options.count, heat, options.seed, solution.answer, len(solution.steps))
        jobs[number] = _Work(text, settings, partial(program, options.seed))

    def as_finished() -> Iterator[tuple[int, Rollouts]]:
        yield from ((number, found) for number, found in enumerate(results) if number not in jobs)
        for number, found in _run("rollouts", jobs, reader, options.batch, work):
            answers = tuple(map(tuple, found.pop("answers")))
            yield number, replace(results[number], answers=answers, **found)

    return in_order(as_finished())


def draft(
    problems: Iterable[Problem],
    reasoner: "Reasoner | None" = None,
    *,
    temperature: float = 0.0,
    seed: int = 0,
    work: str | Path | None = None,
) -> list[Solution]:
    """The unsteered model's solution of each problem, graded where there is a reference answer."""
    reader, jobs = _reader(reasoner), dict[int, _Work]()
    for number, problem in enumerate(problems):
        name = str(number) if problem.id == "" else problem.id
        blank = Solution(problem.text, (), name, reference=problem.answer, task=problem.task)
        try:
            text = reader.tokenise(prepared(blank))
        except CircuitsError as error:
            raise CircuitsError(f"problem {name}: {error}") from error
        program = partial(_write, reader.writer(text.task), text, temperature, seed)
        jobs[number] = _Work(text, (float(temperature), seed), program)
    written = dict(_run("draft", jobs, reader, RolloutOptions.batch, work))
    return [_drafted(job.text.solution, written[number], reader) for number, job in jobs.items()]


def _reader(reasoner: "Reasoner | None") -> Reader:
    loaded = catalogue_for(reasoner).reasoner()
    return Reader(loaded.model, loaded.kit)


def _with_answer(given: Solution | Trace) -> Solution:
    solution = prepared(Solution.of_trace(given) if isinstance(given, Trace) else given)
    if solution.answer is None and not solution.tokens:
        solution = replace(solution, answer=solution_answer(solution.steps, solution.problem))
    if solution.correct and solution.reference is None:
        solution = replace(solution, reference=solution.answer)
    return _graded(solution)


def _graded(solution: Solution) -> Solution:
    if solution.reference is None or solution.correct is not None:
        return solution
    right = solution.answer is not None and same_answer(solution.answer, str(solution.reference))
    return replace(solution, correct=right)


def _complete(
    writer: Writer, text: Tokenised, temperatures: Sequence[float], seed: int, row: Row
) -> Program[dict[str, Any]]:
    return Completions(writer, text, temperatures, seed).program(row)


def _write(
    writer: Writer, text: Tokenised, temperature: float, seed: int, row: Row
) -> Program[dict[str, Any]]:
    writer.begin(row, text.problem, seed)
    steps = yield from writer.complete(row, len(text.problem), temperature)
    return {"tokens": [step.tokens for step in steps], "answer": writer.answer(steps)}


def _drafted(blank: Solution, written: dict[str, Any], reader: Reader) -> Solution:
    steps = tuple(map(reader.model.decode, written["tokens"]))
    return _graded(replace(blank, steps=steps, **written))


def _run(
    kind: str, jobs: dict[int, _Work], reader: Reader, batch: int, work: str | Path | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Results are filed by all that they depend on, so runs may share a folder."""
    checkpoint, number_type = reader.model.checkpoint, str(reader.model.network.dtype)
    # Stored rollouts may be filed under the weights alone. A kit of that time has no record of its
    # model's settings, and takes only those of the config that it names, so they are the same.
    models = [checkpoint.identity, *[checkpoint.fingerprint] * (not reader.kit.checkpoint.settings)]
    names, missing = dict[int, str](), dict[str, list[int]]()
    store = Store(Path(work)).part(kind, kind) if work else None
    for number, job in jobs.items():
        prompt = reader.prompts[job.text.task].settings()
        rest = (prompt, job.text.problem, job.text.steps, job.settings)
        own = [digest((model, number_type), *rest) for model in models]
        names[number], found = own[0], (store.get(name, dict) for name in own if store)
        if saved := next(filter(None, found), None):
            yield number, saved
        else:
            missing.setdefault(job.text.task, []).append(number)
    for task, numbers in missing.items():
        texts = [jobs[number].text for number in numbers]
        longest = max(len(text.problem) + sum(map(len, text.steps)) for text in texts)
        programs = [jobs[number].program for number in numbers]
        rows, forking = rows_for(batch, longest + _ROOM_TO_WRITE), kind == "rollouts"
        for place, result in spread(reader.writer(task).engine, programs, rows, forking=forking):
            if store:
                store.put(names[numbers[place]], result)
            yield numbers[place], result
