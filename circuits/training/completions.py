"""Turn what TRL passes to a reward function into solutions."""

from collections.abc import Mapping, Sequence
from typing import Any

from circuits.errors import CircuitsError
from circuits.solution import Solution
from circuits.solutions.conclusions import solution_answer
from circuits.solutions.splitting import split_steps
from circuits.tasks.answers import same_answer
from circuits.tasks.names import TASKS

Message = Mapping[str, Any]
Text = str | Sequence[Message]
"""A prompt or a completion: plain, or a conversation."""

_REFERENCES = ("target", "reference", "ground_truth", "answer", "solution")
"""The first of these columns that a data set has holds the right answers."""


def check_references(columns: Mapping[str, Any]) -> None:
    """With no such column every reward would be `None`, and the training would learn nothing."""
    if all(columns.get(name) is None for name in _REFERENCES):
        raise CircuitsError(
            f"the data set has no right answers: name a column one of {', '.join(_REFERENCES)}"
        )


def as_solutions(
    prompts: Sequence[Text], completions: Sequence[Text], columns: Mapping[str, Any], split: str
) -> list[Solution]:
    """Graded, where there is a reference. With no `problem` column, the prompt is the problem."""
    references = next((name for name in _REFERENCES if columns.get(name) is not None), "answer")
    names = ("prompts", "completions", "problem", references, "task")
    given = {"prompts": prompts, "completions": completions, **columns}
    rows = zip(*(_column(given, name, len(completions)) for name in names), strict=True)
    return [
        _solution(problem or _asked(prompt), _written(completion), _reference(answer), task, split)
        for prompt, completion, problem, answer, task in rows
    ]


def _column(columns: Mapping[str, Any], name: str, count: int) -> Sequence[Any]:
    if (values := columns.get(name)) is None:
        return [None] * count
    if isinstance(values, str) or not isinstance(values, Sequence) or len(values) != count:
        raise CircuitsError(f"`{name}` must be a list with one value for each completion")
    return values


def _solution(
    problem: str, text: str, reference: str | None, task: str | None, split: str
) -> Solution:
    steps = split_steps(text, split)
    answer = solution_answer(steps, str(problem))
    correct = None if reference is None else answer is not None and same_answer(answer, reference)
    task = task if task in TASKS else None  # a data set may have tasks of its own
    return Solution(problem, steps, reference=reference, answer=answer, correct=correct, task=task)


def _reference(value: object) -> str | None:
    """Data sets hold numbers and truth values too, and GSM8K's holds a worked solution."""
    if value is None or value != value or not (text := str(value).strip()):
        return None
    return solution_answer([text]) if "\n" in text or "####" in text else text


def _asked(prompt: Text) -> str:
    if isinstance(prompt, str):
        return prompt.strip()
    if not (turns := _turns(prompt, "user")):
        raise CircuitsError("a prompt has no user's message: give the data set a `problem` column")
    return _content(turns[-1]).strip()


def _written(completion: Text) -> str:
    """What the model wrote. A tool's output is not its work."""
    if isinstance(completion, str):
        return completion
    return "\n".join(_thought(turn) + _content(turn) for turn in _turns(completion, "assistant"))


def _turns(messages: Sequence[Message], role: str) -> list[Message]:
    if not isinstance(messages, Sequence) or not all(isinstance(m, Mapping) for m in messages):
        raise CircuitsError("a prompt or a completion is text, or a list of messages")
    return [message for message in messages if message.get("role") == role]


def _thought(message: Message) -> str:
    """Where the tokenizer can, TRL takes the reasoning out of the content."""
    thought = message.get("reasoning_content") or message.get("thinking")
    return f"<think>{thought}\n</think>\n" if thought else ""


def _content(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content if block.get("type") == "text")
