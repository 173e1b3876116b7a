"""Signals and scores on disk, filed by their content, so that a stopped run resumes."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

from torch import Tensor
from tqdm.auto import tqdm

from circuits.attribution.graph import Graph
from circuits.data.tasks.catalogue import IN_WORDS
from circuits.hashing import digest, source_digest
from circuits.scorers.filing import filed_under
from circuits.scorers.scorer import Evidence, Example, Signal, StepScorer, score_steps
from circuits.solution import Solution
from circuits.steering.checking.reading import Reader
from circuits.store import Store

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


def _record_key(solution: Solution) -> str:
    """With all that a scorer is told."""
    return digest(fingerprint([solution]), solution.id, json.dumps(solution.fields, default=str))


def fingerprint(solutions: Sequence[Solution]) -> str:
    return digest([(_key(solution), solution.labelled_steps()) for solution in solutions])


class SignalCache:
    """Works on the labelled steps of solutions, in order."""

    def __init__(self, reader: Reader, store: Store, *, anyway: bool = True) -> None:
        """With `anyway`, unfamiliar text is judged like any."""
        self.reader, self.store, self.anyway = reader, store, anyway
        limits = [task.familiarity for task in reader.kit.tasks.values()]
        self.signals_name = digest(source_digest(*_SIGNAL_CODE), limits)[:8]
        self._signals = store.under("signals", self.signals_name)
        self._scored: dict[tuple[str | int, str], tuple[StepScorer, list[Result]]] = {}
        """In this run, by scorer and solution. Holding one keeps its `id` from being reused."""

    def _of(self, signal: str) -> Store:
        return self._signals.part(signal.replace(":", "-"), "signals")

    def read(self, solutions: Sequence[Solution], needs: Collection[str], title: str) -> None:
        """Takes the signals that are not yet saved, in one pass over each solution."""
        lacking: dict[frozenset[str], list[Solution]] = {}
        for solution in solutions:
            key = _key(solution)
            if missing := frozenset(n for n in needs if not self._of(n).has_tensors(key)):
                lacking.setdefault(missing, []).append(solution)
        for missing, group in lacking.items():
            readings = self.reader.read([_cut(solution) for solution in group], missing)
            for number, reading in tqdm(readings, f"reading {title}", len(group), mininterval=2):
                for name in missing:
                    signals = [{**e.signals[name], _NOTE: e.unfamiliar} for e in reading.evidence]
                    self._of(name).put_tensors(_key(group[number]), *_pack(signals))

    def evidence(self, solution: Solution, needs: Collection[str]) -> list[Evidence | None]:
        """`None` for a step that the model could not read."""
        signals = {n: _unpack(*self._of(n).get_tensors(_key(solution))) for n in needs}
        readable = min(map(len, signals.values()), default=len(solution.steps))
        notes = {n: signal.pop(_NOTE) for own in signals.values() for n, signal in enumerate(own)}
        task = solution.task if solution.task in self.reader.kit.tasks else self.nearest_task
        return [
            Evidence.of(
                solution,
                step,
                task=str(task),
                signals={name: of_steps[step] for name, of_steps in signals.items()},
                unfamiliar="" if self.anyway else notes.get(step, ""),
            )
            if step < readable
            else None
            for step, _ in solution.labelled_steps()
        ]

    @property
    def nearest_task(self) -> str:
        """The kit's task whose detectors judge a task that it lacks."""
        return IN_WORDS if IN_WORDS in self.reader.kit.tasks else next(iter(self.reader.kit.tasks))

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
        graphs, name = self.store.part("graphs"), f"{_key(start)}.safetensors"
        if (saved := graphs.get_file(name, Graph.load)) is not None:
            return saved
        self.reader.graph(start).save(graphs.folder / name)
        return Graph.load(graphs.folder / name)

    def results(self, scorer: StepScorer, solutions: Sequence[Solution]) -> list[Result]:
        """Of a scorer that has no name to be filed under, only the signals are saved."""
        name = filed_under(scorer)
        scores = self.store.part(f"scores/{digest(name, self.signals_name, self.anyway)}", "scores")
        owner = name or id(scorer)
        keyed = [((owner, _record_key(solution)), solution) for solution in solutions]
        lacking = list({key: own for key, own in keyed if key not in self._scored}.items())

        def note(chunk: Mapping[tuple[str | int, str], Solution], found: Sequence[Result]) -> None:
            rest = iter(found)
            for key, solution in chunk.items():
                self._scored[key] = (scorer, list(islice(rest, len(solution.labelled_steps()))))

        missing = []
        for chunk in (dict(lacking[at : at + _CHUNK]) for at in range(0, len(lacking), _CHUNK)):
            file = digest([record for _, record in chunk])
            saved = (scores.get(file, _results) if name else None) or []
            if saved and not any(result.failed for result in saved):
                note(chunk, saved)
            else:
                missing.append((file, chunk, saved))
        self.read([s for _, own, _ in missing for s in own.values()], scorer.needs, scorer.name)
        for file, chunk, saved in tqdm(missing, scorer.name, delay=3, mininterval=2):
            note(chunk, found := self._score(scorer, list(chunk.values()), saved))
            if name:
                scores.put(file, {"steps": list(map(asdict, found))})
        return [result for key, _ in keyed for result in self._scored[key][1]]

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


def _results(saved: dict[str, Any]) -> list[Result]:
    return [Result(**step) for step in saved["steps"]]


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
