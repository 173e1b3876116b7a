"""Turn what TRL passes to a reward function into solutions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from circuits.data.answers.conclusions import solution_answer
from circuits.data.answers.declared import groups, same_answer
from circuits.data.readers.other_fields import other_fields
from circuits.data.splitting import split_steps
from circuits.data.tasks.catalogue import TASKS
from circuits.errors import CircuitsError
from circuits.solution import Solution

Message = Mapping[str, Any]
Text = str | Sequence[Message]
"""A prompt or a completion: plain, or a conversation."""

_REFERENCES = ("target", "reference", "ground_truth", "answer", "solution")
"""The first of these columns that a row has filled holds its right answer."""
_READ = ("id", "problem", "task", "completion_ids")

_TAG = re.compile("</?think>")
_OPEN_THINKING = re.compile(
    r"<think>\s*\Z|(?:^|(?<=>)|(?<=assistant: ))<think>(?! tag)(?:(?!</?think>).)*\Z",
    re.IGNORECASE | re.DOTALL | re.MULTILINE,
)
_WORKED = re.compile(r"\A(?!\s*\$*\\begin).*\n|####|</?(?:think|answer)>|(?i:answer:)|\\boxed")
_SENTENCE = re.compile(r"(?<![\\\w])(?:[A-Za-z]{2,},? ){3}[A-Za-z]|\w\. [A-Z\d]|[A-Za-z]{2} .*\.$")


def check_references(columns: Mapping[str, Any]) -> None:
    """With no such column every reward would be `None`, and the training would learn nothing."""
    if all(columns.get(name) is None for name in _REFERENCES):
        raise CircuitsError(
            f"the data set has no right answers: name a column one of {', '.join(_REFERENCES)}"
        )


def as_solutions(
    prompts: Sequence[Text],
    completions: Sequence[Text],
    columns: Mapping[str, Any],
    split: str,
    thinking: bool | None = None,
) -> list[Solution]:
    """Graded, where there is a reference. With no `problem` column, the prompt is the problem."""
    given, count = {"prompts": prompts, "completions": completions, **columns}, len(completions)
    asked, problems, tasks = (_column(given, n, count) for n in ("prompts", "problem", "task"))
    texts = [_written(completion) for completion in _column(given, "completions", count)]
    stated = zip(*(_column(given, name, count) for name in _REFERENCES), strict=True)
    if thinking is None:
        # A chat template is not seen here, but a reply may close a block that it never opened.
        chats = (text for prompt, text in zip(asked, texts, strict=True) if not _is_text(prompt))
        template_opens = any(_TAG.findall(text.lower())[:1] == ["</think>"] for text in chats)
    else:
        template_opens = thinking
    solutions = [
        _solution(
            problem or _asked(prompt),
            text,
            _first_reference(values),
            task,
            split,
            opened=_opens_thinking(prompt) or (template_opens and not _is_text(prompt)),
        )
        for prompt, text, problem, values, task in zip(
            asked, texts, problems, stated, tasks, strict=True
        )
    ]
    lists = {k: v for k, v in columns.items() if isinstance(v, list) and len(v) == count}
    records = ({name: own[row] for name, own in lists.items()} for row in range(count))
    return [
        replace(one, id=own.get("id", ""), fields=other_fields(own, _READ))
        for one, own in zip(solutions, records, strict=True)
    ]


def _column(columns: Mapping[str, Any], name: str, count: int) -> Sequence[Any]:
    if (values := columns.get(name)) is None:
        return [None] * count
    if isinstance(values, str) or not isinstance(values, Sequence) or len(values) != count:
        raise CircuitsError(f"`{name}` must be a list with one value for each completion")
    return values


def _solution(
    problem: str, text: str, reference: str | None, task: str | None, split: str, *, opened: bool
) -> Solution:
    steps = split_steps(text, split)
    answer = solution_answer(["<think>" * opened, *steps], str(problem))
    correct = None if reference is None else answer is not None and same_answer(answer, reference)
    task = task if str(task) in TASKS else None  # a data set may have tasks of its own
    return Solution(problem, steps, reference=reference, answer=answer, correct=correct, task=task)


def _first_reference(values: Sequence[object]) -> str | None:
    found = map(_reference, values, _REFERENCES)
    return next((reference for reference in found if reference is not None), None)


def _reference(value: object, column: str) -> str | None:
    """An answer, a list of its parts, or a worked solution. One that states no answer is none."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        raise CircuitsError(
            f"`{column}` holds an object: give the right answer a column of its own"
        )
    if isinstance(value, list | tuple):
        return _listed_reference(value, column)
    if value is None or value != value or not (text := str(value).strip()):
        return None
    if (declared := solution_answer([text])) is not None:
        return declared
    is_worked = _WORKED.search(text) or (column == "solution" and _SENTENCE.search(text))
    return None if is_worked else text


def _listed_reference(parts: Sequence[Any], column: str) -> str | None:
    if parts and all(isinstance(part, Mapping) for part in parts):
        return _reference(_written(parts), "solution")
    if column == "solution" and (declared := solution_answer(list(map(str, parts)))):
        return declared  # They are its steps.
    found = [_reference(part, column) for part in parts]
    if None in found:
        return None
    answers = [str(answer) for answer in found]
    return ", ".join(answers[group[0]] for group in groups(answers)) or None


def _is_text(prompt: Text) -> bool:
    return isinstance(prompt, str)


def _opens_thinking(prompt: Text) -> bool:
    """Whether the model's turn has begun, with a `<think>` block that is still open."""
    if not isinstance(prompt, str):
        turns = _turns(prompt, "assistant")
        prompt = _content(turns[-1]) if turns and turns[-1] is prompt[-1] else ""
    return _OPEN_THINKING.search(prompt) is not None


def _asked(prompt: Text) -> str:
    if isinstance(prompt, str):
        return _OPEN_THINKING.sub("", prompt).strip()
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
