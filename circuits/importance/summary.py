"""Count the shapes of many solutions, and their consequential steps by kind."""

from collections.abc import Hashable, Iterable, Sequence

from circuits.errors import CircuitsError
from circuits.evaluation.table import Row, Table
from circuits.importance.findings import FEWEST
from circuits.importance.kinds import KINDS
from circuits.importance.trajectory import SHAPES, Importance
from circuits.statistics import mean, proportion


def summary_tables(
    results: Iterable[Importance], units: Sequence[Hashable] | None = None
) -> list[Table]:
    """Of shapes and of kinds, for each reward that is among the results.

    `units` has, for each result, what is resampled for an interval: by default its problem.
    """
    given, tables = list(results), []
    units = units_of(given, units)
    for reward in dict.fromkeys(result.reward for result in given):
        own = [pair for pair in zip(given, units, strict=True) if pair[0].reward == reward]
        tables += [table(*zip(*own, strict=True)) for table in (_shapes, _kinds)]
    return tables


def units_of(results: Sequence[Importance], units: Sequence[Hashable] | None) -> Sequence[Hashable]:
    if units is not None and len(units) != len(results):
        raise CircuitsError(f"there are {len(results)} results and {len(units)} units")
    return [result.solution.problem for result in results] if units is None else units


def _shapes(results: Sequence[Importance], units: Sequence[Hashable]) -> Table:
    rows = []
    for shape in SHAPES:
        if any(matches := [result.shape == shape for result in results]):
            own = [result for result in results if result.shape == shape]
            grades = [sum(r.solution.correct is grade for r in own) for grade in (True, False)]
            rows.append(Row([shape, str(len(own)), _share(matches, units), *map(str, grades)]))
    header = ("shape", "solutions", "share", "right", "wrong")
    return Table(f"Shapes under the reward {results[0].reward}", header, rows)


def _kinds(results: Sequence[Importance], units: Sequence[Hashable]) -> Table:
    steps = [(unit, step) for one, unit in zip(results, units, strict=True) for step in one.steps]
    rows = []
    for kind in KINDS:
        own = [(unit, s) for unit, s in steps if s.kind == kind and s.value is not None]
        flags = [bool(step.consequential) for _, step in own]
        lowering = sum(bool(s.consequential) and (s.advantage or 0) < 0 for _, s in own)
        share = _share(flags, [unit for unit, _ in own])
        rows.append(Row([kind, str(len(own)), str(sum(flags)), share, str(lowering)]))
    notes = ["Kinds are told by rule from the text."]
    if unread := sum(step.value is None for _, step in steps):
        notes.append(f"The model could not read {unread:,} of the {len(steps):,} steps.")
    header = ("kind", "steps", "consequential", "share", "lower the value")
    return Table(f"Kinds of step under the reward {results[0].reward}", header, rows, notes)


def _share(flags: Sequence[bool], units: Sequence[Hashable]) -> str:
    """Wilson's interval stands in where a bootstrap over units would be too narrow."""
    if not flags:
        return ""
    if min(sum(flags), len(flags) - sum(flags), len(set(units))) < FEWEST:
        return f"{proportion(flags):.0%}"
    return f"{mean(flags, units):.0%}"
