"""The chat kit on prose: ProcessBench beside rivals, planted slips, and what each source adds.

python benchmarks/prose.py --data DATA --fit-work KIT.work --dtype bfloat16
"""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from bench import Bench, cell, main, parser, percent, positive, table
from chat_kit import fitting_of
from prose_steps import (
    Readings,
    feature_signature,
    planted,
    processbench,
    signals_of,
    solutions_of,
    with_notes,
)
from typed_slips import typed_solutions

import circuits
from circuits.cli.resuming import identity
from circuits.data.prompt import OWN
from circuits.evaluation.tuning import best_threshold, labels_of, problems_of
from circuits.fitting.cases import Cases
from circuits.fitting.detectors import reader_of, step_risks, train_locator
from circuits.fitting.walks import as_written
from circuits.hashing import digest
from circuits.scorers.by_task import ByTask
from circuits.scorers.files import write_scorer
from circuits.scorers.formal.z3_checker import Z3Scorer
from circuits.scorers.fusion import Regression
from circuits.scorers.locator import Locator
from circuits.scorers.scorer import Evidence
from circuits.scorers.signatures import SIGNATURES, SignatureScorer
from circuits.statistics import Resamples, auroc, estimate, first_error_f1, proportion
from circuits.steering.checking.catalogue import Catalogue
from circuits.steering.kit.files import find_kit
from circuits.storage import read_json, read_tensors, write_json, write_tensors

PARTS = ("detection", "rivals", "sources")
RIVALS = ("length", "detector", "transcoder-probe", "linear-probe", "prm")
SHIPPED_PROBE = "linear-probe"
"""With `--card`, it goes into the kit."""
SOURCES = {"attempts": "the model's attempts", "references": "planted slips", "labelled": "MATH"}


def evidence(solutions) -> list[Evidence]:
    return [Evidence.of(own, number) for own in solutions for number, _ in own.labelled_steps()]


def by_text(scorer, solutions) -> list[float | None]:
    return [verdict.risk for verdict in scorer.score(evidence(solutions))]


def by_name(scorer: str, solutions) -> list[float | None]:
    checked = zip(circuits.check(solutions, scorer), solutions, strict=True)
    return [found.verdicts[n].risk for found, own in checked for n, _ in own.labelled_steps()]


def by_locator(locator: Locator, signals) -> list[float | None]:
    return [signal and locator.verdict(signal).risk for signal in signals]


