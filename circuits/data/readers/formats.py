"""Tell a record's format from its fields, and turn it into solutions."""

import re
from collections.abc import Sequence
from dataclasses import replace

from circuits.data.answers.conclusions import solution_answer
from circuits.data.answers.declared import answer_value, normalise_answer, same_answer
from circuits.data.answers.options import reference_for
from circuits.data.readers import field_names as names
from circuits.data.readers.entries import Entry
from circuits.data.readers.fields import (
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
    unpacked,
)
from circuits.data.readers.records import has_key
from circuits.data.readers.shapes import get, is_conversation, is_filled, item_text
from circuits.data.readers.stored import FORMAT, check_version, stored_solution
from circuits.data.readers.values import answer_field, first_text
from circuits.data.splitting import split_steps
from circuits.data.tasks.catalogue import TASKS
from circuits.errors import CircuitsError
from circuits.solution import Solution

_Rated = tuple[str, bool | None]
"""A step's text, and whether it is wrong."""


def rated_steps(question: Fields, label: Fields) -> list[_Rated]:
    """In phase 2 labelling stops at the first error; the model's later steps follow, unlabelled."""
    key = "pre_generated_steps"
    written = as_steps(as_list(question.get(key), key), key)
    path: list[_Rated] = []
    for number, step in enumerate(as_list(label.get("steps"), "label.steps")):
        original = written[number] if number < len(written) else None
        taken = _taken(as_fields(step, f"step {number}"), original)
        if taken is None:
            break
        path.append(taken)
    if all(text.strip() == step.strip() for (text, _), step in zip(path, written, strict=False)):
        path += [(text, None) for text in written[len(path) :]]
    if label.get("finish_reason") == "bad_problem":
        return [(text, None) for text, _ in path]
    return path


def _taken(step: Fields, original: str | None) -> _Rated | None:
    offered = [_rated(item) for item in as_list(step.get("completions"), "completions")]
    chosen = as_whole(step.get("chosen_completion"), "chosen_completion")
    if chosen is not None:
        if not 0 <= chosen < len(offered):
            raise CircuitsError(f"`chosen_completion` is {chosen}, of {len(offered)} completions")
        return offered[chosen]
    if human := step.get("human_completion"):
        # A labeller's own step is right by instruction, and carries no rating.
        return _rated((human if isinstance(human, dict) else {"text": human}) | {"rating": 1})
    # Nothing was chosen where the labeller found the error or gave up.
    preferred = [(text, wrong) for text, wrong in offered if text == original]
    preferred += [(text, wrong) for text, wrong in offered if wrong]
    return next(iter(preferred + offered), None)


def _rated(completion: object) -> _Rated:
    fields = as_fields(completion, "a completion")
    (text,) = as_steps([completion], "completions")
    rating = as_whole(fields.get("rating"), "rating")
    if rating not in (None, -1, 0, 1):
        raise CircuitsError(f"`rating` must be -1, 0, 1 or null, not {rating}")
    # 0 is a step that is not wrong but makes no progress. A flag means that the labeller is unsure.
    return text, None if rating is None or fields.get("flagged") else rating == -1


_CRV_KEYS = ("step_expressions", "step_level")
_STEP_LABELS = ("step_label", "label", "correct", "is_correct")
_IGNORE_LABEL = "-100"


def record_solutions(entry: Entry, position: int, split: str) -> list[Solution]:
    """The solutions in one record: one, or one for each sample or model."""
    solutions, fields = _solutions(entry, position, split), entry.others()
    count = len(solutions)
    # Beside several samples, a list with an item for each is shared out among them.
    own = [k for k, v in fields.items() if count > 1 and isinstance(v, list) and len(v) == count]
    return [
        replace(solution, fields=fields | {key: fields[key][number] for key in own})
        for number, solution in enumerate(solutions)
    ]


def _solutions(entry: Entry, position: int, split: str) -> list[Solution]:
    if entry.get("error") and "format_version" in entry:
        raise CircuitsError("it marks a bad record that an earlier command left out")
    if "solution" not in entry.map.chosen or entry.map.solution == ("steps",):
        if entry.get("format") == FORMAT:
            return [_as_chosen(stored_solution(entry), entry, position)]
        if _is_trace(entry):
            return [_as_chosen(_trace(entry, position), entry, position)]
        if isinstance(entry.get("question"), dict) and isinstance(entry.get("label"), dict):
            return [_prm800k(entry, position)]
    entry.problem()
    if entry.map.layout == "models":
        return _side_by_side(entry, position, split)
    key, value = _written(entry)
    if entry.map.layout == "samples" and is_list(value) and not is_conversation(value):
        return _samples(entry, key, position, split)
    return [_plain(entry, key, value, entry.id(position), _flag(entry), split)]


