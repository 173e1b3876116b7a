"""The paths that a search tried, and what became of each."""

from collections import Counter
from collections.abc import Iterator, Sequence

from circuits.steering.search.found import TriedPath, TriedStep
from circuits.steering.search.walker import Path, Walker


def tried_paths(walker: Walker, candidates: Sequence[Path], chosen: Path) -> tuple[TriedPath, ...]:
    """Depth first, with the chosen one first, so paths that begin alike stand together."""
    votes, tried = Counter(path.place for path in candidates), list[TriedPath]()
    for path, shared in _ends(walker, chosen):
        steps = tuple(TriedStep(step.text.strip(), step.risk, step.status) for step in path.steps)
        chance = path.chance if any(step.risk is not None for step in steps) else None
        fate = "chosen" if path.place is chosen.place else _fate(walker, path, votes[path.place])
        tried.append(TriedPath(steps, shared, chance, path.answer, votes[path.place], fate))
    return tuple(tried)


def _ends(walker: Walker, chosen: Path) -> Iterator[tuple[Path, int]]:
    """Each path that was not continued, and how many steps it shares with the one before."""
    parents = {child: place for place, children in walker.taken.items() for child in children}
    way, place = set(), chosen.place
    while place in parents:
        way.add(place)
        place = parents[place]
    pending = [(walker.start, 0)]
    while pending:
        path, shared = pending.pop()
        children = sorted(
            walker.taken.get(path.place, {}).values(), key=lambda c: c.place not in way
        )
        if not children:
            yield path, shared
        forks = [(child, len(path.steps) if n else shared) for n, child in enumerate(children)]
        pending += reversed(forks)


def _fate(walker: Walker, path: Path, votes: int) -> str:
    if path.failed:
        return "no answer"
    if votes:
        return "finished"
    return "refuted" if walker.refutes(path) else "repeats" if path.stalls else "set aside"
