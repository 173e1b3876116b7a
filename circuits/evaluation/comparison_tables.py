"""A comparison's tables, each with the notes that it should not be read without."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from circuits.evaluation.pairs import Ordering, Pairs
from circuits.evaluation.samples import Part, task_name
from circuits.evaluation.slices import CHANCE, DETECTORS, Difference, Result, Slice, Transfer
from circuits.evaluation.table import Row, Table, spell_cost
from circuits.statistics import Estimate

if TYPE_CHECKING:
    from circuits.evaluation.comparison import Comparison

POOLED = (
    "Pooling tasks can inflate AUROC and PR-AUC: where their base rates differ, a scorer gains "
    "by knowing the task alone. Judge scorers within each task."
)
_INTERVALS = "Brackets hold 95% intervals, from a bootstrap over problems or their templates."
_SPARSE = "† Verdicts on under half of these steps."
_SPARSE_PAIRS = "† Verdicts on under half of these pairs."
_THIN = "With pairs from under {} problems or templates, intervals tend to be too narrow: {}."
_AT_CHANCE = "↓ At or below chance."
_NO_VERDICT = "A step with no verdict is ranked at its task's usual share of wrong steps."
_SILENT = "A scorer with no verdict at all has no figure."
_PAIRS = (
    "The share of pairs, of a right and a wrong attempt at one step after the same earlier steps, "
    "in which the wrong one has the higher risk. Chance is 50%. A tie counts a half, and so does a "
    "pair that lacks a verdict; cover is the share with both."
)
_ERRED = (
    "A generated step is paired with an attempt that takes the runner-up token at a close call. "
    "“Model erred” keeps the pairs in which that attempt is the right one, so that preferring the "
    "likelier text does not help."
)
_PAIRED = "Differences in AUROC, paired on the same resamples, with no correction for their number."
_WILSON = "Brackets hold Wilson's 95% intervals, which take solutions to be independent."
_TERMS = (
    "PR-AUC is average precision; chance is the base rate. FPR95 is the false-positive rate at 95% "
    "recall, ECE the calibration error, F1 ProcessBench's for the first error, and cover the share "
    "of steps with a verdict. Milliseconds and generated tokens are for one step."
)
_NEW = (
    "New steps leave out answer lines, and steps that the training or validation data had word for "
    "word after the same line, which a learned scorer can memorise."
)
_ECE = "Resampling adds noise to ECE, so the interval of a small one leans high."
_FEW_UNITS, _FEW_CASES = 30, 10
_NONE = "-"


def main_table(comparison: "Comparison") -> Table:
    """The pooled figures and each task's AUROC, on all steps and then on the subset."""
    rows, shown = [], _by_task(comparison)
    for subset in (False, True):
        if slices := [one for one in shown if one.part.subset == subset]:
            rows += _main_rows(slices[0], slices[1:])
    several = len(comparison.tasks) > 1
    aurocs = ["AUROC, pooled", *_tasks(comparison)[1:]] if several else ["AUROC"]
    header = ["scorer", *aurocs, "PR-AUC", "FPR95", "ECE", "F1", "cover", "ms", "tokens"]
    order = (
        "Under each task is its AUROC, and rows are in the order of its mean. The other columns "
        f"pool the tasks. {POOLED}"
    )
    pooled = [one for one in shown if one.part.task is None]
    subset_note = "The costly scorers saw only the subset. Compare rows under one heading only."
    notes = _notes(
        order * several,
        _TERMS,
        _marks_note(rows),
        *_gaps(shown),
        *_no_f1(pooled),
        _INTERVALS,
        *comparison.cautions,
        subset_note * any(one.part.subset for one in shown),
        *_cautions(shown),
        *_messages(shown),
    )
    return Table("Results", header, rows, notes)


def _main_rows(pooled: Slice, tasks: Sequence[Slice]) -> list[Row]:
    sizes = [f"n={one.steps}" for one in (pooled, *tasks)]
    base = "" if pooled.base_rate is None else f"base {pooled.base_rate:.2f}"
    rows = [Row([str(pooled.part), *sizes, base, *[""] * 6], heading=True)]
    for name, result in _ranked(pooled, tasks):
        others = (result.pr_auc, result.fpr_at_95, result.ece, result.first_error_f1)
        cells = [
            _auroc(result.auroc, result.coverage.value),
            *(_task_auroc(one.results.get(name)) for one in tasks),
            *(f"{one.value:.3f}" if one else _NONE for one in others),
            _coverage(result.coverage.value),
            spell_cost(result.milliseconds.value),
            spell_cost(result.generated_tokens.value),
        ]
        rows.append(Row([name, *cells], result.family))
    return rows


