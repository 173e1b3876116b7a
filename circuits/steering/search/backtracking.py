"""Go on greedily, try other steps in place of a flagged one, and go back from a dead end."""

from dataclasses import dataclass, field

from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.steering.search.walker import Explored, Path, Walker


@dataclass
class _Turning:
    """A point on the way, and the steps from it that were tried but not yet followed."""

    path: Path
    tried: int = 0
    open: list[Path] = field(default_factory=list)


class _Backtracking:
    def __init__(self, walker: Walker, budget: int, row: Row) -> None:
        self.walker, self.budget, self.row = walker, budget, row
        self.longest = 0
        self.ran_short = False
        """Whether the budget ever kept it from another step."""

    def affords_more(self) -> bool:
        """A solution's length is not known ahead, so the budget grows with the longest path."""
        affordable = self.walker.generated_tokens <= (self.budget - 1) * self.longest
        self.ran_short |= not affordable
        return affordable

    def run(self) -> Program[Explored]:
        way, dead_ends = [_Turning(self.walker.start)], list[list[_Turning]]()
        while True:
            step = yield from self._choose(way[-1])
            if step is None:
                if way[-1].open:
                    dead_ends.append(way)
                if len(way) > 1 and self.affords_more():
                    way = way[:-1]
                    continue
                way = max(dead_ends, key=lambda own: _best(own[-1].open).merit)
                step, dead_ends = _best(way[-1].open), []
            way[-1].open.remove(step)
            if step.over:
                return Explored([step], self._why(step))
            way = [*way, _Turning(step)]

    def _why(self, end: Path) -> str:
        lack = "its budget was spent" if self.ran_short else "it had no better step left to try"
        if end.failed:
            return f"its path ended with no answer, and {lack}"
        if flagged := sum(step.verdict.flagged for step in end.steps):
            return (
                f"it reached an answer, keeping {flagged} flagged step{'s' * (flagged > 1)}: {lack}"
            )
        unjudged = sum(step.risk is None for step in end.steps)
        caveat = f", though {unjudged} of {len(end.steps)} had no verdict" * bool(unjudged)
        return f"it reached an answer with no step flagged{caveat}"

    def _choose(self, turning: _Turning) -> Program[Path | None]:
        """A step that is not flagged, or else the best that is not refuted."""
        while not turning.tried or (all(map(_doubted, turning.open)) and self.affords_more()):
            if (
                path := (yield from self.walker.ranked(turning.path, turning.tried, self.row))
            ) is None:
                break
            turning.tried += 1
            self.longest = max(self.longest, path.length)
            if turning.tried == 1 or not (path.failed or path.stalls):
                turning.open.append(path)
        standing = [p for p in turning.open if not (p.failed or self.walker.refutes(p))]
        return _best(standing) if standing else None


def _doubted(path: Path) -> bool:
    return path.failed or path.steps[-1].verdict.flagged


def _best(paths: list[Path]) -> Path:
    return max(paths, key=lambda path: path.merit)


def backtrack(walker: Walker, budget: int, row: Row) -> Program[Explored]:
    """Depth first. When it cannot afford to go back, it goes on from its best dead end."""
    return _Backtracking(walker, budget, row).run()
