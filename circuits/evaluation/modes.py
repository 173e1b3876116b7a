"""Find error modes on half of some problems, and test them on the other half."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from circuits.data.problem import Problem, unit_of
from circuits.display import draw
from circuits.errors import CircuitsError
from circuits.evaluation.edit_trials import examples_of, trial_of, try_sets
from circuits.evaluation.grouping import Finding, group
from circuits.evaluation.own_steps import Own, by_task, on_own_steps, store_for
from circuits.hashing import digest
from circuits.model.engine import Program
from circuits.statistics import holm
from circuits.steering.attempts import Scoring
from circuits.steering.diagnosing import Case, Diagnosing
from circuits.steering.kit.scorers import GraphScorer
from circuits.steering.modes import EditTrial, Mode, kind_of_slip, write_modes
from circuits.steering.options import RetryRule
from circuits.steering.reasoner import Reasoner
from circuits.steering.repair import RepairLoop
from circuits.steering.solving import Solving
from circuits.store import Store
from circuits.text import as_typed, quoted
from circuits.trace import Edit, Feature


@dataclass(frozen=True)
class Survey:
    """One task's part."""

    searched: int
    """Problems in which modes were sought."""
    wrong: int
    """Of those, with a wrong step."""
    diagnosed: int
    tested: int
    """The other problems."""
    together: EditTrial | None
    """Of the modes that hold, each tried alone: a step counts if any of them changes it."""