def pairs_table(comparison: "Comparison") -> Table:
    """Pooled, and for each task if there are several."""
    rows, several = [], len(comparison.tasks) > 1
    shown = [one for one in comparison.pairs if several or one.part.task is None]
    erred = any(r.where_the_model_erred for one in shown for r in one.results.values())
    for subset in (False, True):
        found = [one for one in shown if one.part.subset == subset]
        if found and found[0].results:
            rows += _pairs_rows(found[0], found[1:], erred)
    thin = [str(one.part) for one in shown if one.results and one.units < _FEW_UNITS]
    header = ["scorer", "in order", *_tasks(comparison)[1:], *["model erred"] * erred]
    meaning = [_PAIRS, _ERRED * erred, _INTERVALS, _marks_note(rows, _SPARSE_PAIRS)]
    notes = _notes(
        *meaning * bool(rows),
        _THIN.format(_FEW_UNITS, "; ".join(thin)) * bool(thin),
        *(f"No share of pairs for {one.part}: {one.message}." for one in shown if one.message),
    )
    return Table("Pairs in the right order", [*header, "cover"], rows, notes)


def _pairs_rows(pooled: Pairs, tasks: Sequence[Pairs], erred: bool) -> list[Row]:
    hard = [r.where_the_model_erred.n for r in pooled.results.values() if r.where_the_model_erred]
    sizes = [one.pairs for one in (pooled, *tasks)] + [max(hard, default=0)] * erred
    rows = [Row([str(pooled.part), *(f"n={size}" for size in sizes), ""], heading=True)]
    ranked = sorted(pooled.results.items(), key=lambda r: -r[1].share.value if r[1].share else 0)
    for name, result in ranked:
        cells = [_in_order(one.results.get(name)) for one in (pooled, *tasks)]
        cells += [f"{own:.1%}" if (own := result.where_the_model_erred) else _NONE] * erred
        rows.append(Row([name, *cells, _coverage(result.coverage)], result.family))
    return rows


def _in_order(result: Ordering | None) -> str:
    if not result or not result.share:
        return _NONE
    return f"{_marks(result.share, result.coverage)}{result.share:.1%}"


def further_tables(comparison: "Comparison") -> dict[str, Table]:
    """A table that would have no rows and no message is left out."""
    findings = {
        "auroc by task": _aurocs(comparison, Part()),
        "auroc on new steps": _aurocs(comparison, Part(new=True)),
        "auroc on the subset": _aurocs(comparison, Part(subset=True)),
        "circuit against probe": _question(
            comparison, "Circuit detectors", "probe", lambda one: one.against_best_probe
        ),
        "fusion against learned": _question(
            comparison, "Fusion", "single learned scorer", lambda one: one.against_best_learned
        ),
        **{f"against {name}": _against(comparison, name) for name in DETECTORS},
        "transfer": _transfer(comparison),
        "flawless chains": _flawless(comparison),
        "right answers on faulty steps": _unsound(comparison),
    }
    slices = {slice_name(one): _slice_table(comparison, one) for one in comparison.distinct_slices}
    return {name: table for name, table in findings.items() if table.rows} | slices


def _aurocs(comparison: "Comparison", kind: Part) -> Table:
    """Each task apart, with intervals. Those of a lone task are in the other tables."""
    found = [one for one in comparison.distinct_slices if replace(one.part, task=None) == kind]
    if len(found) < 2:
        return Table(str(kind), [], [], [])
    pooled, *tasks = found
    rows = [Row(["steps (wrong)", *(f"{one.steps} ({one.wrong})" for one in tasks)], heading=True)]
    for name, result in _ranked(pooled, tasks):
        results = [one.results.get(name) for one in tasks]
        cells = [_auroc(r.auroc, r.coverage.value) if r else _NONE for r in results]
        rows.append(Row([name, *cells], result.family))
    notes = _notes(
        _NEW * kind.new, _marks_note(rows), _INTERVALS, *_cautions(tasks), *_messages(tasks)
    )
    return Table(f"AUROC by task: {kind}", ["scorer", *_tasks(comparison)[1:]], rows, notes)


def slice_name(one: Slice) -> str:
    return f"metrics: {one.part}"


def _slice_table(comparison: "Comparison", one: Slice) -> Table:
    if one.message:
        return Table(str(one.part), [], [], _messages([one]))
    rows = [Row([name, *_all_metrics(result)], result.family) for name, result in _ranked(one)]
    header = ["scorer", "AUROC", "PR-AUC", "FPR95", "ECE", "Brier", "F1", "cover", "ms", "tokens"]
    notes = _notes(
        f"{one.steps} steps from {one.units} problems or templates. {one.wrong} are wrong, "
        f"a base rate of {one.base_rate:.3f}.",
        _pooled(comparison) if one.part.task is None else "",
        _NEW * one.part.new,
        *_cautions([one]),
        _TERMS,
        _marks_note(rows),
        *_gaps([one]),
        *_no_f1([one]),
        f"{_INTERVALS} {_ECE}",
    )
    return Table(str(one.part), header, rows, notes)