class Prose:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.options, self.readings = bench, bench.options, Readings(bench)
        kit, task = bench.kit, bench.kit.tasks[OWN]
        reading = (task.prompt.settings(), task.familiarity, self.options.dtype)
        bench.store.claim("readings", {"kit": digest(kit.bank.fingerprint, *reading)})
        self.work = bench.store.under("trained", identity(bench.reasoner, None)).folder
        self.locator, self.test = task.detector, processbench(self.options.data)

    @cached_property
    def fitting(self):
        work = self.options.fit_work or self.options.work / "fit"
        return fitting_of(self.bench.reasoner, self.options.data, work)

    @cached_property
    def held(self):
        """The kit's validation solutions, and their steps for a locator."""
        walks = list(self.fitting.material("validation", OWN))
        return solutions_of(walks), Cases.of(map(as_written, walks))

    def source(self, name: str):
        fitting = self.fitting
        return fitting.walks("detector", OWN) if name == "attempts" else fitting.given(name)

    def figures(self, risks, threshold: float, records: slice = slice(None)) -> dict:
        """On ProcessBench. A step with no verdict is ranked in the middle, and is not flagged."""
        numbers = [n for n, own in enumerate(self.test) for _ in own.labelled_steps()]
        rows = np.flatnonzero(np.isin(numbers, range(len(self.test))[records]))
        risks, wrong = np.array(risks, float)[rows], np.array(labels_of(self.test))[rows]
        problems, solutions = np.array(problems_of(self.test))[rows], np.array(numbers)[rows]
        known, resamples = ~np.isnan(risks), Resamples.draw(problems.tolist())
        f1 = first_error_f1(
            risks > threshold, wrong, np.unique(solutions, return_inverse=True)[1], resamples
        )
        ranked = np.where(known, risks, 0.5 if set(risks[known]) <= {0, 1} else np.nanmedian(risks))
        return {
            "verdicts": asdict(proportion(known.tolist())),
            "auroc": asdict(auroc(ranked, wrong, problems.tolist())),
            "f1": asdict(estimate(f1, len(set(solutions)))),
        }

    def validated(self, locator: Locator) -> list[float]:
        cases, options = self.held[1], self.fitting.recipe.locators[OWN]
        return step_risks(reader_of(locator, cases, options), cases).tolist()

    def slips(self, locator: Locator) -> dict:
        return self._caught(locator, planted(self.bench, self.options.slips))

    def typed(self) -> dict:
        """Slips that no rule made, in the loose style of someone who tries the tool."""
        rights, wrongs = (self.readings.positions(own) for own in typed_solutions())
        steps = [{"right": a, "wrong": b} for a, b in zip(rights, wrongs, strict=True)]
        return {f"typed, {kind}": own for kind, own in self._caught(self.locator, steps).items()}

    def _caught(self, locator: Locator, steps) -> dict:
        risks = [dict(zip(own, by_locator(locator, own.values()), strict=True)) for own in steps]
        figures = {}
        for kind in dict.fromkeys(chain(*risks)):
            pairs = [(own[kind], own["right"]) for own in risks if kind in own]
            figures[kind] = {
                "flagged": asdict(proportion([risk > locator.threshold for risk, _ in pairs])),
                "riskier": asdict(proportion([risk > right for risk, right in pairs])),
            }
        return figures

    def detection(self) -> dict:
        risks = by_locator(self.locator, self.readings.positions(self.test))
        z3, held, odd = Z3Scorer(), self.held[0], slice(1, None, 2)
        pairs = list(zip(self.validated(self.locator), by_text(z3, held), strict=True))
        fusion = Regression.fit(pairs, labels_of(held), problems_of(held))
        proofs = by_text(z3, self.test)
        fused = fusion.risks(list(zip(risks, proofs, strict=True)))
        noted = self.readings.positions(with_notes(self.options.data, self.options.slips // 2))
        flags = [risk and risk > self.locator.threshold for risk in by_locator(self.locator, noted)]
        return {
            "processbench": {
                "the detector": self.figures(risks, self.locator.threshold),
                "the detector, odd records": self.figures(risks, self.locator.threshold, odd),
                "Z3, odd records": self.figures(proofs, 0.5, odd),
                "the two fused, odd records": self.figures(
                    fused, best_threshold(fusion.risks(pairs), held), odd
                ),
            },
            "slips": self.slips(self.locator) | self.typed(),
            "with_notes": {
                "verdicts": asdict(proportion([signal is not None for signal in noted])),
                "flagged": asdict(proportion(list(map(bool, flags)))),
            },
        }

    def trained(self, name: str, walks) -> Locator:
        """Another detector, made and tuned as the kit's was."""
        if not (path := self.work / f"{name}.safetensors").exists():
            cases = Cases.of(walks()), Cases.of(self.fitting.material("validation", OWN))
            locator, _ = train_locator(*cases, self.fitting.recipe.locators[OWN], 0)
            write_tensors(path, "locator", locator.tensors())
        locator = Locator(read_tensors(path, "locator")[0])
        return replace(locator, threshold=best_threshold(self.validated(locator), self.held[0]))

    def of_locator(self, locator: Locator) -> dict:
        risks = by_locator(locator, self.readings.positions(self.test))
        return self.figures(risks, locator.threshold)

    def without(self, left: str):
        """MATH's solutions have planted slips too, which go with those of the references."""
        for name in (name for name in SOURCES if name != left):
            unplanted = (name, left) == ("labelled", "references")
            yield from map(as_written, self.source(name)) if unplanted else self.source(name)

    def sources(self) -> dict:
        locators = {"all": self.locator}
        for left, title in SOURCES.items():
            locators[f"without {title}"] = self.trained(f"no-{left}", partial(self.without, left))
        held, found = self.held[0], {}
        for title, locator in locators.items():
            steps = planted(self.bench, self.options.slips)
            risks = [by_locator(locator, own.values()) for own in steps]
            wrong = [n > 0 for own in risks for n in range(len(own))]
            units = [n for n, own in enumerate(risks) for _ in own]
            found[title] = self.of_locator(locator) | {
                "validation": asdict(
                    auroc(self.validated(locator), labels_of(held), problems_of(held))
                ),
                "slips": asdict(auroc(list(chain(*risks)), wrong, units)),
            }
        return found

    def written(self):
        """What the rivals learn from: the steps that were written whole, with no branch or slip."""
        attempts = islice(self.source("attempts"), self.options.rival_problems)
        return chain(attempts, self.source("labelled"))

    def signatures(self, kind: str, solutions, signals) -> list:
        if kind == "linear-probe":
            return self.readings.hidden(solutions)
        if kind == "length":
            return list(map(SIGNATURES[kind].describe, evidence(solutions)))
        return [own and feature_signature(own, self.bench.kit.bank.d_sae) for own in signals()]

    def rival(self, kind: str) -> dict:
        train, held = solutions_of(self.written()), self.held[0]
        size = self.options.rival_problems
        if kind == "detector":
            locator = self.trained(f"written-{size}", lambda: map(as_written, self.written()))
            return self.of_locator(locator)
        if kind == "prm":
            taught = [(own.problem, own.steps, own.labels) for own in (*train, *held)]
            self.bench.store.claim(f"prm-{size}-data", {"solutions": digest(taught)})
            if not (folder := self.options.work / f"prm-{size}").exists():
                options = circuits.PRMOptions(layers=8)
                circuits.train_prm(train, folder, options, held, dtype=self.options.dtype)
            tuning, risks = (by_name(f"prm:{folder}", own) for own in (held, self.test))
        else:
            own = self.signatures(kind, train, lambda: signals_of(self.written()))
            classifier = SIGNATURES[kind].train(own, labels_of(train), problems_of(train), 0)
            parts = (
                (held, lambda: signals_of(self.fitting.material("validation", OWN))),
                (self.test, lambda: self.readings.positions(self.test)),
            )
            tuning, risks = (
                [own and classifier.risk(own) for own in self.signatures(kind, *part)]
                for part in parts
            )
        threshold = best_threshold(tuning, held)
        if kind == SHIPPED_PROBE and self.options.card:
            self.ship(SignatureScorer(kind, classifier), threshold)
        return self.figures(risks, threshold)

    def ship(self, probe: SignatureScorer, threshold: float) -> None:
        probe.threshold, folder = threshold, find_kit(self.options.kit)
        card = Catalogue(lambda: self.bench.reasoner).card() | {"data": self.bench.kit.card["data"]}
        path = folder / "scorers" / f"{probe.name}.safetensors"
        write_scorer(path, ByTask(probe.name, {OWN: probe}, cautious=True), card)
        known = read_json(folder / "card.json", "card") | {"best_probe": probe.name}
        write_json(folder / "card.json", "card", known, indent=1)

    def rivals(self) -> dict:
        steps = len(labels_of(solutions_of(self.written())))
        rows = {f"{kind}, from {steps:,} steps": self.rival(kind) for kind in self.options.rivals}
        lengths = [len(step.steps[-1]) for step in evidence(self.test)]
        untrained = auroc(lengths, labels_of(self.test), problems_of(self.test))
        return {"processbench": rows, "characters_in_the_step": asdict(untrained)}


def measure(bench: Bench) -> dict:
    prose = Prose(bench)
    return {part: getattr(prose, part)() for part in bench.options.parts}


def report(figures: dict) -> Iterator[str]:
    rows = {k: v for part in figures.values() for k, v in part.get("processbench", {}).items()}
    yield table(
        ["ProcessBench, GSM8K", "verdicts, %", "step AUROC", "first-error F1"],
        (
            [name, percent(r["verdicts"]), cell(r["auroc"]), cell(r["f1"])]
            for name, r in rows.items()
        ),
    )
    if found := figures.get("rivals"):
        yield f"AUROC of a step's characters, untrained: {cell(found['characters_in_the_step'])}"
    if found := figures.get("detection"):
        yield table(
            ["step", "steps", "flagged, %", "riskier than the right step, %"],
            (
                [
                    kind,
                    own["flagged"]["n"],
                    percent(own["flagged"]),
                    percent(own["riskier"]) * ("right" not in kind),
                ]
                for kind, own in found["slips"].items()
            ),
        )
        noted = {name: percent(own) for name, own in found["with_notes"].items()}
        yield f"Right steps with a calculator's notes, %: {noted}"
    if found := figures.get("sources"):
        yield table(
            ["trained on", "AUROC, validation", "AUROC, slips", "AUROC, ProcessBench", "F1"],
            (
                [name, *(cell(r[k]) for k in ("validation", "slips", "auroc", "f1"))]
                for name, r in found.items()
            ),
        )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options.add_argument("--rivals", nargs="+", choices=RIVALS, default=RIVALS)
    options.add_argument("--rival-problems", type=positive, default=250, help="of the attempts")
    options.add_argument("--slips", type=positive, default=80, help="solutions to plant them in")
    options.set_defaults(kit=Path("chat"), work=Path("build/benchmarks/prose"))
    main("prose", options, measure, report)
