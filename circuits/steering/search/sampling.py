"""Draw whole samples and choose among them: best-of-N, and plain or weighted votes."""

from collections.abc import Sequence
from functools import partial

from circuits.model.engine import Program
from circuits.model.requests import together
from circuits.model.row import Row
from circuits.steering.search.walker import Path, Walker
from circuits.data.answers.voting import winners


def sample(walker: Walker, count: int, row: Row) -> Program[list[Path]]:
    """The samples that were not given up. If all were, the best of them, finished greedily."""
    found = yield from _follow(walker, walker.start, range(count), row)
    paths = [found[number] for number in range(count)]
    if not walker.options.stop_early:
        return paths
    if standing := [path for path in paths if path.answer is not None and not walker.refutes(path)]:
        return standing
    furthest = max(paths, key=lambda path: (not path.failed, len(path.steps), path.merit))
    return [(yield from walker.finish(furthest, row))]


def _follow(
    walker: Walker, path: Path, numbers: Sequence[int], row: Row
) -> Program[dict[int, Path]]:
    if path.over or (walker.options.stop_early and walker.refutes(path)):
        return dict.fromkeys(numbers, path)
    crowds: dict[Path, list[int]] = {}
    for number, child in zip(numbers, (yield from walker.samples(path, numbers, row)), strict=True):
        crowds.setdefault(child, []).append(number)
    parts = yield from together(row, [partial(_follow, walker, *own) for own in crowds.items()])
    return {number: end for part in parts for number, end in part.items()}


def majority(paths: Sequence[Path]) -> Path:
    return paths[(winners([path.answer for path in paths]) or [0])[0]]


def weighted(paths: Sequence[Path]) -> Path:
    """Each votes with its chance of being right throughout."""
    if not _any_verdict(paths) or not any(path.chance for path in paths):
        return majority(paths)
    places = winners([path.answer for path in paths], [path.chance for path in paths])
    return best([paths[place] for place in places] or paths)


def best(paths: Sequence[Path]) -> Path:
    """With no verdict to go by, they vote."""
    return max(paths, key=lambda path: path.merit) if _any_verdict(paths) else majority(paths)


def _any_verdict(paths: Sequence[Path]) -> bool:
    return any(step.risk is not None for path in paths for step in path.steps)
