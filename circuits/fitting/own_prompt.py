"""Make a prompt for the user's own task, and try it."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from textwrap import shorten

from circuits.data.answers.declared import answer_value, names_a_time
from circuits.data.problem import Problem
from circuits.data.prompt import ORDINARY_STEP, Prompt
from circuits.data.readers.records import printable
from circuits.data.tasks.task import few_shot
from circuits.data.tasks.word_problems import WORD_EXAMPLES
from circuits.fitting.labellers import LIMIT_IN_SOLUTIONS, ends_right
from circuits.model.engine import Follow, Program
from circuits.model.loading import Model
from circuits.model.row import Row
from circuits.model.writer import Writer, chat_prompt
from circuits.steering.kit.feature_cards import examples_file

EXAMPLES = 4
_INSTRUCTION = "Solve each problem step by step."
_TOO_FEW_RIGHT = 0.15
_CHAT_TRIAL, _FEW_TRIED = 8, 16
_TIMED, _USUAL_ROWS = 4, 32
_FEW_LINES, _FEW_TOKENS = 16, 192
_ONLY_DECLARES = re.compile(
    r"Answer:|####|\W*\\boxed\{[^=]*$|\W*(?:(?:so|thus|therefore|the|final)\W+)*answer\b[^=]*$",
    re.I,
)


@dataclass(frozen=True)
class Trial:
    """A prompt, and what the model made of some training problems with it."""

    name: str
    prompt: Prompt
    problems: int
    right: int
    problem_tokens: float
    solution_tokens: float
    steps: float
    seconds: float
    """For a problem."""
    shared_tokens: int = 0
    most_steps: int = 0
    """In a solution that gave an answer."""

    @property
    def tokens(self) -> float:
        return self.problem_tokens + self.solution_tokens


def closed(problem: Problem) -> Problem:
    """Its worked solution, if it has one, ends in the answer's line."""
    if not (lines := problem.solution):
        return problem
    declares = bool(_ONLY_DECLARES.match(lines[-1]))
    return replace(problem, solution=(*lines[: len(lines) - declares], f"Answer: {problem.answer}"))


def prompts_for(
    model: Model,
    examples: Sequence[Problem],
    others: Sequence[Problem],
    instruction: str,
    chat: bool,
) -> dict[str, Prompt]:
    """By name. A later one is for when the model fails with the one before."""
    if chat:
        return {"the model's chat template": chat_prompt(model, instruction)}
    every = [*examples, *others]
    answers = [str(problem.answer) for problem in every]
    in_words = any(answer_value(answer) is None or names_a_time(answer) for answer in answers)
    widths = (len(model.encode(line + "\n")) for problem in every for line in problem.solution)
    longest = max(ORDINARY_STEP, 2 * max(widths, default=0))
    steps = max(12, 2 * max((len(problem.solution) for problem in every), default=0))

    def prompt(worked: Sequence[Sequence[str]]) -> Prompt:
        shown = [(text, "Solution:", *lines) for text, *lines in worked]
        shared = few_shot(instruction or _INSTRUCTION, "Problem", shown)
        return Prompt(
            shared, " ", "\nSolution:\n", steps, "words" if in_words else "lines", longest
        ).after(model.start_text)

    if worked := [(problem.text, *problem.solution) for problem in examples if problem.solution]:
        return {"worked examples from the file": prompt(worked)}
    bare = [(problem.text, f"Answer: {problem.answer}") for problem in examples]
    return {
        "built-in worked examples": prompt(WORD_EXAMPLES),
        "bare answers from the file": prompt(bare),
    }


