"""Follow the path that a PRM800K labeller took through the rated completions."""

from circuits.errors import CircuitsError
from circuits.data.readers.fields import Fields, as_fields, as_list, as_steps, as_whole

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
