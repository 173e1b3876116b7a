"""Solving with the detector on, and plain generation, over `transformers`' own `generate`.

Both decode greedily in one number type, with the shared prompt cached beforehand. `generate` is
told how many tokens we wrote for each problem, so it does no more steps than the longest needs.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from statistics import median
from typing import Any

import torch
from bench import positive, table
from speed import main, parser
from transformers import AutoModelForCausalLM

import circuits
from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.model.writer import Writer

Tokens = tuple[int, ...]
Solve = Callable[[Sequence[str]], list[Tokens]]


class Baseline:
    def __init__(self, writer: Writer) -> None:
        self.writer, network = writer, writer.model.network
        folder = writer.model.source.name_or_path
        self.module = AutoModelForCausalLM.from_pretrained(folder, dtype=network.dtype)
        self.module.to(network.device)
        self.shared = list(writer.engine.prefix.tokens)
        with torch.no_grad():
            ids = torch.tensor([self.shared], device=network.device)
            self.cache = self.module(ids).past_key_values

    def generate(self, texts: Sequence[str], lengths: list[int]) -> tuple[float, list[Tokens]]:
        """The seconds leave out copying the shared prompt's cache to each row."""
        problems, pad = [self.writer.encode(text) for text in texts], self.writer.model.end_token
        width = max(map(len, problems))
        rows = [[*self.shared, *[pad] * (width - len(p)), *p] for p in problems]
        ids = torch.tensor(rows, device=self.module.device)
        cache = deepcopy(self.cache)
        cache.batch_repeat_interleave(len(rows))
        start = time.perf_counter()
        written = self.module.generate(
            ids,
            attention_mask=(ids != pad).long(),
            past_key_values=cache,
            do_sample=False,
            max_new_tokens=max(lengths),
            pad_token_id=pad,
        )[:, ids.shape[1] :].tolist()
        seconds = time.perf_counter() - start
        return seconds, [tuple(row[:n]) for row, n in zip(written, lengths, strict=True)]


def watching(reasoner: circuits.Reasoner, texts: Sequence[str]) -> list[Tokens]:
    unflagged = circuits.RepairOptions("off", threshold=1)  # so no suspects are sought
    traces = list(reasoner.solve_many(texts, unflagged, batch=len(texts)))
    if any(step.risk is None for trace in traces for step in trace.steps):
        raise circuits.CircuitsError("a step got no verdict, so the detector's time is not in this")
    return [trace.tokens[len(trace.problem_tokens) :] for trace in traces]


def plain(writer: Writer, texts: Sequence[str]) -> list[Tokens]:
    def program(text: str, row: Row) -> Program[Tokens]:
        writer.begin(row, writer.encode(text))
        steps = yield from writer.complete(row, len(row.tokens))
        return tuple(token for step in steps for token in step.tokens)

    finished = dict(writer.engine.run([partial(program, text) for text in texts], len(texts)))
    return [finished[number] for number in range(len(texts))]


def compare(
    ways: dict[str, Solve], baseline: Baseline, batches: Sequence[Sequence[str]]
) -> dict[str, Any]:
    """The ways take turns on each batch, so that a change in the machine's speed hits them all."""
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in ways}
    for texts in batches:
        seconds, written = {}, {}
        for name, solve in ways.items():
            start = time.perf_counter()
            written[name] = solve(texts)
            seconds[name] = time.perf_counter() - start
        lengths = [len(tokens) for tokens in next(iter(written.values()))]
        theirs, expected = baseline.generate(texts, lengths)
        for name in ways:
            same = sum(a == b for a, b in zip(written[name], expected, strict=True))
            counts = {"problems": len(texts), "tokens": sum(lengths), "same_tokens": same}
            runs[name].append({"ours_s": seconds[name], "theirs_s": theirs, **counts})
    return {
        name: {key: sum(run[key] for run in own) for key in own[0]}
        | {"ratios": [run["ours_s"] / run["theirs_s"] for run in own]}
        for name, own in runs.items()
    }


def measure(options: argparse.Namespace) -> dict[str, Any]:
    reasoner = circuits.load(options.kit, device=options.device, dtype=options.dtype)
    writer = reasoner.kit.setup(reasoner.model, "arithmetic").writer
    count = max(options.singles, options.batch * options.batches) + 1
    warm_up, *texts = (
        p.text for p in circuits.generate_problems("arithmetic", count, options.seed)
    )
    baseline, watch = Baseline(writer), partial(watching, reasoner)
    compare({"watch": watch}, baseline, [[warm_up]])
    batches = [texts[n * options.batch :][: options.batch] for n in range(options.batches)]
    found = compare({"watch": watch}, baseline, [[text] for text in texts[: options.singles]])
    found |= compare({"batch": watch, "generate": partial(plain, writer)}, baseline, batches)
    ratios = {f"{name}_ratio": run["ours_s"] / run["theirs_s"] for name, run in found.items()}
    return ratios | {"details": found, "dtype": str(reasoner.model.network.dtype)}


def report(figures: dict[str, Any]) -> Iterator[str]:
    yield table(
        ["", "ratio", "by run: least, median, most", "ours, s", "theirs, s", "tokens"]
        + ["problems with the same tokens"],
        (
            [name, f"{figures[f'{name}_ratio']:.2f}"]
            + [", ".join(f"{pick(run['ratios']):.2f}" for pick in (min, median, max))]
            + [f"{run['ours_s']:.1f}", f"{run['theirs_s']:.1f}", run["tokens"]]
            + [f"{run['same_tokens']} of {run['problems']}"]
            for name, run in figures["details"].items()
        ),
    )


if __name__ == "__main__":
    options = parser(__doc__)
    add = options.add_argument
    add("--singles", type=positive, default=8, help="problems at batch 1")
    add("--batch", type=positive, default=32)
    add("--batches", type=positive, default=1)
    add("--seed", type=int, default=1000)
    add("--device", default="auto")
    add("--dtype", default="auto")
    main(options, measure, report)
