"""Labelled solutions in prose, and what the chat kit's model makes of their steps."""

import json
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from tqdm.auto import tqdm

from circuits.attribution.signature import Signature, activation_signature
from circuits.data.prompt import OWN
from circuits.data.readers.datasets import read_gsm8k
from circuits.data.readers.solutions import read_solutions
from circuits.data.tasks.slips import slips
from circuits.fitting.pieces import run_saved
from circuits.fitting.walks import Walk, as_written
from circuits.hashing import digest
from circuits.scorers.scorer import Unscored
from circuits.scorers.signatures import SIGNATURES
from circuits.solution import Solution
from circuits.steering.attempts import Attempts, Scoring
from circuits.steering.checking.reading import Reader
from circuits.trace import Trace

_POSITIONS = ("indices", "activations", "confidence")


def cut(solution: Solution) -> Solution:
    """After its last label. Whatever is flagged later, the first flag is then right or wrong."""
    end = solution.labelled_steps()[-1][0] + 1
    return replace(solution, steps=solution.steps[:end], labels=solution.labels[:end])


def processbench(data: Path) -> list[Solution]:
    return list(map(cut, read_solutions(data / "processbench" / "gsm8k.json")))


def with_notes(data: Path, count: int) -> list[Solution]:
    """GSM8K's last test solutions as they are published, with `<<3*4=12>>`. All steps are right."""
    records = map(json.loads, (data / "gsm8k" / "test.jsonl").read_text("utf-8").splitlines())
    lines = [(r["question"], r["answer"].splitlines()) for r in records][-count:]
    return [Solution(text, tuple(own), labels=(False,) * len(own)) for text, own in lines]


def solutions_of(walks: Iterable[Walk]) -> list[Solution]:
    """Their labelled steps are those of `as_written`."""
    every = (replace(walk.solution(), tokens=()) for walk in walks)
    return [cut(solution) for solution in every if solution.labelled_steps()]


def _signal(tensors, number: int) -> dict:
    signal = {name: tensors[f"{number}/{name}"] for name in _POSITIONS}
    return signal | {"ends": [0] * len(signal["confidence"])}


def signals_of(walks: Iterable[Walk]) -> Iterator[dict]:
    """Of the steps of `solutions_of`."""
    for walk in map(as_written, walks):
        for (tried,) in walk.steps:
            own = (walk.indices[tried.rows], walk.activations[tried.rows], tried.confidence)
            yield dict(zip(_POSITIONS, own, strict=True))


def feature_signature(signal: dict, d_sae: int) -> Signature:
    """What `transcoder-probe` reads."""
    logprobs, rivals, entropies = signal["confidence"].T
    tokens = {"logprobs": logprobs, "entropies": entropies, "margins": logprobs - rivals}
    indices, sizes = (signal[name][:-1].transpose(0, 1) for name in _POSITIONS[:2])
    return activation_signature(indices.int(), sizes.float().abs(), tokens, d_sae)


class Readings:
    """Each solution is read once, as `circuits check` reads it."""

    def __init__(self, bench) -> None:
        self._reader, self._store = Reader(bench.model, bench.kit), bench.store

    def _steps(self, solutions: Sequence[Solution], needs: Sequence[str], keep: Callable):
        store = self._store.part(f"readings/{needs[0]}")
        names = [digest(solution.problem, solution.steps) for solution in solutions]
        lacking = [n for n, name in enumerate(names) if not store.has_tensors(name)]
        readings = self._reader.read([solutions[n] for n in lacking], needs)
        for number, reading in tqdm(readings, "reading", len(lacking), mininterval=2):
            steps = list(enumerate(reading.evidence))
            tensors = {f"{n}/{name}": x for n, step in steps for name, x in keep(step).items()}
            unfamiliar = [bool(step.unfamiliar) for _, step in steps]
            store.put_tensors(names[lacking[number]], tensors, {"unfamiliar": unfamiliar})
        for solution, name in zip(solutions, names, strict=True):
            tensors, header = store.get_tensors(name)
            yield from ((tensors, n, header["unfamiliar"][n]) for n, _ in solution.labelled_steps())

    def positions(self, solutions: Sequence[Solution]) -> list[dict | None]:
        """For each labelled step, or `None` if the kit finds it unfamiliar."""

        def keep(step):
            return {name: step.signals["positions"][name] for name in _POSITIONS}

        steps = self._steps(solutions, ["positions"], keep)
        return [None if unfamiliar else _signal(own, n) for own, n, unfamiliar in steps]

    def hidden(self, solutions: Sequence[Solution]) -> list[Signature]:
        """What `linear-probe` reads. The states themselves would take 100 kB a token."""
        probe = SIGNATURES["linear-probe"]
        steps = self._steps(
            solutions, probe.needs, lambda s: {"": probe.describe(s).profile.half()}
        )
        return [Signature(torch.zeros(0), own[f"{n}/"].float()) for own, n, _ in steps]


def planted(bench, count: int) -> list[dict[str, dict]]:
    """For a step of each of GSM8K's first test solutions, its signal as `right`, and by kind that
    of each slip that can be planted in it."""
    setup, seed = bench.kit.setup(bench.model, OWN), bench.options.seed
    writer, scoring = setup.writer, Scoring(Unscored("positions"))

    def choices(problem) -> list[tuple[int, dict[str, str]]]:
        rng, numbers = random.Random(f"{seed} {problem.id}"), range(len(problem.solution))
        every = [(n, slips(problem.text, problem.solution, n, rng)) for n in numbers]
        return [own for own in rng.sample(every, len(every)) if own[1]]

    def program(problem, row):
        (number, wrong), *_ = choices(problem)
        before = (writer.encode_solution([line]) for line in problem.solution[:number])
        context = (*writer.encode(problem.text), *(token for line in before for token in line))
        attempts, tensors = Attempts(setup, scoring, Trace("", "", OWN, context), row), {}
        texts = {"right": problem.solution[number]} | wrong
        for n, text in enumerate(texts.values()):
            read = yield from attempts.follow(writer.encode_solution([text]))
            signal = (yield from attempts.judge(read)).signals["positions"]
            tensors |= {f"{n}/{name}": signal[name] for name in _POSITIONS}
        return tensors, {"kinds": list(texts)}

    problems = list(filter(choices, read_gsm8k(bench.options.data / "gsm8k" / "test.jsonl")))
    pieces = run_saved(bench.store, f"planted-{seed}", writer.engine, problems[:count], program, 16)
    return [{kind: _signal(own, n) for n, kind in enumerate(h["kinds"])} for own, h in pieces]