def _as_chosen(solution: Solution, entry: Entry, position: int) -> Solution:
    """One of our own records, to which the user may have added fields."""
    chosen = entry.map.chosen
    if "problem" in chosen:
        solution = replace(solution, problem=entry.problem(), tokens=())
    if "id" in chosen:
        solution = replace(solution, id=entry.id(position))
    if "labels" in chosen:
        labels = _labels(entry, "steps", [], len(solution.steps))
        solution = _labelled(replace(solution, labels=(), labelled_by=""), labels, "")
    if "answer" in chosen:
        reference = entry.reference(solution.answer)
        solution = _graded(replace(solution, reference=reference, correct=None))
    return replace(solution, correct=_flag(entry)) if "correct" in chosen else solution


def _is_trace(fields: Fields) -> bool:
    """Whether it is the output of one of our commands, where `answer` is not a reference."""
    steps = as_list(fields["steps"], "steps") if is_list(fields.get("steps")) else None
    first = steps[0] if steps else None
    if isinstance(first, dict):
        return has_key(first, ("risk",)) or "problem_tokens" in fields
    marks = ("format_version", "generated_tokens", "problem_tokens")
    return steps == [] and any(key in fields for key in marks)


def _trace(entry: Entry, position: int) -> Solution:
    check_version(entry)
    items = as_list(entry["steps"], "steps")
    tokens = [part(item, "tokens") for item in items if has_key(item, ("tokens",))]
    return stored_solution(
        {
            "id": entry.id(position),
            "problem": entry.problem(),
            "task": first_text(entry, ("task",)),
            "steps": as_steps(items, "steps"),
            "tokens": tokens,
            "answer": first_text(entry, ("answer",)),
            "correct": _flag(entry),
        }
    )


def _prm800k(entry: Entry, position: int) -> Solution:
    label = as_fields(entry["label"], "PRM800K's `label`")
    path = rated_steps(as_fields(entry["question"], "`question`"), label)
    reference = entry.reference()
    solution = Solution(
        entry.problem(),
        tuple(text for text, _ in path),
        entry.id(position),
        reference=reference and normalise_answer(reference),
        correct=True if label.get("finish_reason") == "solution" else None,
    )
    return _graded(_labelled(solution, [wrong for _, wrong in path], "people"))


def _written(entry: Entry) -> tuple[str, object]:
    """The field that holds the solution, and its value."""
    keys = [key for key in entry.map.solution if entry.has(key)]
    if not keys:
        wanted = entry.map.solution[0] if entry.map.solution else "steps"
        wanted = "`steps` or `solution`" if wanted in ("steps", "solution") else f"`{wanted}`"
        raise CircuitsError(
            f"there is no {wanted}; found {', '.join(entry)}. "
            "Choose another with --field solution=NAME"
        )
    if entry.map.layout == "joined":
        texts = (first_text({key: item_text(get(entry, key))}, (key,)) for key in keys)
        return keys[0], "\n\n".join(filter(None, texts))
    # A field that is empty, or that counts the steps, gives way to one that holds them.
    filled = (key for key in keys if is_filled(get(entry, key)))
    key = min(filled, key=lambda key: is_whole(get(entry, key)), default=keys[0])
    return key, get(entry, key)


def _side_by_side(entry: Entry, position: int, split: str) -> list[Solution]:
    """Several models' solutions to one problem, each an object under the model's name."""
    models = {key: get(entry, key) for key in entry.map.solution}
    solutions = [
        _plain(entry, key, value, f"{entry.id(position)}/{key}", _own_flag(value), split)
        for key, value in models.items()
        if isinstance(value, dict)
    ]
    if not solutions:
        raise CircuitsError(f"there is no solution under `{'` or `'.join(models)}`")
    return solutions


def _samples(entry: Entry, key: str, position: int, split: str) -> list[Solution]:
    """Several whole solutions to one problem. An empty list is one empty solution."""
    items, name = as_list(get(entry, key), key) or [""], entry.id(position)
    flags = [_own_flag(item) for item in items]
    for field in entry.map.correct:
        marks = unpacked(get(entry, field))
        if isinstance(marks, list) and len(marks) != len(items):
            raise CircuitsError(f"there are {len(items)} `{key}` and {len(marks)} `{field}`")
        if isinstance(marks, list) or len(items) == 1:
            flags = [as_truth(x, field) for x in (marks if isinstance(marks, list) else [marks])]
            break
    solutions = []
    for number, (item, flag) in enumerate(zip(items, flags, strict=True)):
        own = item[0] if isinstance(item, list) and len(item) == 1 else item
        own = item if is_conversation(item) else own
        solutions.append(
            _plain(entry, key, own, f"{name}/{number}" if len(items) > 1 else name, flag, split)
        )
    return solutions


