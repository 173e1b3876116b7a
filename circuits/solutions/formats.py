"""Tell a record's format from its fields, and turn it into solutions."""

import re
from collections.abc import Sequence
from dataclasses import replace

from circuits.errors import CircuitsError
from circuits.solution import Solution
from circuits.solutions.conclusions import solution_answer
from circuits.solutions.fields import (
    Fields,
    as_fields,
    as_list,
    as_steps,
    as_truth,
    as_whole,
    is_list,
    is_missing,
    is_whole,
    mended,
    part,
)
from circuits.solutions.prm800k import rated_steps
from circuits.solutions.splitting import split_steps
from circuits.solutions.stored import FORMAT, check_version, stored_solution
from circuits.tasks import files
from circuits.tasks.answers import answer_value, normalise_answer, same_answer
from circuits.tasks.files import answer_field, first_text, record_id
from circuits.tasks.names import TASKS
from circuits.tasks.records import has_key

PROBLEM_KEYS = (*files.PROBLEM_KEYS, "prompt", "original_expression")
_SOLUTION_KEYS = ("steps", "solution", "completions", "response", "completion", "output")
_REFERENCE_KEYS = ("target", "reference", "ground_truth", "answer")
_CORRECT_KEYS = ("final_answer_correct", "is_correct", "correct")
_CRV_KEYS = ("step_expressions", "step_level")
_IGNORE_LABEL = "-100"


def record_solutions(record: object, position: int, split: str) -> list[Solution]:
    """The solutions in one record. Only GSM8K's file of model solutions has several."""
    fields = as_fields(record, "a record with a problem and its `steps` or `solution`")
    if fields.get("error") and "format_version" in fields:
        raise CircuitsError("it marks a bad record that an earlier command left out")
    if fields.get("format") == FORMAT:
        return [stored_solution(fields)]
    if isinstance(fields.get("question"), dict):
        return [_prm800k(fields, position)]
    if any(key in fields for key in _CRV_KEYS):
        return [_crv(fields, position)]
    if _is_trace(fields):
        return [_trace(fields, position)]
    if "completions" in fields and "labels" in fields:
        return [_trl(fields, position)]
    return _side_by_side(fields, position, split) or [_plain(fields, position, split)]


def _is_trace(fields: Fields) -> bool:
    """Whether it is the output of one of our commands, where `answer` is not a reference."""
    steps = as_list(fields["steps"], "steps") if is_list(fields.get("steps")) else None
    first = steps[0] if steps else None
    if isinstance(first, dict):
        return has_key(first, ("risk",)) or "problem_tokens" in fields
    marks = ("format_version", "generated_tokens", "problem_tokens")
    return steps == [] and any(key in fields for key in marks)


def _trace(fields: Fields, position: int) -> Solution:
    check_version(fields)
    items = as_list(fields["steps"], "steps")
    tokens = [part(item, "tokens") for item in items if has_key(item, ("tokens",))]
    return stored_solution(
        {
            "id": record_id(fields, position),
            "problem": _problem(fields),
            "task": first_text(fields, ("task",)),
            "steps": as_steps(items, "steps"),
            "tokens": tokens,
            "answer": first_text(fields, ("answer",)),
            "correct": _flag(fields),
        }
    )


def _prm800k(fields: Fields, position: int) -> Solution:
    question = as_fields(fields["question"], "`question`")
    label = as_fields(fields.get("label"), "PRM800K's `label`")
    path = rated_steps(question, label)
    reference = first_text(question, ("ground_truth_answer",))
    solution = Solution(
        _problem(question),
        tuple(text for text, _ in path),
        record_id(fields, position),
        reference=reference and normalise_answer(reference),
        correct=True if label.get("finish_reason") == "solution" else None,
    )
    return _graded(_labelled(solution, [wrong for _, wrong in path], "people"))


def _crv(fields: Fields, position: int) -> Solution:
    key = next(key for key in _CRV_KEYS if key in fields)
    items = as_list(fields[key], key)
    solution = Solution(
        _problem(fields),
        as_steps(items, key, "step_content"),
        record_id(fields, position, "expression_id" if "expression_id" in fields else "id"),
        reference=_reference(fields, ("correct_value", "answer")),
        answer=_given_answer(fields, ("predicted_value", "predicted_truth_value")),
    )
    marks = [part(item, "step_label") for item in items]
    return _graded(_labelled(solution, [_is_wrong(mark, "step_label") for mark in marks], ""))


def _trl(fields: Fields, position: int) -> Solution:
    steps = as_steps(as_list(fields["completions"], "completions"), "completions")
    labels = [_is_wrong(mark, "labels") for mark in as_list(fields["labels"], "labels")]
    if labels and len(labels) != len(steps):
        raise CircuitsError(f"there are {len(steps)} `completions` and {len(labels)} `labels`")
    return _graded(_labelled(_unlabelled(fields, position, steps), labels, _labeller(fields)))


def _side_by_side(fields: Fields, position: int, split: str) -> list[Solution]:
    """Several models' solutions to one problem, each an object under the model's name."""
    if any(key in fields for key in _SOLUTION_KEYS):
        return []
    name = record_id(fields, position)
    return [
        _plain({**fields, **as_fields(value, model), "id": f"{name}/{model}"}, position, split)
        for model, value in fields.items()
        if has_key(value, ("solution",))
    ]


