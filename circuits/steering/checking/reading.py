"""Run solutions that are already written through the model, to take each step's signals."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from circuits.data.prompt import Prompt
from circuits.data.tasks.catalogue import recognise_leniently
from circuits.errors import CircuitsError
from circuits.model.engine import Follow, Program, Read
from circuits.model.loading import Model
from circuits.model.ray.running import spread
from circuits.model.recording import Recording
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.scorers.familiarity import novelty
from circuits.scorers.scorer import Evidence
from circuits.scorers.signals.gathering import check_needs, gather, to_keep
from circuits.scorers.signals.passive import StepState
from circuits.solution import Solution
from circuits.steering.kit.contents import Kit

if TYPE_CHECKING:
    from circuits.attribution.graph import Graph

_BATCH, _BATCH_TOKENS = 32, 4096
"""The most solutions at once, and the most positions that they may hold between them."""


@dataclass(frozen=True)
class Reading:
    evidence: Sequence[Evidence]
    """Of the steps that could be read, from the first on."""
    stopped: str = ""
    """Why the rest could not."""


@dataclass(frozen=True)
class Tokenised:
    solution: Solution
    task: str
    problem: tuple[int, ...]
    steps: Sequence[tuple[int, ...]]
    stopped: str


def tokenise(solution: Solution, kit: Kit, writer_of: Callable[[str], Writer]) -> Tokenised:
    task, text = recognise_leniently(solution.problem, kit.task_for(solution.task))
    writer = writer_of(task)
    problem, steps = writer.encode(text), list[tuple[int, ...]]()
    room = writer.engine.room - len(problem) - 2  # a resampled step needs a place to begin
    for number in range(len(solution.steps)):
        steps.append(_step_tokens(writer.model, solution, number, room))
        if (room := room - len(steps[-1])) < 0:
            stopped = "the step lies beyond the model's context"
            return Tokenised(solution, task, problem, steps[:-1], stopped)
    return Tokenised(solution, task, problem, steps, "")


def _step_tokens(model: Model, solution: Solution, number: int, room: int) -> tuple[int, ...]:
    """Those that were generated, unless they are another tokenizer's."""
    text, size = solution.steps[number].strip(), len(model.network.embedding)
    given = solution.tokens[number] if number < len(solution.tokens) else ()
    in_range = given and all(0 <= token < size for token in given)
    if in_range and model.decode(given).strip() == text:
        return tuple(given)
    return tuple(model.encode(text[: 100 * (room + 1)] + "\n"))


class Reader:
    """Puts each solution under its task's prompt, as if the model had written it."""

    def __init__(
        self, model: Model, kit: Kit, prompts: Mapping[str, Prompt] | None = None, seed: int = 0
    ) -> None:
        """`prompts` is for tasks that the kit lacks. `seed` is for resampled steps."""
        self.model, self.kit, self.seed = model, kit, seed
        self.prompts = {task: own.prompt for task, own in kit.tasks.items()} | dict(prompts or {})
        self._writers: dict[str, Writer] = {}

    def writer(self, task: str) -> Writer:
        if task not in self.prompts:
            raise CircuitsError(self.kit.lacks(task))
        if task not in self._writers:
            self._writers[task] = Writer(self.model, self.kit.bank, self.prompts[task])
        return self._writers[task]

    def read(
        self, solutions: Sequence[Solution], needs: Collection[str]
    ) -> Iterator[tuple[int, Reading]]:
        """Yields each solution's number and its reading, as it finishes."""
        check_needs(needs)
        batches: dict[tuple[str, int], dict[int, Tokenised]] = {}
        for number, solution in enumerate(solutions):
            try:
                text = self.tokenise(solution)
            except CircuitsError as error:
                yield number, Reading([], str(error))
                continue
            length = len(text.problem) + sum(map(len, text.steps))
            rows = max(min(_BATCH, _BATCH_TOKENS >> length.bit_length()), 1)
            batches.setdefault((text.task, rows), {})[number] = text
        for (task, rows), texts in batches.items():
            numbers = list(texts)
            programs = [partial(self._program, text, needs) for text in texts.values()]
            for place, reading in spread(self.writer(task).engine, programs, rows):
                yield numbers[place], reading

    def graph(self, solution: Solution) -> "Graph":
        """The whole graph of its last step."""
        from circuits.attribution.building import build_graph

        text = self.tokenise(solution)
        if text.stopped:
            raise CircuitsError(text.stopped)

        def program(row: Row) -> Program[Recording]:
            row.tokens = [*text.problem, *(token for step in text.steps for token in step)]
            return (yield Read(record=True))

        recording = self.writer(text.task).engine.run_one(program)
        return build_graph(
            self.model, self.kit.bank, recording, text.steps[-1], self.kit.graph_nodes
        )

    def tokenise(self, solution: Solution) -> Tokenised:
        return tokenise(solution, self.kit, self.writer)

    def _program(self, text: Tokenised, needs: Collection[str], row: Row) -> Program[Reading]:
        writer, bank, fitted = self.writer(text.task), self.kit.bank, self.kit.tasks.get(text.task)
        writer.begin(row, text.problem)
        unfamiliar = f"the kit was not fitted on the {text.task} task"
        if fitted:
            problem = self.model.decode(text.problem)
            unfamiliar = yield from fitted.familiarity.objection(problem, bank, row)
        yield Read()
        evidence, novel, keeps = [], 0.0, to_keep(needs)
        limits = fitted.familiarity if fitted and fitted.familiarity.max_novelty < 1 else None
        keeps["record"] |= bool(limits)
        for number, tokens in enumerate(text.steps, start=1):
            row.tokens += tokens
            before = row.feature_seconds
            written = yield Follow(len(tokens), **keeps)
            if limits and not unfamiliar:
                novel += novelty(bank, written.recording) * len(tokens)
                so_far = len(row.tokens) - len(text.problem)
                unfamiliar = limits.objection_to_steps(novel, so_far)
            length = len(text.problem)
            step_state = StepState(
                writer, bank, row, length, written, self.kit.graph_nodes, self.seed
            )
            signals = yield from gather(step_state, needs, row.feature_seconds - before)
            known = {"task": text.task, "signals": signals, "unfamiliar": unfamiliar}
            evidence.append(Evidence.of(text.solution, number - 1, **known))
        return Reading(evidence, text.stopped)
