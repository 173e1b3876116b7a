"""Count the shapes of many solutions, and their consequential steps by kind."""

from collections.abc import Sequence

from circuits.evaluation.statistics import mean, proportion
from circuits.evaluation.table import Row, Table
from circuits.importance.kinds import KINDS
from circuits.importance.shapes import SHAPES
from circuits.importance.trajectory import Importance

_FEWEST_PROBLEMS = 10
"""A bootstrap over fewer says little."""


def summary_tables(results: Sequence[Importance]) -> list[Table]:
    """Of shapes and of kinds, for each reward that is among the results."""
    rewards = dict.fromkeys(result.reward for result in results)
    groups = [[result for result in results if result.reward == reward] for reward in rewards]
    return [table(group) for group in groups for table in (_shapes, _kinds)]


def _shapes(results: Sequence[Importance]) -> Table:
    rows = []
    for shape in SHAPES:
        if any(matches := [result.shape == shape for result in results]):
            own = [result for result in results if result.shape == shape]
            grades = [sum(r.solution.correct is grade for r in own) for grade in (True, False)]
            rows.append(
                Row([shape, str(len(own)), f"{proportion(matches):.0%}", *map(str, grades)])
            )
    header = ("shape", "solutions", "share", "right", "wrong")
    return Table(f"Shapes under the reward {results[0].reward}", header, rows)


def _kinds(results: Sequence[Importance]) -> Table:
    steps = [(result.solution.problem, step) for result in results for step in result.steps]
    rows = []
    for kind in KINDS:
        own = [(problem, s) for problem, s in steps if s.kind == kind and s.value is not None]
        flags = [bool(step.consequential) for _, step in own]
        lowering = sum(bool(s.consequential) and (s.advantage or 0) < 0 for _, s in own)
        share = _share(flags, [problem for problem, _ in own])
        rows.append(Row([kind, str(len(own)), str(sum(flags)), share, str(lowering)]))
    notes = ["Kinds are told by rule from the text."]
    if unread := sum(step.value is None for _, step in steps):
        notes.append(f"The model could not read {unread:,} of the {len(steps):,} steps.")
    header = ("kind", "steps", "consequential", "share", "lower the value")
    return Table(f"Kinds of step under the reward {results[0].reward}", header, rows, notes)


def _share(flags: Sequence[bool], problems: Sequence[str]) -> str:
    """Wilson's interval stands in where a bootstrap over problems would be too narrow."""
    if not flags:
        return ""
    if len(set(flags)) < 2 or len(set(problems)) < _FEWEST_PROBLEMS:
        return f"{proportion(flags):.0%}"
    return f"{mean(flags, problems):.0%}"