def _plain(
    entry: Entry, key: str, value: object, name: str | int, correct: bool | None, split: str
) -> Solution:
    """`value` is a text, a conversation, an object with a text, or a list of steps."""
    if is_conversation(value) or has_key(value, (*names.TEXTS, "message")):
        value = item_text(value)
    if isinstance(value, dict):
        raise CircuitsError(
            f"`{key}` is an object of {', '.join(value)}: choose with --field solution={key}.NAME"
        )
    if is_list(value):
        items = as_list(value, key)
        steps = as_steps([item_text(item) for item in items], key)
        labels = _labels(entry, key, items, len(steps))
    else:
        text = value if isinstance(value, str) else first_text({key: value}, (key,))
        steps = split_steps(mended(text or ""), split)
        labels = _labels(entry, key, [], len(steps)) if "labels" in entry.map.chosen else []
    task, problem, given = entry.get("task"), entry.problem(), _given_answer(entry)
    answer = given or solution_answer(steps, problem)
    # Only GSM8K's worked answer is its own reference. Any other would always be right.
    is_own = entry.map.answer[:1] == (key,) and "####" not in str(value)
    reference = None if is_own else entry.reference(answer)
    solution = Solution(
        problem,
        steps,
        name,
        reference=reference and reference_for(answer, reference, problem),
        answer=answer,
        correct=correct,
        task=str(task) if str(task) in TASKS else None,
    )
    return _graded(_labelled(solution, labels, _labeller(entry)))


def _labels(entry: Entry, steps: str, items: list[object], count: int) -> list[bool | None]:
    """From a list with one for each step, from the first wrong step's number, or from the steps."""
    for key in filter(entry.has, entry.map.labels):
        if isinstance(marks := unpacked(get(entry, key)), list):
            if marks and len(marks) != count:
                raise CircuitsError(f"there are {count} `{steps}` and {len(marks)} `{key}`")
            return [_is_wrong(mark, key, entry.map.ratings) for mark in marks]
        # BIG-Bench Mistake has null for no mistake. Under `label` it is no label.
        if not is_missing(marks) or key not in ("label", "labels", "step_labels"):
            return _up_to_first_error(as_whole(marks, key), key, count)
    if "labels" in entry.map.chosen:
        return []
    key = next((k for k in _STEP_LABELS if any(has_key(item, (k,)) for item in items)), "")
    return [_is_wrong(part(item, key), key) for item in items] if key else []


def _up_to_first_error(first: int | None, key: str, count: int) -> list[bool | None]:
    if first is not None and not -1 <= first < count:
        raise CircuitsError(
            f"`{key}` is {first}, and there are {count} steps: it must be the first wrong step, "
            "counted from 0, or -1"
        )
    return [step == first for step in range(count)]


def _labeller(entry: Entry) -> str:
    if stated := first_text(entry, ("labelled_by",)):
        return stated
    if "labels" in entry.map.chosen and entry.map.labels not in (("label",), ("mistake_index",)):
        return ""
    if {"generator", "final_answer_correct", "label"} <= entry.keys():
        return "people"
    # A program labelled most of BIG-Bench Mistake's Dyck task, whose problems are all brackets.
    is_bigbench = {"input", "target", "mistake_index"} <= entry.keys()
    return "people" if is_bigbench and re.search(r"\w", entry.problem()) else ""


def _given_answer(entry: Entry) -> str | None:
    """The answer that the makers of CRV's files, or of BIG-Bench Mistake, read from the steps."""
    keys: tuple[str, ...] = ()
    if any(key in entry for key in _CRV_KEYS):
        keys = ("predicted_value", "predicted_truth_value")
    elif {"target", "mistake_index"} <= entry.keys() and "answer" not in entry.map.answer:
        keys = ("answer",)
    answer = answer_field(entry, keys)
    is_value = answer is not None and answer_value(answer) is not None
    return normalise_answer(answer) if answer and is_value else answer


def _flag(entry: Entry) -> bool | None:
    flags = (as_truth(get(entry, key), key) for key in entry.map.correct)
    return next((flag for flag in flags if flag is not None), None)


def _own_flag(item: object) -> bool | None:
    flags = (as_truth(part(item, key), key) for key in names.FLAGS)
    return next((flag for flag in flags if flag is not None), None)


def _is_wrong(mark: object, key: str, ratings: bool = False) -> bool | None:
    """In the files of others, a true label is a right step."""
    word = str(mark).removesuffix(".0")
    if ratings and word in ("-1", "0"):
        return word == "-1"
    right = None if word == _IGNORE_LABEL else as_truth(mark, key)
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