def _plain(fields: Fields, position: int, split: str) -> Solution:
    """ProcessBench and BIG-Bench Mistake are plain records that name the first wrong step."""
    _problem(fields)
    key = _solution_key(fields)
    value = fields.get(key)
    if is_list(value):
        steps = as_steps(as_list(value, key), key)
        labels = _first_error_labels(fields, len(steps))
    else:
        # Labels count the file's steps, so they say nothing about those that are cut here.
        text = value if isinstance(value, str) else first_text(fields, (key,))
        steps, labels = split_steps(mended(text or ""), split), []
    return _graded(_labelled(_unlabelled(fields, position, steps), labels, _labeller(fields)))


def _solution_key(fields: Fields) -> str:
    keys = [key for key in _SOLUTION_KEYS if key in fields]
    if keys:
        # A field that is empty, or that counts the steps, gives way to one that holds them.
        filled = (key for key in keys if fields[key] and not is_missing(fields[key]))
        return min(filled, key=lambda key: is_whole(fields[key]), default=keys[0])
    if re.search(r"\S\s*(?:####|\n\s*\S)", str(fields.get("answer"))):
        return "answer"  # GSM8K's is a worked solution.
    raise CircuitsError(f"there is no `steps` or `solution`; found {', '.join(fields)}")


def _first_error_labels(fields: Fields, count: int) -> list[bool | None]:
    if "mistake_index" in fields:
        key = "mistake_index"
    elif is_whole(fields.get("label")) or (
        "final_answer_correct" in fields and not is_missing(fields.get("label"))
    ):
        key = "label"
    else:
        return []
    first = as_whole(fields[key], key)
    if first is not None and not -1 <= first < count:
        raise CircuitsError(
            f"`{key}` is {first}, and there are {count} steps: it must be the first wrong step, "
            "counted from 0, or -1"
        )
    return [step == first for step in range(count)]


def _labeller(fields: Fields) -> str:
    if stated := first_text(fields, ("labelled_by",)):
        return stated
    if {"generator", "final_answer_correct", "label"} <= fields.keys():
        return "people"
    # A program labelled most of BIG-Bench Mistake's Dyck task, whose problems are all brackets.
    is_bigbench = {"input", "target", "mistake_index"} <= fields.keys()
    return "people" if is_bigbench and re.search(r"\w", _problem(fields)) else ""


def _unlabelled(fields: Fields, position: int, steps: tuple[str, ...]) -> Solution:
    task, is_bigbench = fields.get("task"), {"target", "mistake_index"} <= fields.keys()
    return Solution(
        _problem(fields),
        steps,
        record_id(fields, position),
        reference=_reference(fields, _REFERENCE_KEYS),
        answer=_given_answer(fields, ("answer",)) if is_bigbench else None,
        correct=_flag(fields),
        task=str(task) if task in TASKS else None,
    )


def _problem(fields: Fields) -> str:
    if not any(key in fields for key in PROBLEM_KEYS):
        found = ", ".join(fields) or "nothing"
        raise CircuitsError(f"there is no `problem`, `question` or `input`; found {found}")
    problem = first_text(fields, PROBLEM_KEYS)
    if problem is None:
        raise CircuitsError("the problem is empty")
    return mended(problem)


def _reference(fields: Fields, keys: tuple[str, ...]) -> str | None:
    # Beside a reference under another name, `answer` is a model's, even if that one is empty.
    present = tuple(key for key in keys if key in fields)
    reference = answer_field(fields, present[:-1] if "answer" in present[1:] else present)
    if reference is not None and "\n" in reference:
        return solution_answer([reference])
    return reference


def _given_answer(fields: Fields, keys: tuple[str, ...]) -> str | None:
    """The answer that the file's makers read from the steps."""
    answer = answer_field(fields, keys)
    is_value = answer is not None and answer_value(answer) is not None
    return normalise_answer(answer) if answer and is_value else answer


def _flag(fields: Fields) -> bool | None:
    flags = (as_truth(fields.get(key), key) for key in _CORRECT_KEYS)
    return next((flag for flag in flags if flag is not None), None)


def _is_wrong(mark: object, key: str) -> bool | None:
    """In the files of others, a true label is a right step."""
    right = None if str(mark).removesuffix(".0") == _IGNORE_LABEL else as_truth(mark, key)
    return None if right is None else not right


def _labelled(solution: Solution, labels: Sequence[bool | None], labeller: str) -> Solution:
    end = labels.index(True) + 1 if True in labels else len(labels)
    if all(label is None for label in labels):
        return solution
    kept = (*labels[:end], *[None] * (len(labels) - end))
    return replace(solution, labels=kept, labelled_by=labeller)


def _graded(solution: Solution) -> Solution:
    """Fills in the answer and whether it is right, where the file does not say."""
    answer = solution.answer or solution_answer(solution.steps, solution.problem)
    answer, correct = answer if solution.steps else None, solution.correct
    if correct is None and solution.reference is not None:
        correct = answer is not None and same_answer(answer, solution.reference)
    return replace(solution, answer=answer, correct=correct)
