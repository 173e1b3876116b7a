"""What watching adds to `generate` in `transformers`, and whether it agrees with the engine."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from bench import Bench, main, parser, positive, table

import circuits

OPTIONS = {"max_new_tokens": 48, "do_sample": False, "stop_strings": "\n\n"}
SHORT = "Expression: 2 * (3 + 4)\n= 2 * 7\n= 14\nAnswer: 14\n\nExpression: {}\n"
"""A prompt of the user's own. `generate` has less to read, so watching weighs more."""


def generate(bench: Bench, prompts: list[str], *, watched: bool) -> tuple[float, Any]:
    model, tokenizer = bench.model.module, bench.model.tokenizer
    inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
    began = time.process_time()
    with bench.reasoner.attach(model) if watched else nullcontext() as watch:
        model.generate(**inputs.to(model.device), **OPTIONS, tokenizer=tokenizer)
    return time.process_time() - began, watch


def measure(bench: Bench) -> dict[str, Any]:
    reasoner, problems = bench.reasoner, bench.problems("short-arithmetic")
    solved = list(reasoner.solve_many(problems, circuits.RepairOptions("off", threshold=1)))
    prompts = {
        "the kit's": [reasoner.prompt(problem) for problem in problems],
        "one example": [SHORT.format(problem.text) for problem in problems],
    }
    ratios, pairs = [], []
    for name, texts in prompts.items():
        for size in bench.options.batches:
            used = texts[: max(size, 2)]
            batches = [used[start : start + size] for start in range(0, len(used), size)]
            runs = [[generate(bench, own, watched=on) for on in (False, True)] for own in batches]
            plain, watched = (sum(seconds for seconds, _ in own) for own in zip(*runs, strict=True))
            ratios.append([name, size, len(used), watched / plain])
            if name == "the kit's":
                pairs += zip(
                    [t for _, (_, watch) in runs for t in watch.traces], solved, strict=False
                )
    steps = [pair for a, b in pairs for pair in zip(a.steps[:-1], b.steps, strict=False)]
    return {
        "ratios": ratios,
        "sequences": len(pairs),
        "same_tokens": sum(a.tokens == b.tokens[: len(a.tokens)] for a, b in pairs),
        "risk_difference": max(abs(a.risk - b.risk) for a, b in steps),
    }


def report(figures: dict[str, Any]) -> Iterator[str]:
    rows = ([*row[:-1], f"{row[-1]:.2f}"] for row in figures["ratios"])
    yield table(["prompt", "batch", "problems", "time over that of plain generate"], rows)
    yield (
        f"{figures['same_tokens']} of {figures['sequences']} sequences have the engine's tokens, "
        f"and risks differ by at most {figures['risk_difference']:.1e}."
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--batches", nargs="+", type=positive, default=[1, 8])
    options.set_defaults(problems=8)
    main("attached", options, measure, report)