def _gaps(slices: Iterable[Slice]) -> list[str]:
    covers = {result.coverage.value for one in slices for result in one.results.values()}
    return [_NO_VERDICT * any(0 < cover < 1 for cover in covers), _SILENT * (0 in covers)]


def _no_f1(slices: Iterable[Slice]) -> Iterator[str]:
    """A slice with figures has a wrong step, so what it can lack is a flawless solution."""
    for one in slices:
        if any(result.auroc and not result.first_error_f1 for result in one.results.values()):
            gaps = "it is of whole solutions, and here some of their steps are left out"
            cause = gaps if one.part.new else "it needs flawless solutions too, and there are none"
            yield f"There is no F1 for {one.part}: {cause}."


def _all_metrics(result: Result) -> list[str]:
    others = (result.pr_auc, result.fpr_at_95, result.ece, result.brier, result.first_error_f1)
    return [
        _auroc(result.auroc, result.coverage.value),
        *(f"{one:.3f}" if one else _NONE for one in others),
        _spelt(result.coverage, _coverage),
        _spelt(result.milliseconds, spell_cost),
        _spelt(result.generated_tokens, spell_cost),
    ]


def _question(
    comparison: "Comparison", who: str, rival: str, pick: Callable[[Slice], Sequence[Difference]]
) -> Table:
    shown = [one for one in comparison.distinct_slices if one.part.correct is None]
    rows = [_answer(one, difference) for one in shown for difference in pick(one)]
    header = ["steps", "scorer", f"best {rival}", "n", "AUROC", "best's", "difference", "reading"]
    notes = _notes(
        f"The best {rival} is chosen on these same steps, which favours it.",
        f"{_PAIRED} “Unclear” means that the interval holds 0, and not that the two are equal.",
        *comparison.cautions,
        _NEW * any(one.part.new for one in shown),
        _marks_note(rows),
        _pooled(comparison),
        *_cautions(shown),
        *_messages(shown),
    )
    return Table(f"{who} against the best {rival}", header, rows, notes, labels=3)


def _answer(one: Slice, difference: Difference) -> Row:
    names, lead = (difference.scorer, difference.rival), difference.auroc
    reading = "ahead" if lead.low > 0 else "behind" if lead.high < 0 else "unclear"
    aurocs = [_task_auroc(one.results[name]) for name in names]
    return Row([str(one.part), *names, str(one.steps), *aurocs, f"{lead:+.3f}", reading])


def _against(comparison: "Comparison", detector: str) -> Table:
    rows, shown = [], _by_task(comparison)
    for subset in (False, True):
        slices = [one for one in shown if one.part.subset == subset]
        if not slices or detector not in slices[0].results or len(slices[0].results) == 1:
            continue
        rows.append(Row([str(slices[0].part), *(f"n={s.steps}" for s in slices)], heading=True))
        rows += [
            Row([name, *(_lead(one, name, detector) for one in slices)], result.family)
            for name, result in _ranked(slices[0])
            if name != detector
        ]
    notes = _notes(
        f"{_PAIRED} Above 0, the scorer beats {detector}.",
        _marks_note(rows, "† One of the two has verdicts on under half of these steps."),
        _pooled(comparison),
        *_cautions(shown),
        *_messages(shown),
    )
    return Table(f"Each scorer less {detector}", ["scorer", *_tasks(comparison)], rows, notes)


def _lead(one: Slice, scorer: str, rival: str) -> str:
    for found in one.against_detector:
        if (found.scorer, found.rival) == (scorer, rival):
            coverage = min(one.results[name].coverage.value for name in (scorer, rival))
            return f"{_mark(coverage)}{found.auroc:+.3f}"
    return _NONE


def _transfer(comparison: "Comparison") -> Table:
    lines: dict[tuple[str, str], list[Transfer]] = {}
    crosses = any(cell.trained_on != cell.tested_on.task for cell in comparison.transfer)
    for cell in comparison.transfer * crosses:
        name = cell.scorer + " (subset)" * cell.tested_on.subset
        lines.setdefault((name, task_name(cell.trained_on)), []).append(cell)
    rows = [
        Row([*key, *(_auroc(c.auroc, c.coverage or 0) for c in cells)])
        for key, cells in sorted(lines.items(), key=lambda line: line[0][0])
    ]
    sizes = dict.fromkeys(f"{c.tested_on} {c.auroc.n}" for c in comparison.transfer if c.auroc)
    notes = _notes(
        "Here no scorer abstains on unfamiliar text.",
        f"AUROC on the task of each column. {_INTERVALS} {_marks_note(rows)}",
        f"Steps: {'; '.join(sizes)}." if sizes else "",
        *(f"No metrics for {c.tested_on}: {c.message}." for c in comparison.transfer if c.message),
    )
    header = ["scorer", "trained on", *map(task_name, comparison.tasks)]
    return Table("Trained on one task, tested on another", header, rows, notes, labels=2)