@dataclass(frozen=True, repr=False)
class Modes:
    modes: tuple[Mode, ...]
    tasks: Mapping[str, Survey]
    labels: Mapping[Feature, str | None]
    shared_labels: Mapping[Feature, str | None]
    """Without those that quote a kit's private problems."""
    bank: str = field(repr=False)

    @property
    def headline(self) -> str:
        if not self.tasks:
            fix = "fix" if self.modes[0].trial.holds else "are not shown to fix"
            return f"The edits {fix} more wrong steps than matched random features do."
        if not self.modes:
            count = sum(own.diagnosed for own in self.tasks.values())
            return f"No mode was found in {count:,} diagnoses: give more problems."
        held = sum(mode.trial.holds for mode in self.modes)
        more = "fix more wrong steps than matched random features do, on unseen problems"
        return f"{held} of {len(self.modes)} modes {more}."

    @property
    def coverage(self) -> list[str]:
        """For each task, what the modes that hold do between them."""
        return [
            f"In {task}, one or another of those fixes {t.fixed:.0%} of {t.fixed.n:,} first wrong "
            f"steps, and their controls {t.random_fixed:.0%}; they were chosen on these steps."
            + (
                f" One or another breaks {t.broken:.0%} of {t.broken.n:,} right steps."
                if t.broken
                else ""
            )
            for task, own in self.tasks.items()
            if (t := own.together) and t.fixed
        ]

    def records(self) -> list[dict[str, Any]]:
        """Those of `circuits modes --json`."""
        return [
            {"format_version": 1, **asdict(mode), "holds": mode.trial.holds}
            | {"features": [f._asdict() | {"label": self.labels[f]} for f in mode.features]}
            for mode in self.modes
        ]

    def save(self, path: str | Path, *, examples: bool = False) -> None:
        """As `modes.json` in a kit's folder, it has that kit's repairs name their modes.

        A kit is for sharing, so only with `examples` does it quote the problems or their tokens.
        """
        bare = [replace(m, name=f"{m.kind} ({m.features[0]})", examples=()) for m in self.modes]
        write_modes(Path(path), self.modes if examples else bare, self.bank)

    def save_report(self, path: str | Path) -> None:
        draw("save_modes_report", self, Path(path))

    def __repr__(self) -> str:
        lines = [self.headline, *self.coverage]
        for mode in self.modes:
            lines += [
                "",
                f"{as_typed(mode.name)}: {', '.join(map(str, mode.features))}",
                repr(mode.trial),
            ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return draw("modes_html", self)


def find_modes(
    reasoner: Reasoner,
    problems: Iterable[Problem | str],
    *,
    most: int = 14,
    seed: int = 0,
    work: str | Path | None = None,
) -> Modes:
    """At most `most` for each task. Results are kept in `work`, so that a stopped run resumes."""
    modes, tasks, given = list[Mode](), {}, by_task(reasoner, problems)
    if most < 1:
        raise CircuitsError(f"most is {most}, and must be at least 1")
    with store_for(reasoner, work) as store:
        for task, own in given.items():
            found, tasks[task] = _survey(reasoner, store, task, *_halves(own, seed), most, seed)
            modes += found
    return with_labels(reasoner, modes, tasks)


def with_labels(reasoner: Reasoner, modes: Sequence[Mode], tasks: Mapping[str, Survey]) -> Modes:
    labels = {feature: reasoner.kit.meaning(feature) for mode in modes for feature in mode.features}
    shared = {feature: reasoner.kit.shared_meaning(feature) for feature in labels}
    return Modes(tuple(modes), tasks, labels, shared, reasoner.kit.bank.fingerprint)


def _halves(problems: Sequence[Problem], seed: int) -> tuple[list[Problem], list[Problem]]:
    """Problems from one template stay together."""
    units = sorted({unit_of(problem) for problem in problems}, key=lambda unit: digest(unit, seed))
    held = set(units[1::2])
    return [p for p in problems if unit_of(p) not in held], [
        p for p in problems if unit_of(p) in held
    ]


def _survey(
    reasoner: Reasoner,
    store: Store,
    task: str,
    searched: Sequence[Problem],
    tested: Sequence[Problem],
    most: int,
    seed: int,
) -> tuple[list[Mode], Survey]:
    kit, setup = reasoner.kit, reasoner.kit.setup(reasoner.model, task)
    detector = GraphScorer(kit).for_task(task)
    solving = Solving(setup, kit.tasks[task], Scoring(detector), RepairLoop(None, RetryRule()))
    work = partial(_diagnose, Diagnosing(solving, kit.meaning, thorough=False))
    results = on_own_steps(store, f"diagnoses-{detector.identity[:8]}", setup, searched, work)
    findings = [_finding(own) for own in results if own.get("named")]
    groups = group(findings, most)
    sets = [[Edit(feature) for feature in features] for features, _ in groups]
    tried, modes = try_sets(store, setup, sets, tested, seed) if sets else [], list[Mode]()
    trials = [trial_of(tried, [number]) for number in range(len(groups))]
    trials = [replace(t, p=p) for t, p in zip(trials, holm([t.p for t in trials]), strict=True)]
    for number, (features, cases) in enumerate(groups):
        name, kind = _name(cases, features[0], [mode.name for mode in modes])
        figures = (len(cases), examples_of(tried, number), trials[number])
        modes.append(Mode(name, task, kind, tuple(features), *figures))
    held = [number for number, mode in enumerate(modes) if mode.trial.holds]
    counts = (len(searched), sum(map(bool, results)), len(findings), len(tested))
    modes.sort(key=lambda mode: -mode.trial.lead.value if mode.trial.lead else 0)
    return modes, Survey(*counts, trial_of(tried, held) if held else None)


def _diagnose(diagnosing: Diagnosing, steps: list[Own]) -> Program[dict[str, Any]]:
    if not (last := steps[-1]).wrong:
        return {}
    case = Case(last.trace, last.problem, len(steps) - 1)
    found = yield from diagnosing.program(case, last.attempts.row)
    named = found.trace.steps[-1].verdict.suspects
    return {
        "named": named,
        "slip": (found.token, found.instead, found.lead),
        "effects": found.leanings,
    }


def _finding(stored: dict[str, Any]) -> Finding:
    (token, instead, lead), named = stored["slip"], frozenset(Feature(*f) for f in stored["named"])
    return Finding(token, instead, lead, named, {Feature(*f): own for f, own in stored["effects"]})


def _name(cases: Sequence[Finding], seed: Feature, taken: Sequence[str]) -> tuple[str, str]:
    """With the commonest kind of slip. A name is as exact as it must be to be new."""
    kinds = [kind_of_slip(own.token, own.instead) for own in cases]
    ((kind, _),) = Counter(kinds).most_common(1)
    alike = [own for own, its in zip(cases, kinds, strict=True) if its == kind]
    ((token, count),) = Counter(own.token for own in alike).most_common(1)
    exact = (
        f"{kind}: {quoted(token)}" if 2 * count > len(alike) and token.strip().isalnum() else kind
    )
    return (exact if exact not in taken else f"{exact} ({seed})"), kind
