"""Signals and scores on disk, filed by their content, so that a stopped run resumes.

Files appear whole, and change only where a scorer had failed, so several runs may share a folder.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor
from tqdm.auto import tqdm

from circuits.attribution.graph import Graph
from circuits.scorers.filing import filed_under
from circuits.hashing import digest, source_digest
from circuits.scorers.scorer import Evidence, Example, Signal, StepScorer, score_steps
from circuits.steering.checking.reading import Reader
from circuits.solution import Solution
from circuits.storage import read_json, read_tensors, write_json, write_tensors

_CHUNK = 32
"""Solutions whose scores are saved together."""
_NOTE = "why unfamiliar"
"""Saved beside each signal."""
_SIGNAL_CODE = (
    "scorers/signals/*.py",
    "steering/checking/reading.py",
    *(f"attribution/{name}.py" for name in ("live", "crv", "building", "sweep")),
)


@dataclass(frozen=True)
class Result:
    """Of one scorer on one step."""

    risk: float | None
    flagged: bool
    seconds: dict[str, float]
    """By who spent them: the scorer, and each signal."""
    generated_tokens: int
    failed: bool = False
    """The scorer, or a part of it, broke down. The next run asks it again."""
    unfamiliar: bool = False
    """The step is unlike what the kit was fitted on."""


def _cut(solution: Solution) -> Solution:
    end = solution.labelled_steps()[-1][0] + 1
    kept = {name: getattr(solution, name)[:end] for name in ("steps", "labels", "tokens")}
    return replace(solution, **kept)


def _key(solution: Solution) -> str:
    cut = _cut(solution)
    return digest(cut.task, cut.problem, cut.steps, cut.tokens)


def fingerprint(solutions: Sequence[Solution]) -> str:
    return digest([(_key(solution), solution.labelled_steps()) for solution in solutions])


class Store:
    """Works on the labelled steps of solutions, in order."""

    def __init__(self, reader: Reader, folder: Path, *, anyway: bool = True) -> None:
        """With `anyway`, unfamiliar text is judged like any."""
        self.reader, self.folder, self.anyway = reader, folder, anyway
        limits = repr([task.familiarity for task in reader.kit.tasks.values()])
        self.signals_name = digest(source_digest(*_SIGNAL_CODE), limits)[:8]
        self._signals = folder / f"signals-{self.signals_name}"
        self._scored: dict[tuple[str | int, str], tuple[StepScorer, list[Result]]] = {}
        """In this run, by scorer and chunk. Holding a scorer keeps its `id` from being reused."""

    def _path(self, signal: str, solution: Solution) -> Path:
        return self._signals / signal.replace(":", "-") / f"{_key(solution)}.safetensors"

    def read(self, solutions: Sequence[Solution], needs: Collection[str], title: str) -> None:
        """Takes the signals that are not yet saved, in one pass over each solution."""
        lacking: dict[frozenset[str], list[Solution]] = {}
        for solution in solutions:
            if missing := frozenset(n for n in needs if not self._path(n, solution).exists()):
                lacking.setdefault(missing, []).append(solution)
        for missing, group in lacking.items():
            readings = self.reader.read([_cut(solution) for solution in group], missing)
            for number, reading in tqdm(readings, f"reading {title}", len(group), mininterval=2):
                for name in missing:
                    signals = [{**e.signals[name], _NOTE: e.unfamiliar} for e in reading.evidence]
                    write_tensors(self._path(name, group[number]), "signals", *_pack(signals))

    def evidence(self, solution: Solution, needs: Collection[str]) -> list[Evidence | None]:
        """`None` for a step that the model could not read."""
        signals = {n: _unpack(*read_tensors(self._path(n, solution), "signals")) for n in needs}
        readable = min(map(len, signals.values()), default=len(solution.steps))
        notes = {n: signal.pop(_NOTE) for own in signals.values() for n, signal in enumerate(own)}
        task = solution.task if solution.task in self.reader.kit.tasks else self.nearest_task
        return [
            Evidence(
                *(solution.problem, solution.steps[: step + 1], str(task)),
                {name: of_steps[step] for name, of_steps in signals.items()},
                "" if self.anyway else notes.get(step, ""),
            )
            if step < readable
            else None
            for step, _ in solution.labelled_steps()
        ]

    @property
    def nearest_task(self) -> str:
        """The kit's task whose detectors judge a task that it lacks."""
        return "word" if "word" in self.reader.kit.tasks else next(iter(self.reader.kit.tasks))

    def examples(self, solutions: Sequence[Solution], needs: Collection[str]) -> list[Example]:
        self.read(solutions, needs, "solutions to learn from")
        return [
            Example(step, wrong)
            for solution in solutions
            for step, (_, wrong) in zip(
                self.evidence(solution, needs), solution.labelled_steps(), strict=True
            )
            if step
        ]

    def graph(self, solution: Solution, step: int) -> Graph:
        start = replace(solution, steps=solution.steps[: step + 1], labels=(False,) * (step + 1))
        if not (path := self.folder / "graphs" / f"{_key(start)}.safetensors").exists():
            self.reader.graph(start).save(path)
        return Graph.load(path)

    def results(self, scorer: StepScorer, solutions: Sequence[Solution]) -> list[Result]:
        """Of a scorer that has no name to be filed under, only the signals are saved."""
        name = filed_under(scorer)
        folder = self.folder / "scores" / digest(name, self.signals_name, self.anyway)
        chunks = [solutions[start : start + _CHUNK] for start in range(0, len(solutions), _CHUNK)]
        keys, missing = [(name or id(scorer), fingerprint(chunk)) for chunk in chunks], []
        for key, chunk in zip(keys, chunks, strict=True):
            if key not in self._scored:
                path = folder / f"{key[1]}.json" if name else None
                saved = _saved(path) if path else []
                if saved and not any(result.failed for result in saved):
                    self._scored[key] = (scorer, saved)
                else:
                    missing.append((key, chunk, saved, path))
        self.read([s for _, chunk, *_ in missing for s in chunk], scorer.needs, scorer.name)
        for key, chunk, saved, file in tqdm(missing, scorer.name, delay=3, mininterval=2):
            self._scored[key] = (scorer, found := self._score(scorer, chunk, saved))
            if file:
                write_json(file, "scores", {"steps": list(map(asdict, found))})
        return [result for key in keys for result in self._scored[key][1]]

    def _score(
        self, scorer: StepScorer, solutions: Sequence[Solution], saved: Sequence[Result]
    ) -> list[Result]:
        """If any were `saved`, only those that failed are scored again."""
        steps = [step for solution in solutions for step in self.evidence(solution, scorer.needs)]
        results = list(saved) or [Result(None, False, {}, 0)] * len(steps)
        asked = {n: step for n, step in enumerate(steps) if step and (not saved or saved[n].failed)}
        began = time.perf_counter()
        verdicts = score_steps(scorer, list(asked.values()))
        own = {f"scorer {scorer.name}": (time.perf_counter() - began) / max(len(asked), 1)}
        for (number, step), verdict in zip(asked.items(), verdicts, strict=True):
            signals = step.signals
            seconds = own | {name: signal["seconds"] for name, signal in signals.items()}
            shared = [signal.get("feature_seconds", 0) for signal in signals.values()]
            if any(shared):
                seconds["transcoders"] = max(shared)
            tokens = sum(signal.get("generated_tokens", 0) for signal in signals.values())
            marks = (verdict.note.startswith("failed: "), bool(step.unfamiliar))
            results[number] = Result(verdict.risk, verdict.flagged, seconds, tokens, *marks)
        return results


def _saved(path: Path) -> list[Result]:
    return [Result(**step) for step in read_json(path, "scores")["steps"]] if path.exists() else []


def _pack(signals: Sequence[Signal]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors = {
        f"{step}/{name}": value
        for step, signal in enumerate(signals)
        for name, value in signal.items()
        if isinstance(value, Tensor)
    }
    plain = [{k: v for k, v in signal.items() if not isinstance(v, Tensor)} for signal in signals]
    return tensors, {"steps": plain}


def _unpack(tensors: dict[str, Tensor], header: dict[str, Any]) -> list[dict[str, Any]]:
    for key, tensor in tensors.items():
        step, name = key.split("/", 1)
        header["steps"][int(step)][name] = tensor
    return header["steps"]
