"""Keep a command's results in a folder, so that the same command goes on where it stopped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import TypeAdapter

from circuits.scorers.scorer import StepScorer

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
        own += [str(reasoner.model.network.dtype), reasoner.model.checkpoint.identity]
        for task in kit.tasks.values():
            settings = (task.error_features, task.familiarity, task.retry_rule, task.temperature)
            settings += (task.voting_temperature, sorted(task.controls.items()), task.repairs)  # type: ignore[assignment]
            own.append(repr((task.prompt.settings(), settings)))
    return own


class Kept(Generic[Item, Result]):
    """Results are filed by their item and their settings. With no folder, nothing is kept."""

    def __init__(
        self,
        folder: Path | None,
        kind: type[Result],
        items: Sequence[Item],
        settings: Callable[[], object],
    ) -> None:
        self._kind, self._paths = kind, list[Path]()
        if folder:
            from circuits.hashing import digest, source_digest

            name = digest(repr(settings()), source_digest("**/*.py"))
            run = folder / f"{kind.__name__.lower()}-{name}"
            self._paths = [run / f"{digest(repr(item))}.json" for item in items]
        self._had = [path.exists() for path in self._paths] or [False] * len(items)
        self.missing = [item for item, had in zip(items, self._had, strict=True) if not had]

    def save(self, number: int, result: Any) -> None:
        """One on which a scorer broke down is not kept, so the next run tries it again."""
        if self._paths and not self._paths[number].exists() and not _has_failure(asdict(result)):
            from circuits.storage import write_json

            write_json(self._paths[number], "result", asdict(result))

    def merged(self, fresh: Iterable[Result]) -> Iterator[Result]:
        """Every item's result, given those of the `missing`. Both are in order."""
        results = iter(fresh)
        for number, had in enumerate(self._had):
            result = self._read(self._paths[number]) if had else next(results)
            self.save(number, result)
            yield result

    def _read(self, path: Path) -> Result:
        from circuits.storage import read_json, reading

        with reading(path):
            return TypeAdapter(self._kind).validate_python(read_json(path, "result"))


def _has_failure(part: object) -> bool:
    """A fusion has a risk even if a member failed, so it is the notes that tell."""
    if isinstance(part, dict):
        return str(part.get("note")).startswith("failed: ") or _has_failure([*part.values()])
    return isinstance(part, list | tuple) and any(map(_has_failure, part))
