"""Count the shapes of many solutions, and their consequential steps by kind."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from circuits.errors import CircuitsError
from circuits.evaluation.table import Row, Table
from circuits.importance.findings import FEWEST
from circuits.importance.kinds import KINDS
from circuits.importance.trajectory import SHAPES, Importance
from circuits.statistics import mean, proportion

MEANINGS = {"correct": "chance of the right answer", "self": "chance of its own answer"}
"""What a value is, under each reward."""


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


def headline(results: Sequence[Importance]) -> list[str]:
    """Which steps decided. The first sentence is the answer."""
    if len(results) == 1:
        return [decision(results[0])]
    decided = [(r, r.steps[r.deciding]) for r in results if r.deciding is not None]
    if not decided:
        return [f"No single step decides the answer in any of the {len(results):,} solutions."]
    kind, count = Counter(step.kind for _, step in decided).most_common(1)[0]
    losses = sum(not result.rewarded for result, _ in decided)
    sentences = [
        f"One step decides the answer in {len(decided):,} of the {len(results):,} solutions, and "
        f"in {count:,} of those it is a {kind} step."
    ]
    if losses:
        sentences.append(f"In {losses:,} it is where the right answer was lost.")
    return sentences


def decision(result: Importance) -> str:
    """One sentence on a solution's deciding step."""
    chance, values = MEANINGS[result.reward], [one.value for one in result.values]
    if len(values) < 2:
        return "No step can be named as deciding, since the model could read none."
    if (step := result.deciding) is not None:
        before, after = values[step : step + 2]
        return f"Step {step} decides: it takes the {chance} from {before:.0%} to {after:.0%}."
    read = " that the model could read" * (len(values) <= len(result.steps))
    return (
        f"No single step{read} decides: the {chance} starts at {values[0]:.0%} and ends at "
        f"{values[-1]:.0%}, and none clearly {'raises' if result.rewarded else 'lowers'} it."
    )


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
