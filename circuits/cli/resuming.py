"""Keep a command's results in a folder, so that the same command goes on where it stopped."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import TypeAdapter

from circuits.hashing import digest, source_digest
from circuits.scorers.scorer import StepScorer
from circuits.store import Store

if TYPE_CHECKING:
    from circuits.steering.reasoner import Reasoner

Item = TypeVar("Item")
Result = TypeVar("Result")


def identity(reasoner: "Reasoner | None", scorer: StepScorer | None) -> object:
    """All of them that a result depends on."""
    own: list[object] = [scorer and (scorer.identity, scorer.threshold)]
    if reasoner:
        from circuits.steering.kit.scorers import GraphScorer

        kit = reasoner.kit
        own += [kit.checkpoint.fingerprint, kit.bank.fingerprint, GraphScorer(kit).identity]
        own.append([(mode.name, mode.features) for mode in kit.modes])
        own += [str(reasoner.model.network.dtype), reasoner.model.checkpoint.identity]
        for task in kit.tasks.values():
            settings = (task.error_features, task.familiarity, task.retry_rule, task.temperature)
            rules = (task.voting_temperature, task.controls, task.repairs)
            own.append((task.prompt.settings(), settings, rules))
    return own


class Kept(Generic[Item, Result]):
    """A command's results, filed by their item and their settings. With no folder, none is kept."""

    def __init__(
        self,
        folder: Path | None,
        stage: str,
        kind: type[Result],
        items: Sequence[Item],
        settings: Callable[[], object],
    ) -> None:
        self._store, self._names = None, list[str]()
        self._had: list[Result | None] = [None] * len(items)
        if folder:
            self._store = store = Store(folder).under(stage, settings(), source_digest("**/*.py"))
            self._names, parse = list(map(_name, items)), TypeAdapter(kind).validate_python
            self._had = [store.get(name, parse) for name in self._names]
        self.missing = [item for item, had in zip(items, self._had, strict=True) if had is None]
        self._saved = {number for number, had in enumerate(self._had) if had is not None}

    def save(self, number: int, result: Any) -> None:
        """One on which a scorer broke down is not kept, so the next run tries it again."""
        if self._store and number not in self._saved and not _has_failure(asdict(result)):
            self._store.put(self._names[number], asdict(result))
            self._saved.add(number)

    def merged(self, fresh: Iterable[Result]) -> Iterator[Result]:
        """Every item's result, given those of the `missing`. Both are in order."""
        results = iter(fresh)
        for number, had in enumerate(self._had):
            result = next(results) if had is None else had
            self.save(number, result)
            yield result


def _name(item: Any) -> str:
    """Through JSON, since to `digest` alone a call's `{}` and `[]` are the same."""
    return digest(json.dumps(asdict(item) if is_dataclass(item) else item, default=str))  # type: ignore[arg-type]


def _has_failure(part: object) -> bool:
    """A fusion has a risk even if a member failed, so it is the notes that tell."""
    if isinstance(part, dict):
        return str(part.get("note")).startswith("failed: ") or _has_failure([*part.values()])
    return isinstance(part, list | tuple) and any(map(_has_failure, part))
