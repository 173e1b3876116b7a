"""Beam search over steps."""

from functools import partial

from circuits.model.engine import Program
from circuits.model.requests import together
from circuits.model.row import Row
from circuits.steering.search.walker import Path, Walker


def beam_search(walker: Walker, width: int, row: Row) -> Program[list[Path]]:
    """The beams that ended. Refuted steps are pruned, but the last beam never is."""
    beams, ended = [walker.start], list[Path]()
    numbers = range(walker.options.continuations)
    while beams:
        grown = yield from together(row, [partial(walker.samples, b, numbers) for b in beams])
        distinct = {path.place.saved.snapshot.tokens: path for paths in grown for path in paths}
        ranked = sorted(distinct.values(), key=lambda path: path.merit, reverse=True)
        kept = [p for p in ranked if not (p.failed or p.stalls or walker.refutes(p))][:width]
        if not kept and not ended:
            kept = ranked[:1]
        ended += [path for path in kept if path.over]
        # A path's chance only falls, so one that trails a finished answer cannot win.
        bar = max((path.chance for path in ended if path.answer is not None), default=-1.0)
        beams = [path for path in kept if not path.over and path.chance > bar]
    return ended
