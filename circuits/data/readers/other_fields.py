"""The fields of a record that a scorer may see: none that holds a label or a reference."""

import math
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from circuits.data.readers import field_names as names
from circuits.data.readers.fields import unpacked
from circuits.data.readers.records import field_name

_TELLING = {
    name.rpartition(".")[2]
    for name in (
        *(*names.REFERENCES, *names.ANSWERS, *names.CHOSEN, *names.LABELS, *names.FLAGS),
        *(*names.WORKINGS, *names.STEPS, *names.OUTPUTS, *names.TEXTS, *names.CONVERSATIONS),
        *("pre_generated_steps", "rating", "filtered_resps", "conflict"),
        *("format", "format_version", "labelled_by", "tokens", "fields"),
    )
}
_WORD = r"(?:^|[\W_])(?:{})(?:[\W_\d]|$)"
_REFERENCE = re.compile(
    _WORD.format("labels?|answers?|gold(?:en)?|gts?|truth|targets?|ref(?:erence)?|equation|formula")
)
_GRADE = re.compile(
    _WORD.format("correct(?:ness)?|wrong|error|mistake|acc|exact|verify|judge?ment")
)
"""Such a name may also be that of a scorer's column, as `p_correct` is."""


def other_fields(record: Mapping[str, object], read: Collection[str]) -> dict[str, Any]:
    """`read` are the fields that have a role. What each step's object holds under `NAME` is
    listed under `steps.NAME`.
    """
    hidden = _TELLING | {part for name in read for part in (name, name.rpartition(".")[2])}
    stored = record.get("fields") if "format_version" in record else None
    found = _without({**(stored if isinstance(stored, dict) else {}), **record}, hidden)
    for key, steps in record.items():
        if field_name(key) in names.STEPS and isinstance(steps, list):
            own: list[Any] = [
                _without(step, hidden) if isinstance(step, dict) else {} for step in steps
            ]
            for name in dict.fromkeys(name for step in own for name in step):
                found[f"{key}.{name}"] = [step.get(name) for step in own]
    return dict(found)


def _tells(name: str, value: object) -> bool:
    if names.REFERENCE_WORKING.match(name) or _REFERENCE.search(name):
        return True
    items = unpacked(value)
    are_scores = isinstance(items, list) and any(isinstance(x, Decimal | float) for x in items)
    return bool(_GRADE.search(name)) and not are_scores


def _without(value: Any, hidden: Collection[str]) -> Any:
    if isinstance(value, dict):
        named = ((key, field_name(key), own) for key, own in value.items())
        return {
            key: _without(own, hidden)
            for key, name, own in named
            if name and name not in hidden and not _tells(name, own)
        }
    if isinstance(value, list):
        return [_without(own, hidden) for own in value]
    if isinstance(value, Decimal | float):
        return float(value) if math.isfinite(value) else None
    return value