def what_is_quoted(
    prompt: Prompt,
    examples: Sequence[Problem],
    out: Path,
    shared: bool,
    no_cards: bool = False,
    others: bool = False,
) -> str:
    """Tells the user what of their text they give away with the kit."""
    held = [problem for problem in examples if f"Problem: {problem.text}\n" in prompt.shared]
    lines = ["The kit's prompt holds none of your problems."]
    if held:
        lines = [
            f"The kit's prompt holds {len(held)} of your problems, with their solutions. "
            "Saved pages leave them out; --chat makes a prompt with none:"
        ]
        for problem in held:
            name = f"id {problem.id}: " * (problem.id != "")
            lines.append(printable(f"  {name}{shorten(problem.text, 70, placeholder=' ...')}"))
    where = "the kit and its pages" if shared else f"{examples_file(out)}, outside the kit"
    what = (
        "the other problems, and their labels tokens and numbers of yours"
        if others
        else "your problems"
    )
    cards = [f"The feature cards' examples quote {what}, in {where}."] * (not no_cards)
    return "\n".join(lines + cards)


def choose_prompt(model: Model, prompts: dict[str, Prompt], problems: Sequence[Problem]) -> Trial:
    """The first with enough right answers, or else the one with the most."""
    trials = []
    for name, prompt in prompts.items():
        own = problems[:_CHAT_TRIAL] if prompt.style == "chat" else problems
        trials.append(trial := _bounded(_try(name, Writer(model, None, prompt), own)))
        if trial.right >= _TOO_FEW_RIGHT * trial.problems:
            break
    return max(trials, key=lambda trial: trial.right)


def _bounded(trial: Trial) -> Trial:
    """A chat model that answers briefly has lost its way when it writes far more."""
    for size in (1, 2) if trial.prompt.style == "chat" else ():
        lines, tokens = size * _FEW_LINES, size * _FEW_TOKENS
        if 0 < trial.most_steps <= lines and trial.solution_tokens <= tokens:
            prompt = replace(
                trial.prompt, max_steps=2 * lines, max_tokens=LIMIT_IN_SOLUTIONS * tokens
            )
            return replace(trial, prompt=prompt)
    return trial


def try_prompts(
    model: Model, prompts: Mapping[str, Prompt], problems: Mapping[str, Sequence[Problem]]
) -> dict[str, Trial]:
    """Each task's, on a few of its problems."""
    return {
        task: _try(task, Writer(model, None, own), problems[task][:_FEW_TRIED])
        for task, own in prompts.items()
    }


def _try(name: str, writer: Writer, problems: Sequence[Problem]) -> Trial:
    texts: list[list[int]] = []

    def solve(problem: Problem, row: Row) -> Program[tuple[bool, int, int, int, int]]:
        writer.begin(row, tokens := writer.encode(problem.text))
        steps = yield from writer.complete(row, len(tokens))
        texts.append(row.tokens[:_FEW_TOKENS])
        written = len(row.tokens) - len(tokens)
        answered = len(steps) * (writer.answer(steps) is not None)
        return ends_right(writer, problem, steps), len(tokens), written, len(steps), answered

    began = time.perf_counter()
    found = [own for _, own in writer.engine.run([partial(solve, p) for p in problems])]
    seconds = (time.perf_counter() - began) / len(problems)
    right, asked, written, steps, answered = zip(*found, strict=True)
    sizes = fmean(asked), fmean(written), fmean(steps)
    if writer.prompt.style == "chat":  # so few rows, of unlike lengths, leave passes near empty
        least = min(reading_rate(writer, texts) * (sizes[0] + sizes[1]), seconds)
        seconds = least + (seconds - least) * min(len(problems) / _USUAL_ROWS, 1)
    costs = (seconds, len(writer.engine.prefix), max(answered))
    return Trial(name, writer.prompt, len(problems), sum(right), *sizes, *costs)


def reading_rate(writer: Writer, texts: Sequence[list[int]]) -> float:
    """The seconds for a token in full passes, from the first few texts."""

    def read(tokens: list[int], row: Row) -> Program[None]:
        row.tokens = tokens
        yield Follow(len(tokens) - 1)

    timed, began = texts[:_TIMED], time.perf_counter()
    list(writer.engine.run([partial(read, tokens) for tokens in timed]))
    return (time.perf_counter() - began) / sum(map(len, timed))