def _flawless(comparison: "Comparison") -> Table:
    shares = {(one.length, one.task): one.share for one in comparison.flawless}
    rows = [
        Row([str(length), *(_share(shares.get((length, task))) for task in comparison.tasks)])
        for length in sorted({length for length, _ in shares})
    ]
    meaning = (
        "A flawless chain has no step labelled wrong. Its length counts every step that was "
        "written, so a mistake can itself make a chain longer or shorter."
    )
    header = ["steps", *map(task_name, comparison.tasks)]
    return Table("Flawless chains by length", header, rows, [meaning, _WILSON])


def _unsound(comparison: "Comparison") -> Table:
    lines: dict[str, dict[str | None, str]] = {}
    for one in comparison.unsound:
        name = "labelled wrong" if one.refuted_by is None else f"refuted by {one.refuted_by}"
        shares = lines.setdefault(name + " (subset)" * one.part.subset, {})
        shares[one.part.task] = _mark(one.coverage) + _share(one.share)
    tasks = [*[None] * (len(comparison.tasks) > 1), *comparison.tasks]
    rows = [
        Row([name, *(shares.get(task, _NONE) for task in tasks)]) for name, shares in lines.items()
    ]
    meaning = "The share of right answers with such a step."
    if any(one.refuted_by for one in comparison.unsound):
        meaning += " No step after the first wrong one was checked, so a checker could refute more."
    header = ["a step is", *_tasks(comparison)]
    notes = _notes(meaning, _marks_note(rows), _WILSON)
    return Table("Right answers that rest on a faulty step", header, rows, notes)


def _by_task(comparison: "Comparison") -> list[Slice]:
    return [
        one for one in comparison.distinct_slices if one.part.correct is None and not one.part.new
    ]


def _tasks(comparison: "Comparison") -> list[str]:
    """The headings of all steps and of each task, which for a lone task are one."""
    return [*["pooled"] * (len(comparison.tasks) > 1), *map(task_name, comparison.tasks)]


def _ranked(one: Slice, tasks: Sequence[Slice] = ()) -> list[tuple[str, Result]]:
    """By AUROC, which is summed over `tasks` if any of them has results."""
    measured = [task for task in tasks if task.results] or [one]
    return sorted(
        one.results.items(), key=lambda item: -sum(s.results[item[0]].standing for s in measured)
    )


def _notes(*notes: str) -> list[str]:
    return list(dict.fromkeys(note.strip() for note in notes if note))


def _pooled(comparison: "Comparison") -> str:
    return POOLED if len(comparison.tasks) > 1 else ""


def _messages(slices: Iterable[Slice]) -> list[str]:
    return [f"No metrics for {one.part}: {one.message}." for one in slices if one.message]


def _cautions(slices: Iterable[Slice]) -> list[str]:
    thin = [
        str(one.part)
        for one in slices
        if one.results
        and (one.units < _FEW_UNITS or min(one.wrong, one.steps - one.wrong) < _FEW_CASES)
    ]
    caution = (
        f"With under {_FEW_UNITS} problems or templates, or under {_FEW_CASES} steps of one class, "
        f"intervals tend to be too narrow: {'; '.join(thin)}."
    )
    return [caution] if thin else []


def _marks_note(rows: Iterable[Row], sparse: str = _SPARSE) -> str:
    """Explains the marks that are there."""
    marks = {mark for row in rows for cell in row.cells[1:] for mark in cell[:2]}
    return " ".join(note for mark, note in (("†", sparse), ("↓", _AT_CHANCE)) if mark in marks)


def _marks(figure: Estimate, coverage: float) -> str:
    """Of an AUROC, or of a share of pairs. Chance is the same for both."""
    return _mark(coverage) + "↓" * (figure.value <= CHANCE)


def _mark(coverage: float) -> str:
    return "†" if coverage < 0.5 else ""


def _auroc(auroc: Estimate | None, coverage: float) -> str:
    return f"{_marks(auroc, coverage)}{auroc:.3f}" if auroc else _NONE


def _task_auroc(result: Result | None) -> str:
    if not result or not result.auroc:
        return _NONE
    return f"{_marks(result.auroc, result.coverage.value)}{result.auroc.value:.3f}"


def _coverage(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return f"{share if share in (0, 1) else min(max(share, 0.01), 0.99):.0%}"


def _spelt(one: Estimate, spell: Callable[[float], str]) -> str:
    value, low, high = map(spell, (one.value, one.low, one.high))
    return value if value == low == high else f"{value} [{low}, {high}]"


def _share(share: Estimate | None) -> str:
    return f"{share:.1%} of {share.n}" if share else _NONE
